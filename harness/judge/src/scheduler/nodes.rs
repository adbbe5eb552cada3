//! Which nodes suit a pod, and how much room they have.

use std::{borrow::Cow, collections::BTreeMap};

use queueproof_model::{
    cause::Mismatch,
    quantity::Quantity,
    queues::satisfies,
    work::{self, Requests},
};
use serde_json::json;

use super::{
    domains::{self, footprint},
    limits, placement,
};
use crate::{
    state::cluster::Cluster,
    view::{
        ConditionType::Ready, Flavor, Id, Node, Place, Pod, PodSet, PodSpec, Term, Toleration,
        Workload,
    },
};

/// Why a pod's spec, with these further tolerations, rules a node out, if it does.
pub(crate) fn mismatch(node: &Node, pod: &PodSpec, tolerations: &[Toleration]) -> Option<Mismatch> {
    let is_met = |term: &Term| {
        term.match_expressions.iter().all(|it| satisfies(&node.labels().0, it))
            && term
                .match_fields
                .iter()
                .all(|it| satisfies(&json!({"metadata.name": node.name()}), it))
    };
    let terms = pod.affinity_terms();
    if !node.labels().includes(&pod.node_selector) {
        Some(Mismatch::Selector)
    } else if !terms.is_empty() && !terms.iter().any(is_met) {
        Some(Mismatch::Affinity)
    } else if node.spec.unschedulable {
        Some(Mismatch::Cordon)
    } else {
        (!placement::bears(&node.spec.taints, [&pod.tolerations, tolerations]))
            .then_some(Mismatch::Taint)
    }
}

/// Why none of these nodes will do, unless one does or there are none.
pub(crate) fn mismatch_of_all<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    why_not: impl Fn(&Node) -> Option<Mismatch>,
) -> Option<Mismatch> {
    nodes.map(why_not).collect::<Option<Vec<_>>>()?.into_iter().next()
}

/// Pods of one size on a node, and their number.
type Load<'a> = (Cow<'a, PodSpec>, i64);

pub(crate) fn load_of(pod: &Pod) -> Load<'_> {
    (Cow::Borrowed(&pod.spec), 1)
}

/// How many more pods of this size fit on a node, up to `most`.
pub(crate) fn room(node: &Node, loads: &[Load], each: &Requests, most: i64) -> i64 {
    let fit = |(resource, each): (&String, &Quantity)| {
        let taken = loads.iter().map(|(pod, count)| {
            let itself = Quantity::whole((resource == "pods").into());
            (pod.requests().get(resource).copied().unwrap_or_default() + itself).scaled(*count, 1)
        });
        (node.status.allocatable.get(resource).copied().unwrap_or_default() - taken.sum())
            .parts_of(*each)
    };
    each.iter().map(fit).fold(most, i64::min)
}

/// At least what Kueue counts on a node: each Workload that is placed in a domain of it, unless that
/// one is to go, and all other pods.
fn most_load<'a>(
    cluster: &'a Cluster,
    node: &Node,
    is_to_go: &dyn Fn(&Workload) -> bool,
) -> Vec<Load<'a>> {
    let places = domains::places_at(cluster, node.labels()).filter(|it| !is_to_go(it.workload));
    let placed = places.map(|Place { workload, set, count, .. }| {
        let adjusted = limits::adjusted(cluster, workload.namespace(), set.pod());
        (adjusted.unwrap_or(Cow::Borrowed(set.pod())), count)
    });
    placed.chain(cluster.pods_on(node).filter(|it| !is_placed(cluster, it)).map(load_of)).collect()
}

/// Whether a pod's job has a Workload with a place in a topology.
pub(crate) fn is_placed(cluster: &Cluster, pod: &Pod) -> bool {
    cluster.job_ref(pod).is_some_and(|job| cluster.workloads_of(&job.uid).any(Workload::is_placed))
}

/// Some pods of a pod set, with the spec that Kueue takes them to have.
pub(crate) struct Pods<'a> {
    pub(crate) set: &'a PodSet,
    pub(crate) spec: Cow<'a, PodSpec>,
    pub(crate) count: i64,
}

/// Whether the nodes of a flavor's topology plainly have room for these pod sets. Several are taken
/// as one of their largest pods, on the nodes that suit them all and within the narrowest level that
/// any requires, so that no order of placing them can fail.
///
/// The search begins at `start`, which it moves to the first node that has any room. So the next
/// search need not pass all the full ones again.
pub(crate) fn have_room(
    start: &mut Id,
    cluster: &Cluster,
    flavor: &Flavor,
    sets: &[Pods],
    is_to_go: &dyn Fn(&Workload) -> bool,
) -> bool {
    let Some(topology) = cluster.topology_of(flavor) else { return false };
    let levels = Vec::from_iter(topology.spec.levels.iter().map(|it| it.node_label.as_str()));
    let is_required = |level: &&str| {
        sets.iter().any(|it| it.set.topology_request.required.as_deref() == Some(level))
    };
    let depth = levels.iter().rposition(is_required).map_or(0, |it| it + 1);
    let is_usable = |node: &&Node| {
        node.is(Ready)
            && node.labels().includes(&flavor.spec.node_labels)
            && levels.iter().all(|it| node.label(it).is_some())
            && sets.iter().all(|it| mismatch(node, &it.spec, &flavor.spec.tolerations).is_none())
    };
    let (mut each, mut rooms) = (Requests::new(), BTreeMap::<_, i64>::new());
    sets.iter().for_each(|it| work::raise(&mut each, footprint(&it.spec, 1)));
    let count = sets.iter().map(|it| it.count).fold(0, i64::saturating_add);
    let with_room = |node| (node, room(node, &most_load(cluster, node, is_to_go), &each, count));
    let nodes = cluster.nodes_from(start).filter(is_usable).map(with_room);
    let mut nodes = nodes.skip_while(|(_, room)| *room < count.min(1)).peekable();
    nodes.peek().into_iter().for_each(|(first, _)| start.clone_from(&first.id));
    nodes.any(|(node, room)| {
        let domain = Vec::from_iter(levels[..depth].iter().map(|it| node.label(it)));
        let own = rooms.entry(domain).or_default();
        *own = own.saturating_add(room);
        *own >= count
    })
}
