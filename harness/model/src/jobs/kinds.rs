//! The table of the kinds of job. The recorder, `snapshot`, the loader and the checks all read it.

use serde_json::Value;

use crate::object::{Object, ObjectId};

pub const KUBEFLOW_GROUP: &str = "sparkoperator.k8s.io";
pub const APACHE_GROUP: &str = "spark.apache.org";
/// The entry of `integrations.frameworks` that makes Kueue queue Kubeflow's applications.
pub const SPARK_FRAMEWORK: &str = "sparkoperator.k8s.io/sparkapplication";
pub const JOB_FRAMEWORK: &str = "batch/job";
/// The state in which the Apache operator keeps an attempt's resources on purpose.
pub const RETAINED_STATE: &str = "TerminatedWithoutReleaseResources";

#[derive(Debug)]
pub struct JobKind {
    /// Its name in findings, and in the patterns that match them.
    pub title: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// Its entry in `integrations.frameworks`. A kind with none has an operator that makes and
    /// deletes its Workloads itself.
    pub integration: Option<&'static str>,
    /// The label that names the job on what it does not control, such as Spark's executors.
    pub name_label: Option<&'static str>,
    /// Where it says how far it has come, unless it has only conditions.
    pub state_path: Option<&'static str>,
    /// Whether its pods are Spark's, and are sized by Spark's rules.
    pub is_spark: bool,
    /// What `diff` and `rehearse` read of it. A snapshot leaves out a kind that has none.
    pub snapshot_fields: &'static [&'static str],
    /// Where each attempt has a Workload of its own, whether the attempt has ended.
    pub has_ended: fn(&Value) -> bool,
    /// Whether its status still says that it runs, though it is suspended.
    pub says_it_runs: fn(&Value) -> bool,
}

pub static JOB_KINDS: [&JobKind; 4] =
    [&BATCH_JOB, &KUBEFLOW_APPLICATION, &APACHE_APPLICATION, &APACHE_CLUSTER];

pub static BATCH_JOB: JobKind = JobKind {
    title: "Job",
    group: "batch",
    version: "v1",
    kind: "Job",
    plural: "jobs",
    integration: Some(JOB_FRAMEWORK),
    name_label: None,
    state_path: None,
    is_spark: false,
    snapshot_fields: &["metadata.uid", "metadata.deletionTimestamp", "status.conditions"],
    has_ended: |job| job.is("Complete") || job.is("Failed"),
    says_it_runs: |job| job.at("status.active").as_u64() > Some(0),
};

pub static KUBEFLOW_APPLICATION: JobKind = JobKind {
    title: "Kubeflow SparkApplication",
    group: KUBEFLOW_GROUP,
    version: "v1beta2",
    kind: "SparkApplication",
    plural: "sparkapplications",
    integration: Some(SPARK_FRAMEWORK),
    name_label: Some("sparkoperator.k8s.io/app-name"),
    state_path: Some("status.applicationState.state"),
    is_spark: true,
    snapshot_fields: &["metadata", "spec", "status.applicationState.state"],
    has_ended: |job| match state(job) {
        "SUBMISSION_FAILED" => !will_submit_again(job),
        state => matches!(state, "COMPLETED" | "FAILED"),
    },
    says_it_runs: |job| state(job) == "RUNNING",
};

pub static APACHE_APPLICATION: JobKind = JobKind {
    title: "Apache SparkApplication",
    group: APACHE_GROUP,
    version: "v1",
    kind: "SparkApplication",
    plural: "sparkapplications",
    integration: None,
    name_label: Some("spark.operator/spark-app-name"),
    state_path: Some("status.currentState.currentStateSummary"),
    is_spark: true,
    snapshot_fields: &[],
    has_ended: |job| APACHE_ENDINGS.contains(&state(job)),
    says_it_runs: |_| true,
};

pub static APACHE_CLUSTER: JobKind = JobKind {
    title: "Apache SparkCluster",
    kind: "SparkCluster",
    plural: "sparkclusters",
    name_label: Some("spark.operator/spark-cluster-name"),
    ..APACHE_APPLICATION
};

/// The states in which an attempt is over. Its resources may still be there.
const APACHE_ENDINGS: [&str; 9] = [
    "Succeeded",
    "Failed",
    "SchedulingFailure",
    "DriverEvicted",
    "DriverStartTimedOut",
    "DriverReadyTimedOut",
    "ExecutorsStartTimedOut",
    RETAINED_STATE,
    "ResourceReleased",
];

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

/// A job's state. It is empty until its operator has written one, and for a kind that has none.
pub fn state(job: &Value) -> &str {
    JobKind::of(job).and_then(|it| it.state_path).map_or("", |path| job.text(path))
}

pub fn is_spark(job: &Value) -> bool {
    JobKind::of(job).is_some_and(|it| it.is_spark)
}

impl PartialEq for JobKind {
    fn eq(&self, other: &Self) -> bool {
        self.title == other.title
    }
}

impl JobKind {
    /// Of a job, or of a reference to one.
    pub fn of(job: &Value) -> Option<&'static Self> {
        let kind = job.kind();
        JOB_KINDS.into_iter().find(|it| it.kind == kind && it.group == job.group())
    }

    pub fn is_kind_of(&self, object: &Value) -> bool {
        Self::of(object) == Some(self)
    }

    pub fn makes_own_workloads(&self) -> bool {
        self.integration.is_none()
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId { group: self.group.into(), ..ObjectId::new(self.kind, namespace, name) }
    }
}
