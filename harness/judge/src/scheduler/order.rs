//! The order of the Workloads in one ClusterQueue: by priority, and then by time.

use std::cmp::Ordering;

use queueproof_model::{object::Object, work};
use serde_json::Value;

use crate::moment::Moment;

/// The earliest and the latest time by which it may be ordered. They are whole seconds in UTC, and so
/// sort as text.
pub(crate) fn timestamps(now: Moment, workload: &Value) -> (String, String) {
    let created = workload.text("metadata.creationTimestamp");
    let evicted =
        workload.condition("Evicted").map_or("", |it| it.text("lastTransitionTime")).max(created);
    let (earliest, latest) = match work::reason(workload, "Evicted") {
        Some("PodsReadyTimeout") => {
            match now.config().text("waitForPodsReady.requeuingStrategy.timestamp") {
                "Creation" => (created, created),
                _ => (evicted, evicted),
            }
        }
        Some("AdmissionCheck") => (created, evicted),
        Some("Preempted") if now.gate("PrioritySortingWithinCohort") == Some(false) => {
            (created, evicted)
        }
        _ => (created, created),
    };
    (earliest.into(), latest.into())
}

pub(crate) fn is_surely_older(now: Moment, older: &Value, newer: &Value) -> bool {
    timestamps(now, older).1 < timestamps(now, newer).0
}

/// Whether a queue surely puts `first` before `second`.
pub(crate) fn is_ahead(now: Moment, queue: &Value, first: &Value, second: &Value) -> bool {
    // Admission fair sharing orders LocalQueues by their past use, which is not modelled.
    let is_by_use = queue.text("spec.admissionScope.admissionMode")
        == "UsageBasedAdmissionFairSharing"
        && (first.namespace(), first.at("spec.queueName"))
            != (second.namespace(), second.at("spec.queueName"));
    let is_first = match work::priority(first).cmp(&work::priority(second)) {
        Ordering::Equal => is_surely_older(now, first, second),
        order => order == Ordering::Greater,
    };
    is_first && !is_by_use && !work::is_boosted(first) && !work::is_boosted(second)
}

pub(crate) fn is_strict(queue: &Value) -> bool {
    queue.text("spec.queueingStrategy") == "StrictFIFO"
}
