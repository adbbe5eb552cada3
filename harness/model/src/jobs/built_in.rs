//! The rows of Kubernetes' own kinds.

use super::{
    pods,
    row::{Controller, Hold, JobKind, WHOLE, count},
};
use crate::{object::Object, work::pod_has_ended};

pub const JOB_FRAMEWORK: &str = "batch/job";
pub const POD_FRAMEWORK: &str = "pod";

pub static BATCH_JOB: JobKind = JobKind {
    title: "Job",
    group: "batch",
    version: "v1",
    kind: "Job",
    plural: "jobs",
    integration: Some(JOB_FRAMEWORK),
    hold: Hold::Suspension("spec.suspend"),
    controller: Controller::Kubernetes,
    name_label: None,
    state_path: None,
    failure_path: "status.message",
    is_spark: false,
    snapshot_fields: &["metadata.uid", "metadata.deletionTimestamp", "status.conditions"],
    has_ended: |job| job.is("Complete") || job.is("Failed"),
    says_it_runs: |job| job.at("status.active").as_u64() > Some(0),
    pod_count: |job| count(job, "spec.parallelism"),
};

pub static CRON_JOB: JobKind = JobKind {
    title: "CronJob",
    kind: "CronJob",
    plural: "cronjobs",
    hold: Hold::Children("Job"),
    snapshot_fields: &["metadata", "spec"],
    has_ended: |_| false,
    pod_count: |job| count(job, "spec.jobTemplate.spec.parallelism"),
    ..BATCH_JOB
};

pub static POD: JobKind = JobKind {
    title: "Pod",
    group: "",
    kind: "Pod",
    plural: "pods",
    integration: Some(POD_FRAMEWORK),
    hold: Hold::Gate,
    snapshot_fields: &["metadata", "spec", "status.phase"],
    has_ended: pod_has_ended,
    says_it_runs: |_| false,
    pod_count: |_| 1,
    ..BATCH_JOB
};

/// No cluster holds such an object. The judge makes one out of the pods of a group.
pub static POD_GROUP: JobKind = JobKind {
    title: "PodGroup",
    kind: "PodGroup",
    plural: "",
    snapshot_fields: &[],
    has_ended: |group| group.is("Complete"),
    pod_count: pods::group_size,
    ..POD
};

pub static DEPLOYMENT: JobKind = JobKind {
    title: "Deployment",
    group: "apps",
    kind: "Deployment",
    plural: "deployments",
    integration: Some("deployment"),
    hold: Hold::Children("Pod"),
    snapshot_fields: WHOLE,
    has_ended: |_| false,
    pod_count: |it| count(it, "spec.replicas"),
    ..POD
};

pub static STATEFUL_SET: JobKind = JobKind {
    title: "StatefulSet",
    kind: "StatefulSet",
    plural: "statefulsets",
    integration: Some("statefulset"),
    hold: Hold::Children("PodGroup"),
    ..DEPLOYMENT
};
