//! What a queue and a flavor accept, and which admission checks apply to a Workload.

use queueproof_model::{
    object::Object,
    queues::{satisfies, selects},
};

use crate::{
    state::cluster::Cluster,
    view::{Flavor, Name, PodSpec, Queue, Term, Toleration, Workload},
};

fn tolerates(toleration: &Toleration, taint: &Toleration) -> bool {
    let same_or_any = |own: &Name, other| own.is_empty() || own == other;
    same_or_any(&toleration.key, &taint.key)
        && same_or_any(&toleration.effect, &taint.effect)
        && (toleration.operator == "Exists" || toleration.value == taint.value)
}

/// Whether these lists of tolerations let a pod run under these taints.
pub(crate) fn bears(taints: &[Toleration], tolerations: [&[Toleration]; 2]) -> bool {
    let is_borne = |taint| tolerations.into_iter().flatten().any(|it| tolerates(it, taint));
    taints.iter().all(|it| it.effect == "PreferNoSchedule" || is_borne(it))
}

pub(crate) fn takes_namespace(cluster: &Cluster, queue: &Queue, namespace: &str) -> bool {
    cluster
        .namespace(namespace)
        .is_some_and(|it| selects(&queue.spec.namespace_selector, &it.labels().0))
}

/// Only the labels that the flavor itself declares can rule it out.
pub(crate) fn suits(flavor: &Flavor, pod: &PodSpec) -> bool {
    let (labels, terms) = (&flavor.spec.node_labels, pod.affinity_terms());
    let allows = |term: &Term| {
        term.match_expressions
            .iter()
            .all(|it| labels.get(it.text("key")).is_none() || satisfies(&labels.0, it))
    };
    bears(&flavor.spec.node_taints, [&pod.tolerations, &flavor.spec.tolerations])
        && pod.node_selector.iter().all(|(key, value)| labels.get(key).is_none_or(|it| it == value))
        && (terms.is_empty() || terms.iter().any(allows))
}

/// The admission checks that apply to a Workload with quota, by its queue and flavors.
pub(crate) fn required_checks<'a>(
    view: &'a Cluster,
    workload: &'a Workload,
) -> impl Iterator<Item = &'a Name> {
    let uses = |flavor: &Name| {
        workload.assignments().iter().flat_map(|it| it.flavors.values()).any(|it| it == flavor)
    };
    let all = view.cluster_queue_of(workload).into_iter().flat_map(Queue::admission_checks);
    all.filter(move |(_, flavors)| flavors.is_empty() || flavors.iter().any(uses))
        .map(|(name, _)| name)
}

pub(crate) fn unready_check(view: &Cluster, workload: &Workload) -> Option<String> {
    let is_ready = |name: &Name| {
        workload.status.admission_checks.iter().any(|it| it.name == *name && it.state == "Ready")
    };
    required_checks(view, workload).find(|name| !is_ready(name)).map(Name::to_string)
}
