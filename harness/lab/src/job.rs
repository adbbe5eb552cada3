//! The jobs that a scenario submits.

use queueproof_cluster::job_pod;
use queueproof_model::{
    jobs,
    object::{Object, PRIORITY_LABEL, QUEUE_LABEL, add_item, put, take},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A job of any kind. Its pods run until `Lab::end`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job(pub Value);

impl Job {
    /// A Job of one pod that asks for `cpu`, in a LocalQueue.
    pub fn new(namespace: &str, name: &str, queue: &str, cpu: &str) -> Self {
        let container = json!({
            "name": "work",
            "image": job_pod::IMAGES[0],
            "resources": {"requests": {"cpu": cpu, "memory": "256Mi"}},
        });
        // It is not suspended: that is for Kueue's webhook to do.
        Self(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": namespace, "name": name, "labels": {QUEUE_LABEL: queue}},
            "spec": {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
        }))
    }

    /// A job of any kind, as it would be given to kubectl.
    pub fn from_manifest(manifest: Value) -> Self {
        Self(manifest)
    }

    /// Sets a field by its dotted path. Null removes it.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Null => drop(take(&mut self.0, path)),
            value => put(&mut self.0, path, value),
        }
        self
    }

    /// Sets a Spark property.
    pub fn conf(mut self, key: &str, value: &str) -> Self {
        self.0["spec"]["sparkConf"][key] = json!(value);
        self
    }

    /// Names a LocalQueue.
    pub fn queue(mut self, name: &str) -> Self {
        self.0["metadata"]["labels"][QUEUE_LABEL] = json!(name);
        self
    }

    /// Runs this many pods at once.
    pub fn pods(self, count: u32) -> Self {
        self.with("spec.parallelism", count).with("spec.completions", count)
    }

    /// Makes each pod ask for ephemeral storage too.
    pub fn disk(mut self, amount: &str) -> Self {
        self.container()["resources"]["requests"]["ephemeral-storage"] = json!(amount);
        self
    }

    /// Names a WorkloadPriorityClass.
    pub fn workload_priority(mut self, class: &str) -> Self {
        self.0["metadata"]["labels"][PRIORITY_LABEL] = json!(class);
        self
    }

    /// Names a PriorityClass.
    pub fn pod_priority(self, class: &str) -> Self {
        self.with("spec.template.spec.priorityClassName", class)
    }

    /// Gives the pods an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        add_item(self.container(), "env", json!({"name": name, "value": value}));
        self
    }

    pub(crate) fn container(&mut self) -> &mut Value {
        &mut self.0["spec"]["template"]["spec"]["containers"][0]
    }

    pub fn controls(&self, object: &Value) -> bool {
        [Some(object.id()), object.controller_id(), jobs::named_by(object)]
            .contains(&Some(self.0.id()))
    }
}
