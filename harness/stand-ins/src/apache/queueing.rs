//! The operator's side of Kueue: it makes, marks and deletes its own Workloads.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Defect, Reconcile};
use crate::{
    cluster::{
        is, is_owned_by, is_suspended, items, label, name, namespace, reference_to, set_condition,
        text,
    },
    generation::GROUP,
    jobs::{QUEUE_LABEL, node_labels},
};

impl Reconcile<'_> {
    pub(super) fn is_queued(&self) -> bool {
        self.uses_kueue && !label(self.job, QUEUE_LABEL).is_empty()
    }

    pub(super) fn workload(&self) -> Option<&Value> {
        let named = self.view.find("Workload", namespace(self.job), &self.workload_name().into());
        named.filter(|it| is_owned_by(it, self.job))
    }

    fn workload_name(&self) -> String {
        format!("{}-{}", text(&self.job["kind"]).to_lowercase(), name(self.job))
    }

    /// Asks for quota. Once the job may start, returns the node labels that its pods must select.
    pub(super) async fn admission(&self, pod_sets: Value) -> Result<Option<Value>> {
        if is_suspended(self.job) {
            self.tell("Normal", "SuspendHeld").await?;
            return self.release().await.map(|()| None);
        }
        if !self.is_queued() {
            if !label(self.job, QUEUE_LABEL).is_empty() {
                self.tell("Warning", "KueueDisabled").await?;
            }
            return Ok(Some(json!({})));
        }
        match self.workload() {
            Some(workload) if is(workload, "Admitted") && !is(workload, "Evicted") => {
                self.tell("Normal", "KueueAdmitted").await?;
                return Ok(Some(node_labels(self.view, workload)));
            }
            Some(_) => {}
            None => drop(self.cluster.create(self.new_workload(pod_sets)).await?),
        }
        self.tell("Normal", "KueueAdmissionPending").await.map(|()| None)
    }

    fn new_workload(&self, pod_sets: Value) -> Value {
        let mut labels = self.job["metadata"]["labels"].clone();
        labels[self.name_label()] = json!(name(self.job));
        let mut spec =
            json!({"queueName": labels[QUEUE_LABEL], "podSets": pod_sets, "priority": 0});
        let class = &labels["kueue.x-k8s.io/priority-class"];
        if let Some(class) = self.view.find("WorkloadPriorityClass", "", class) {
            spec["priority"] = class["value"].clone();
            spec["priorityClassRef"] =
                json!({"group": GROUP, "kind": class["kind"], "name": name(class)});
        }
        let metadata = json!({"namespace": namespace(self.job), "name": self.workload_name(), "labels": labels, "ownerReferences": [reference_to(self.job, true)]});
        json!({"kind": "Workload", "metadata": metadata, "spec": spec})
    }

    /// Sets one of the two conditions that are the operator's to write.
    pub(super) async fn mark(&self, condition: &str, reason: &str) -> Result<()> {
        let Some(workload) = self.workload().filter(|it| !is(it, condition)) else { return Ok(()) };
        let mut status = json!({"conditions": workload["status"]["conditions"]});
        set_condition(&mut status, condition, true, reason);
        let conditions = status["conditions"].as_array_mut().into_iter().flatten();
        conditions.filter(|it| it["type"] == condition).for_each(|it| it["reason"] = json!(reason));
        let read_at = json!({"resourceVersion": workload["metadata"]["resourceVersion"]});
        self.cluster.patch_status(workload, json!({"metadata": read_at, "status": status})).await
    }

    /// Suspends a running job that is evicted or told to, or else reports that its pods are ready.
    pub(super) async fn follow_workload(&self) -> Result<bool> {
        let is_evicted = self.workload().is_some_and(|it| is(it, "Evicted"));
        if is_evicted || is_suspended(self.job) {
            let reason = if is_evicted { "KueueEviction" } else { "SpecSuspend" };
            let state = json!({"currentStateSummary": "Suspended", "suspendReason": reason, "message": reason});
            return self.enter_with(state, json!({})).await.map(|()| true);
        }
        let sets = self.workload().into_iter().flat_map(|it| items(&it["spec"]["podSets"]));
        let wanted: u64 = sets.filter_map(|it| it["count"].as_u64()).sum();
        let ready = self.own_pods().into_iter().flatten().filter(|it| is(it, "Ready"));
        if ready.count() as u64 >= wanted {
            self.mark("PodsReady", "PodsReady").await?;
        }
        Ok(false)
    }

    /// Gives the quota back.
    pub(super) async fn release(&self) -> Result<()> {
        let Some(workload) = self.workload() else { return Ok(()) };
        match self.delete("Workload", name(workload)).await {
            Err(_) if self.has(Defect::NeverRetriesRelease) => Ok(()),
            outcome => outcome,
        }
    }
}
