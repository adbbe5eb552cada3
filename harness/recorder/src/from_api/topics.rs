//! What is watched.

use queueproof_api::Kind;
use queueproof_model::{
    jobs::{JobKind, POD},
    object::{GROUP, KINDS, Object},
};
use serde_json::Value;

use Importance::{Background, Rules, Work};

/// How much a check rests on each write to a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Importance {
    /// On every write, and on their order.
    Work,
    /// On its spec and labels, and on when those change.
    Rules,
    /// On its latest state. Some clusters keep these in an etcd of their own.
    Background,
}

#[derive(Clone)]
pub(super) struct WatchedKind {
    /// For a custom resource, with no version: its CRD decides that.
    pub(super) kind: Kind,
    pub(super) query: String,
    pub(super) weight: Importance,
    /// The place of the topic that follows its CRD.
    pub(super) crd: Option<usize>,
}

impl WatchedKind {
    /// A key like that of etcd, with the kind in place of its plural.
    pub(super) fn key(&self, object: &Value) -> String {
        let group = self.crd.map(|_| self.kind.api_version.as_str()).unwrap_or_default();
        let parts = ["/registry", group, &self.kind.name, object.namespace(), object.name()];
        Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("/")
    }

    pub(super) fn built_in((version, kind, query, weight): (&str, &str, &str, Importance)) -> Self {
        Self { kind: Kind::new(version, kind), query: query.into(), weight, crd: None }
    }
}

/// The kinds of job that a role may leave out. The judge then says what it could not judge.
pub(super) fn optional_jobs() -> impl Iterator<Item = &'static JobKind> {
    JobKind::served().filter(|it| !it.is_always_recorded() && **it != POD)
}

/// Each comes after those that the judge needs in order to place its objects.
pub(super) fn all(unreadable: &[&JobKind]) -> Vec<WatchedKind> {
    let built_in = WatchedKind::built_in;
    let jobs = || JobKind::served().filter(|it| !unreadable.contains(it) && **it != POD);
    let of_operators = jobs().filter(|it| it.is_custom()).map(|it| (it.group, it.kind, it.plural));
    let custom =
        Vec::from_iter(of_operators.chain(KINDS.map(|(kind, plural)| (GROUP, kind, plural))));
    // One watch for each, as a cluster's other CRDs may be hundreds of megabytes.
    let crds = custom.iter().map(|(group, _, plural)| WatchedKind {
        kind: Kind::crd(),
        query: format!("fieldSelector=metadata.name%3D{plural}.{group}"),
        weight: Background,
        crd: None,
    });
    let of_kueue = "labelSelector=app.kubernetes.io/name%3Dkueue";
    let before = [
        ("v1", "Namespace", "", Rules),
        ("v1", "Node", "", Rules),
        ("scheduling.k8s.io/v1", "PriorityClass", "", Rules),
        ("v1", "ConfigMap", of_kueue, Background),
    ];
    let objects = custom.iter().enumerate().map(|(crd, (group, kind, _))| WatchedKind {
        kind: Kind::new(group, kind),
        query: String::new(),
        weight: if *group == GROUP && *kind != "Workload" { Rules } else { Work },
        crd: Some(crd),
    });
    let (of_kueue, of_operators): (Vec<_>, Vec<_>) =
        objects.partition(|it| it.kind.api_version == GROUP);
    let of_kubernetes = jobs().filter(|it| !it.is_custom()).map(|it| {
        let weight = if it.has_workload() { Work } else { Background };
        built_in((&it.api_version(), it.kind, "", weight))
    });
    let objects = of_operators.into_iter().chain(of_kubernetes).chain(of_kueue);
    let after = [
        ("v1", "Pod", "", Work),
        ("v1", "Service", "", Background),
        ("networking.k8s.io/v1", "NetworkPolicy", "", Background),
        ("policy/v1", "PodDisruptionBudget", "", Background),
        ("v1", "Event", "fieldSelector=involvedObject.kind%3DSparkApplication", Background),
        ("v1", "Event", "fieldSelector=involvedObject.kind%3DSparkCluster", Background),
        (
            "v1",
            "Event",
            "fieldSelector=involvedObject.kind%3DWorkload,reason%3DFailedCreate",
            Background,
        ),
        (
            "coordination.k8s.io/v1",
            "Lease",
            "fieldSelector=metadata.namespace!%3Dkube-node-lease",
            Background,
        ),
    ];
    crds.chain(before.map(built_in)).chain(objects).chain(after.map(built_in)).collect()
}

/// Those without which the judge demands less, and says so.
pub(super) fn optional() -> [WatchedKind; 3] {
    let kinds = [("v1", "LimitRange"), ("node.k8s.io/v1", "RuntimeClass"), ("v1", "ResourceQuota")];
    kinds.map(|(version, kind)| WatchedKind::built_in((version, kind, "", Background)))
}
