//! The rows of the release table that the scenarios use.

pub(crate) const BUNDLED: &str = "0.12.2";
pub(crate) const BRIDGE: &str = "0.18.1";
pub(crate) const NEXT: &str = "0.19.2";
pub(crate) const TARGET: &str = "0.20.3";
pub(crate) const WITH_SPARK: [&str; 3] = [BRIDGE, NEXT, TARGET];

pub(crate) const KUBEFLOW: &str = "kubeflow-2.5.1";
pub(crate) const APACHE: &str = "apache-1.1.0";
/// JobSet, KubeRay and Kubeflow's training operator.
pub(crate) const OPERATORS: [&str; 3] = ["jobset-0.12.0", "kuberay-1.6.1", "training-1.9.3"];
pub(crate) const SPARK_IMAGE: &str = "spark-image-4.1.1";
pub(crate) const SPARK: &str = "spark-4.1.1";
