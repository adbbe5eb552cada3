//! What a queue and a flavor accept, and which admission checks apply to a Workload.

use queueproof_model::{
    object::Object,
    queues::{admission_checks, satisfies, selects},
};
use serde_json::Value;

use crate::cluster::Cluster;

pub(crate) const AFFINITY_TERMS: &str =
    "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let same_or_any = |field| ["", taint.text(field)].contains(&toleration.text(field));
    same_or_any("key")
        && same_or_any("effect")
        && (toleration["operator"] == "Exists" || toleration.text("value") == taint.text("value"))
}

/// Whether these lists of tolerations let a pod run under these taints.
pub(crate) fn bears(taints: &[Value], tolerations: &[&[Value]]) -> bool {
    let is_borne = |taint| tolerations.iter().copied().flatten().any(|it| tolerates(it, taint));
    taints.iter().all(|it| it["effect"] == "PreferNoSchedule" || is_borne(it))
}

pub(crate) fn takes_namespace(cluster: &Cluster, queue: &Value, namespace: &str) -> bool {
    let namespace = cluster.find("Namespace", "", namespace);
    namespace
        .is_some_and(|it| selects(queue.at("spec.namespaceSelector"), it.at("metadata.labels")))
}

/// Only the labels that the flavor itself declares can rule it out.
pub(crate) fn suits(flavor: &Value, pod: &Value) -> bool {
    let labels = flavor.at("spec.nodeLabels");

    let terms = pod.list(AFFINITY_TERMS);
    let allows = |term: &Value| {
        let mut expressions = term.list("matchExpressions").iter();
        expressions.all(|it| labels[it.text("key")].is_null() || satisfies(labels, it))
    };
    bears(
        flavor.list("spec.nodeTaints"),
        &[pod.list("tolerations"), flavor.list("spec.tolerations")],
    ) && pod.entries("nodeSelector").all(|(key, it)| labels[key].is_null() || labels[key] == *it)
        && (terms.is_empty() || terms.iter().any(allows))
}

/// The admission checks that apply to a Workload with quota, by its queue and flavors.
pub(crate) fn required_checks<'a>(
    view: &'a Cluster,
    workload: &'a Value,
) -> impl Iterator<Item = &'a str> {
    let assigned = workload.list("status.admission.podSetAssignments");
    let uses = |flavor: &Value| {
        assigned.iter().flat_map(|it| it.entries("flavors")).any(|(_, it)| it == flavor)
    };
    view.cluster_queue_of(workload)
        .into_iter()
        .flat_map(admission_checks)
        .filter(move |(_, flavors)| flavors.is_empty() || flavors.iter().any(uses))
        .map(|(name, _)| name)
}

pub(crate) fn unready_check(view: &Cluster, workload: &Value) -> Option<String> {
    let states = workload.list("status.admissionChecks");
    let is_ready =
        |name: &str| states.iter().any(|it| it["name"] == name && it["state"] == "Ready");
    required_checks(view, workload).find(|name| !is_ready(name)).map(str::to_owned)
}
