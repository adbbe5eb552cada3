//! The life of a SparkCluster: a master and its workers.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Defect, Reconcile};
use crate::cluster::{is_suspended, is_terminating, name, namespace, reference_to, refusal};

const GRACE_MILLIS: i64 = 300_000;
const ROLES: [&str; 2] = ["master", "worker"];
/// What a cluster has beside its StatefulSets, by kind and the end of its name.
const FITTINGS: [(&str, &str); 4] = [
    ("PodDisruptionBudget", "worker-pdb"),
    ("Service", "master-svc"),
    ("Service", "worker-svc"),
    ("NetworkPolicy", "worker"),
];

impl Reconcile<'_> {
    pub(super) async fn follow_cluster(&self) -> Result<()> {
        match self.state() {
            _ if is_terminating(self.job) => Ok(()),
            "" | "Submitted" => self.start_cluster().await,
            "RunningHealthy" => self.follow_workload().await.map(drop),
            "Suspended" => match self.stop_pods_and_release().await? {
                true if !is_suspended(self.job) => self.enter("Submitted", "").await,
                _ => Ok(()),
            },
            "SchedulingFailure" if !self.has(Defect::KeepsFailedCluster) => {
                let outcome = self.force_delete().await;
                if outcome.as_ref().is_err_and(|it| refusal(it) == Some(403)) {
                    self.tell("Warning", "ClusterReleaseFailed").await?;
                }
                outcome
            }
            _ => Ok(()),
        }
    }

    fn part(&self, end: &str) -> String {
        format!("{}-{end}", name(self.job))
    }

    fn workers(&self, setting: &str) -> u64 {
        self.job["spec"]["clusterTolerations"]["instanceConfig"][setting].as_u64().unwrap_or(0)
    }

    fn replicas(&self, role: &str) -> u64 {
        if role == "master" { 1 } else { self.workers("initWorkers") }
    }

    fn pod_template(&self, role: &str) -> Value {
        let mut labels = self.labels();
        labels["spark-role"] = json!(role);
        let mut template =
            json!({"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 0}});
        let own = &self.job["spec"][format!("{role}Spec")]["statefulSetSpec"]["template"];
        if !own.is_null() {
            json_patch::merge(&mut template, own);
        }
        let mut container = json!({"name": role, "image": self.job["spec"]["sparkConf"]["spark.kubernetes.container.image"]});
        if let Some(own) = template["spec"]["containers"].get(0) {
            json_patch::merge(&mut container, own);
        }
        template["spec"]["containers"] = json!([container]);
        template
    }

    fn cluster_pod_set(&self, role: &str) -> Value {
        let mut template = self.pod_template(role);
        let resources = &mut template["spec"]["containers"][0]["resources"];
        for (resource, default) in [("cpu", "1"), ("memory", "1408Mi")] {
            let stated = resources["requests"].get(resource).or(resources["limits"].get(resource));
            resources["requests"][resource] = stated.cloned().unwrap_or(json!(default));
        }
        json!({"name": role, "count": self.replicas(role), "template": {"spec": template["spec"]}})
    }

    async fn start_cluster(&self) -> Result<()> {
        if self.is_queued() && self.workers("minWorkers") < self.workers("maxWorkers") {
            return self.fail_to_schedule("a cluster that scales cannot be queued").await;
        }
        let sets = ROLES.map(|role| self.cluster_pod_set(role));
        let Some(node_labels) = self.admission(json!(sets)).await? else { return Ok(()) };
        for object in self.cluster_objects(&node_labels) {
            if !self.may_go_on(self.cluster.create(object).await).await? {
                return Ok(());
            }
        }
        self.enter("RunningHealthy", "").await
    }

    fn cluster_objects(&self, node_labels: &Value) -> Vec<Value> {
        let object = |kind: &str, end: &str, spec: Value| {
            let metadata = json!({"namespace": namespace(self.job), "name": self.part(end), "labels": self.labels(), "ownerReferences": [reference_to(self.job, false)]});
            json!({"kind": kind, "metadata": metadata, "spec": spec})
        };
        let selector = |role: &str| json!({"matchLabels": {self.name_label(): name(self.job), "spark-role": role}});
        let service =
            |role| object("Service", &format!("{role}-svc"), json!({"clusterIP": "None"}));
        let set = |role| {
            let mut template = self.pod_template(role);
            json_patch::merge(&mut template, &json!({"spec": {"nodeSelector": node_labels}}));
            let spec = json!({"replicas": self.replicas(role), "podManagementPolicy": "Parallel", "selector": selector(role), "template": template});
            object("StatefulSet", role, spec)
        };
        let mut objects = [ROLES.map(service), ROLES.map(set)].concat();
        objects.push(object("NetworkPolicy", "worker", json!({"podSelector": selector("worker")})));
        if self.workers("minWorkers") >= 1 {
            let spec =
                json!({"minAvailable": self.workers("minWorkers"), "selector": selector("worker")});
            objects.push(object("PodDisruptionBudget", "worker-pdb", spec));
        }
        objects
    }

    /// Returns whether the pods are gone, and the quota with them.
    async fn stop_pods_and_release(&self) -> Result<bool> {
        // The pods were listed before this, so only a pass that finds no StatefulSet can trust that list.
        let mut had_sets = false;
        for set in ROLES.map(|role| self.part(role)) {
            if self.cluster.get("StatefulSet", namespace(self.job), &set).await?.is_some() {
                had_sets = true;
                self.delete("StatefulSet", &set).await?;
            }
        }
        if had_sets || !self.pods_are_gone_or_overdue(GRACE_MILLIS) {
            return Ok(false);
        }
        self.release().await.map(|()| true)
    }

    async fn force_delete(&self) -> Result<()> {
        if !self.stop_pods_and_release().await? {
            return Ok(());
        }
        for (kind, end) in FITTINGS {
            self.delete(kind, &self.part(end)).await?;
        }
        let message = "see the SchedulingFailure entry of the history for the cause";
        self.enter("ResourceReleased", message).await
    }
}
