//! Objects for the stories, with only the fields that the judge reads.

use queueproof_model::object::{ObjectId, put};
use serde_json::{Value, json};

pub(crate) trait Edit {
    fn with(self, path: &str, value: Value) -> Value;
    /// Adds a condition that is true.
    fn marked(self, condition: &str) -> Value;
}

impl Edit for Value {
    fn with(mut self, path: &str, value: Value) -> Value {
        put(&mut self, path, value);
        self
    }

    fn marked(self, condition: &str) -> Value {
        let mut conditions = self["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions
            .push(json!({"type": condition, "status": "True", "reason": "Why", "message": "how"}));
        self.with("status.conditions", conditions.into())
    }
}

pub(crate) fn object(kind: &str, namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "uid": format!("{kind}-{name}")});
    let version = match (kind, &*ObjectId::new(kind, "", "").group) {
        ("Job", _) => "batch/v1".into(),
        (_, "") => "v1".into(),
        (_, group) => format!("{group}/v1beta2"),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": metadata})
}

/// Sets the quota of CPU in the flavor `plain`.
pub(crate) fn with_quota(node: Value, mut quota: Value) -> Value {
    quota["name"] = json!("cpu");
    let group =
        json!({"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [quota]}]});
    node.with("spec.resourceGroups", json!([group]))
}

pub(crate) fn queue(name: &str, quota: Value) -> Value {
    with_quota(object("ClusterQueue", "", name), quota)
        .with("spec.namespaceSelector", json!({}))
        .marked("Active")
}

/// The queue that every story starts with.
pub(crate) fn main_queue() -> Value {
    queue("main", json!({"nominalQuota": 4}))
}

pub(crate) fn local_queue(name: &str) -> Value {
    object("LocalQueue", "team", name).with("spec.clusterQueue", json!(name))
}

fn pod_spec(cpu: u32) -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": cpu}}}]})
}

fn of_job(object: Value, job: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": format!("Job-{job}"), "controller": true});
    object.with("metadata.ownerReferences", json!([owner]))
}

pub(crate) fn job(name: &str) -> Value {
    job_in(name, "main")
}

pub(crate) fn job_in(name: &str, queue: &str) -> Value {
    object("Job", "team", name).with("metadata.labels", json!({"kueue.x-k8s.io/queue-name": queue}))
}

pub(crate) fn pod(job: &str, cpu: u32) -> Value {
    of_job(object("Pod", "team", job), job)
        .with("spec", pod_spec(cpu))
        .with("status.phase", json!("Running"))
}

pub(crate) fn waiting(job: &str, queue: &str, cpu: u32) -> Value {
    let pod_set = json!({"name": "main", "count": 1, "template": {"spec": pod_spec(cpu)}});
    of_job(object("Workload", "team", job), job)
        .with("spec", json!({"queueName": queue, "podSets": [pod_set]}))
}

pub(crate) fn reserving(job: &str, queue: &str, cpu: u32) -> Value {
    let assigned = json!({"name": "main", "count": 1, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": cpu}});
    let admission = json!({"clusterQueue": queue, "podSetAssignments": [assigned]});
    waiting(job, queue, cpu).with("status.admission", admission)
}

pub(crate) fn admitted(job: &str, queue: &str, cpu: u32) -> Value {
    reserving(job, queue, cpu).marked("Admitted")
}

pub(crate) fn crd(name: &str) -> Value {
    object("CustomResourceDefinition", "", name)
        .with("spec.versions", json!([{"name": "v1beta1"}, {"name": "v1beta2", "storage": true}]))
        .with("spec.conversion.strategy", json!("Webhook"))
        .with("status.storedVersions", json!(["v1beta2"]))
}

pub(crate) fn manager(image: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"});
    object("Pod", "kueue-system", "manager")
        .with("metadata.labels", labels)
        .with("spec.containers", json!([{"image": image}]))
        .marked("Ready")
}

pub(crate) fn lease(holder: &str) -> Value {
    object("Lease", "kueue-system", "leader")
        .with("spec", json!({"holderIdentity": holder, "leaseDurationSeconds": 3600}))
}

pub(crate) fn terminating(object: Value) -> Value {
    object
        .with("metadata.deletionTimestamp", json!("2026-01-01T00:00:30Z"))
        .with("metadata.deletionGracePeriodSeconds", json!(30))
}

/// Makes an object belong to a Spark job, as its controller.
pub(crate) fn owned_by(object: Value, job: &Value) -> Value {
    let owner = json!({"apiVersion": job["apiVersion"], "kind": job["kind"], "name": job["metadata"]["name"], "uid": job["metadata"]["uid"], "controller": true});
    object.with("metadata.ownerReferences", json!([owner]))
}

/// A queued job of the Apache operator's, called `a`, whose grace period is 10 s.
pub(crate) fn apache(kind: &str, state: &str) -> Value {
    let mut apache = job("a").with("status.currentState.currentStateSummary", json!(state));
    (apache["apiVersion"], apache["kind"]) = (json!("spark.apache.org/v1"), json!(kind));
    let grace =
        "spec.applicationTolerations.applicationTimeoutConfig.forceTerminationGracePeriodMillis";
    match kind {
        "SparkCluster" => apache,
        _ => apache
            .with(grace, json!(10_000))
            .with("spec.sparkConf", json!({"spark.executor.instances": "0"})),
    }
}

/// A pod that only its label ties to that job.
pub(crate) fn apache_pod(kind: &str, name: &str) -> Value {
    let label = if kind == "SparkCluster" {
        "spark.operator/spark-cluster-name"
    } else {
        "spark.operator/spark-app-name"
    };
    pod(name, 1)
        .with("metadata.ownerReferences", Value::Null)
        .with("metadata.labels", json!({label: "a"}))
}

pub(crate) fn stateful_set() -> Value {
    let labels = job("db")["metadata"]["labels"].take();
    object("StatefulSet", "team", "db")
        .with("metadata.labels", labels)
        .with("spec.replicas", json!(1))
}

/// A pod of 1 CPU that Kueue has taken, and has let run.
pub(crate) fn plain_pod(name: &str) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "main", "kueue.x-k8s.io/managed": "true"});
    pod(name, 1).with("metadata.ownerReferences", Value::Null).with("metadata.labels", labels)
}

pub(crate) fn group_member(name: &str, group: &str) -> Value {
    let mut member = plain_pod(name);
    member["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = json!(group);
    member
}

/// It is admitted, and its pods own it.
pub(crate) fn group_workload(group: &str, pods: &[Value]) -> Value {
    let owner = |it: &Value| json!({"apiVersion": "v1", "kind": "Pod", "name": it["metadata"]["name"], "uid": it["metadata"]["uid"]});
    admitted(group, "main", pods.len() as u32)
        .with("metadata.ownerReferences", pods.iter().map(owner).collect())
        .with("metadata.annotations", json!({"kueue.x-k8s.io/is-group-workload": "true"}))
}
