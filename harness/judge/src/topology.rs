//! Do the nodes of a topology domain have room for all that is assigned to it?

use queueproof_model::{
    cause::Cause,
    convert::Meaning,
    object::Object,
    quantity::Quantity,
    work::{self, Requests},
};
use serde_json::Value;

use crate::cluster::Cluster;

/// The node labels that make up a domain, and what a Workload puts there.
type Placed = (Vec<(String, Value)>, Requests);

fn placements(workload: &Value) -> Vec<Placed> {
    let assignments = workload.list("status.admission.podSetAssignments");
    if !work::holds_quota(workload) || !assignments.iter().any(|it| it.has("topologyAssignment")) {
        return Vec::new();
    }
    let (meaning, mut placed) = (Meaning::of(workload).fields, Vec::new());
    for assigned in meaning.list("status.admission.podSetAssignments") {
        let set = workload.list("spec.podSets").iter().find(|it| it["name"] == assigned["name"]);
        let each = set.map(|it| work::pod_requests(it.at("template.spec"))).unwrap_or_default();
        let levels = || {
            assigned
                .list("topologyAssignment.levels")
                .iter()
                .filter_map(Value::as_str)
                .map(str::to_owned)
        };
        // Which domains its finished pods were in is not known, so it counts for nothing.
        for domain in assigned
            .list("topologyAssignment.domains")
            .iter()
            .filter(|_| work::reclaimed(workload, assigned) == 0)
        {
            let count = domain["count"].as_i64().unwrap_or(0);
            let total = each.iter().map(|(resource, it)| (resource.clone(), it.scaled(count, 1)));
            placed.push((
                levels().zip(domain.list("values").iter().cloned()).collect(),
                total.collect(),
            ));
        }
    }
    placed
}

pub(crate) fn is_placed(workload: &Value) -> bool {
    !placements(workload).is_empty()
}

fn nodes_in<'a>(view: &'a Cluster, domain: &[(String, Value)]) -> Vec<&'a Value> {
    let is_inside =
        |node: &&Value| domain.iter().all(|(key, value)| node.at("metadata.labels")[key] == *value);
    view.all("Node").filter(is_inside).collect()
}

pub(crate) fn overfull(view: &Cluster, workload: &Value) -> Option<Cause> {
    let all = Vec::from_iter(view.all("Workload").flat_map(placements));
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
            if assigned > capacity {
                let domain = Vec::from_iter(domain.iter().filter_map(|it| it.1.as_str())).join("/");
                return Some(Cause::DomainOverfull { domain, resource, assigned, capacity });
            }
        }
    }
    None
}
