//! Finding Kueue's manager in a cluster, and waiting for it.

use anyhow::{Context, Result, bail, ensure};
use queueproof_judge::{
    object::{GROUP, MANAGER_CONFIG_KEY, Object, pick},
    yaml,
};
use serde_json::{Value, json};

use crate::{
    Lab,
    api::{Api, Kind},
    recorder::{feature_gates, manager_settings},
};

pub(crate) const DEPLOYMENT: &str = "kueue-controller-manager";
pub(crate) const AGGREGATED_ROLES: [&str; 2] = ["kueue-batch-admin-role", "kueue-batch-user-role"];

/// Whether a Deployment or a pod is a manager's.
pub(crate) fn is_manager(object: &Value) -> bool {
    object.label("app.kubernetes.io/name") == Some("kueue")
        && object.label("control-plane") == Some("controller-manager")
}

pub(crate) async fn pods(api: &Api, namespace: &str) -> Result<Vec<Value>> {
    let labels = "app.kubernetes.io/name%3Dkueue,control-plane%3Dcontroller-manager";
    api.select(&Kind::core("Pod"), namespace, labels).await
}

/// The ConfigMap of a manager's Deployment, with only the settings that bear on admission. The
/// gates of its flags are among them.
pub(crate) async fn config_map(api: &Api) -> Result<Option<Value>> {
    let of_kueue = "app.kubernetes.io/name%3Dkueue";
    let deployments = api.select(&Kind::deployment(), "", of_kueue).await?;
    let Some(deployment) = deployments.iter().find(|it| is_manager(it)) else { return Ok(None) };
    for map in api.select(&Kind::core("ConfigMap"), deployment.namespace(), of_kueue).await? {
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

pub(crate) fn image_of(pod: &Value) -> &str {
    let containers = pod.list("spec.containers");
    let own = containers.iter().find(|it| it["name"] == "manager").or(containers.first());
    own.map_or("", |it| it.text("image"))
}

/// The pod of the manager that holds a lease and is ready, if there is just one.
pub(crate) async fn leader(api: &Api) -> Result<Option<Value>> {
    let mut leaders = Vec::new();
    for pod in pods(api, "").await?.into_iter().filter(|it| it.is("Ready") && !it.is_terminating())
    {
        let holder = lease_holder(api, pod.namespace()).await.unwrap_or_default();
        leaders.extend(holder.starts_with(&format!("{}_", pod.name())).then_some(pod));
    }
    Ok(leaders.pop().filter(|_| leaders.is_empty()))
}

/// Waits until only the release's manager runs, and it leads and answers its webhooks.
pub(crate) async fn until_serving(lab: &Lab, namespace: &str, release: &str) -> Result<()> {
    let subject = &lab.build(release)?.subject;
    let flavor =
        Kind::kueue(subject.release.api.stored_version("ResourceFlavor"), "ResourceFlavor");
    let probe = json!({"apiVersion": flavor.api_version, "kind": flavor.name, "metadata": {"generateName": "probe-"}});
    lab.until(&format!("{} to serve", subject.short_name()), async || {
        lab.give_up_on_crash_loop(namespace).await?;
        let deployment = lab.api.get(&Kind::deployment(), namespace, DEPLOYMENT).await?;
        let wanted = deployment.at("spec.replicas");
        let seen =
            deployment.at("status.observedGeneration") == deployment.at("metadata.generation");
        let pods = pods(&lab.api, namespace).await?;
        for pod in &pods {
            ensure!(
                subject.runs_in(pod) && !pod.is_terminating(),
                "the old pod {} is still there",
                pod.name()
            );
            ensure!(pod.is("Ready"), "pod {} is not ready", pod.name());
        }
        ensure!(
            seen && deployment.at("status.updatedReplicas") == wanted && *wanted == pods.len(),
            "its rollout goes on"
        );
        let holder = lease_holder(&lab.api, namespace).await?;
        ensure!(
            pods.iter().any(|pod| holder.starts_with(pod.name())),
            "the lease is held by {holder:?}"
        );
        lab.api.dry_run(&probe).await
    })
    .await
}

pub(crate) async fn lease_holder(api: &Api, namespace: &str) -> Result<String> {
    let leases = api.list(&Kind::new("coordination.k8s.io/v1", "Lease"), namespace).await?;
    let lease = leases.iter().find(|it| it.name().ends_with(GROUP)).context("there is no lease")?;
    Ok(lease.text("spec.holderIdentity").into())
}

pub(crate) async fn until_gone(lab: &Lab, namespace: &str) -> Result<()> {
    let gone = async || match pods(&lab.api, namespace).await?.first() {
        Some(pod) => bail!("pod {} is still there", pod.name()),
        None => Ok(()),
    };
    lab.until(&format!("the Kueue in {namespace} to stop"), gone).await
}

/// Kubernetes' aggregation controller writes these roles back as Helm deletes them. They then
/// belong to no release, and the next install refuses to adopt them.
pub(crate) async fn leftover_roles(lab: &Lab) -> Result<Vec<Value>> {
    let (kind, mut leftovers) =
        (Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), Vec::new());
    for name in AGGREGATED_ROLES {
        leftovers
            .extend(lab.api.find(&kind, "", name).await?.filter(|it| !it.has("aggregationRule")));
    }
    Ok(leftovers)
}

pub(crate) async fn remove_leftover_roles(lab: &Lab) -> Result<()> {
    for role in leftover_roles(lab).await? {
        lab.api.delete(&role).await?;
    }
    Ok(())
}
