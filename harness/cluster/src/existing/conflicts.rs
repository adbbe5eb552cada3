//! What is in a scenario's way, which is also all that a scenario leaves. One list serves to refuse
//! a cluster and to clear it, so nothing is removed that the refusal would not have named.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use queueproof_api::{Api, Kind, has_code};
use queueproof_host::wait;
use queueproof_model::{
    BadInput,
    jobs::{APACHE_GROUP, KUBEFLOW_GROUP},
    object::{GROUP, MADE, Object, QUEUE_LABEL},
    release::Program,
};
use serde_json::{Value, json};

/// The namespaces in which scenarios install their Helm releases.
pub const RELEASE_NAMESPACES: [&str; 3] = ["kueue-system", "hopsworks", "spark-operator"];
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// In the order of their removal: a webhook with no server behind it would refuse what follows.
const KINDS: [(&str, &str); 15] = [
    (ADMISSION, "MutatingWebhookConfiguration"),
    (ADMISSION, "ValidatingWebhookConfiguration"),
    (ADMISSION, "ValidatingAdmissionPolicyBinding"),
    (ADMISSION, "ValidatingAdmissionPolicy"),
    ("apps/v1", "Deployment"),
    ("batch/v1", "Job"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema"),
    ("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    (RBAC, "RoleBinding"),
    (RBAC, "ClusterRoleBinding"),
    (RBAC, "ClusterRole"),
    ("v1", "Namespace"),
];

fn is_conflict(object: &Value) -> bool {
    let release_home = &object["metadata"]["annotations"]["meta.helm.sh/release-namespace"];
    let is_by_kind = match object.kind() {
        "Namespace" => RELEASE_NAMESPACES.contains(&object.name()),
        // Another operator's CRDs are the user's own: to delete them would delete all their jobs.
        "CustomResourceDefinition" => {
            [GROUP, KUBEFLOW_GROUP, APACHE_GROUP].contains(&object.text("spec.group"))
        }
        // The scenario's Kueue would take it over.
        "Job" => object.label(QUEUE_LABEL).is_some(),
        "ClusterRole" => queueproof_api::manager::AGGREGATED_ROLES.contains(&object.name()),
        _ => false,
    };
    is_by_kind
        || object.label(MADE).is_some()
        || object.label("app.kubernetes.io/name") == Some("kueue")
        || RELEASE_NAMESPACES.iter().any(|home| release_home == home)
}

/// Refuses an operator whose CRDs a run could not remove without the user's own jobs of its kinds.
pub(super) fn refuse_other_operators(programs: impl IntoIterator<Item = Program>) -> Result<()> {
    use Program::*;
    let is_cleared = |it: &Program| matches!(it, Kueue | KubeflowOperator | ApacheOperator | Spark);
    match programs.into_iter().find(|it| !is_cleared(it)) {
        Some(program) => bail!(BadInput(format!(
            "{program} is never installed in an existing cluster, whose own jobs may depend on its \
             CRDs. Use `--provider embedded` or `kind`"
        ))),
        None => Ok(()),
    }
}

pub(super) async fn all(api: &Api) -> Result<Vec<Value>> {
    let list = async |(version, kind)| match api.list(&Kind::new(version, kind), "").await {
        Err(error) if has_code(&error, 404) => Ok(Vec::new()),
        listed => listed,
    };
    let mut found = try_join_all(KINDS.map(list)).await?.concat();
    found.retain(is_conflict);
    Ok(found)
}

pub(super) async fn remove_all(api: &Api) -> Result<()> {
    remove(api, async || all(api).await).await
}

/// Deletes what `find` returns, until that is nothing.
pub(super) async fn remove(api: &Api, find: impl AsyncFn() -> Result<Vec<Value>>) -> Result<()> {
    wait::until("the cluster to be cleared", Duration::from_secs(300), async || {
        let found = find().await?;
        for object in &found {
            // A refusal may come from a webhook that is going itself.
            delete(api, object)
                .await
                .map_err(|error| anyhow::anyhow!("{}: {error:#}", object.id()))?;
        }
        match found.first() {
            Some(left) => bail!("{} is still there", left.id()),
            None => Ok(()),
        }
    })
    .await
}

async fn delete(api: &Api, object: &Value) -> Result<()> {
    let contents = match object.kind() {
        "CustomResourceDefinition" => {
            if object.text("spec.conversion.strategy") == "Webhook" {
                let conversion = json!({"strategy": "None", "webhook": null});
                api.merge(object, json!({"spec": {"conversion": conversion}})).await?;
            }
            let served = object.list("spec.versions").iter().find(|it| it["served"] == true);
            let version = served.map_or("", |it| it.text("name"));
            let api_version = format!("{}/{version}", object.text("spec.group"));
            let kind = Kind::new(&api_version, object.text("spec.names.kind"));
            // One that is almost gone is not served.
            api.list(&kind, "").await.unwrap_or_default()
        }
        "Namespace" => api.list(&Kind::core("Pod"), object.name()).await?,
        _ => Vec::new(),
    };
    if !object.is_terminating() {
        let options =
            json!({"preconditions": {"uid": object.uid()}, "propagationPolicy": "Background"});
        api.delete_with(object, options).await?;
    }
    // The controllers that would remove these finalizers have gone first.
    for inner in &contents {
        if inner.has("metadata.finalizers") {
            api.merge(inner, json!({"metadata": {"finalizers": null}})).await?;
        }
        if inner.kind() == "Pod" {
            api.delete_with(inner, json!({"gracePeriodSeconds": 1})).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[test]
    fn only_operators_whose_crds_are_cleared_are_installed() {
        assert!(refuse_other_operators([Program::Kueue, Program::KubeflowOperator]).is_ok());
        for program in [Program::Jobset, Program::Kuberay, Program::TrainingOperator] {
            assert!(refuse_other_operators([Program::Kueue, program]).is_err());
        }
    }

    #[rstest]
    #[case(json!({"kind": "CustomResourceDefinition", "spec": {"group": GROUP}}), true)]
    #[case(json!({"kind": "CustomResourceDefinition", "spec": {"group": "ray.io"}}), false)]
    #[case(json!({"kind": "CustomResourceDefinition", "spec": {"group": "kubeflow.org"}}), false)]
    #[case(json!({"kind": "CustomResourceDefinition", "spec": {"group": "jobset.x-k8s.io"}}), false)]
    #[case(json!({"kind": "Deployment", "metadata": {"labels": {"app.kubernetes.io/name": "kueue"}}}), true)]
    #[case(json!({"kind": "Job", "metadata": {"labels": {QUEUE_LABEL: "main"}}}), true)]
    #[case(json!({"kind": "Job"}), false)]
    #[case(json!({"kind": "Namespace", "metadata": {"name": "hopsworks"}}), true)]
    #[case(json!({"kind": "Namespace", "metadata": {"name": "analytics"}}), false)]
    #[case(json!({"kind": "Namespace", "metadata": {"name": "analytics", "labels": {MADE: "true"}}}), true)]
    fn kueue_and_what_a_run_made_are_in_the_way(
        #[case] object: Value,
        #[case] is_in_the_way: bool,
    ) {
        assert_eq!(is_conflict(&object), is_in_the_way);
    }
}
