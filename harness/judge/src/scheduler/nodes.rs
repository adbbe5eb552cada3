//! Which nodes suit a pod, and how much room they have.

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Mismatch,
    object::Object,
    quantity::Quantity,
    queues::satisfies,
    work::{self, Requests},
};
use serde_json::{Value, json};

use super::domains::{self, footprint};
use crate::{
    cluster::Cluster,
    limits,
    placement::{self, AFFINITY_TERMS},
};

/// Why a pod's spec, with these further tolerations, rules a node out, if it does.
pub(crate) fn mismatch(node: &Value, pod: &Value, tolerations: &[Value]) -> Option<Mismatch> {
    let (labels, fields) = (node.at("metadata.labels"), json!({"metadata.name": node.name()}));
    let is_met = |term: &Value| {
        term.list("matchExpressions").iter().all(|it| satisfies(labels, it))
            && term.list("matchFields").iter().all(|it| satisfies(&fields, it))
    };
    let terms = pod.list(AFFINITY_TERMS);
    if !pod.entries("nodeSelector").all(|(key, it)| labels[key] == *it) {
        Some(Mismatch::Selector)
    } else if !terms.is_empty() && !terms.iter().any(is_met) {
        Some(Mismatch::Affinity)
    } else if node.at("spec.unschedulable") == true {
        Some(Mismatch::Cordon)
    } else {
        let is_borne =
            placement::bears(node.list("spec.taints"), &[pod.list("tolerations"), tolerations]);
        (!is_borne).then_some(Mismatch::Taint)
    }
}

/// Why none of these nodes will do, unless one does or there are none.
pub(crate) fn mismatch_of_all(
    nodes: &[&Value],
    why_not: impl Fn(&Value) -> Option<Mismatch>,
) -> Option<Mismatch> {
    nodes.iter().map(|it| why_not(it)).collect::<Option<Vec<_>>>()?.into_iter().next()
}

/// What is taken of each node, by its name.
#[derive(Default)]
pub(crate) struct Load<'a>(BTreeMap<&'a str, Requests>);

impl<'a> Load<'a> {
    pub(crate) fn of_pods(pods: impl Iterator<Item = &'a Value>) -> Self {
        let mut load = Self::default();
        for pod in pods.filter(|it| it.has("spec.nodeName") && !work::pod_has_ended(it)) {
            work::add(
                load.0.entry(pod.text("spec.nodeName")).or_default(),
                footprint(&pod["spec"]),
            );
        }
        load
    }

    /// At least what Kueue counts: each placed Workload on every node of its domains, and all other pods.
    /// It leaves out the Workloads that are to go.
    pub(crate) fn at_most(cluster: &'a Cluster, is_to_go: impl Fn(&Value) -> bool) -> Self {
        let mut load = Self::of_pods(cluster.all("Pod").filter(|it| !is_placed(cluster, it)));
        for workload in cluster.unfinished_workloads().filter(|it| !is_to_go(it)) {
            for place in domains::places(workload) {
                let pod = limits::adjusted(cluster, workload.namespace(), place.template());
                let amounts = place.amounts(pod.as_ref().unwrap_or(place.template()));
                for node in domains::nodes_in(cluster, &place.domain) {
                    work::add(load.0.entry(node.name()).or_default(), amounts.clone());
                }
            }
        }
        load
    }

    /// How many pods of this size fit on a node, up to `most`.
    pub(crate) fn room(&self, node: &Value, each: &Requests, most: i64) -> i64 {
        let fit = |(resource, each): (&String, &Quantity)| {
            let taken = self
                .0
                .get(node.name())
                .and_then(|it| it.get(resource))
                .copied()
                .unwrap_or_default();
            let free =
                Quantity::of(&node.at("status.allocatable")[resource]).unwrap_or_default() - taken;
            free.parts_of(*each)
        };
        each.iter().map(fit).fold(most, i64::min)
    }
}

/// Whether a pod's job has a Workload with a place in a topology.
pub(crate) fn is_placed(cluster: &Cluster, pod: &Value) -> bool {
    let has_place = |workload: &Value| {
        let assignments = workload.list("status.admission.podSetAssignments");
        work::holds_quota(workload) && assignments.iter().any(|it| it.has("topologyAssignment"))
    };
    cluster.job_ref(pod).is_some_and(|job| cluster.parts(&job.uid, "Workload").any(has_place))
}

/// Whether the nodes of a flavor's topology plainly have room for these pod sets, each with its pods'
/// spec and count. Several are taken as one of their largest pods, on the nodes that suit them all and
/// within the narrowest level that any requires, so that no order of placing them can fail.
pub(crate) fn have_room(
    cluster: &Cluster,
    load: &Load,
    flavor: &Value,
    sets: &[(&Value, Value, i64)],
) -> bool {
    let Some(topology) = cluster.find("Topology", "", flavor.text("spec.topologyName")) else {
        return false;
    };
    let levels = Vec::from_iter(topology.list("spec.levels").iter().map(|it| it.text("nodeLabel")));
    let is_required =
        |level: &&str| sets.iter().any(|it| it.0["topologyRequest"]["required"] == *level);
    let depth = levels.iter().rposition(is_required).map_or(0, |it| it + 1);
    let is_usable = |node: &&Value| {
        node.is("Ready")
            && flavor
                .entries("spec.nodeLabels")
                .all(|(key, it)| node.at("metadata.labels")[key] == *it)
            && levels.iter().all(|it| node.label(it).is_some())
            && sets
                .iter()
                .all(|it| mismatch(node, &it.1, flavor.list("spec.tolerations")).is_none())
    };
    let (mut each, mut room) = (Requests::new(), BTreeMap::<_, i64>::new());
    sets.iter().for_each(|it| work::raise(&mut each, footprint(&it.1)));
    let count = sets.iter().map(|it| it.2).fold(0, i64::saturating_add);
    for node in cluster.all("Node").filter(is_usable) {
        let own = room
            .entry(Vec::from_iter(levels[..depth].iter().map(|it| node.label(it))))
            .or_default();
        *own = own.saturating_add(load.room(node, &each, count));
    }
    room.values().any(|it| *it >= count)
}
