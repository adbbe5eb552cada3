//! How Kueue is installed in a cluster, as a snapshot records it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    config::{arguments, feature_gates},
    gitops::{KUSTOMIZATION_LABEL, Reconciled},
    health::SNAPSHOT_GROUP,
    object::{GROUP, Object},
    release::{ReleaseRef, split_image},
};

/// The field of a snapshot's status.
pub const SNAPSHOT_INSTALLATION: &str = "installation";
const HELM_RELEASE: &str = "meta.helm.sh/release-name";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstalledBy {
    #[default]
    Helm,
    /// Upstream's `manifests.yaml`, or a kustomization of it.
    Manifests,
    /// The output of `helm template`.
    RenderedChart,
    Flux,
    ArgoCd,
}

impl InstalledBy {
    /// Where a HelmRelease or an Application has the chart's values.
    pub fn values_path(self) -> &'static str {
        if self == Self::Flux { "spec.values" } else { "spec.source.helm.valuesObject" }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Installation {
    pub image: String,
    /// The image's tag, with no `v`.
    pub release: String,
    pub installed_by: InstalledBy,
    pub namespace: String,
    pub deployment: String,
    pub helm_release: Option<String>,
    /// With its version. It need not be Kueue's own.
    pub chart: Option<String>,
    pub splits_crds: bool,
    /// Whether a Kustomization of Flux applies them.
    pub has_crds_in_git: bool,
    /// Under Flux or Argo CD, if it may be read.
    pub reconciled: Option<Reconciled>,
    /// The gates among the manager's arguments. The others are in its configuration.
    pub gate_flags: BTreeMap<String, bool>,
    /// The names of the manager's flags.
    pub flags: Option<Vec<String>>,
    /// The operator or the cloud's add-on whose Deployment the manager's is.
    pub managed_by: Option<String>,
    /// The API server's version, such as `v1.34.3`.
    pub kubernetes: Option<String>,
    /// Each with its group, such as `batch/v1`.
    pub served_apis: Option<Vec<String>>,
    /// Masked. There are none if Helm's Secrets may not be read.
    pub helm_values: Option<Value>,
    pub context: Option<String>,
    /// The UID of the namespace `default`.
    pub cluster: Option<String>,
    /// By kind.
    pub stored_versions: BTreeMap<String, Vec<String>>,
    /// By the kind of job.
    pub running_work: BTreeMap<String, RunningWork>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunningWork {
    pub workloads: usize,
    /// When the oldest was admitted.
    pub since: String,
}

/// Whether a Deployment or a pod is a manager's.
pub fn is_manager(object: &Value) -> bool {
    is_manager_by(|key| object.label(key))
}

/// Whether an object is a manager's, if only its labels are at hand.
pub fn is_manager_by<'a>(label: impl Fn(&str) -> Option<&'a str>) -> bool {
    label("control-plane") == Some("controller-manager")
        && label("app.kubernetes.io/name") == Some("kueue")
}

/// The name of the manager's pod in a lease's `holderIdentity`, which is that name and a random suffix.
pub fn pod_of_holder(identity: &str) -> Option<&str> {
    Some(identity.split_once('_')?.0)
}

/// The name of the manager's pod that holds a lease.
pub fn leading_pod(lease: &Value) -> Option<&str> {
    pod_of_holder(lease.text("spec.holderIdentity"))
}

pub fn image_of(pod: &Value) -> &str {
    let containers = pod.list("spec.containers");
    let own = containers.iter().find(|it| it["name"] == "manager").or(containers.first());
    own.map_or("", |it| it.text("image"))
}

impl Installation {
    /// The chart that has Kueue's as a part, if the release is of such a one.
    pub fn umbrella_chart(&self) -> Option<&str> {
        let is_kueues = |chart: &str| {
            let version = chart.strip_prefix("kueue-").unwrap_or_default().trim_start_matches('v');
            version.starts_with(|it: char| it.is_ascii_digit())
        };
        self.chart.as_deref().filter(|it| !is_kueues(it))
    }

    /// Whether the cluster serves a version of an API, if that is known.
    pub fn serves(&self, api: &str) -> Option<bool> {
        Some(self.served_apis.as_ref()?.iter().any(|it| it == api))
    }

    /// What a snapshot says, or else what a manager's Deployment and the CRDs among a dump do.
    pub fn among(objects: &[&Value]) -> Option<Self> {
        let snapshot = objects.iter().find(|it| it.group() == SNAPSHOT_GROUP);
        if let Some(own) = snapshot.and_then(|it| it["status"].get(SNAPSHOT_INSTALLATION)) {
            return Self::deserialize(own).ok();
        }
        let deployment = objects.iter().find(|it| it.kind() == "Deployment" && is_manager(it))?;
        let crds = Vec::from_iter(objects.iter().filter(|it| it.text("spec.group") == GROUP));
        let image = image_of(deployment.at("spec.template"));
        let tag = split_image(image).1.unwrap_or_default();
        let helm_release = deployment.annotation(HELM_RELEASE);
        let stored = |crd: &Value| {
            let versions = crd.list("status.storedVersions").iter().filter_map(Value::as_str);
            (crd.text("spec.names.kind").to_owned(), versions.map(Into::into).collect())
        };
        let maker = objects.iter().find(|it| Reconciled::has_made(it, deployment));
        let gates = feature_gates(deployment.at("spec.template")).into_iter();
        Some(Self {
            image: image.into(),
            release: ReleaseRef::parse(tag).name.into(),
            installed_by: match maker.map(|it| it.kind()) {
                Some("Application") => InstalledBy::ArgoCd,
                _ => installer_of(deployment),
            },
            reconciled: maker.map(|it| Reconciled::of(it)),
            has_crds_in_git: crds.iter().any(|it| it.label(KUSTOMIZATION_LABEL).is_some()),
            namespace: deployment.namespace().into(),
            deployment: deployment.name().into(),
            helm_release: helm_release.map(Into::into),
            chart: deployment.label("helm.sh/chart").map(Into::into),
            splits_crds: crds.iter().any(|it| it.annotation(HELM_RELEASE) != helm_release),
            gate_flags: gates.map(|(name, is_on)| (name, is_on == true)).collect(),
            flags: Some(flags_of(deployment)),
            managed_by: manager_of(deployment),
            stored_versions: crds.iter().map(|it| stored(it)).collect(),
            ..Self::default()
        })
    }
}

fn flags_of(deployment: &Value) -> Vec<String> {
    let words = arguments(deployment.at("spec.template"));
    words.filter_map(|it| it.strip_prefix("--")?.split('=').next().map(Into::into)).collect()
}

fn is_written_by(object: &Value, manager: &str) -> bool {
    object.list("metadata.managedFields").iter().any(|it| it["manager"] == manager)
}

/// What would undo another's upgrade of a Deployment.
pub fn manager_of(deployment: &Value) -> Option<String> {
    let owner = deployment.list("metadata.ownerReferences").first();
    let label = |key| deployment.label(key).unwrap_or_default();
    let is_add_on = label("app.kubernetes.io/managed-by").eq_ignore_ascii_case("eks")
        || is_written_by(deployment, "eks")
        || label("addonmanager.kubernetes.io/mode") == "Reconcile";
    let owner = owner.map(|it| format!("the operator of {}/{}", it.kind(), it.text("name")));
    owner.or(is_add_on.then(|| "your cloud, as an add-on".into()))
}

fn installer_of(deployment: &Value) -> InstalledBy {
    let is_marked = |domain: &str| {
        let marks = deployment.entries("metadata.labels");
        marks.chain(deployment.entries("metadata.annotations")).any(|it| it.0.contains(domain))
    };
    if is_marked("toolkit.fluxcd.io/") {
        InstalledBy::Flux
    } else if is_marked("argocd.argoproj.io/") || is_written_by(deployment, "argocd-controller") {
        InstalledBy::ArgoCd
    } else if is_marked(HELM_RELEASE) {
        InstalledBy::Helm
    } else if is_marked("helm.sh/chart") {
        InstalledBy::RenderedChart
    } else {
        InstalledBy::Manifests
    }
}

impl RunningWork {
    /// The kind of an admitted Workload's job, and the time of its admission.
    pub fn of(workload: &Value) -> Option<(String, String)> {
        let runs = workload.is("Admitted") && !workload.is("Finished");
        let admitted = workload.condition("Admitted").filter(|_| runs)?;
        let kind = crate::jobs::owners(workload).first().map_or("Workload", |it| it.kind());
        Some((kind.into(), admitted.text("lastTransitionTime").into()))
    }

    pub fn by_kind(all: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, Self> {
        let mut kinds = BTreeMap::<_, Self>::new();
        for (kind, since) in all {
            let work = kinds.entry(kind).or_default();
            if work.workloads == 0 || since < work.since {
                work.since = since;
            }
            work.workloads += 1;
        }
        kinds
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(labels: Value, annotations: Value) -> Value {
        let container = json!({"name": "manager", "image": "mirror:5000/kueue:v0.16.2@sha256:00", "args": ["--feature-gates=A=true,B=false"]});
        let mut it = json!({"kind": "Deployment", "spec": {"template": {"spec": {"containers": [container]}}}});
        it["metadata"] = json!({"name": "q-kueue-controller-manager", "namespace": "batch", "labels": labels, "annotations": annotations});
        it["metadata"]["labels"]["app.kubernetes.io/name"] = json!("kueue");
        it["metadata"]["labels"]["control-plane"] = json!("controller-manager");
        it
    }

    #[test]
    fn the_installer_is_told_by_its_marks() {
        let (chart, helm) = (json!({"helm.sh/chart": "kueue-0.16.2"}), json!({HELM_RELEASE: "q"}));
        for (labels, annotations, wanted) in [
            (json!({}), json!({}), InstalledBy::Manifests),
            (chart.clone(), json!({}), InstalledBy::RenderedChart),
            (chart.clone(), helm.clone(), InstalledBy::Helm),
            (json!({"helm.toolkit.fluxcd.io/name": "q"}), helm, InstalledBy::Flux),
            (chart, json!({"argocd.argoproj.io/tracking-id": "q"}), InstalledBy::ArgoCd),
        ] {
            let found = Installation::among(&[&deployment(labels, annotations)]).unwrap();
            assert_eq!(found.installed_by, wanted);
        }
    }

    #[test]
    fn an_owner_or_a_clouds_mark_shows_that_another_manages_it() {
        let managed_by = |it: &Value| Installation::among(&[it]).unwrap().managed_by;
        let mut own = deployment(json!({}), json!({}));
        assert_eq!(managed_by(&own), None);
        own["metadata"]["ownerReferences"] = json!([{"kind": "Kueue", "name": "cluster"}]);
        assert_eq!(managed_by(&own).unwrap(), "the operator of Kueue/cluster");
        let add_on = deployment(json!({"app.kubernetes.io/managed-by": "EKS"}), json!({}));
        assert!(managed_by(&add_on).is_some());
    }

    #[test]
    fn a_dump_gives_the_release_the_gates_the_stored_versions_and_the_oldest_work() {
        let crd = json!({"spec": {"group": GROUP, "names": {"kind": "Workload"}}, "status": {"storedVersions": ["v1beta1", "v1beta2"]}});
        let admitted = |at| json!({"kind": "Workload", "status": {"conditions": [{"type": "Admitted", "status": "True", "lastTransitionTime": at}]}});
        let manager = deployment(json!({}), json!({HELM_RELEASE: "q"}));
        let found = Installation::among(&[&manager, &crd]).unwrap();
        assert_eq!((&*found.release, found.helm_release.as_deref()), ("0.16.2", Some("q")));
        assert!(found.splits_crds);
        assert_eq!(json!(found.gate_flags), json!({"A": true, "B": false}));
        assert_eq!(found.stored_versions["Workload"], ["v1beta1", "v1beta2"]);
        let work = ["2026", "2025"].iter().filter_map(|it| RunningWork::of(&admitted(it)));
        let oldest = RunningWork { workloads: 2, since: "2025".into() };
        assert_eq!(RunningWork::by_kind(work)["Workload"], oldest);
    }
}
