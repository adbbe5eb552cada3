//! The order between the ClusterQueues of one Cohort tree.
//!
//! In each cycle the scheduler takes the first Workload of each queue, and sorts those. A Workload
//! that was found not to fit takes no part until quota is freed. So the order is certain only for
//! Workloads that all waited, and were woken together by one release.

use std::collections::BTreeSet;

use queueproof_model::cause::{Cause, Precedence};

use super::{
    demand::{self, Demand, Size},
    gaps::{self, Gap},
    order,
    past_use::PastUse,
    suspicions::Suspicion,
    turn::{self, Alike, FRONT},
};
use crate::{
    state::{
        context::Context,
        quota::{Branch, Ledger, Share},
    },
    view::{Charge, ConditionType::Active, Name, Queue, Workload},
};

/// In a tree with more queues than this, of which more than this are busy, no order is worked out.
const MOST_QUEUES: usize = 64;

/// A Workload that has got quota, and the Workloads that wait in the other queues of its tree.
pub(crate) struct Contest<'a> {
    now: Context<'a>,
    /// The winner as it waited, and as it is with its quota.
    before: &'a Workload,
    winner: &'a Workload,
    /// The oldest Workload of each line, with its ClusterQueue.
    others: Vec<(&'a Queue, &'a Workload)>,
    /// The quota that all but the winner use.
    ledger: Ledger,
}

/// What the scheduler sorts a Workload by, before its priority and its age.
#[derive(Clone, Copy)]
enum Rank {
    /// How far up the tree it must go for its quota.
    Classical { lender: Branch },
    /// Whether its branch would borrow what it asks for, and the share of that branch.
    Fair { borrows: bool, share: Share },
}

/// A Workload that the scheduler may have taken in place of the winner.
struct Entrant {
    queue: Name,
    /// What it would take under each choice of flavors.
    charges: Vec<Charge>,
    wins_a_tie: bool,
}

impl<'a> Contest<'a> {
    /// There is none unless one release has woken the winner along with the others.
    pub(crate) fn of(
        now: Context<'a>,
        before: &'a Workload,
        winner: &'a Workload,
    ) -> Result<Option<Self>, Gap> {
        let (name, ledger) = (winner.cluster_queue(), now.cluster.ledger_without(winner));
        // A queue that opens puts its Workloads before the scheduler without waking the others.
        let is_open = |it: &Queue| it.parent().is_some() && turn::is_open(now.cluster, it);
        let is_woken = now.cluster.cluster_queue(name).is_some_and(is_open)
            && now.cluster.local_queue_of(winner).is_some_and(|it| !it.is_stopped())
            && now.had_stood(winner)
            && before.requeue_at().is_none()
            && now.recent.has_one_release(&ledger, name);
        if !is_woken {
            return Ok(None);
        }
        let busy = now.cluster.few_busy_queues_under(ledger.root_of(name), MOST_QUEUES);
        let queues = busy.ok_or(gaps::CROWDED)?.into_iter().filter(|it| it != name);
        let lines = queues
            .filter_map(|it| now.cluster.cluster_queue(it))
            .flat_map(|queue| Alike::all_in(now, queue.name()).map(move |it| (queue, it.oldest)));
        let others = Vec::from_iter(lines.take(FRONT));
        match others.len() {
            FRONT => Err(gaps::CROWDED),
            _ => Ok(Some(Self { now, before, winner, others, ledger })),
        }
    }

    /// The Workloads at the front of each line in the tree.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = &'a Workload> {
        let others = self.others.iter().map(|(queue, _)| queue.name());
        let queues =
            BTreeSet::from_iter(others.chain([&**self.winner.cluster_queue()])).into_iter();
        queues.flat_map(|it| Alike::all_in(self.now, it)).flat_map(Alike::front)
    }

    /// The Workloads that were surely at the head of their queues when the winner was chosen, and
    /// that fitted until then.
    pub(crate) fn displaced(
        &self,
        past_use: &PastUse,
    ) -> impl Iterator<Item = (&'a Queue, &'a Workload)> {
        let now = self.now;
        // The head of a StrictFIFO queue is tried all the time, and so sees a release first.
        let is_eager = now.cluster.cluster_queue_of(self.winner).is_some_and(Queue::is_strict);
        self.others.iter().copied().filter(move |(queue, head)| {
            let mut behind =
                self.others.iter().filter(|it| it.0.id == queue.id && it.1.uid != head.uid);
            (queue.is_strict() || !is_eager)
                && queue.is(Active)
                && turn::is_open(now.cluster, queue)
                && turn::is_in_queue(now, queue, head)
                && now.has_stood(head)
                && behind.all(|(_, it)| past_use.is_ahead(now, queue, head, it))
                && Demand::of(now, head, queue, Size::Full)
                    .is_some_and(|it| it.fits(&self.ledger) && !it.fits(&now.cluster.ledger()))
                && self.is_calm(queue)
        })
    }

    /// Whether nothing has just left a queue's branch. That may have been tried in place of its head.
    fn is_calm(&self, queue: &Queue) -> bool {
        self.ledger.branch_of(queue.name(), self.winner.cluster_queue()).is_some_and(|branch| {
            let mut left =
                self.now.recent.lost_waiting_work().map(|it| self.now.cluster.queue_named_by(it));
            left.all(|it| it.is_some_and(|it| !self.ledger.is_in(it.name(), branch)))
        })
    }

    /// Why the model cannot tell which of a head and the winner comes first, if it cannot.
    pub(crate) fn gap(&self, queue: &Queue, head: &Workload) -> Option<Gap> {
        let now = self.now;
        // The scheduler may come to a later flavor only in a later cycle, or choose one to preempt in.
        let searches = |workload, queue: &Queue, may_stop: bool| {
            let demand = Demand::of(now, workload, queue, Size::Full)?;
            let has_choice = demand.parts.iter().any(|it| it.flavors.len() > 1);
            (has_choice && (may_stop || demand.parts.len() > 1)).then_some(gaps::LONG_SEARCH)
        };
        let own = now.cluster.cluster_queue_of(self.winner)?;
        let is_elastic = [head, self.winner].iter().any(|it| it.slice_to_replace().is_some());
        gaps::in_ranking(now, head, queue)
            .or_else(|| gaps::in_ranking(now, self.before, own))
            .or_else(|| self.others.iter().find_map(|it| demand::unmodelled(now, it.1, it.0)))
            .or(is_elastic.then_some(gaps::GROWING))
            .or_else(|| searches(head, queue, queue.may_preempt() || queue.preempts_first()))
            .or_else(|| searches(self.before, own, false))
    }

    /// The suspicion that a head should have come before the winner.
    pub(crate) fn passed_over(&self, queue: &Queue, head: &Workload) -> Option<Suspicion> {
        let (now, name, own) = (self.now, queue.name(), self.winner.cluster_queue());
        let (branch, ledger) = (self.ledger.branch_of(name, own)?, self.with_claims(queue));
        // With fair sharing, a branch puts forward just one of its heads at a time.
        let is_fair = now.config().shares_fairly();
        let entered = self.others.iter().filter(|(other, it)| {
            it.uid == head.uid
                || is_fair && other.id != queue.id && self.ledger.is_in(other.name(), branch)
        });
        let entrants: Vec<_> = entered.map(|it| self.entrant(it.0, it.1)).collect::<Option<_>>()?;

        let least = now.least_for(self.winner, now.cluster.ledger());
        let own_branch = is_fair.then_some(self.ledger.branch_of(own, name)?);
        let own_rank = Rank::of(&least, own, self.winner.charge(), own_branch)?;
        let prefers_nominal = now.gate("FairSharingPrioritizeNonBorrowing") != Some(false);
        let precedence = move |entrant: &Entrant, charge: &Charge, ledger: &Ledger| {
            let rank = Rank::of(ledger, &entrant.queue, charge, is_fair.then_some(branch))?;
            rank.over(own_rank, ledger, prefers_nominal, entrant.wins_a_tie)
        };

        let demand = Demand::of(now, head, queue, Size::Full)?.undisputed()?;
        let why = precedence(&self.entrant(queue, head)?, &demand.choose(&ledger)?, &ledger)?;
        let (queue, passed) = (format!("ClusterQueue/{own}"), head.id.to_string());
        let (cause, tree) = (Cause::AdmittedAheadInCohort { queue, passed, why }, ledger.clone());
        let is_wrong = move |ledger: &Ledger| {
            let comes_first = |it: &Entrant| {
                it.charges.iter().all(|charge| precedence(it, charge, ledger).is_some())
            };
            demand.fits(ledger) && entrants.iter().all(comes_first)
        };
        let suspicion = Suspicion::if_wrong(cause, self.winner, ledger, is_wrong)?;
        Some(suspicion.unless(move |it| tree.is_in(it.cluster_queue(), branch)))
    }

    fn entrant(&self, queue: &Queue, workload: &Workload) -> Option<Entrant> {
        let now = self.now;
        let wins_a_tie = match now.gate("PrioritySortingWithinCohort") {
            Some(false) => order::is_surely_older(now, workload, self.before),
            _ => order::ranks_higher(now, workload, self.before),
        };
        let charges = Demand::of(now, workload, queue, Size::Full)?.assignments()?;
        Some(Entrant { queue: queue.name().into(), charges, wins_a_tie })
    }

    /// The quota in use, with what the scheduler may keep free for the Workloads of third queues that
    /// do not fit.
    fn with_claims(&self, passed: &Queue) -> Ledger {
        let mut ledger = self.ledger.clone();
        for (queue, workload) in self.others.iter().filter(|it| it.0.id != passed.id) {
            let demand = Demand::of(self.now, workload, queue, Size::Full);
            if let Some(demand) = demand.filter(|it| it.is_on_nodes || !it.fits(&self.ledger)) {
                ledger.take(queue.name(), &demand.on_every_flavor());
            }
        }
        ledger
    }
}

impl Rank {
    /// With fair sharing, `branch` is the one by which the queue is compared.
    fn of(ledger: &Ledger, queue: &str, charge: &Charge, branch: Option<Branch>) -> Option<Self> {
        let Some(branch) = branch else {
            return Some(Self::Classical { lender: ledger.lender(queue, charge)? });
        };
        let taken = ledger.with(queue, charge);
        let asked = charge.iter().filter(|(_, amount)| amount.roughly() > 0.0).map(|it| it.0);
        Some(Self::Fair { borrows: taken.borrows_any(branch, asked), share: taken.share(branch) })
    }

    /// Why it surely comes before another, if it does.
    fn over(
        self,
        other: Self,
        tree: &Ledger,
        prefers_nominal: bool,
        wins_a_tie: bool,
    ) -> Option<Precedence> {
        let by_tie = |is_tied: bool| (is_tied && wins_a_tie).then_some(Precedence::PriorityOrAge);
        match (self, other) {
            (Self::Classical { lender: own }, Self::Classical { lender: other }) => {
                match [own, other].map(|it| tree.is_cohort(it)) {
                    [false, true] => Some(Precedence::BorrowsLess),
                    [false, false] => by_tie(true),
                    _ if tree.is_inside(own, other) => Some(Precedence::BorrowsLess),
                    _ => by_tie(own == other),
                }
            }
            (
                Self::Fair { borrows, share },
                Self::Fair { borrows: other_borrows, share: other },
            ) => match borrows == other_borrows || !prefers_nominal {
                false => other_borrows.then_some(Precedence::BorrowsLess),
                true if share.is_below(other) => Some(Precedence::SmallerShare),
                true => by_tie(share.is_at_most(other)),
            },
            _ => None,
        }
    }
}
