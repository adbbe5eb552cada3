//! Whether it is a waiting Workload's turn. Whatever is in doubt counts as no, so that a missed
//! deadline is never a false alarm.

use queueproof_model::cause::Cause;

use super::{
    demand::{Demand, Size},
    placement,
};
use crate::{
    state::{
        cluster::{Cluster, Line},
        context::Context,
        duty::Duty,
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

pub(super) fn is_open(cluster: &Cluster, queue: &Queue) -> bool {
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

/// Whether a waiting Workload is surely among those that its ClusterQueue offers to the scheduler.
pub(crate) fn is_in_queue(now: Context, queue: &Queue, workload: &Workload) -> bool {
    placement::takes_namespace(now.cluster, queue, workload.namespace())
        && !workload.is_held()
        && workload.requeue_at().is_none()
        && !workload.is_out_of_queue()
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

    pub(crate) fn count(self) -> usize {
        self.line.len()
    }

    pub(crate) fn front(self) -> impl Iterator<Item = &'a Workload> {
        // Such a line is not in the queue's order, so any of it may come first.
        let is_unordered =
            self.oldest.timed_out_at().is_some() && self.now.config().requeues_by_creation();
        let front = self.line.iter().take(if is_unordered { usize::MAX } else { FRONT });
        front.filter_map(move |(_, id)| self.now.cluster.get(id)?.as_a())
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
