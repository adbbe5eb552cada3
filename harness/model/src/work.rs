//! The state of Workloads and pods that are held as JSON, and sums of what they ask for.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{object::Object, quantity::Quantity};

pub const REQUEUE_AT: &str = "status.requeueState.requeueAt";
/// The annotation by which a new slice of an elastic job names the old one.
pub const SLICE_TO_REPLACE: &str = "kueue.x-k8s.io/workload-slice-replacement-for";

/// The labels by which operators name a pod's role, which Kueue takes as its pod set's name.
pub const POD_SET_LABELS: [&str; 4] = [
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "ray.io/group",
    "spark-role",
];

/// Amounts by resource.
pub type Requests = BTreeMap<String, Quantity>;

pub fn is_active(workload: &Value) -> bool {
    workload.at("spec.active") != false
}

/// Once its `managedFields` entry has been dropped, nobody owns `status.admission` and an eviction
/// cannot clear it. The condition decides then.
fn has_reservation(workload: &Value) -> bool {
    let revoked = workload.condition("QuotaReserved").is_some_and(|it| it["status"] == "False");
    workload.has("status.admission") && !revoked
}

/// Finishing and deactivation free the quota at once, though the reservation stays.
pub fn holds_quota(workload: &Value) -> bool {
    has_reservation(workload) && !workload.is("Finished") && is_active(workload)
}

pub fn is_admitted(workload: &Value) -> bool {
    holds_quota(workload) && workload.is("Admitted")
}

pub fn is_waiting(workload: &Value) -> bool {
    !has_reservation(workload)
        && !workload.is("Finished")
        && is_active(workload)
        && !workload.is_terminating()
}

pub fn priority(workload: &Value) -> i64 {
    workload.at("spec.priority").as_i64().unwrap_or(0)
}

/// The reason of a condition that is true.
pub fn reason<'a>(workload: &'a Value, condition: &str) -> Option<&'a str> {
    Some(workload.condition(condition).filter(|it| it["status"] == "True")?.text("reason"))
}

pub fn pod_has_ended(pod: &Value) -> bool {
    matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

pub fn pod_is_running(pod: &Value) -> bool {
    pod.text("status.phase") == "Running" && !pod.is_terminating()
}

/// Amounts in words, such as `3 cpu and 1Gi memory`.
pub fn in_words(amounts: &Requests) -> String {
    let words = amounts.iter().filter(|(_, amount)| **amount > Quantity::ZERO);
    match Vec::from_iter(words.map(|(resource, amount)| format!("{amount} {resource}")))[..] {
        [] => "nothing".into(),
        ref words => words.join(" and "),
    }
}

fn amounts(object: &Value, path: &str) -> Requests {
    let amount = |(name, amount): (&String, _)| Some((name.clone(), Quantity::of(amount)?));
    object.entries(path).filter_map(amount).collect()
}

/// A limit stands in for a missing request.
pub fn container_requests(container: &Value) -> Requests {
    let mut requests = amounts(container, "resources.limits");
    requests.extend(amounts(container, "resources.requests"));
    requests
}

pub fn add(total: &mut Requests, more: Requests) {
    for (resource, amount) in more {
        *total.entry(resource).or_default() += amount;
    }
}

pub fn raise(peak: &mut Requests, moment: Requests) {
    for (resource, amount) in moment {
        let highest = peak.entry(resource).or_default();
        *highest = amount.max(*highest);
    }
}

/// The Workload of a StatefulSet that is scaled to zero is on hold.
pub fn is_on_hold(workload: &Value) -> bool {
    workload.condition("QuotaReserved").is_some_and(|it| it["reason"] == "OnHold")
}

/// Whether it has taken over the quota of another slice of its elastic job.
pub fn replaces_slice(workload: &Value) -> bool {
    holds_quota(workload) && workload.annotation(SLICE_TO_REPLACE).is_some()
}
