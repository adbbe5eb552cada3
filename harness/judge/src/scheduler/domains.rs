//! The domains of a topology in which Workloads are placed.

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
    view.all("Node").filter(|it| is_inside(it, domain)).collect()
}

pub(crate) fn overfull(view: &Cluster, workload: &Value) -> Option<Cause> {
    let all = Vec::from_iter(view.unfinished_workloads().flat_map(placements));
    for (domain, own) in placements(workload) {
        let (nodes, mut used) = (nodes_in(view, &domain), Requests::new());
        let is_among_them = |it: &&Value| nodes.iter().any(|node| node.name() == it.name());
        for (other, amounts) in &all {
            let inner = nodes_in(view, other);
            if *other == domain || !inner.is_empty() && inner.iter().all(is_among_them) {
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
