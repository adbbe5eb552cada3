//! Pods that Kueue queues one by one or in groups, by the marks that it leaves on them.

use serde_json::{Value, json};

use crate::{
    object::{Object, pick},
    work::{pod_goes_on, pod_has_ended},
};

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

/// Whether a group is a server's, which never ends.
pub fn is_serving(group: &Value) -> bool {
    group.annotation("kueue.x-k8s.io/pod-group-serving") == Some("true")
}

/// A group has no UID of its own, and Kueue too knows it by its name.
pub fn group_uid(namespace: &str, name: &str) -> String {
    format!("PodGroup/{namespace}/{name}")
}

/// The object that stands for the pods of one group, so that it can be read as any other job is.
pub fn group_of(pods: &[&Value]) -> Option<Value> {
    let first = *pods.first()?;
    let (name, size) = (group_name(first)?, group_size(first));
    let count = |is_so: fn(&Value) -> bool| pods.iter().filter(|it| is_so(it)).count() as i64;
    let is_final =
        |pod: &Value| pod.annotation("kueue.x-k8s.io/retriable-in-group") == Some("false");
    let has_ended = count(|it| it.text("status.phase") == "Succeeded") >= size
        || count(is_final) > 0 && pods.iter().all(|it| pod_has_ended(it));
    let is_whole = count(|it| pod_goes_on(it) || it.text("status.phase") == "Succeeded") >= size
        || first.annotation("kueue.x-k8s.io/pod-group-fast-admission") == Some("true");
    let condition =
        |name, is_so| json!({"type": name, "status": if is_so { "True" } else { "False" }});
    let kept = ["metadata.namespace", "metadata.labels", "metadata.annotations"];
    let mut group = pick(first, &kept);
    (group["apiVersion"], group["kind"]) = (json!("v1"), json!("PodGroup"));
    group["metadata"]["name"] = json!(name);
    group["metadata"]["uid"] = json!(group_uid(first.namespace(), name));
    group["spec"] = json!({"suspend": count(|it| pod_goes_on(it) && is_gated(it)) > 0});
    group["status"]["conditions"] = json!([
        condition("Complete", has_ended && !is_serving(first)),
        condition("Whole", is_whole)
    ]);
    Some(group)
}
