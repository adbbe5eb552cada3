//! What Flux and Argo CD say of the Kueue that they manage.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    object::Object,
    values::{CONFIG, GATE_FLAGS, IMAGE_TAG},
};

pub const HELM_RELEASE: &str = "helm.toolkit.fluxcd.io/v2";
pub const APPLICATION: &str = "argoproj.io/v1alpha1";
pub const NEVER_PRUNE: (&str, &str) = ("kustomize.toolkit.fluxcd.io/prune", "disabled");
/// With it, deleting an Application deletes all that it has made, but for CRDs.
pub const RESOURCES_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
pub const KUSTOMIZATION_LABEL: &str = "kustomize.toolkit.fluxcd.io/name";

/// Whether a value that is set at this path could take the place of one that a plan's commit sets.
fn overrides_a_commit(path: &str) -> bool {
    let committed = [GATE_FLAGS, IMAGE_TAG, CONFIG];
    let is_below = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with(['.', '[']))
    };
    committed.iter().any(|it| is_below(path, it) || is_below(it, path))
}

/// The `postRenderers` that keep a chart's templated CRDs out of its release, as `crds: Skip` does not.
pub fn without_crds() -> Value {
    let patch = "$patch: delete\napiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: any\n";
    json!([{"kustomize": {"patches": [{"target": {"kind": "CustomResourceDefinition"}, "patch": patch}]}}])
}

/// The HelmRelease or the Application, without its values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reconciled {
    pub namespace: String,
    pub name: String,
    /// The namespace and name of the OCIRepository that holds the chart's version, if one does.
    pub chart_source: Option<(String, String)>,
    pub has_post_renderers: bool,
    /// Whether Flux undoes an upgrade that fails.
    pub rolls_back: bool,
    pub corrects_drift: bool,
    /// Argo CD's `syncPolicy.automated`.
    pub automated: Option<Value>,
    pub has_resources_finalizer: bool,
    /// Why a patch cannot change its version and its values, if none can.
    pub obstacle: Option<String>,
}

fn obstacle_in(spec: &Value) -> Option<&'static str> {
    let chart = [spec.text("chart.spec.chart"), spec.text("source.chart")].concat();
    let source = spec.at("chart.spec.sourceRef.kind").as_str();
    let is_elsewhere = source.is_some_and(|it| it != "HelmRepository");
    let sets = |list, path| spec.list(list).iter().any(|it| overrides_a_commit(it.text(path)));
    Some(if spec.has("sources") {
        "it has several sources"
    } else if !chart.is_empty() && chart.rsplit('/').next() != Some("kueue") {
        "its chart is not Kueue's own"
    } else if is_elsewhere || chart.is_empty() && spec.at("chartRef.kind") != "OCIRepository" {
        "its chart is not from a Helm repository"
    } else if !spec.text("source.helm.values").is_empty() {
        "its values are text, which valuesObject would override whole; move them there"
    } else if sets("source.helm.parameters", "name") {
        "its parameters set the gates, the configuration or the image's tag; move those to valuesObject"
    } else if sets("valuesFrom", "targetPath") {
        "a targetPath of its valuesFrom sets the gates, the configuration or the image's tag, and wins over its values; move those to values"
    } else if spec["suspend"] == true {
        "it is suspended"
    } else {
        return None;
    })
}

impl Reconciled {
    pub fn of(object: &Value) -> Self {
        let (spec, remediation) = (&object["spec"], object.at("spec.upgrade.remediation"));
        let retries = remediation["retries"].as_i64().unwrap_or(0);
        let source = &spec["chartRef"];
        let automated = spec.at("syncPolicy.automated");
        let mut finalizers = object.list("metadata.finalizers").iter().filter_map(Value::as_str);
        Self {
            namespace: object.namespace().into(),
            name: object.name().into(),
            chart_source: source["name"].as_str().map(|name| {
                (source["namespace"].as_str().unwrap_or(object.namespace()).into(), name.into())
            }),
            has_post_renderers: !spec.list("postRenderers").is_empty(),
            rolls_back: retries != 0 || remediation["remediateLastFailure"] == true,
            corrects_drift: spec.at("driftDetection.mode") == "enabled",
            automated: (automated.is_object() && automated["enabled"] != false)
                .then(|| automated.clone()),
            has_resources_finalizer: finalizers.any(|it| it.starts_with(RESOURCES_FINALIZER)),
            obstacle: obstacle_in(spec).map(Into::into),
        }
    }

    /// Whether a HelmRelease or an Application has made this Deployment.
    pub fn has_made(object: &Value, deployment: &Value) -> bool {
        let is_labelled =
            |key, value| deployment.label(&format!("helm.toolkit.fluxcd.io/{key}")) == Some(value);
        let is_it = |it: &Value| {
            it["kind"] == "Deployment"
                && it["name"] == deployment.name()
                && it["namespace"] == deployment.namespace()
        };
        match object.kind() {
            "HelmRelease" => {
                is_labelled("namespace", object.namespace()) && is_labelled("name", object.name())
            }
            "Application" => object.list("status.resources").iter().any(is_it),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chart_from_a_repository_with_patchable_values_has_no_obstacle() {
        let obstacle = |spec: Value| Reconciled::of(&json!({"spec": spec})).obstacle;
        let source = json!({"chart": "kueue/charts/kueue", "helm": {"valuesObject": {}}});
        assert_eq!(obstacle(json!({"source": source})), None);
        assert_eq!(obstacle(json!({"chartRef": {"kind": "OCIRepository", "name": "kueue"}})), None);
        let from = |path| json!({"chartRef": {"kind": "OCIRepository"}, "valuesFrom": [{"targetPath": path}]});
        assert_eq!(obstacle(from("controllerManager.replicas")), None);
        for spec in [
            from("managerConfig.controllerManagerConfigYaml"),
            json!({"source": {"path": "apps/kueue"}}),
            json!({"source": {"chart": "kueue", "helm": {"values": "a: b"}}}),
            json!({"chart": {"spec": {"chart": "hopsworks"}}}),
            json!({"chart": {"spec": {"chart": "charts/kueue", "sourceRef": {"kind": "GitRepository"}}}}),
        ] {
            assert!(obstacle(spec.clone()).is_some(), "{spec}");
        }
    }
}
