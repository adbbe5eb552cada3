//! The supervisor, the forwarder, job containers and the stand-ins are this same program, started again.

pub const VARIABLE: &str = "QUEUEPROOF_INTERNAL_ROLE";
pub const SUPERVISOR: &str = "supervisor";
pub const FORWARDER: &str = "forwarder";
pub const SCRIPT: &str = "script";
pub const JOB: &str = "job";
/// Followed by the generation.
pub const STAND_IN: &str = "stand-in-";
pub const KUBEFLOW_OPERATOR: &str = "kubeflow-operator";
/// Followed by its defect, if any.
pub const APACHE_OPERATOR: &str = "apache-operator:";
pub const SPARK_SUBMIT: &str = "spark-submit";
