//! What is watched.

use queueproof_judge::{
    jobs::{APACHE_GROUP, KUBEFLOW_GROUP},
    object::{GROUP, KINDS, Object},
};
use serde_json::Value;

use crate::api::Kind;

/// How much a check rests on each write to a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Weight {
    /// On every write, and on their order.
    Work,
    /// On its spec and labels, and on when those change.
    Rules,
    /// On its latest state. Some clusters keep these in an etcd of their own.
    Background,
}

#[derive(Clone)]
pub(super) struct Topic {
    /// For a custom resource, with no version: its CRD decides that.
    pub(super) kind: Kind,
    pub(super) query: String,
    pub(super) weight: Weight,
    /// The place of the topic that follows its CRD.
    pub(super) crd: Option<usize>,
}

impl Topic {
    /// The key under which etcd would have an object, near enough to name it by.
    pub(super) fn key(&self, object: &Value) -> String {
        let group = self.crd.map(|_| self.kind.api_version.as_str()).unwrap_or_default();
        let parts = ["/registry", group, &self.kind.plural(), object.namespace(), object.name()];
        Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("/")
    }

    /// The others are watched only to tell whether a refused step has changed them.
    pub(super) fn is_recorded(&self) -> bool {
        self.kind.name != "Deployment"
    }
}

/// Each comes after those that the judge needs in order to place its objects.
pub(super) fn all() -> Vec<Topic> {
    let built_in = |(version, kind, query, weight): (&str, &str, &str, _)| Topic {
        kind: Kind::new(version, kind),
        query: query.into(),
        weight,
        crd: None,
    };
    let of_spark = [
        (KUBEFLOW_GROUP, "SparkApplication"),
        (APACHE_GROUP, "SparkApplication"),
        (APACHE_GROUP, "SparkCluster"),
    ];
    let custom = Vec::from_iter(of_spark.into_iter().chain(KINDS.map(|(kind, _)| (GROUP, kind))));
    // One watch for each, as a cluster's other CRDs may be hundreds of megabytes.
    let crds = custom.iter().map(|(group, kind)| Topic {
        kind: Kind::crd(),
        query: format!("fieldSelector=metadata.name%3D{}.{group}", Kind::core(kind).plural()),
        weight: Weight::Background,
        crd: None,
    });
    let of_kueue = "labelSelector=app.kubernetes.io/name%3Dkueue";
    let before = [
        ("v1", "Namespace", "", Weight::Rules),
        ("v1", "Node", "", Weight::Rules),
        ("scheduling.k8s.io/v1", "PriorityClass", "", Weight::Rules),
        ("v1", "ConfigMap", of_kueue, Weight::Background),
        ("apps/v1", "Deployment", of_kueue, Weight::Background),
        ("batch/v1", "Job", "", Weight::Work),
    ];
    let objects = custom.iter().enumerate().map(|(crd, (group, kind))| Topic {
        kind: Kind::new(group, kind),
        query: String::new(),
        weight: if *group == GROUP && *kind != "Workload" { Weight::Rules } else { Weight::Work },
        crd: Some(crd),
    });
    let after = [
        ("v1", "Pod", "", Weight::Work),
        ("apps/v1", "StatefulSet", "", Weight::Background),
        ("v1", "Service", "", Weight::Background),
        ("networking.k8s.io/v1", "NetworkPolicy", "", Weight::Background),
        ("policy/v1", "PodDisruptionBudget", "", Weight::Background),
        ("v1", "Event", "fieldSelector=involvedObject.kind%3DSparkApplication", Weight::Background),
        ("v1", "Event", "fieldSelector=involvedObject.kind%3DSparkCluster", Weight::Background),
        (
            "coordination.k8s.io/v1",
            "Lease",
            "fieldSelector=metadata.namespace!%3Dkube-node-lease",
            Weight::Background,
        ),
    ];
    crds.chain(before.map(built_in)).chain(objects).chain(after.map(built_in)).collect()
}

/// Those without which the judge demands less, and says so.
pub(super) fn optional() -> [Topic; 3] {
    let kinds = [("v1", "LimitRange"), ("node.k8s.io/v1", "RuntimeClass"), ("v1", "ResourceQuota")];
    kinds.map(|(version, kind)| Topic {
        kind: Kind::new(version, kind),
        query: String::new(),
        weight: Weight::Background,
        crd: None,
    })
}
