//! Do the nodes of a topology domain have room for all that is assigned to it?

use serde_json::Value;

use super::{Moment, Tally};
use crate::{
    Check,
    convert::Meaning,
    object::Object,
    quantity::Quantity,
    work::{self, Requests},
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

pub(super) fn has_room(now: Moment, workload: &Value, tally: &mut Tally) {
    for (domain, own) in placements(workload) {
        let is_inside = |node: &&Value| {
            domain.iter().all(|(key, value)| node.at("metadata.labels")[key] == *value)
        };
        let nodes = Vec::from_iter(now.world.all("Node").filter(is_inside));
        if nodes.is_empty() {
            continue;
        }
        tally.exercise(Check::RightNodes);
        let mut used = Requests::new();
        for (_, requests) in
            now.world.all("Workload").flat_map(placements).filter(|(other, _)| *other == domain)
        {
            work::add(&mut used, requests);
        }
        for (resource, used) in used.into_iter().filter(|(resource, _)| own.contains_key(resource))
        {
            let has: Quantity = nodes
                .iter()
                .filter_map(|it| Quantity::of(&it.at("status.allocatable")[&resource]))
                .sum();
            if used > has {
                let name =
                    Vec::from_iter(domain.iter().filter_map(|(_, it)| it.as_str())).join("/");
                let message = format!(
                    "was placed in domain {name}, which then has {used} {resource} assigned, and {has} on its nodes"
                );
                tally.violation(Check::RightNodes, workload.id(), message);
            }
        }
    }
}
