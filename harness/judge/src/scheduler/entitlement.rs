//! Whether a Workload would surely fit if it preempted what its policies let it.

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Entitlement,
    object::Object,
    quantity::Quantity,
    work::{self, Charge},
};
use serde_json::Value;

use super::{
    demand::sum,
    policies::{self, RECLAIM, WITHIN_QUEUE, policy},
};
use crate::{ledger::Ledger, moment::Moment};

/// The Workloads that hold quota in one tree, with their charges.
pub(crate) type Holders<'a> = Vec<(&'a Value, Charge)>;

/// By the root of their tree.
pub(crate) fn holders<'a>(now: Moment<'a>, ledger: &Ledger) -> BTreeMap<String, Holders<'a>> {
    let (mut roots, mut all) = (BTreeMap::new(), BTreeMap::<String, Holders>::new());
    for holder in now.cluster.unfinished_workloads().filter(|it| work::holds_quota(it)) {
        let queue = work::cluster_queue(holder);
        let root: &String = roots.entry(queue).or_insert_with(|| ledger.root_of(queue));
        all.entry(root.clone()).or_default().push((holder, work::charge(holder)));
    }
    all
}

pub(crate) struct Preemptor<'a> {
    pub(crate) now: Moment<'a>,
    pub(crate) workload: &'a Value,
    pub(crate) queue: &'a Value,
    pub(crate) holders: &'a Holders<'a>,
}

impl Preemptor<'_> {
    /// What the Workloads of its own queue hold that it surely may preempt, or with `may_be` also
    /// those of which that cannot be told.
    pub(crate) fn own_victims(&self, may_be: bool) -> Charge {
        let own = self.holders.iter().filter(|it| work::cluster_queue(it.0) == self.queue.name());
        let victims = own.filter(|it| self.allows(WITHIN_QUEUE, it.0).unwrap_or(may_be));
        victims.map(|it| it.1.clone()).fold(Charge::new(), sum)
    }

    fn allows(&self, field: &str, victim: &Value) -> Option<bool> {
        policies::allows(self.now, policy(self.queue, field), self.workload, victim)
    }

    /// Those of other queues that `reclaimWithinCohort` surely lets it preempt.
    fn others(&self) -> impl Iterator<Item = &(&Value, Charge)> {
        let others =
            self.holders.iter().filter(|it| work::cluster_queue(it.0) != self.queue.name());
        others.filter(|it| self.allows(RECLAIM, it.0) == Some(true))
    }

    /// By which right it can have this charge, if by any.
    pub(crate) fn right_to(&self, wanted: &Charge, ledger: &Ledger) -> Option<Entitlement> {
        let (name, is_fair) = (self.queue.name(), policies::shares_fairly(self.now.config()));
        let mut without_own = ledger.clone();
        without_own.give_back(name, &self.own_victims(false));
        let is_within_nominal = !ledger.emptied().borrows_with(name, wanted);
        if is_within_nominal && without_own.has_room(name, wanted) {
            return Some(Entitlement::WithinQueue);
        }
        // In a deeper tree, the Cohorts in between have a say, unless any victim will do.
        let is_flat = ledger.is_in_flat_cohort(name);
        if !is_flat && (is_fair || policy(self.queue, RECLAIM) != "Any") {
            return None;
        }
        // A queue that is at its nominal quota must make room at home before it reclaims.
        let is_below_nominal =
            wanted.keys().map(|it| ledger.standing(name, it)).all(|(used, nominal)| used < nominal);
        let start = if is_below_nominal && !is_fair { &without_own } else { ledger };
        if !start.borrows_with(name, wanted) {
            return reclaimed(start, self.others())
                .has_room(name, wanted)
                .then_some(Entitlement::Reclaim);
        }
        if !is_flat {
            return None;
        }
        if is_fair {
            return self.gets_fair_share(wanted, ledger).then_some(Entitlement::FairShare);
        }
        let low = self.others().filter(|it| {
            policies::allows_while_borrowing(self.now, self.queue, self.workload, it.0)
                == Some(true)
        });
        let may_borrow =
            self.queue.text("spec.preemption.borrowWithinCohort.policy") == "LowerPriority";
        (may_borrow && reclaimed(&without_own, low).has_room(name, wanted))
            .then_some(Entitlement::WhileBorrowing)
    }

    /// Only where the choice of victims makes no difference: they are alike, and all in one queue.
    fn gets_fair_share(&self, wanted: &Charge, ledger: &Ledger) -> bool {
        let (name, pools) = (self.queue.name(), Vec::from_iter(wanted.keys().cloned()));
        let borrows = |ledger: &Ledger, queue| ledger.borrows_from(queue, name, &pools);
        let victims =
            Vec::from_iter(self.others().filter(|it| borrows(ledger, work::cluster_queue(it.0))));
        let Some((first, charge)) = victims.first() else { return false };
        let other = work::cluster_queue(first);
        let are_alike =
            victims.iter().all(|it| work::cluster_queue(it.0) == other && it.1 == *charge);
        let Some(other_queue) = self.now.cluster.cluster_queue_of(first).filter(|_| are_alike)
        else {
            return false;
        };
        let mut with_wanted = ledger.clone();
        with_wanted.take(name, wanted.clone());
        let own_share =
            policies::weighted_share(&with_wanted, name, policies::weight(self.queue)).1;
        let mut ledger = ledger.clone();
        for _ in victims.iter().filter(|_| self.own_victims(true).is_empty()) {
            let was_borrowing = borrows(&ledger, other);
            ledger.give_back(other, charge);
            let left = policies::weighted_share(&ledger, other, policies::weight(other_queue)).0;
            if !was_borrowing || own_share >= left {
                return false;
            }
            if ledger.has_room(name, wanted) {
                return true;
            }
        }
        false
    }
}

/// The most that is left in use, in whichever order these victims are taken: a queue loses them only
/// for as long as it borrows.
fn reclaimed<'a>(
    ledger: &Ledger,
    victims: impl Iterator<Item = &'a (&'a Value, Charge)>,
) -> Ledger {
    let mut ledger = ledger.clone();
    for (victim, charge) in victims {
        let queue = work::cluster_queue(victim);
        let borrowed = charge.iter().map(|(pool, amount)| {
            let (used, nominal) = ledger.standing(queue, pool);
            (pool.clone(), (used - nominal).clamp(Quantity::ZERO, (*amount).max(Quantity::ZERO)))
        });
        ledger.give_back(queue, &borrowed.collect());
    }
    ledger
}
