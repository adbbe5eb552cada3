//! The rows of the kinds that other operators than Spark's run. When each has ended, and when it
//! still runs, is as Kueue's integration for it reads that.

use serde_json::Value;

use super::{
    built_in::STATEFUL_SET,
    row::{Controller, Hold, JobKind, WHOLE, count},
};
use crate::{object::Object, program::Program};

pub static JOB_SET: JobKind = JobKind {
    title: "JobSet",
    group: "jobset.x-k8s.io",
    version: "v1alpha2",
    kind: "JobSet",
    plural: "jobsets",
    integration: Some("jobset.x-k8s.io/jobset"),
    hold: Hold::Suspension("spec.suspend"),
    controller: Controller::Operator(Program::Jobset),
    name_label: None,
    state_path: None,
    failure_path: "status.message",
    is_spark: false,
    snapshot_fields: WHOLE,
    has_ended: |set| set.is("Completed") || set.is("Failed"),
    says_it_runs: |set| set.list("status.replicatedJobsStatus").iter().any(is_active),
    pod_count: |set| total(set.list("spec.replicatedJobs"), "template.spec.parallelism"),
};

pub static RAY_JOB: JobKind = JobKind {
    title: "RayJob",
    group: "ray.io",
    version: "v1",
    kind: "RayJob",
    plural: "rayjobs",
    integration: Some("ray.io/rayjob"),
    controller: Controller::Operator(Program::Kuberay),
    state_path: Some(RAY_JOB_STATE),
    has_ended: |job| matches!(job.text(RAY_JOB_STATE), "Complete" | "Failed"),
    says_it_runs: |job| !matches!(job.text(RAY_JOB_STATE), "" | "Suspended"),
    pod_count: |job| ray_pods(job.at("spec.rayClusterSpec")),
    ..JOB_SET
};

pub static RAY_CLUSTER: JobKind = JobKind {
    title: "RayCluster",
    kind: "RayCluster",
    plural: "rayclusters",
    integration: Some("ray.io/raycluster"),
    state_path: Some("status.state"),
    has_ended: |_| false,
    says_it_runs: |cluster| cluster.text("status.state") == "ready",
    pod_count: |cluster| ray_pods(&cluster["spec"]),
    ..RAY_JOB
};

pub static RAY_SERVICE: JobKind = JobKind {
    title: "RayService",
    kind: "RayService",
    plural: "rayservices",
    integration: Some("ray.io/rayservice"),
    hold: Hold::Suspension("spec.rayClusterConfig.suspend"),
    state_path: None,
    says_it_runs: |service| service.is("Ready"),
    pod_count: |service| ray_pods(service.at("spec.rayClusterConfig")),
    ..RAY_CLUSTER
};

pub static PYTORCH_JOB: JobKind = JobKind {
    title: "PyTorchJob",
    group: "kubeflow.org",
    version: "v1",
    kind: "PyTorchJob",
    plural: "pytorchjobs",
    integration: Some("kubeflow.org/pytorchjob"),
    hold: Hold::Suspension("spec.runPolicy.suspend"),
    controller: Controller::Operator(Program::TrainingOperator),
    has_ended: |job| job.is("Succeeded") || job.is("Failed"),
    says_it_runs: |job| job.entries("status.replicaStatuses").any(|(_, it)| is_active(it)),
    pod_count: |job| {
        let specs = job.entries("spec").filter(|(key, _)| key.ends_with("ReplicaSpecs"));
        let roles = specs.filter_map(|(_, it)| it.as_object()).flat_map(|it| it.values());
        roles.map(|it| count(it, "replicas")).fold(0, i64::saturating_add)
    },
    ..JOB_SET
};

pub static TF_JOB: JobKind = training("TFJob", "tfjobs", "kubeflow.org/tfjob");
pub static XGBOOST_JOB: JobKind = training("XGBoostJob", "xgboostjobs", "kubeflow.org/xgboostjob");
pub static PADDLE_JOB: JobKind = training("PaddleJob", "paddlejobs", "kubeflow.org/paddlejob");
pub static JAX_JOB: JobKind = training("JAXJob", "jaxjobs", "kubeflow.org/jaxjob");

/// A kind of Kubeflow's that differs from PyTorchJob only in its names.
const fn training(kind: &'static str, plural: &'static str, framework: &'static str) -> JobKind {
    JobKind { title: kind, kind, plural, integration: Some(framework), ..PYTORCH_JOB }
}

pub static MPI_JOB: JobKind = JobKind {
    version: "v2beta1",
    controller: Controller::Unavailable,
    ..training("MPIJob", "mpijobs", "kubeflow.org/mpijob")
};

pub static TRAIN_JOB: JobKind = JobKind {
    title: "TrainJob",
    group: "trainer.kubeflow.org",
    version: "v1alpha1",
    kind: "TrainJob",
    plural: "trainjobs",
    integration: Some("trainer.kubeflow.org/trainjob"),
    controller: Controller::Unavailable,
    has_ended: |job| job.is("Complete") || job.is("Failed"),
    says_it_runs: |job| job.list("status.jobsStatus").iter().any(is_active),
    pod_count: |job| count(job, "spec.trainer.numNodes"),
    ..JOB_SET
};

pub static APP_WRAPPER: JobKind = JobKind {
    title: "AppWrapper",
    group: "workload.codeflare.dev",
    version: "v1beta2",
    kind: "AppWrapper",
    plural: "appwrappers",
    integration: Some("workload.codeflare.dev/appwrapper"),
    state_path: Some("status.phase"),
    has_ended: |wrapper| match wrapper.text("status.phase") {
        "Failed" => !wrapper.is("ResourcesDeployed"),
        phase => phase == "Succeeded",
    },
    says_it_runs: |wrapper| wrapper.is("QuotaReserved"),
    pod_count: |wrapper| {
        let sets = wrapper.list("spec.components").iter().flat_map(|it| it.list("podSets"));
        sets.map(|it| count(it, "replicas")).fold(0, i64::saturating_add)
    },
    ..TRAIN_JOB
};

pub static LEADER_WORKER_SET: JobKind = JobKind {
    title: "LeaderWorkerSet",
    group: "leaderworkerset.x-k8s.io",
    kind: "LeaderWorkerSet",
    plural: "leaderworkersets",
    integration: Some("leaderworkerset.x-k8s.io/leaderworkerset"),
    controller: Controller::Unavailable,
    pod_count: |set| total(std::slice::from_ref(&set["spec"]), "leaderWorkerTemplate.size"),
    ..STATEFUL_SET
};

const RAY_JOB_STATE: &str = "status.jobDeploymentStatus";

fn is_active(status: &Value) -> bool {
    status["active"].as_u64() > Some(0)
}

/// The pods of groups that each have `replicas` of the size at a path.
fn total(groups: &[Value], size: &str) -> i64 {
    let each = groups.iter().map(|it| count(it, "replicas").saturating_mul(count(it, size)));
    each.fold(0, i64::saturating_add)
}

/// The head and the workers.
fn ray_pods(cluster: &Value) -> i64 {
    total(cluster.list("workerGroupSpecs"), "numOfHosts").saturating_add(1)
}
