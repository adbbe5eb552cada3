//! The supervisor, the forwarder, job containers and the stand-ins are this same program, started again.

pub(crate) const VARIABLE: &str = "QUEUEPROOF_INTERNAL_ROLE";
pub(crate) const SUPERVISOR: &str = "supervisor";
pub(crate) const FORWARDER: &str = "forwarder";
pub(crate) const SCRIPT: &str = "script";
pub(crate) const JOB: &str = "job";
/// Followed by the generation.
pub(crate) const STAND_IN: &str = "stand-in-";
pub(crate) const KUBEFLOW_OPERATOR: &str = "kubeflow-operator";
/// Followed by its defect, if any.
pub(crate) const APACHE_OPERATOR: &str = "apache-operator:";
pub(crate) const SPARK_SUBMIT: &str = "spark-submit";
pub(crate) const REPOSITORY: &str = "repository";
pub(crate) const SOURCE_CONTROLLER: &str = "source-controller";
pub(crate) const KUSTOMIZE_CONTROLLER: &str = "kustomize-controller";
