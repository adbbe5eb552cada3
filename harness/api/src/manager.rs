//! Finding Kueue's manager in a cluster.

use anyhow::{Context, Result, ensure};
pub use queueproof_model::installation::{image_of, is_manager, leading_pod};
use queueproof_model::{
    config::{feature_gates, manager_settings},
    object::{GROUP, MANAGER_CONFIG_KEY, Object, pick},
    work, yaml,
};
use serde_json::{Value, json};

use crate::{Api, Kind};

pub const DEPLOYMENT: &str = "kueue-controller-manager";
pub const AGGREGATED_ROLES: [&str; 2] = ["kueue-batch-admin-role", "kueue-batch-user-role"];

const OF_KUEUE: &str = "app.kubernetes.io/name%3Dkueue";

pub async fn deployment(api: &Api, namespace: &str) -> Result<Option<Value>> {
    Ok(api.select(&Kind::deployment(), namespace, OF_KUEUE).await?.into_iter().find(is_manager))
}

pub async fn pods(api: &Api, namespace: &str) -> Result<Vec<Value>> {
    let labels = "app.kubernetes.io/name%3Dkueue,control-plane%3Dcontroller-manager";
    live_pods(api, namespace, labels).await
}

/// The pods that a Deployment selects.
pub async fn pods_of(api: &Api, deployment: &Value) -> Result<Vec<Value>> {
    let labels = deployment.entries("spec.selector.matchLabels");
    let labels = labels.map(|(key, it)| format!("{key}%3D{}", it.as_str().unwrap_or_default()));
    live_pods(api, deployment.namespace(), &Vec::from_iter(labels).join(",")).await
}

/// Kubernetes keeps a pod that a kubelet has evicted, whatever its Deployment is scaled to.
async fn live_pods(api: &Api, namespace: &str, labels: &str) -> Result<Vec<Value>> {
    let mut pods = api.select(&Kind::core("Pod"), namespace, labels).await?;
    pods.retain(|it| !work::pod_has_ended(it));
    Ok(pods)
}

/// Says why not, unless a Deployment's rollout has ended, with pods that `is_wanted` all takes.
/// Returns those.
pub async fn rolled_out(
    api: &Api,
    deployment: &Value,
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<Vec<Value>> {
    let (pods, wanted) = (pods_of(api, deployment).await?, deployment.at("spec.replicas"));
    ensure!(*wanted != 0, "its Deployment is scaled to 0");
    for pod in &pods {
        let is_new = is_wanted(pod) && !pod.is_terminating();
        ensure!(is_new, "the old pod {} is still there", pod.name());
        ensure!(pod.is("Ready"), "pod {} is not ready", pod.name());
    }
    let is_seen =
        deployment.at("status.observedGeneration") == deployment.at("metadata.generation");
    let is_updated = deployment.at("status.updatedReplicas") == wanted;
    ensure!(is_seen && is_updated && *wanted == pods.len(), "its rollout goes on");
    Ok(pods)
}

/// The lease in a namespace that one of these pods holds.
pub async fn lease_of(api: &Api, namespace: &str, pods: &[Value]) -> Result<Value> {
    let is_held = |lease: &Value| pods.iter().any(|pod| leading_pod(lease) == Some(pod.name()));
    let leases = api.list(&Kind::lease(), namespace).await?;
    leases.into_iter().find(is_held).context("none of its pods holds the lease")
}

/// Fails unless Kueue's webhooks take a flavor of this version. Nothing is stored.
pub async fn answers(api: &Api, version: &str) -> Result<()> {
    let kind = Kind::kueue(version, "ResourceFlavor");
    let metadata = json!({"generateName": "probe-"});
    let flavor = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata});
    api.dry_run(&flavor).await.map(drop)
}

/// The ConfigMap of a manager's Deployment, with only the settings that bear on admission. The
/// gates of its flags are among them.
pub async fn config_map(api: &Api) -> Result<Option<Value>> {
    let Some(deployment) = deployment(api, "").await? else { return Ok(None) };
    for map in api.select(&Kind::core("ConfigMap"), deployment.namespace(), OF_KUEUE).await? {
        let Some(mut settings) = manager_settings(&map) else { continue };
        for (gate, is_on) in feature_gates(deployment.at("spec.template")) {
            settings["featureGates"][gate] = is_on;
        }
        let mut map = pick(&map, &["apiVersion", "kind", "metadata.namespace", "metadata.name"]);
        map["data"] = json!({MANAGER_CONFIG_KEY: yaml::print(&settings)?});
        return Ok(Some(map));
    }
    Ok(None)
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    pod.is("Ready") && !pod.is_terminating()
}

/// The pod of the manager that holds a lease and is ready, if there is just one.
pub async fn leader(api: &Api) -> Result<Option<Value>> {
    let mut leaders = Vec::new();
    for pod in pods(api, "").await?.into_iter().filter(is_ready) {
        let leads = lease_of(api, pod.namespace(), std::slice::from_ref(&pod)).await.is_ok();
        leaders.extend(leads.then_some(pod));
    }
    Ok(leaders.pop().filter(|_| leaders.is_empty()))
}

pub async fn lease_holder(api: &Api, namespace: &str) -> Result<String> {
    let leases = api.list(&Kind::lease(), namespace).await?;
    let lease = leases.iter().find(|it| it.name().ends_with(GROUP)).context("there is no lease")?;
    Ok(lease.text("spec.holderIdentity").into())
}
