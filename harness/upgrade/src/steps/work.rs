//! What running work needs before a later manager sees it.

use anyhow::Result;
use queueproof_api::{Kind, now};
use queueproof_model::{
    jobs::{STATEFUL_SET, pods},
    object::Object,
};
use serde_json::{Value, json};

use crate::cluster::Client;

/// A manager that begins to wait for pods times a Workload with no `PodsReady` condition from its
/// admission, and may evict it before it has looked at its pods. With the condition it looks first,
/// and gives pods that are not ready a whole timeout to recover.
pub async fn mark_ready(cluster: &Client<'_>) -> Result<()> {
    let mark = |workload: &Value| {
        let is_unmarked = workload.is("Admitted")
            && !workload.is("Finished")
            && workload.condition("PodsReady").is_none();
        let ready = json!({
            "type": "PodsReady", "status": "True", "reason": "Started",
            "message": "Marked before an upgrade that waits for pods", "lastTransitionTime": now(),
        });
        is_unmarked.then(|| json!({"status": {"conditions": ([workload.list("status.conditions"), &[ready]].concat())}}))
    };
    let workloads = cluster.list("Workload").await?;
    let edit = async |it| cluster.edit_at("status", it, mark).await;
    cluster.each("Workloads", &workloads, edit).await.map(drop)
}

/// Later releases no longer add Kueue's finalizer to the pods of a StatefulSet, nor remove it.
pub async fn free_stateful_pods(cluster: &Client<'_>) -> Result<()> {
    let free = |pod: &Value| {
        let is_held = pods::has_finalizer(pod)
            && pod.annotation(pods::PARENT_FRAMEWORK).is_some()
            && pod.controller().is_some_and(|it| STATEFUL_SET.is_kind_of(it));
        let others = pod.list("metadata.finalizers").iter().filter(|it| *it != pods::MANAGED_LABEL);
        is_held.then(|| json!({"metadata": {"finalizers": Vec::from_iter(others)}}))
    };
    let list = async || cluster.api.metadata(&Kind::core("Pod"), |it| free(it).is_some()).await;
    let held = cluster.retry("list the pods", list).await?;
    cluster.each("pods", &held, async |it| cluster.edit(it, free).await).await.map(drop)
}
