//! The kinds of job that the checks know: what belongs to one, and how far it has come.

use std::fmt;

use serde_json::Value;

use crate::object::{Object, ObjectId};

pub const KUBEFLOW_GROUP: &str = "sparkoperator.k8s.io";
pub const APACHE_GROUP: &str = "spark.apache.org";
/// The entry of `integrations.frameworks` that makes Kueue queue Kubeflow's applications.
pub const SPARK_FRAMEWORK: &str = "sparkoperator.k8s.io/sparkapplication";
pub(crate) const JOB_FRAMEWORK: &str = "batch/job";
/// The label that tells a driver from an executor, and a master from a worker.
pub const ROLE_LABEL: &str = "spark-role";

pub(crate) const JOB_KINDS: [&str; 3] = ["Job", "SparkApplication", "SparkCluster"];

/// Spark's pods are not all controlled by their job, so the operators name it in a label.
pub(crate) const NAME_LABELS: [(&str, &str); 3] = [
    ("sparkoperator.k8s.io/app-name", "SparkApplication"),
    ("spark.operator/spark-app-name", "SparkApplication"),
    ("spark.operator/spark-cluster-name", "SparkCluster"),
];

/// The Apache operator's states in which an attempt is over and its resources may not be.
const STOPPING_STATES: [&str; 7] = [
    "Succeeded",
    "Failed",
    "SchedulingFailure",
    "DriverEvicted",
    "DriverStartTimedOut",
    "DriverReadyTimedOut",
    "ExecutorsStartTimedOut",
];
pub(crate) const RETAINED_STATE: &str = "TerminatedWithoutReleaseResources";

/// Who runs a job, and so which contract holds for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Batch,
    Kubeflow,
    ApacheApplication,
    ApacheCluster,
}

impl Framework {
    /// Of a job, or of a reference to one.
    pub fn of(job: &Value) -> Option<Self> {
        match (job.group(), job.kind()) {
            (KUBEFLOW_GROUP, "SparkApplication") => Some(Self::Kubeflow),
            (APACHE_GROUP, "SparkApplication") => Some(Self::ApacheApplication),
            (APACHE_GROUP, "SparkCluster") => Some(Self::ApacheCluster),
            (_, "Job") => Some(Self::Batch),
            _ => None,
        }
    }

    /// The Apache operator makes and deletes its own Workloads.
    pub(crate) fn is_apache(self) -> bool {
        matches!(self, Self::ApacheApplication | Self::ApacheCluster)
    }

    /// Where a Spark job says how far it has come.
    pub fn state_path(self) -> &'static str {
        match self {
            Self::Kubeflow => "status.applicationState.state",
            _ => "status.currentState.currentStateSummary",
        }
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Batch => "Job",
            Self::Kubeflow => "Kubeflow SparkApplication",
            Self::ApacheApplication => "Apache SparkApplication",
            Self::ApacheCluster => "Apache SparkCluster",
        })
    }
}

/// One life of a job. It stays valid when the job is gone.
#[derive(Clone, Debug)]
pub(crate) struct JobRef {
    pub(crate) id: ObjectId,
    pub(crate) uid: String,
    pub(crate) framework: Framework,
}

impl JobRef {
    /// From a job, or from an owner reference to one.
    pub(crate) fn to(job: &Value, namespace: &str) -> Option<Self> {
        let identity = job.get("metadata").unwrap_or(job);
        Some(Self {
            id: ObjectId::new(job.kind(), namespace, identity.text("name")),
            uid: identity.text("uid").into(),
            framework: Framework::of(job)?,
        })
    }
}

/// The Spark job that an object's labels name.
pub fn named_by(object: &Value) -> Option<ObjectId> {
    let named = |(label, kind): &(&str, &str)| {
        Some(ObjectId::new(kind, object.namespace(), object.label(label)?))
    };
    NAME_LABELS.iter().find_map(named)
}

/// A Spark job's state, which is empty until its operator has written one.
pub(crate) fn state(job: &Value) -> &str {
    Framework::of(job).map_or("", |framework| job.text(framework.state_path()))
}

/// Whether a job is over. For the Apache operator, whose every attempt has a Workload of its own,
/// whether the attempt is.
pub fn has_ended(job: &Value) -> bool {
    match (Framework::of(job), state(job)) {
        (Some(Framework::Kubeflow), "SUBMISSION_FAILED") => !will_submit_again(job),
        (Some(Framework::Kubeflow), state) => matches!(state, "COMPLETED" | "FAILED"),
        (Some(Framework::ApacheApplication | Framework::ApacheCluster), state) => {
            STOPPING_STATES.contains(&state)
                || [RETAINED_STATE, "ResourceReleased"].contains(&state)
        }
        _ => job.is("Complete") || job.is("Failed"),
    }
}

fn will_submit_again(application: &Value) -> bool {
    let count = |path| application.at(path).as_u64().unwrap_or(0);
    match application.text("spec.restartPolicy.type") {
        "Always" => true,
        "OnFailure" => {
            count("status.submissionAttempts")
                <= count("spec.restartPolicy.onSubmissionFailureRetries")
        }
        _ => false,
    }
}

/// How many pods a job runs at once, or starts with.
pub fn pod_count(job: &Value) -> usize {
    let of_spark = crate::spark::asked(job).map(|roles| roles.iter().map(|it| it.count).sum());
    of_spark.or(job.at("spec.parallelism").as_i64()).unwrap_or(1).try_into().unwrap_or(0)
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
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
    pub(crate) fn of(job: Option<&Value>) -> Self {
        let Some(job) = job else { return Self::Gone };
        if job.is_terminating() {
            return Self::BeingDeleted;
        }
        if has_ended(job) {
            return Self::Ended;
        }
        if state(job) == "Suspended" {
            return Self::Stopping;
        }
        let says_it_runs = match Framework::of(job) {
            Some(Framework::Batch) => job.at("status.active").as_u64() > Some(0),
            Some(Framework::Kubeflow) => state(job) == "RUNNING",
            _ => true,
        };
        match (job.at("spec.suspend") == true, says_it_runs) {
            (false, _) => Self::Active,
            (true, true) => Self::Suspended,
            (true, false) => Self::Stopping,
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

/// Whether a manager's configuration queues batch Jobs. With no list of frameworks, it does.
pub fn queues_jobs(config: &Value) -> bool {
    let frameworks = config.list("integrations.frameworks");
    frameworks.is_empty() || frameworks.iter().any(|it| it == JOB_FRAMEWORK)
}
