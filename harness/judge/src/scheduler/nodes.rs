//! Which nodes suit a pod, and how much room they have.

use std::{borrow::Cow, collections::BTreeMap};

use hashbrown::HashMap;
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
    view::{ConditionType::Ready, Flavor, Node, Pod, PodSet, PodSpec, Term, Toleration, Workload},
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
pub(crate) fn mismatch_of_all(
    nodes: &[&Node],
    why_not: impl Fn(&Node) -> Option<Mismatch>,
) -> Option<Mismatch> {
    nodes.iter().map(|it| why_not(it)).collect::<Option<Vec<_>>>()?.into_iter().next()
}

/// What is taken of each resource of each node, by their names.
#[derive(Default)]
pub(crate) struct Load<'a>(HashMap<(&'a str, Cow<'a, str>), Quantity>);

impl<'a> Load<'a> {
    fn add(&mut self, node: &'a str, pod: &Cow<'a, PodSpec>, count: i64) {
        let mut add = |resource, each: Quantity| {
            *self.0.entry((node, resource)).or_default() += each.scaled(count, 1)
        };
        match pod {
            Cow::Borrowed(pod) => {
                pod.requests().iter().for_each(|(name, it)| add(name.into(), *it))
            }
            Cow::Owned(pod) => {
                pod.requests().iter().for_each(|(name, it)| add(name.clone().into(), *it))
            }
        }
        add("pods".into(), Quantity::whole(1));
    }

    pub(crate) fn of_pods(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut load = Self::default();
        for pod in pods.filter(|it| !it.has_ended()) {
            pod.spec.node_name.iter().for_each(|node| load.add(node, &Cow::Borrowed(&pod.spec), 1));
        }
        load
    }

    /// At least what Kueue counts: each placed Workload on every node of its domains, and all other pods.
    /// It leaves out the Workloads that are to go.
    pub(crate) fn at_most(cluster: &'a Cluster, is_to_go: impl Fn(&Workload) -> bool) -> Self {
        let mut load = Self::of_pods(cluster.all("Pod").filter(|it| !is_placed(cluster, it)));
        for workload in cluster.unfinished_workloads().filter(|it| !is_to_go(it)) {
            for place in domains::places(workload) {
                let template = place.set.pod();
                let pod = limits::adjusted(cluster, workload.namespace(), template)
                    .unwrap_or(Cow::Borrowed(template));
                for node in domains::nodes_in(cluster, place.domain) {
                    load.add(node.name(), &pod, place.count);
                }
            }
        }
        load
    }

    /// How many pods of this size fit on a node, up to `most`.
    pub(crate) fn room(&self, node: &Node, each: &Requests, most: i64) -> i64 {
        let fit = |(resource, each): (&String, &Quantity)| {
            let all: &HashMap<(&str, Cow<str>), _> = &self.0;
            let taken = all.get(&(node.name(), Cow::from(resource))).copied().unwrap_or_default();
            (node.status.allocatable.get(resource).copied().unwrap_or_default() - taken)
                .parts_of(*each)
        };
        each.iter().map(fit).fold(most, i64::min)
    }
}

/// Whether a pod's job has a Workload with a place in a topology.
pub(crate) fn is_placed(cluster: &Cluster, pod: &Pod) -> bool {
    let has_place = |workload: &Workload| {
        workload.holds_quota()
            && workload.assignments().iter().any(|it| it.topology_assignment.is_some())
    };
    cluster.job_ref(pod).is_some_and(|job| cluster.workloads_of(&job.uid).any(has_place))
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
pub(crate) fn have_room(cluster: &Cluster, load: &Load, flavor: &Flavor, sets: &[Pods]) -> bool {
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
    let (mut each, mut room) = (Requests::new(), BTreeMap::<_, i64>::new());
    sets.iter().for_each(|it| work::raise(&mut each, footprint(&it.spec)));
    let count = sets.iter().map(|it| it.count).fold(0, i64::saturating_add);
    cluster.all("Node").filter(is_usable).any(|node| {
        let own = room
            .entry(Vec::from_iter(levels[..depth].iter().map(|it| node.label(it))))
            .or_default();
        *own = own.saturating_add(load.room(node, &each, count));
        *own >= count
    })
}
