//! Finds out, by reading alone, whether a manager is ready and the API server can call it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use queueproof_host::wait;
use queueproof_model::{
    health::{FailingManager, Health, WebhookService},
    object::{GROUP, Object, ObjectId, kueue_kinds},
};
use serde_json::Value;

use crate::{Api, Kind, manager};

pub const CONFIGURATIONS: [&str; 2] =
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// Gives a manager that is being replaced time to get ready.
pub async fn until_healthy(api: &Api, patience: Duration) -> Result<Health> {
    let good = async || {
        let health = read(api).await?;
        ensure!(health.is_healthy(), "no manager is ready, or its webhooks have no endpoint");
        Ok(health)
    };
    match wait::until("Kueue", patience, good).await {
        Err(_) => read(api).await,
        good => good,
    }
}

async fn read(api: &Api) -> Result<Health> {
    let mut managers = manager::pods(api, "").await?;
    if managers.is_empty() {
        managers = lease_holders(api).await?;
    }
    let failing_managers = managers.iter().filter_map(failing).collect();
    managers.retain(manager::is_ready);
    let admission = admission_webhooks(api).await?;
    let mut services = BTreeSet::from_iter(admission.iter().flatten().filter_map(webhook_service));
    for kind in kueue_kinds() {
        let Some(crd) = api.crd_of(kind).await? else { continue };
        let webhook_service = webhook_service(crd.at("spec.conversion.webhook"));
        // With one version nothing is converted, and the Service may be one that is long gone.
        let is_managers =
            |it: &(ObjectId, u64)| managers.iter().any(|pod| pod.namespace() == it.0.namespace);
        services.extend(webhook_service.filter(|it| {
            crd.list("spec.versions").len() > 1 || admission.is_none() && is_managers(it)
        }));
    }
    let mut webhook_services = Vec::new();
    for (id, port) in services {
        let problem = match api.find(&Kind::core("Service"), &id.namespace, &id.name).await? {
            None => Some("it does not exist".into()),
            // Someone else keeps its endpoints.
            Some(service) if !service.has("spec.selector") => continue,
            Some(service) => {
                let pods = api.list(&Kind::core("Pod"), &id.namespace).await?;
                missing_endpoint(&service, port, &pods)
            }
        };
        webhook_services.push(WebhookService { object: id.to_string(), problem });
    }
    Ok(Health {
        ready_managers: managers.iter().map(|it| it.id().to_string()).collect(),
        failing_managers,
        webhook_services,
        has_admission_webhooks: admission.map(|it| !it.is_empty()),
    })
}

fn failing(pod: &Value) -> Option<FailingManager> {
    let mut reasons =
        pod.list("status.containerStatuses").iter().map(|it| it.text("state.waiting.reason"));
    let reason = reasons.find(|it| !["", "ContainerCreating", "PodInitializing"].contains(it))?;
    (!pod.is_terminating())
        .then(|| FailingManager { object: pod.id().to_string(), reason: reason.into() })
}

/// A chart with a name of its own gives its manager other labels, and the same lease.
async fn lease_holders(api: &Api) -> Result<Vec<Value>> {
    let others = "fieldSelector=metadata.namespace!%3Dkube-node-lease";
    let leases = api.listing(&Kind::lease(), "", others).await?;
    let mut pods = Vec::new();
    for lease in leases.items.iter().filter(|it| it.name().ends_with(GROUP)) {
        if let Some(name) = manager::leading_pod(lease) {
            pods.extend(api.find(&Kind::core("Pod"), lease.namespace(), name).await?);
        }
    }
    Ok(pods)
}

/// Those of the configurations that guard Kueue's own kinds, unless they may not be read.
async fn admission_webhooks(api: &Api) -> Result<Option<Vec<Value>>> {
    let mut webhooks = Vec::new();
    for kind in CONFIGURATIONS {
        let all = match api.list(&Kind::new("admissionregistration.k8s.io/v1", kind), "").await {
            Err(error) if crate::errors::refusal(&error).is_some() => return Ok(None),
            listed => listed?,
        };
        let is_for_kueue = |webhook: &Value| {
            let mut groups = webhook.list("rules").iter().flat_map(|it| it.list("apiGroups"));
            // A policy engine may guard them too, under a name of its own.
            groups.any(|it| it == GROUP) && webhook.text("name").ends_with(".kb.io")
        };
        let is_kueues = |it: &&Value| {
            it.name().starts_with("kueue-") || it.list("webhooks").iter().any(is_for_kueue)
        };
        webhooks.extend(all.iter().filter(is_kueues).flat_map(|it| it.list("webhooks")).cloned());
    }
    Ok(Some(webhooks))
}

/// The Service that a webhook is called through, and its port.
fn webhook_service(webhook: &Value) -> Option<(ObjectId, u64)> {
    let service = webhook.get("clientConfig")?.get("service")?;
    let id = ObjectId::new("Service", service.text("namespace"), service.text("name"));
    Some((id, service["port"].as_u64().unwrap_or(443)))
}

/// Why a Service has no ready endpoint for a port, if it has none.
fn missing_endpoint(service: &Value, port: u64, pods: &[Value]) -> Option<String> {
    let Some(own) = service.list("spec.ports").iter().find(|it| it["port"] == port) else {
        return Some(format!("it has no port {port}"));
    };
    let is_selected = |pod: &&Value| {
        service.entries("spec.selector").all(|(key, it)| pod.label(key) == it.as_str())
    };
    let has_port = |pod: &&Value| {
        let mut ports = pod.list("spec.containers").iter().flat_map(|it| it.list("ports"));
        !own["targetPort"].is_string() || ports.any(|it| it["name"] == own["targetPort"])
    };
    let selected = Vec::from_iter(pods.iter().filter(is_selected));
    match Vec::from_iter(selected.iter().copied().filter(|it| manager::is_ready(it))) {
        _ if selected.is_empty() => Some("it selects no pod".into()),
        ready if ready.is_empty() => Some("no pod that it selects is ready".into()),
        ready if ready.iter().any(has_port) => None,
        _ => Some(format!("its pods have no port {}", own["targetPort"])),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("ContainerCreating", false)]
    #[case("ImagePullBackOff", true)]
    fn a_manager_that_only_starts_is_not_failing(#[case] reason: &str, #[case] is_failing: bool) {
        let pod =
            json!({"status": {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}});
        assert_eq!(failing(&pod).is_some(), is_failing);
    }

    #[rstest]
    #[case("kueue", "True", json!({"port": 443, "targetPort": 9443}), None)]
    #[case("kueue", "True", json!({"port": 443, "targetPort": "hooks"}), None)]
    #[case("renamed", "True", json!({"port": 443}), Some("it selects no pod"))]
    #[case("kueue", "False", json!({"port": 443}), Some("no pod that it selects is ready"))]
    #[case("kueue", "True", json!({"port": 8443}), Some("it has no port 443"))]
    #[case("kueue", "True", json!({"port": 443, "targetPort": "a"}), Some("its pods have no port \"a\""))]
    fn a_service_needs_a_ready_pod_with_its_port(
        #[case] app: &str,
        #[case] ready: &str,
        #[case] port: Value,
        #[case] problem: Option<&str>,
    ) {
        let service = json!({"spec": {"selector": {"app": app}, "ports": [port]}});
        let pod = json!({
            "metadata": {"labels": {"app": "kueue"}},
            "spec": {"containers": [{"ports": [{"name": "hooks"}]}]},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        });
        assert_eq!(missing_endpoint(&service, 443, &[pod]).as_deref(), problem);
    }
}
