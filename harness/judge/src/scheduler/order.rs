//! The order of the Workloads in one ClusterQueue: by priority, and then by time.

use crate::{
    state::context::Context,
    view::{Condition, ConditionType::Evicted, Queue, Workload},
};

/// The earliest and the latest time by which it may be ordered. They are whole seconds in UTC, and so
/// sort as text.
pub(crate) fn timestamps<'a>(now: Context, workload: &'a Workload) -> (&'a str, &'a str) {
    let created = workload.created();
    let evicted = workload.condition(Evicted).map_or("", Condition::since).max(created);
    match workload.reason(Evicted) {
        Some("PodsReadyTimeout") if !now.config().requeues_by_creation() => (evicted, evicted),
        Some("AdmissionCheck") => (created, evicted),
        Some("Preempted") if now.gate("PrioritySortingWithinCohort") == Some(false) => {
            (created, evicted)
        }
        _ => (created, created),
    }
}

pub(crate) fn is_surely_older(now: Context, older: &Workload, newer: &Workload) -> bool {
    timestamps(now, older).1 < timestamps(now, newer).0
}

/// Whether `first` surely has the higher priority, or the same and the earlier time.
pub(crate) fn ranks_higher(now: Context, first: &Workload, second: &Workload) -> bool {
    let is_first = first.priority() > second.priority()
        || first.priority() == second.priority() && is_surely_older(now, first, second);
    is_first && !first.is_boosted() && !second.is_boosted()
}

/// What a ClusterQueue looks at first when it compares two of its Workloads.
#[derive(PartialEq)]
pub(crate) enum Ordering {
    ByPriority,
    /// Admission fair sharing compares the past use of their LocalQueues.
    ByUse,
    Unknown,
}

pub(crate) fn ordering(now: Context, queue: &Queue, one: &Workload, other: &Workload) -> Ordering {
    if queue.spec.admission_scope.admission_mode != "UsageBasedAdmissionFairSharing"
        || one.shares_local_queue_with(other)
    {
        return Ordering::ByPriority;
    }
    let config = now.config();
    match (&config.admission_fair_sharing, now.gate("AdmissionFairSharing")) {
        (None, _) if config.whole.is_null() => Ordering::Unknown,
        (None, _) | (_, Some(false)) => Ordering::ByPriority,
        // The gate is on by default in the releases that read v1beta2, and those read v1beta1 too.
        (_, None) if config.is_v1beta1 => Ordering::Unknown,
        _ => Ordering::ByUse,
    }
}

/// Whether a queue surely puts `first` before `second`, whatever their LocalQueues have used.
pub(crate) fn is_ahead(now: Context, queue: &Queue, first: &Workload, second: &Workload) -> bool {
    ranks_higher(now, first, second) && ordering(now, queue, first, second) == Ordering::ByPriority
}
