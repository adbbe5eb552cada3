//! Pods that Kueue queues one by one or in groups, by the marks that it leaves on them.

use serde_json::Value;

use crate::object::Object;

pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
pub const GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const MANAGED_LABEL: &str = "kueue.x-k8s.io/managed";
/// The annotation that names the framework of the Deployment, or the like, for which the pod is queued.
pub const PARENT_FRAMEWORK: &str = "kueue.x-k8s.io/pod-suspending-parent";
pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";

/// Whether it waits for its admission, and so takes no room on a node.
pub fn is_gated(pod: &Value) -> bool {
    pod.list("spec.schedulingGates").iter().any(|it| it["name"] == ADMISSION_GATE)
}

/// Whether one of Kueue's webhooks has taken it.
pub fn is_managed(pod: &Value) -> bool {
    pod.label(MANAGED_LABEL) == Some("true")
        || pod.annotation(PARENT_FRAMEWORK).is_some()
        || is_gated(pod)
}

/// Kueue's finalizer has the name of its label.
pub fn has_finalizer(pod: &Value) -> bool {
    pod.list("metadata.finalizers").iter().any(|it| it == MANAGED_LABEL)
}

pub fn group_name(pod: &Value) -> Option<&str> {
    pod.label(GROUP_NAME).or_else(|| pod.annotation(GROUP_NAME))
}

/// The number of pods in a group, read from the group or from one of its pods.
pub fn group_size(group: &Value) -> i64 {
    group.annotation(GROUP_SIZE).and_then(|it| it.parse().ok()).unwrap_or(1)
}

pub fn is_group_workload(workload: &Value) -> bool {
    workload.annotation("kueue.x-k8s.io/is-group-workload") == Some("true")
}
