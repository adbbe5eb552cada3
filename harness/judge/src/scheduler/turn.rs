//! Whether it is a waiting Workload's turn. Whatever is in doubt counts as no, so that a missed
//! deadline is never a false alarm.

use std::cell::OnceCell;

use queueproof_model::cause::Cause;

use super::{
    demand::{Demand, Size},
    entitlement::Claimant,
    order,
};
use crate::{
    state::{
        cluster::{Cluster, Line},
        context::Context,
        duty::Duty,
        quota::Ledger,
    },
    view::{ConditionType::*, Name, Queue, Workload},
};

/// So many of a line are looked at. The younger ones are behind them, and take their place in turn.
pub(crate) const FRONT: usize = 33;

/// Once its `requeueAt` has passed, the manager owes it the rest of the way back into its queue.
fn is_backing_off(cluster: &Cluster, workload: &Workload, ms: u64) -> bool {
    // The manager clears `requeueAt` before it says that the Workload is back.
    let is_out = workload
        .condition(Requeued)
        .is_some_and(|it| it.is_false() && it.reason != "PodsReadyTimeout");
    workload.check_in("Rejected").is_some()
        || (workload.requeue_at().is_some() || is_out || workload.check_in("Retry").is_some())
            && !cluster.backoff_is_over(workload, ms)
}

fn is_open(cluster: &Cluster, queue: &Queue) -> bool {
    let is_whole = |name: &Name| {
        cluster.flavor(name).is_some_and(|it| {
            it.spec.topology_name.as_ref().is_none_or(Name::is_empty)
                || cluster.topology_of(it).is_some()
        })
    };
    !queue.is_stopped()
        && !queue.is_terminating()
        && queue.flavors().all(|it| is_whole(&it.name))
        && queue
            .admission_checks()
            .all(|(name, _)| cluster.admission_check(name).is_some_and(|it| it.is(Active)))
}

/// Workloads that wait their turn in one ClusterQueue, and are alike but for their age.
#[derive(Clone, Copy)]
pub(crate) struct Alike<'a> {
    now: Context<'a>,
    key: u64,
    line: &'a Line,
    pub(crate) oldest: &'a Workload,
}

impl<'a> Alike<'a> {
    pub(crate) fn all_in(now: Context<'a>, queue: &str) -> impl Iterator<Item = Self> + use<'a> {
        now.cluster.lines_in(queue, now.ms).filter_map(move |(key, line)| {
            let oldest = now.cluster.get(&line.first()?.1)?.as_a()?;
            let is_taken = !is_backing_off(now.cluster, oldest, now.ms)
                && !now.cluster.local_queue_of(oldest)?.is_stopped();
            is_taken.then_some(Self { now, key, line, oldest })
        })
    }

    pub(crate) fn front(self) -> impl Iterator<Item = &'a Workload> {
        self.line.iter().take(FRONT).filter_map(move |(_, id)| self.now.cluster.get(id)?.as_a())
    }

    /// A duty to one of them. It was owed already while that one was further back, unless its
    /// queue's policies go by age.
    pub(crate) fn duty(self, workload: &Workload, queue: &Queue, cause: Cause) -> Duty {
        let goes_by_age = queue.is_strict() || queue.within_queue() == "LowerOrNewerEqualPriority";
        let history = self
            .now
            .cluster
            .history_of(workload)
            .filter(|_| self.line.len() >= FRONT && !goes_by_age);
        Duty {
            line: history.map(|it| (self.key, it.standing_ms)),
            ..Duty::new(&workload.id, cause)
        }
    }
}

/// The Workloads of a ClusterQueue that the scheduler may take, each with their demand. There are none while
/// `blockAdmission` holds them all back.
pub(crate) fn candidates<'a>(
    now: Context<'a>,
    queue: &'a Queue,
) -> impl Iterator<Item = (Alike<'a>, Demand)> {
    let is_blocked =
        now.cluster.unready_holders().next().is_some() && now.config().blocks_admission;
    let is_taken = !is_blocked && is_open(now.cluster, queue);
    let free = Alike::all_in(now, queue.name())
        .take_while(move |_| is_taken)
        .filter(|it| !it.oldest.is_held());
    free.filter_map(move |it| Some((it, Demand::of(now, it.oldest, queue, Size::Least)?)))
}

/// Whether the use of quota in other ClusterQueues can change what is owed to this one's waiting
/// Workloads. It cannot while each is past the queue's own limits, even without its victims there.
pub(crate) fn depends_on_tree(now: Context, ledger: &Ledger, queue: &Queue) -> bool {
    candidates(now, queue).any(|(alike, demand)| {
        // A younger one has no victim that an older one lacks.
        let (claimant, mut freed) =
            (Claimant { now, workload: alike.oldest, queue, is_known: &|_| true }, ledger.clone());
        freed.give_back(queue.name(), &claimant.own_victims(false));
        !demand.exceeds_own_limit(&freed)
    })
}

/// What stands in the way of one ClusterQueue's Workloads, beside the quota.
pub(crate) struct Waiting<'a> {
    now: Context<'a>,
    ledger: &'a Ledger,
    queue: &'a Queue,
    /// Under StrictFIFO, the Workloads that do not fit.
    stuck: OnceCell<Vec<Alike<'a>>>,
    claims: OnceCell<Claims<'a>>,
}

/// The scheduler may keep quota free for a head of a StrictFIFO queue, or for a preemptor, that does
/// not fit now and would in an empty tree.
struct Claims<'a> {
    /// With what such Workloads of other queues may take.
    ledger: Ledger,
    /// The Workloads of this queue that may be waiting for their victims, at its head.
    preempting: Vec<Alike<'a>>,
}

impl<'a> Waiting<'a> {
    pub(crate) fn of(now: Context<'a>, ledger: &'a Ledger, queue: &'a Queue) -> Self {
        Self { now, ledger, queue, stuck: OnceCell::new(), claims: OnceCell::new() }
    }

    /// Whether an evicted Workload still holds quota in the tree.
    pub(crate) fn is_evicting(&self) -> bool {
        let root_of = |queue: &str| self.ledger.root_of(queue);
        self.now
            .cluster
            .evicted_holders()
            .any(|it| root_of(it.cluster_queue()) == root_of(self.queue.name()))
    }

    /// Whether StrictFIFO may keep a Workload behind one that does not fit.
    fn is_held_up(&self, workload: &Workload) -> bool {
        let Self { now, queue, .. } = *self;
        let fits = |it: &Alike| {
            Demand::of(now, it.oldest, queue, Size::Least)
                .is_some_and(|it| !it.is_on_nodes && it.fits(self.ledger))
        };
        let stuck = || Alike::all_in(now, queue.name()).filter(|it| !fits(it)).collect();
        let may_be_first = |it: &Alike| {
            let other = it.front().find(|it| it.uid != workload.uid);
            other.is_some_and(|it| !order::is_ahead(now, queue, workload, it))
        };
        queue.is_strict() && self.stuck.get_or_init(stuck).iter().any(may_be_first)
    }

    /// The quota in use, with what the scheduler may keep free for others. There is none if the
    /// scheduler need not come to this Workload at all.
    pub(crate) fn ledger_for(&self, workload: &Workload) -> Option<&Ledger> {
        if self.is_held_up(workload) {
            return None;
        }
        let Claims { ledger, preempting } = self.claims.get_or_init(|| self.claims());
        preempting
            .iter()
            .flat_map(|it| it.front())
            .all(|it| it.uid == workload.uid)
            .then_some(ledger)
    }

    fn claims(&self) -> Claims<'a> {
        let (now, empty, is_evicting) = (self.now, self.ledger.emptied(), self.is_evicting());
        let mut claims = Claims { ledger: self.ledger.clone(), preempting: Vec::new() };
        let root = self.ledger.root_of(self.queue.name());
        let queues = match is_evicting {
            true => Vec::from_iter(
                now.cluster
                    .busy_queues_under(root)
                    .into_iter()
                    .filter_map(|it| now.cluster.cluster_queue(it)),
            ),
            false => now
                .cluster
                .strict_queues()
                .filter(|it| self.ledger.root_of(it.name()) == root)
                .collect(),
        };
        for queue in queues {
            let is_preempting = is_evicting && queue.may_preempt();
            if !is_preempting && !queue.is_strict() {
                continue;
            }
            let claimants = candidates(now, queue)
                .filter(|(_, it)| (it.is_on_nodes || !it.fits(self.ledger)) && it.fits(&empty));
            for (alike, demand) in claimants {
                if queue.name() != self.queue.name() {
                    let mut all = demand.on_every_flavor();
                    all.values_mut().for_each(|it| *it = it.scaled(alike.line.len() as i64, 1));
                    claims.ledger.take(queue.name(), &all);
                } else if is_preempting {
                    claims.preempting.push(alike);
                }
            }
        }
        claims
    }
}
