//! Spark jobs to start from. Each has a driver and two executors, or a master and two workers.

use queueproof_api::Kind;
use queueproof_lab::{
    Job,
    rules::{Case, Predicate, QUEUE},
};
use serde_json::{Value, json};

const IMAGE: &str = "localhost/queueproof/spark:1";
const JAR: &str = "local:///opt/spark/job.jar";

fn manifest(api_version: &str, kind: &str, namespace: &str, name: &str, spec: Value) -> Job {
    Job(Kind::new(api_version, kind).named(namespace, name)).with("spec", spec)
}

/// For Kubeflow's operator, with no queue. Each pod has 1 core and a heap of 512m.
pub(crate) fn kubeflow(namespace: &str, name: &str) -> Job {
    let spec = json!({
        "type": "Scala",
        "mode": "cluster",
        "sparkVersion": "4.1.3",
        "image": IMAGE,
        "mainClass": "example.Job",
        "mainApplicationFile": JAR,
        "driver": {"cores": 1, "memory": "512m"},
        "executor": {"instances": 2, "cores": 1, "memory": "512m"},
    });
    manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", namespace, name, spec)
}

pub(crate) fn in_python(job: Job) -> Job {
    job.with("spec.type", "Python")
        .with("spec.mainClass", ())
        .with("spec.mainApplicationFile", "local:///opt/spark/job.py")
}

/// Sets a field of both the driver and the executors.
pub(crate) fn for_both(job: Job, field: &str, value: impl Into<Value> + Copy) -> Job {
    job.with(&format!("spec.driver.{field}"), value).with(&format!("spec.executor.{field}"), value)
}

/// Queued, and sized so that every release charges just what its pods ask for: 3 CPU.
pub(crate) fn application(case: &Case, name: &str) -> Job {
    let job = kubeflow(&case.namespace, name).queue(QUEUE);
    for_both(for_both(job, "coreRequest", "1"), "memoryOverhead", "0")
}

/// Its retry after a failed spark-submit comes later than any controller may act on a stale view.
pub(crate) fn resubmitted(case: &Case, name: &str) -> Job {
    let policy = json!({"type": "OnFailure", "onFailureRetries": 1, "onSubmissionFailureRetries": 3, "onSubmissionFailureRetryInterval": 10});
    application(case, name).with("spec.restartPolicy", policy)
}

pub(crate) fn is_charged_for_executors(job: &Job, count: usize) -> Predicate {
    job.is_admitted().with("spec.podSets", json!([{"name": "executor", "count": count}]))
}

/// For the Apache operator, queued, of 3 CPU.
pub(crate) fn apache_application(case: &Case, name: &str) -> Job {
    let spec = json!({"mainClass": "example.Job", "jars": JAR, "runtimeVersions": {"sparkVersion": "4.1.1"}});
    manifest("spark.apache.org/v1", "SparkApplication", &case.namespace, name, spec)
        .conf("spark.kubernetes.container.image", IMAGE)
        .conf("spark.executor.instances", "2")
        .queue(QUEUE)
}

/// Queued, of 3 CPU. Its pods have a grace period, without which none could be held.
pub(crate) fn apache_cluster(case: &Case, name: &str) -> Job {
    let pods = |role| {
        let container =
            json!({"name": role, "resources": {"requests": {"cpu": "1", "memory": "2Gi"}}});
        json!({"statefulSetSpec": {"template": {"spec": {"terminationGracePeriodSeconds": 30, "containers": [container]}}}})
    };
    let spec = json!({
        "runtimeVersions": {"sparkVersion": "4.1.1"},
        "clusterTolerations": {"instanceConfig": {"initWorkers": 2, "minWorkers": 2, "maxWorkers": 2}},
        "masterSpec": pods("master"),
        "workerSpec": pods("worker"),
    });
    manifest("spark.apache.org/v1", "SparkCluster", &case.namespace, name, spec)
        .conf("spark.kubernetes.container.image", IMAGE)
        .queue(QUEUE)
}

/// A pod of Spark in client mode, as a notebook makes it: no operator, and no queue label.
pub(crate) fn notebook_pod(namespace: &str, role: &str) -> Job {
    let container =
        json!({"name": "spark", "image": IMAGE, "resources": {"requests": {"cpu": "1"}}});
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    manifest("v1", "Pod", namespace, &format!("notebook-{role}"), spec)
        .with("metadata.labels", json!({"spark-role": role}))
}
