//! Finding Kueue's manager in a cluster.

use anyhow::{Context, Result};
pub use queueproof_model::installation::{image_of, is_manager};
use queueproof_model::{
    config::{feature_gates, manager_settings},
    object::{GROUP, MANAGER_CONFIG_KEY, Object, pick},
    yaml,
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
    api.select(&Kind::core("Pod"), namespace, labels).await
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

/// The pod of the manager that holds a lease and is ready, if there is just one.
pub async fn leader(api: &Api) -> Result<Option<Value>> {
    let mut leaders = Vec::new();
    for pod in pods(api, "").await?.into_iter().filter(|it| it.is("Ready") && !it.is_terminating())
    {
        let holder = lease_holder(api, pod.namespace()).await.unwrap_or_default();
        leaders.extend(holder.starts_with(&format!("{}_", pod.name())).then_some(pod));
    }
    Ok(leaders.pop().filter(|_| leaders.is_empty()))
}

pub async fn lease_holder(api: &Api, namespace: &str) -> Result<String> {
    let leases = api.list(&Kind::new("coordination.k8s.io/v1", "Lease"), namespace).await?;
    let lease = leases.iter().find(|it| it.name().ends_with(GROUP)).context("there is no lease")?;
    Ok(lease.text("spec.holderIdentity").into())
}
