//! Nodes that have no kubelet. The node agent plays their pods.

use serde_json::{Value, json};

/// The labels that the cluster's own nodes have.
pub(crate) const RACK: &str = "cloud.provider.com/rack";
pub(crate) const ZONE: &str = "cloud.provider.com/zone";
pub(crate) const OWN_ZONE: &str = "europe-1";
/// More CPUs than all the histories of a cluster ask for.
pub(crate) const ROOMY: u32 = 100_000;

pub(crate) fn node(name: &str, rack: &str, cpu: u32) -> Value {
    let size = json!({"cpu": cpu.to_string(), "memory": format!("{}Gi", 16 * cpu), "pods": (16 * cpu).to_string(), "nvidia.com/gpu": cpu.to_string()});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {ZONE: OWN_ZONE, RACK: rack}},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}
