//! Jobs of any kind: what belongs to one, and how far it has come.

mod kinds;
pub mod spark;

use std::fmt;

pub use kinds::*;
use serde::Serialize;
use serde_json::Value;

use crate::object::{Object, ObjectId};

/// The label that tells a driver from an executor, and a master from a worker.
pub const ROLE_LABEL: &str = "spark-role";

/// One job, told by its UID from a later one of the same name. It stays valid when the job is gone.
#[derive(Clone, Debug)]
pub struct JobRef {
    pub id: ObjectId,
    pub uid: String,
    pub kind: &'static JobKind,
}

impl JobRef {
    /// From a job, or from an owner reference to one.
    pub fn to(job: &Value, namespace: &str) -> Option<Self> {
        let (kind, identity) = (JobKind::of(job)?, job.get("metadata").unwrap_or(job));
        Some(Self {
            id: kind.id(namespace, identity.text("name")),
            uid: identity.text("uid").into(),
            kind,
        })
    }
}

/// The job that an object's labels name.
pub fn named_by(object: &Value) -> Option<ObjectId> {
    JOB_KINDS.iter().find_map(|it| Some(it.id(object.namespace(), object.label(it.name_label?)?)))
}

pub fn has_ended(job: &Value) -> bool {
    JobKind::of(job).is_some_and(|it| (it.has_ended)(job))
}

pub fn is_suspended(job: &Value) -> bool {
    job.at("spec.suspend") == true
}

/// How many pods a job runs at once, or starts with.
pub fn pod_count(job: &Value) -> usize {
    let of_spark = spark::asked(job).map(|roles| roles.iter().map(|it| it.count).sum());
    of_spark.or(job.at("spec.parallelism").as_i64()).unwrap_or(1).try_into().unwrap_or(0)
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Active,
    /// Suspended, though its own status still says that it runs.
    Suspended,
    /// Suspended, and its own status agrees.
    Stopping,
    Ended,
    BeingDeleted,
    Gone,
}

impl Stage {
    pub fn of(job: Option<&Value>) -> Self {
        match job {
            None => Self::Gone,
            Some(job) if job.is_terminating() => Self::BeingDeleted,
            Some(job) if has_ended(job) => Self::Ended,
            Some(job) if state(job) == "Suspended" => Self::Stopping,
            Some(job) if !is_suspended(job) => Self::Active,
            Some(job) if JobKind::of(job).is_none_or(|it| (it.says_it_runs)(job)) => {
                Self::Suspended
            }
            Some(_) => Self::Stopping,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Active => "is active",
            Self::Suspended => "is suspended",
            Self::Stopping => "is stopping",
            Self::Ended => "has ended",
            Self::BeingDeleted => "is being deleted",
            Self::Gone => "is gone",
        })
    }
}
