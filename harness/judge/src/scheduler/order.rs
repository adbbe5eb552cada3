//! The order of the Workloads in one ClusterQueue: by priority, and then by time.

use std::cmp::Ordering;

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

/// Whether a queue surely puts `first` before `second`.
pub(crate) fn is_ahead(now: Context, queue: &Queue, first: &Workload, second: &Workload) -> bool {
    // Admission fair sharing orders LocalQueues by their past use, which is not modelled.
    let is_by_use = queue.spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"
        && (first.namespace(), &first.spec.queue_name)
            != (second.namespace(), &second.spec.queue_name);
    let is_first = match first.priority().cmp(&second.priority()) {
        Ordering::Equal => is_surely_older(now, first, second),
        order => order == Ordering::Greater,
    };
    is_first && !is_by_use && !first.is_boosted() && !second.is_boosted()
}
