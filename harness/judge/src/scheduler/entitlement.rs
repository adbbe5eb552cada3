//! Whether a Workload would surely fit if it preempted what its policies let it.

use queueproof_model::cause::Entitlement;

use super::{demand::sum, fair_share::Search, policies, turn};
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

    /// The other queues of its tree that borrow, if any Workload is within reach of its policy.
    fn borrowers<'b>(&'b self, ledger: &'b Ledger) -> impl Iterator<Item = &'b str> {
        let (name, cluster) = (self.queue.name(), self.now.cluster);
        let reach = policies::reach(self.queue.reclaim(), self.workload);
        let root = ledger.root_of(name).filter(|_| cluster.has_holder_within(reach));
        // The scheduler does not see the Workloads of a queue that is not active, and lets them run on.
        let is_seen = |it| cluster.cluster_queue(it).is_some_and(|it| turn::is_open(cluster, it));
        ledger.borrowers(root).filter(move |it| *it != name && is_seen(it))
    }

    /// The Workloads that `reclaimWithinCohort` surely lets it preempt, in the other queues that borrow.
    fn others<'b>(&'b self, ledger: &'b Ledger) -> impl Iterator<Item = &'b Workload> {
        let reach = policies::reach(self.queue.reclaim(), self.workload);
        let all = self.borrowers(ledger).flat_map(move |it| self.now.cluster.holders_in(it, reach));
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
        if self.queue.reclaim() == "Never" {
            return None;
        }
        // A queue that is at its nominal quota must make room at home before it reclaims.
        let is_below_nominal =
            wanted.keys().map(|it| ledger.standing(name, it)).all(|(used, nominal)| used < nominal);
        let start = if is_below_nominal && !is_fair { &without_own } else { ledger };
        let reclaims = !is_fair || self.now.gate("FairSharingPreemptWithinNominal") != Some(false);
        // With fair sharing it may borrow other resources, for which it need not preempt.
        let (lacking, mut claimed) = (ledger.lacking(name, wanted), wanted.clone());
        claimed.retain(|pool, _| !is_fair || lacking.contains(pool));
        if reclaims && !start.borrows_with(name, &claimed) {
            return self
                .fits_without(wanted, start, self.others(start))
                .then_some(Entitlement::Reclaim);
        }
        // What a Cohort's own quota covers is reclaimed from outside that Cohort.
        let home = ledger.covering(name, &claimed).filter(|it| reclaims && !ledger.is_root(*it));
        let is_outsider =
            |it: &&Workload| home.is_some_and(|home| !ledger.is_in(it.cluster_queue(), home));
        if home.is_some()
            && self.fits_without(wanted, ledger, self.others(ledger).filter(is_outsider))
        {
            return Some(Entitlement::ReclaimForCohort);
        }
        if is_fair {
            return self.gets_fair_share(wanted, ledger)?.then_some(Entitlement::FairShare);
        }
        let is_low = |it: &&Workload| {
            policies::allows_while_borrowing(self.now, self.queue, self.workload, it) == Some(true)
        };
        let victims = self.others(&without_own).filter(|it| is_low(it) || is_outsider(it));
        (self.queue.while_borrowing() == "LowerPriority"
            && self.fits_without(wanted, &without_own, victims))
        .then_some(Entitlement::WhileBorrowing)
    }

    /// Whether fair sharing surely makes room for a charge, unless the victims are too many to tell.
    pub(crate) fn gets_fair_share(&self, wanted: &Charge, ledger: &Ledger) -> Option<bool> {
        let (name, cluster) = (self.queue.name(), self.now.cluster);
        let lacking = ledger.lacking(name, wanted);
        let borrows = |queue: &&str| {
            let mut standings = lacking.iter().map(|pool| ledger.standing(queue, pool));
            standings.any(|(used, nominal)| used > nominal)
        };
        let others = self.borrowers(ledger).filter(borrows).map(|it| (it, self.queue.reclaim()));
        let queues = others.chain([(name, self.queue.within_queue())]).filter(|it| it.1 != "Never");
        let victims = queues.flat_map(|(queue, policy)| {
            let holders = cluster.holders_in(queue, policies::reach(policy, self.workload));
            let useful =
                holders.filter(|it| lacking.iter().any(|pool| it.charge().contains_key(pool)));
            useful.map(move |it| (it, self.allows(policy, it)))
        });
        let victims = victims.filter(|(_, is_allowed)| *is_allowed != Some(false));
        let victims =
            victims.map(|(it, is_allowed)| (it, is_allowed.is_some() && (self.is_known)(it)));
        Search::new(self.now.config(), ledger, name, wanted, &lacking).makes_room(ledger, victims)
    }

    /// Whether a charge fits in whichever order these victims are taken. A queue loses them only for
    /// as long as it borrows, and each Cohort on the way to the preemptor does too.
    fn fits_without<'b>(
        &self,
        wanted: &Charge,
        ledger: &Ledger,
        mut victims: impl Iterator<Item = &'b Workload>,
    ) -> bool {
        let mut ledger = ledger.clone();
        while !ledger.has_room(self.queue.name(), wanted) {
            let Some(victim) = victims.next() else { return false };
            let queue = victim.cluster_queue();
            let borrowed = ledger.borrowed_part(queue, self.queue.name(), victim.charge());
            ledger.give_back(queue, &borrowed);
        }
        true
    }
}
