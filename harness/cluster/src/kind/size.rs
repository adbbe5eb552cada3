//! Makes the nodes claim the size of the embedded ones. Scenarios ask for more CPU than a CI machine
//! has, and both the scheduler and the kubelet go by what the Node object says.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_api::{Api, Kind};
use queueproof_host::wait;
use queueproof_model::object::Object;
use serde_json::json;

use crate::job_pod::NODE_SIZE;

const POLICIES: &str = "admissionregistration.k8s.io/v1beta1";

/// A kubelet writes its true size again and again, so a policy has to correct each write.
pub(super) async fn enlarge_nodes(api: &Api) -> Result<()> {
    let patches = ["capacity", "allocatable"].iter().flat_map(|list| {
        NODE_SIZE.map(|(resource, amount)| {
            let path = format!("/status/{list}/{}", resource.replace('/', "~1"));
            format!("JSONPatch{{op: 'add', path: '{path}', value: '{amount}'}}")
        })
    });
    let expression = format!("[{}]", Vec::from_iter(patches).join(", "));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"]});
    let (name, metadata) = ("queueproof-node-size", json!({"name": "queueproof-node-size"}));
    let policy = json!({"apiVersion": POLICIES, "kind": "MutatingAdmissionPolicy", "metadata": metadata, "spec": {
        "matchConstraints": {"resourceRules": [rule]},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}],
    }});
    let binding = json!({"apiVersion": POLICIES, "kind": "MutatingAdmissionPolicyBinding", "metadata": metadata, "spec": {"policyName": name}});
    for object in [policy, binding] {
        api.create(&object).await.context("the node image must be of Kubernetes 1.34 or later")?;
    }
    wait::until("the nodes to be ready at their size", Duration::from_secs(180), async || {
        for node in api.list(&Kind::core("Node"), "").await? {
            if node.text("status.allocatable.cpu") != NODE_SIZE[0].1 {
                api.merge_status(&node, json!({})).await?;
                anyhow::bail!("{} has its own size", node.name());
            }
            let is_unready =
                |it: &serde_json::Value| it.text("key").starts_with("node.kubernetes.io/");
            ensure!(
                node.is("Ready") && !node.list("spec.taints").iter().any(is_unready),
                "{} is not ready",
                node.name()
            );
        }
        // It is ready only once a pod can reach a Service.
        let dns = api.get(&Kind::deployment(), "kube-system", "coredns").await?;
        ensure!(dns.has("status.readyReplicas"), "CoreDNS is not ready");
        Ok(())
    })
    .await
}
