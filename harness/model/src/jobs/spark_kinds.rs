//! The rows of the two Spark operators.

use serde_json::Value;

use super::{
    row::{Controller, Hold, JobKind},
    spark::{self, APACHE_GROUP, KUBEFLOW_GROUP},
};
use crate::{object::Object, program::Program};

/// The entry of `integrations.frameworks` that makes Kueue queue Kubeflow's applications.
pub const SPARK_FRAMEWORK: &str = "sparkoperator.k8s.io/sparkapplication";
/// The state in which the Apache operator keeps an attempt's resources on purpose.
pub const RETAINED_STATE: &str = "TerminatedWithoutReleaseResources";

const KUBEFLOW_STATE: &str = "status.applicationState.state";
const APACHE_STATE: &str = "status.currentState.currentStateSummary";

pub static KUBEFLOW_APPLICATION: JobKind = JobKind {
    title: "Kubeflow SparkApplication",
    group: KUBEFLOW_GROUP,
    version: "v1beta2",
    kind: "SparkApplication",
    plural: "sparkapplications",
    integration: Some(SPARK_FRAMEWORK),
    hold: Hold::Suspension("spec.suspend"),
    controller: Controller::Operator(Program::KubeflowOperator),
    name_label: Some("sparkoperator.k8s.io/app-name"),
    state_path: Some(KUBEFLOW_STATE),
    failure_path: "status.applicationState.errorMessage",
    is_spark: true,
    snapshot_fields: &["metadata", "spec", KUBEFLOW_STATE],
    has_ended: |job| match job.text(KUBEFLOW_STATE) {
        "SUBMISSION_FAILED" => !will_submit_again(job),
        state => matches!(state, "COMPLETED" | "FAILED"),
    },
    says_it_runs: |job| job.text(KUBEFLOW_STATE) == "RUNNING",
    pod_count,
};

pub static APACHE_APPLICATION: JobKind = JobKind {
    title: "Apache SparkApplication",
    group: APACHE_GROUP,
    version: "v1",
    kind: "SparkApplication",
    plural: "sparkapplications",
    integration: None,
    controller: Controller::Operator(Program::ApacheOperator),
    name_label: Some("spark.operator/spark-app-name"),
    state_path: Some(APACHE_STATE),
    failure_path: "status.currentState.message",
    snapshot_fields: &[],
    has_ended: |job| APACHE_ENDINGS.contains(&job.text(APACHE_STATE)),
    says_it_runs: |_| true,
    ..KUBEFLOW_APPLICATION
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

fn pod_count(job: &Value) -> i64 {
    spark::asked(job).map_or(1, |roles| roles.iter().map(|it| it.count).sum())
}
