//! What the API server fills in, by which a manifest means the same as its live form.

use serde_json::Value;

/// Kinds, paths as in v1beta2 in which `*` is each item of a list, and values in JSON.
const DEFAULTS: [(&str, &str, &str); 20] = [
    ("ClusterQueue", "queueingStrategy", r#""BestEffortFIFO""#),
    ("ClusterQueue", "stopPolicy", r#""None""#),
    ("ClusterQueue", "flavorFungibility.whenCanBorrow", r#""MayStopSearch""#),
    ("ClusterQueue", "flavorFungibility.whenCanPreempt", r#""TryNextFlavor""#),
    ("ClusterQueue", "preemption.borrowWithinCohort.policy", r#""Never""#),
    ("ClusterQueue", "preemption.reclaimWithinCohort", r#""Never""#),
    ("ClusterQueue", "preemption.withinClusterQueue", r#""Never""#),
    ("ClusterQueue", "fairSharing.weight", r#""1""#),
    ("Cohort", "fairSharing.weight", r#""1""#),
    ("LocalQueue", "fairSharing.weight", r#""1""#),
    ("LocalQueue", "stopPolicy", r#""None""#),
    ("MultiKueueCluster", "clusterSource.kubeConfig?.locationType", r#""Secret""#),
    ("ProvisioningRequestConfig", "retryStrategy.backoffLimitCount", "3"),
    ("ProvisioningRequestConfig", "retryStrategy.backoffBaseSeconds", "60"),
    ("ProvisioningRequestConfig", "retryStrategy.backoffMaxSeconds", "1800"),
    ("Workload", "active", "true"),
    ("Workload", "podSets.*.count", "1"),
    ("Workload", "podSets.*.name", r#""main""#),
    ("Workload", "podSets.*.template.spec.containers.*.ports.*.protocol", r#""TCP""#),
    ("Workload", "podSets.*.template.spec.initContainers.*.ports.*.protocol", r#""TCP""#),
];

/// `fields` are those of a `Meaning`.
pub fn fill_in(kind: &str, fields: &mut Value) {
    for (_, path, value) in DEFAULTS.iter().filter(|it| it.0 == kind) {
        fill(&mut fields["spec"], path, value);
    }
}

/// A step that ends in `?`, and a list, are not made if they are missing.
fn fill(place: &mut Value, path: &str, value: &str) {
    if path.is_empty() {
        if place.is_null() {
            *place = serde_json::from_str(value).unwrap_or_default();
        }
        return;
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    let (key, is_made) =
        (step.trim_end_matches('?'), !step.ends_with('?') && !rest.starts_with('*'));
    match place {
        Value::Array(items) if step == "*" => items.iter_mut().for_each(|it| fill(it, rest, value)),
        Value::Object(_) | Value::Null if step != "*" && (is_made || !place[key].is_null()) => {
            fill(&mut place[key], rest, value)
        }
        _ => {}
    }
}
