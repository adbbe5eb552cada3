//! What Spark does with pods: `spark-submit` makes the driver, and the driver makes the executors.

mod conf;
mod driver;
mod submit;

pub(crate) use conf::{Conf, mebibytes};
pub use driver::Driver;
use serde_json::{Value, json};
pub(crate) use submit::launch;
pub use submit::submit;

pub(crate) const DELETES_EXECUTORS: &str = "spark.kubernetes.executor.deleteOnTermination";

/// The volumes through which a driver gets its settings and its executors' template, as in Spark.
const CONF_VOLUME: &str = "spark-conf-volume-driver";
const CONF_KEY: &str = "spark.properties";
const TEMPLATE_VOLUME: &str = "pod-template-volume";
const TEMPLATE_KEY: &str = "podspec-configmap-key";

/// A Workload's pod set of one role.
pub(crate) fn pod_set(role: &str, count: u64, requests: Value) -> Value {
    let container =
        json!({"name": format!("spark-kubernetes-{role}"), "resources": {"requests": requests}});
    json!({"name": role, "count": count, "template": {"spec": {"containers": [container]}}})
}
