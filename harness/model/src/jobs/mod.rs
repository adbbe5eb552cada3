//! Jobs of any kind: what belongs to one, and how far it has come.

mod built_in;
mod kinds;
mod operators;
pub mod pods;
mod row;
pub mod spark;
mod spark_kinds;

pub use built_in::*;
pub use kinds::JOB_KINDS;
pub use operators::*;
pub use row::{Controller, Hold, JobKind};
use serde_json::Value;
pub use spark::{APACHE_GROUP, KUBEFLOW_GROUP};
pub use spark_kinds::*;

pub use crate::cause::Stage;
use crate::object::{Object, ObjectId, QUEUE_LABEL};

/// The label that tells a driver from an executor, and a master from a worker.
pub const ROLE_LABEL: &str = "spark-role";

/// Whether an object is a job. Most Pods, Deployments, StatefulSets and CronJobs have nothing to do
/// with Kueue, so those count only if they are handed to it.
pub fn is_job(object: &Value) -> bool {
    JobKind::of(object)
        .is_some_and(|kind| kind.is_custom() || *kind == BATCH_JOB || is_handed_to_kueue(object))
}

/// Whether a job, or the template of those that it makes, names a queue or has been taken by Kueue.
pub fn is_handed_to_kueue(job: &Value) -> bool {
    let is_marked = |it: &Value| it.label(QUEUE_LABEL).is_some() || pods::is_managed(it);
    is_marked(job)
        || JobKind::of(job).is_some_and(|it| !it.has_workload())
            && ["spec.template", "spec.jobTemplate"].iter().any(|it| is_marked(job.at(it)))
}

/// The outermost part of an object that has the queue label: the object itself, or a template in it.
pub fn part_with_queue(object: &Value) -> Option<&Value> {
    match object {
        Value::Object(_) if object.label(QUEUE_LABEL).is_some() => Some(object),
        Value::Object(fields) => fields.values().find_map(part_with_queue),
        Value::Array(items) => items.iter().find_map(part_with_queue),
        _ => None,
    }
}

/// The entry of `integrations.frameworks` without which Kueue leaves this job alone.
pub fn framework_of(job: &Value) -> Option<&str> {
    let kind = JobKind::of(job)?;
    let of_parent = job.annotation(pods::PARENT_FRAMEWORK).filter(|_| kind.hold == Hold::Gate);
    // Kueue takes the pods of one whose template alone names a queue as plain pods.
    let is_by_template = matches!(kind.hold, Hold::Children("Pod" | "PodGroup"))
        && job.label(QUEUE_LABEL).is_none()
        && job.at("spec.template").annotation(pods::PARENT_FRAMEWORK).is_none();
    if is_by_template { Some(POD_FRAMEWORK) } else { of_parent.or(kind.integration) }
}

/// The references to the owners of a Workload. A pod group's Workload has no controller.
pub fn owners(workload: &Value) -> Vec<&Value> {
    match workload.controller() {
        Some(controller) => vec![controller],
        None => workload.list("metadata.ownerReferences").iter().collect(),
    }
}

/// A job's state. It is empty until its operator has written one, and for a kind that has none.
pub fn state(job: &Value) -> &str {
    JobKind::of(job).and_then(|it| it.state_path).map_or("", |path| job.text(path))
}

/// What a job's controller says, if it has given the job up.
pub fn failure(job: &Value) -> Option<&str> {
    match state(job).to_lowercase().ends_with("failed") {
        true => Some(job.text(JobKind::of(job)?.failure_path)),
        false => job.condition("Failed").filter(|_| job.is("Failed")).map(|it| it.text("message")),
    }
}

pub fn is_spark(job: &Value) -> bool {
    JobKind::of(job).is_some_and(|it| it.is_spark)
}

/// The job that an object's labels name.
pub fn named_by(object: &Value) -> Option<ObjectId> {
    JOB_KINDS.iter().find_map(|it| Some(it.id(object.namespace(), object.label(it.name_label?)?)))
}

pub fn has_ended(job: &Value) -> bool {
    JobKind::of(job).is_some_and(|it| (it.has_ended)(job))
}

/// Whether it is held back, in the way of its kind.
pub fn is_suspended(job: &Value) -> bool {
    match JobKind::of(job).map(|it| it.hold) {
        Some(Hold::Suspension(path)) => job.at(path) == true,
        Some(Hold::Gate) => pods::is_gated(job) || job.at("spec.suspend") == true,
        Some(Hold::Children(_)) | None => false,
    }
}

/// How many pods a job runs at once, or starts with.
pub fn pod_count(job: &Value) -> usize {
    JobKind::of(job).map_or(1, |it| (it.pod_count)(job)).try_into().unwrap_or(0)
}

#[test]
fn a_failure_is_read_where_the_kind_explains_it() {
    use serde_json::json;
    let spark = |state| json!({"applicationState": {"state": state, "errorMessage": "why"}});
    let ray = json!({"jobDeploymentStatus": "ValidationFailed", "message": "why"});
    for (kind, status, reason) in [
        (&KUBEFLOW_APPLICATION, spark("SUBMISSION_FAILED"), Some("why")),
        (&KUBEFLOW_APPLICATION, spark("FAILING"), None),
        (&RAY_JOB, ray, Some("why")),
    ] {
        let job = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "status": status});
        assert_eq!(failure(&job), reason, "{job}");
    }
}
