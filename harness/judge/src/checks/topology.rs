//! Do the nodes of a topology domain have room for all that is assigned to it?

use serde_json::Value;

use crate::{
    convert::Meaning,
    object::Object,
    quantity::Quantity,
    work::{self, Requests},
    world::World,
};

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

pub(super) fn is_placed(workload: &Value) -> bool {
    !placements(workload).is_empty()
}

fn nodes_in<'a>(view: &'a World, domain: &[(String, Value)]) -> Vec<&'a Value> {
    let is_inside =
        |node: &&Value| domain.iter().all(|(key, value)| node.at("metadata.labels")[key] == *value);
    view.all("Node").filter(is_inside).collect()
}

pub(super) fn overfull(view: &World, workload: &Value) -> Option<String> {
    let all = Vec::from_iter(view.all("Workload").flat_map(placements));
    placements(workload).into_iter().find_map(|(domain, own)| {
        let (nodes, mut used) = (nodes_in(view, &domain), Requests::new());
        let lies_within = |other: &[(String, Value)]| {
            let inner = nodes_in(view, other);
            other == domain || !inner.is_empty() && inner.iter().all(|it| nodes.iter().any(|node| node.name() == it.name()))
        };
        all.iter().filter(|(other, _)| lies_within(other)).for_each(|(_, it)| work::add(&mut used, it.clone()));
        used.into_iter().filter(|(resource, _)| own.contains_key(resource)).find_map(|(resource, used)| {
            let has: Quantity = nodes.iter().filter_map(|it| Quantity::of(&it.at("status.allocatable")[&resource])).sum();
            let name = Vec::from_iter(domain.iter().filter_map(|(_, it)| it.as_str())).join("/");
            (used > has).then(|| format!("was placed in domain {name}, which then has {used} {resource} assigned, and {has} on its nodes"))
        })
    })
}
