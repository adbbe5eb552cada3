//! The domains of a topology in which Workloads are placed.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Cause,
    quantity::Quantity,
    work::{self, Requests},
};

use crate::{
    state::cluster::Cluster,
    view::{Domain, Labels, Node, PodSet, PodSpec, Workload},
};

/// Some pods of one pod set, in one domain.
pub(crate) struct Place<'a> {
    pub(crate) set: &'a PodSet,
    pub(crate) domain: &'a Domain,
    pub(crate) count: i64,
}

impl Place<'_> {
    /// What it takes, if each of its pods has this spec.
    pub(crate) fn amounts(&self, pod: &PodSpec) -> Requests {
        let mut all = footprint(pod);
        all.values_mut().for_each(|it| *it = it.scaled(self.count, 1));
        all
    }

    /// Two versions of a Workload have the same place if these are equal.
    pub(crate) fn key(&self) -> (&str, &Domain, i64) {
        (&self.set.name, self.domain, self.count)
    }
}

/// What a pod takes of a node, counting itself.
pub(crate) fn footprint(pod: &PodSpec) -> Requests {
    let mut all = pod.requests().clone();
    all.insert("pods".into(), Quantity::whole(1));
    all
}

pub(crate) fn places(workload: &Workload) -> impl Iterator<Item = Place<'_>> {
    let assigned = workload.assignments().iter().filter(|_| workload.holds_quota());
    let sets = assigned
        .filter_map(|it| Some((&it.topology_assignment.as_ref()?.0, workload.pod_set(&it.name)?)));
    sets.flat_map(|(domains, set)| {
        domains.iter().map(move |(domain, count)| Place { set, domain, count: *count })
    })
}

/// The places that a Workload surely takes. Which domains its finished pods were in is not known,
/// so a pod set that has some counts for nothing.
pub(crate) fn sure_places(workload: &Workload) -> impl Iterator<Item = Place<'_>> {
    places(workload).filter(|it| workload.reclaimed(&it.set.name) == 0)
}

pub(crate) fn name_of(domain: &Domain) -> String {
    Vec::from_iter(domain.iter().map(|(_, value)| value.as_str())).join("/")
}

pub(crate) fn is_above_hosts(domain: &Domain) -> bool {
    domain.last().is_some_and(|(level, _)| level != "kubernetes.io/hostname")
}

/// Whether a node's labels, or a pod's selector, name this domain.
pub(crate) fn is_inside(labels: &Labels, domain: &Domain) -> bool {
    domain.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub(crate) fn nodes_in<'a>(view: &'a Cluster, domain: &Domain) -> Vec<&'a Node> {
    match &domain[..] {
        [] => view.all("Node").collect(),
        [only] => view.nodes_with(only).collect(),
        [.., lowest] => {
            view.nodes_with(lowest).filter(|it| is_inside(it.labels(), domain)).collect()
        }
    }
}

pub(crate) fn overfull<'a>(view: &'a Cluster, workload: &Workload) -> Option<Cause> {
    let names = |nodes: &[&'a Node]| BTreeSet::from_iter(nodes.iter().map(|it| it.name()));
    let own = Vec::from_iter(sure_places(workload).map(|it| (nodes_in(view, it.domain), it)));
    let near = hashbrown::HashSet::<_>::from_iter(
        own.iter().flat_map(|(nodes, _)| nodes).map(|it| it.name()),
    );
    // A domain that lies within another has its first node there.
    let mut by_first_node = BTreeMap::<_, Vec<_>>::new();
    for place in view.unfinished_workloads().flat_map(sure_places) {
        let nodes = nodes_in(view, place.domain);
        let first = nodes.first().map(|it| it.name());
        if first.is_none_or(|it| near.contains(it)) {
            by_first_node.entry(first).or_default().push((names(&nodes), place));
        }
    }
    for (nodes, own) in own {
        let (outer, mut used, asked) = (names(&nodes), Requests::new(), footprint(own.set.pod()));
        let near =
            outer.iter().copied().map(Some).chain([None]).filter_map(|it| by_first_node.get(&it));
        for (inner, other) in near.flatten() {
            if other.domain == own.domain || !inner.is_empty() && inner.is_subset(&outer) {
                work::add(&mut used, other.amounts(other.set.pod()));
            }
        }
        for (resource, assigned) in
            used.into_iter().filter(|(resource, _)| asked.contains_key(resource))
        {
            let capacity =
                nodes.iter().filter_map(|it| it.status.allocatable.get(&resource).copied()).sum();
            // A node that does not say how many pods it takes is not judged by that.
            if assigned > capacity && (resource != "pods" || capacity > Quantity::ZERO) {
                return Some(Cause::DomainOverfull {
                    domain: name_of(own.domain),
                    resource,
                    assigned,
                    capacity,
                });
            }
        }
    }
    None
}
