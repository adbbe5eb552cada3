//! Whether a Workload would surely fit if it preempted what its policies let it.

use queueproof_model::{cause::Entitlement, quantity::Quantity};

use super::{demand::sum, policies};
use crate::{
    state::{context::Context, quota::Ledger},
    view::{Charge, Queue, Workload},
};

/// A waiting Workload, as one that may preempt.
pub(crate) struct Claimant<'a> {
    pub(crate) now: Context<'a>,
    pub(crate) workload: &'a Workload,
    pub(crate) queue: &'a Queue,
    /// Whether a Workload that holds quota counts as a possible victim.
    pub(crate) is_known: &'a dyn Fn(&Workload) -> bool,
}

impl Claimant<'_> {
    /// What the Workloads of its own queue hold that it surely may preempt, or with `may_be` also
    /// those of which that cannot be told.
    pub(crate) fn own_victims(&self, may_be: bool) -> Charge {
        let reach = if may_be {
            i64::MAX
        } else {
            policies::reach(self.queue.within_queue(), self.workload)
        };
        let own =
            self.now.cluster.holders_in(self.queue.name(), reach).filter(|it| (self.is_known)(it));
        let victims = own.filter(|it| self.allows(self.queue.within_queue(), it).unwrap_or(may_be));
        victims.map(Workload::charge).fold(Charge::new(), sum)
    }

    fn allows(&self, policy: &str, victim: &Workload) -> Option<bool> {
        policies::allows(self.now, policy, self.workload, victim)
    }

    /// The Workloads that `reclaimWithinCohort` surely lets it preempt, in the other queues that borrow.
    fn others<'b>(&'b self, ledger: &'b Ledger) -> impl Iterator<Item = &'b Workload> {
        let (name, reach) =
            (self.queue.name(), policies::reach(self.queue.reclaim(), self.workload));
        let root = ledger.root_of(name).filter(|_| self.now.cluster.has_holder_within(reach));
        let queues = ledger.borrowers(root).filter(move |it| *it != name);
        let all = queues.flat_map(move |it| self.now.cluster.holders_in(it, reach));
        all.filter(|it| (self.is_known)(it) && self.allows(self.queue.reclaim(), it) == Some(true))
    }

    /// By which right it can have this charge, if by any.
    pub(crate) fn right_to(&self, wanted: &Charge, ledger: &Ledger) -> Option<Entitlement> {
        let (name, is_fair) = (self.queue.name(), self.now.config().shares_fairly());
        let mut without_own = ledger.clone();
        without_own.give_back(name, &self.own_victims(false));
        let is_within_nominal = !ledger.emptied().borrows_with(name, wanted);
        if is_within_nominal && without_own.has_room(name, wanted) {
            return Some(Entitlement::WithinQueue);
        }
        // In a deeper tree, the Cohorts in between have a say, unless any victim will do.
        let is_flat = ledger.is_in_flat_cohort(name);
        if !is_flat && (is_fair || self.queue.reclaim() != "Any") {
            return None;
        }
        // A queue that is at its nominal quota must make room at home before it reclaims.
        let is_below_nominal =
            wanted.keys().map(|it| ledger.standing(name, it)).all(|(used, nominal)| used < nominal);
        let start = if is_below_nominal && !is_fair { &without_own } else { ledger };
        if !start.borrows_with(name, wanted) {
            return self
                .fits_without(wanted, start, self.others(start))
                .then_some(Entitlement::Reclaim);
        }
        if !is_flat {
            return None;
        }
        if is_fair {
            return self.gets_fair_share(wanted, ledger).then_some(Entitlement::FairShare);
        }
        let is_low = |it: &&Workload| {
            policies::allows_while_borrowing(self.now, self.queue, self.workload, it) == Some(true)
        };
        let may_borrow = self.queue.while_borrowing() == "LowerPriority";
        (may_borrow
            && self.fits_without(wanted, &without_own, self.others(&without_own).filter(is_low)))
        .then_some(Entitlement::WhileBorrowing)
    }

    /// Only where the choice of victims makes no difference: they are alike, and all in one queue.
    fn gets_fair_share(&self, wanted: &Charge, ledger: &Ledger) -> bool {
        let (name, pools) = (self.queue.name(), Vec::from_iter(wanted.keys().cloned()));
        let borrows = |ledger: &Ledger, queue| ledger.borrows_from(queue, name, &pools);
        let victims = || self.others(ledger).filter(|it| borrows(ledger, it.cluster_queue()));
        let Some(first) = victims().next() else { return false };
        let (other, charge) = (first.cluster_queue(), first.charge());
        let are_alike = || victims().all(|it| it.cluster_queue() == other && it.charge() == charge);
        let Some(other_queue) = self.now.cluster.cluster_queue_of(first) else {
            return false;
        };
        let mut with_wanted = ledger.clone();
        with_wanted.take(name, wanted);
        let own_share = policies::weighted_share(&with_wanted, name, self.queue.weight()).1;
        let mut ledger = ledger.clone();
        for _ in victims() {
            let was_borrowing = borrows(&ledger, other);
            ledger.give_back(other, charge);
            let left = policies::weighted_share(&ledger, other, other_queue.weight()).0;
            if !was_borrowing || own_share >= left {
                return false;
            }
            if ledger.has_room(name, wanted) {
                return self.own_victims(true).is_empty() && are_alike();
            }
        }
        false
    }

    /// Whether a charge fits in whichever order these victims are taken. A queue loses them only for
    /// as long as it borrows.
    fn fits_without<'b>(
        &self,
        wanted: &Charge,
        ledger: &Ledger,
        mut victims: impl Iterator<Item = &'b Workload>,
    ) -> bool {
        let mut ledger = ledger.clone();
        while !ledger.has_room(self.queue.name(), wanted) {
            let Some(victim) = victims.next() else { return false };
            let (queue, charge) = (victim.cluster_queue(), victim.charge());
            let borrowed = charge.iter().map(|(pool, amount)| {
                let (used, nominal) = ledger.standing(queue, pool);
                (
                    pool.clone(),
                    (used - nominal).clamp(Quantity::ZERO, (*amount).max(Quantity::ZERO)),
                )
            });
            ledger.give_back(queue, &borrowed.collect());
        }
        true
    }
}
