//! Nodes that have no kubelet. The node agent plays their pods.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Lab;

/// The labels that the cluster's own nodes have.
pub const RACK: &str = "cloud.provider.com/rack";
pub const ZONE: &str = "cloud.provider.com/zone";
pub const OWN_ZONE: &str = "europe-1";
/// More CPUs than all the histories of a cluster ask for.
pub const ROOMY: u32 = 100_000;

pub fn node(name: &str, rack: &str, cpu: u32) -> Value {
    let size = json!({"cpu": cpu.to_string(), "memory": format!("{}Gi", 16 * cpu), "pods": (16 * cpu).to_string(), "nvidia.com/gpu": cpu.to_string()});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {ZONE: OWN_ZONE, RACK: rack}},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Adds a node to each rack on which any pod fits, where the cluster's pods are simulated.
pub async fn add_roomy_nodes(lab: &Lab) -> Result<()> {
    let nodes = ["rack-1", "rack-2"].map(|rack| node(&format!("roomy-{rack}"), rack, ROOMY));
    lab.objects.create_all(if lab.session.cluster.has_kubelets() { &[] } else { &nodes }).await
}
