//! The domains of a topology in which Workloads are placed.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Cause,
    convert::Meaning,
    object::Object,
    quantity::Quantity,
    work::{self, Requests},
};
use serde_json::Value;

use crate::cluster::Cluster;

/// The node labels that make up a domain.
pub(crate) type Domain = Vec<(String, Value)>;

/// Some pods of one pod set, in one domain.
#[derive(PartialEq)]
pub(crate) struct Place<'a> {
    pub(crate) set: &'a Value,
    pub(crate) domain: Domain,
    pub(crate) count: i64,
}

impl Place<'_> {
    pub(crate) fn template(&self) -> &Value {
        self.set.at("template.spec")
    }

    /// What it takes, if each of its pods has this spec.
    pub(crate) fn amounts(&self, pod: &Value) -> Requests {
        let each = footprint(pod).into_iter();
        each.map(|(resource, it)| (resource, it.scaled(self.count, 1))).collect()
    }
}

/// What a pod takes of a node, counting itself.
pub(crate) fn footprint(pod: &Value) -> Requests {
    let mut all = work::pod_requests(pod);
    all.insert("pods".into(), Quantity::whole(1));
    all
}

pub(crate) fn places(workload: &Value) -> Vec<Place<'_>> {
    let assignments = workload.list("status.admission.podSetAssignments");
    if !work::holds_quota(workload) || !assignments.iter().any(|it| it.has("topologyAssignment")) {
        return Vec::new();
    }
    let (meaning, mut all) = (Meaning::of(workload).fields, Vec::new());
    for assigned in meaning.list("status.admission.podSetAssignments") {
        let Some(set) =
            workload.list("spec.podSets").iter().find(|it| it["name"] == assigned["name"])
        else {
            continue;
        };
        let levels = || {
            assigned
                .list("topologyAssignment.levels")
                .iter()
                .filter_map(Value::as_str)
                .map(str::to_owned)
        };
        all.extend(assigned.list("topologyAssignment.domains").iter().map(|it| Place {
            set,
            domain: levels().zip(it.list("values").iter().cloned()).collect(),
            count: it["count"].as_i64().unwrap_or(0),
        }));
    }
    all
}

/// What a Workload surely takes of each domain. Which domains its finished pods were in is not known,
/// so a pod set that has some counts for nothing.
fn placements(workload: &Value) -> Vec<(Domain, Requests)> {
    let whole = places(workload).into_iter().filter(|it| work::reclaimed(workload, it.set) == 0);
    whole.map(|it| (it.domain.clone(), it.amounts(it.template()))).collect()
}

pub(crate) fn name_of(domain: &Domain) -> String {
    Vec::from_iter(domain.iter().filter_map(|it| it.1.as_str())).join("/")
}

pub(crate) fn is_above_hosts(domain: &Domain) -> bool {
    domain.last().is_some_and(|(level, _)| level != "kubernetes.io/hostname")
}

pub(crate) fn is_inside(node: &Value, domain: &Domain) -> bool {
    domain.iter().all(|(key, value)| node.at("metadata.labels")[key] == *value)
}

pub(crate) fn is_placed(workload: &Value) -> bool {
    !placements(workload).is_empty()
}

pub(crate) fn nodes_in<'a>(view: &'a Cluster, domain: &Domain) -> Vec<&'a Value> {
    let is_its = |it: &&Value| is_inside(it, domain);
    match domain.last().and_then(|(level, value)| Some((level, value.as_str()?))) {
        Some((lowest, value)) => view.nodes_with(lowest, value).filter(is_its).collect(),
        None => view.all("Node").filter(is_its).collect(),
    }
}

pub(crate) fn overfull<'a>(view: &'a Cluster, workload: &Value) -> Option<Cause> {
    let names = |nodes: &[&'a Value]| BTreeSet::from_iter(nodes.iter().map(|it| it.name()));
    // A domain that lies within another has its first node there.
    let mut by_first_node = BTreeMap::<_, Vec<_>>::new();
    for (domain, amounts) in view.unfinished_workloads().flat_map(placements) {
        let inner = names(&nodes_in(view, &domain));
        by_first_node.entry(inner.first().copied()).or_default().push((domain, inner, amounts));
    }
    for (domain, own) in placements(workload) {
        let (nodes, mut used) = (nodes_in(view, &domain), Requests::new());
        let outer = names(&nodes);
        let near =
            outer.iter().copied().map(Some).chain([None]).filter_map(|it| by_first_node.get(&it));
        for (other, inner, amounts) in near.flatten() {
            if *other == domain || !inner.is_empty() && inner.is_subset(&outer) {
                work::add(&mut used, amounts.clone());
            }
        }
        for (resource, assigned) in used.into_iter().filter(|it| own.contains_key(&it.0)) {
            let of_node = |it: &&Value| Quantity::of(&it.at("status.allocatable")[&resource]);
            let capacity = nodes.iter().filter_map(of_node).sum();
            // A node that does not say how many pods it takes is not judged by that.
            if assigned > capacity && (resource != "pods" || capacity > Quantity::ZERO) {
                let domain = name_of(&domain);
                return Some(Cause::DomainOverfull { domain, resource, assigned, capacity });
            }
        }
    }
    None
}
