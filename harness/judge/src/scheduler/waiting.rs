//! The Workloads that wait in one ClusterQueue, and what stands in their way beside the quota.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use super::{
    demand::{Demand, Size},
    entitlement::Claimant,
    order,
    turn::{Alike, candidates},
};
use crate::{
    state::{
        context::Context,
        quota::{Ledger, Root},
    },
    view::{Charge, Queue, Workload},
};

const FEW_QUEUES: usize = 4;

/// One look at the waiting work. It works out once what the queues of a tree have in common.
pub(crate) struct Round<'a> {
    now: Context<'a>,
    ledger: Ledger,
    /// The trees in which an evicted Workload still holds quota.
    evicting: OnceCell<BTreeSet<Root>>,
    /// By tree, the quota in use together with all claims on it.
    claimed: RefCell<BTreeMap<Root, Ledger>>,
}

impl<'a> Round<'a> {
    pub(crate) fn new(now: Context<'a>) -> Self {
        let (evicting, claimed) = Default::default();
        Self { now, ledger: now.cluster.ledger(), evicting, claimed }
    }

    pub(crate) fn waiting_in(&'a self, queue: &'a Queue) -> Waiting<'a> {
        let (ledger, (stuck, claimed)) = (&self.ledger, Default::default());
        let root = ledger.root_of(queue.name());
        let evicted =
            self.now.cluster.evicted_holders().map(|it| ledger.root_of(it.cluster_queue()));
        let is_evicting = self.evicting.get_or_init(|| evicted.collect()).contains(&root);
        let candidates = candidates(self.now, queue).collect();
        Waiting { round: self, ledger, queue, root, is_evicting, candidates, stuck, claimed }
    }

    fn claimed_in(&'a self, Waiting { root, is_evicting, .. }: &Waiting) -> Ledger {
        let work_out = || {
            let (cluster, mut ledger) = (self.now.cluster, self.ledger.clone());
            let queues = match is_evicting {
                true => cluster.busy_queues_under(*root),
                false => Vec::from_iter(cluster.strict_queues().map(|it| it.name())),
            };
            let in_tree = queues.into_iter().filter(|it| self.ledger.root_of(it) == *root);
            for queue in in_tree.filter_map(|it| cluster.cluster_queue(it)) {
                self.waiting_in(queue).claims().for_each(|it| ledger.take(queue.name(), &it));
            }
            ledger.into_shared()
        };
        self.claimed.borrow_mut().entry(*root).or_insert_with(work_out).clone()
    }
}

pub(crate) struct Waiting<'a> {
    round: &'a Round<'a>,
    pub(crate) ledger: &'a Ledger,
    pub(crate) queue: &'a Queue,
    pub(crate) root: Root,
    /// Whether an evicted Workload still holds quota in the tree.
    pub(crate) is_evicting: bool,
    pub(crate) candidates: Vec<(Alike<'a>, Demand)>,
    /// Under StrictFIFO, the Workloads that do not fit.
    stuck: OnceCell<Vec<Alike<'a>>>,
    /// The quota in use, with the claims of the other queues.
    claimed: OnceCell<Ledger>,
}

impl<'a> Waiting<'a> {
    /// Whether the use of quota in other ClusterQueues can change what is owed to these Workloads. It
    /// cannot while each is past the queue's own limits, even without its victims there.
    pub(crate) fn depends_on_tree(&self) -> bool {
        let (now, queue) = (self.round.now, self.queue);
        self.candidates.iter().any(|(alike, demand)| {
            // A younger one has no victim that an older one lacks.
            let claimant = Claimant { now, workload: alike.oldest, queue, is_known: &|_| true };
            let mut freed = self.ledger.clone();
            freed.give_back(queue.name(), &claimant.own_victims(false));
            !demand.exceeds_own_limit(&freed)
        })
    }

    /// The quota in use, with what the scheduler may keep free for others. There is none if the
    /// scheduler need not come to this Workload at all.
    pub(crate) fn ledger_for(&self, workload: &Workload) -> Option<&Ledger> {
        // One that waits for its victims may stay at the head of the queue.
        let is_behind_preemptor = self.is_preempting()
            && self
                .claimants()
                .flat_map(|(alike, _)| alike.front())
                .any(|it| it.uid != workload.uid);
        if is_behind_preemptor || self.is_held_up(workload) {
            return None;
        }
        if self.queue.parent().is_none() {
            return Some(self.ledger);
        }
        Some(self.claimed.get_or_init(|| {
            let mut ledger = self.round.claimed_in(self);
            self.claims().for_each(|it| ledger.give_back(self.queue.name(), &it));
            ledger
        }))
    }

    /// Whether a demand fits beside the claims of the first few busy queues. If it does not, it does not
    /// fit in [`Self::ledger_for`] either, which costs a look at every queue with a claim.
    pub(crate) fn may_fit(&self, demand: &Demand) -> bool {
        let (cluster, mut ledger) = (self.round.now.cluster, self.ledger.clone());
        let is_rival = |it: &&Queue| {
            it.is_strict() && it.id != self.queue.id && self.ledger.root_of(it.name()) == self.root
        };
        let first =
            cluster.busy_queues().take(FEW_QUEUES).filter_map(|it| cluster.cluster_queue(it));
        let mut rivals =
            first.take_while(|_| cluster.strict_queues().next().is_some()).filter(is_rival);
        while demand.fits(&ledger) {
            let Some(rival) = rivals.next() else { return true };
            self.round.waiting_in(rival).claims().for_each(|it| ledger.take(rival.name(), &it));
        }
        false
    }

    /// Whether StrictFIFO may keep a Workload behind one that does not fit.
    fn is_held_up(&self, workload: &Workload) -> bool {
        let (now, queue) = (self.round.now, self.queue);
        let fits = |it: &Alike| {
            Demand::of(now, it.oldest, queue, Size::Least)
                .is_some_and(|it| !it.is_on_nodes && it.fits(self.ledger))
        };
        let stuck = || Alike::all_in(now, queue.name()).filter(|it| !fits(it)).collect();
        let may_be_first = |stuck: &Alike| {
            stuck
                .front()
                .any(|it| it.uid != workload.uid && !order::is_ahead(now, queue, workload, it))
        };
        queue.is_strict() && self.stuck.get_or_init(stuck).iter().any(may_be_first)
    }

    fn is_preempting(&self) -> bool {
        self.is_evicting && self.queue.may_preempt()
    }

    /// The scheduler may keep quota free for a head of a StrictFIFO queue, or for a preemptor, that
    /// does not fit now and would in an empty tree.
    fn claimants(&self) -> impl Iterator<Item = &(Alike<'a>, Demand)> {
        let all = self.candidates.iter().filter(|_| self.queue.is_strict() || self.is_preempting());
        all.filter(|(_, it)| {
            (it.is_on_nodes || !it.fits(self.ledger)) && it.fits(&self.ledger.emptied())
        })
    }

    /// The most that the claimants may take. Quota is kept for all their pods, even if fewer would do.
    fn claims(&self) -> impl Iterator<Item = Charge> {
        self.claimants().map(|(alike, demand)| {
            let may_shrink = alike.oldest.spec.pod_sets.iter().any(|it| it.min_count.is_some());
            let full = may_shrink
                .then(|| Demand::of(self.round.now, alike.oldest, self.queue, Size::Full));
            let mut all = full.flatten().as_ref().unwrap_or(demand).on_every_flavor();
            all.values_mut().for_each(|it| *it = it.scaled(alike.count() as i64, 1));
            all
        })
    }
}
