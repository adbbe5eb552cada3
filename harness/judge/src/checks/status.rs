//! Does a queue's status agree with its Workloads?

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Moment;
use crate::{
    ledger::Ledger,
    object::{Object, ObjectId},
    placement::is_stopped,
    quantity::Quantity,
    work,
};

/// A queue's Workloads.
#[derive(Default)]
struct Own<'a> {
    holders: Vec<&'a Value>,
    /// Those that name it, or a LocalQueue that leads to it.
    named: Vec<&'a Value>,
}

/// Where a Workload has quota, the LocalQueue that it names, and where that leads.
fn places(now: Moment, workload: &Value) -> [Option<ObjectId>; 3] {
    let (local, queue) =
        (now.world.local_queue_of(workload), |name| ObjectId::new("ClusterQueue", "", name));
    [
        Some(queue(work::cluster_queue(workload))),
        local.map(Object::id),
        local.map(|it| queue(it.text("spec.clusterQueue"))),
    ]
}

/// Those whose status counts a Workload.
pub(super) fn queues_of(now: Moment, workload: &Value) -> impl Iterator<Item = ObjectId> + use<> {
    places(now, workload).into_iter().flatten()
}

/// Those whose status may have to change when an object other than a Workload does.
pub(super) fn queues_affected_by(object: &Value) -> Vec<ObjectId> {
    match object.kind() {
        "ClusterQueue" => vec![object.id()],
        "LocalQueue" => {
            vec![object.id(), ObjectId::new("ClusterQueue", "", object.text("spec.clusterQueue"))]
        }
        _ => Vec::new(),
    }
}

/// Those of these queues whose status is wrong, each with what is wrong.
pub(super) fn wrong(
    now: Moment,
    ledger: &Ledger,
    queues: BTreeSet<ObjectId>,
) -> Vec<(ObjectId, String)> {
    let mut queues = BTreeMap::from_iter(queues.into_iter().map(|id| (id, Own::default())));
    let is_needed = !queues.is_empty();
    for workload in now.world.unfinished_workloads().take_while(|_| is_needed) {
        let roles = [(true, false), (true, true), (false, true)];
        for (id, (holds, is_named)) in places(now, workload).into_iter().zip(roles) {
            if let Some(own) = id.and_then(|it| queues.get_mut(&it)) {
                own.holders.extend(holds.then_some(workload));
                own.named.extend(is_named.then_some(workload));
            }
        }
    }
    let problem = |(id, Own { holders, named }): (ObjectId, Own)| {
        let (queue, is_local) = (now.world.get(&id)?, id.kind == "LocalQueue");
        let problem = match queue.condition("Active") {
            None => (!is_local).then(|| "has no status".into()),
            Some(_) => miscounted(queue, &holders, named.into_iter())
                .or_else(|| if is_local { None } else { misreserved(ledger, queue) })
                .or_else(|| wrongly_active(queue)),
        };
        Some((id, problem?))
    };
    queues.into_iter().filter_map(problem).collect()
}

fn miscounted<'a>(
    queue: &Value,
    holders: &[&Value],
    waiting: impl Iterator<Item = &'a Value>,
) -> Option<String> {
    let unplaced =
        Vec::from_iter(waiting.filter(|it| !it.has("status.admission") || work::is_waiting(it)));
    let deactivated =
        unplaced.iter().filter(|it| !work::is_active(it) && !it.is("Finished")).count() as u64;
    let counts = [
        ("status.reservingWorkloads", holders.iter().filter(|it| work::holds_quota(it)).count()),
        ("status.admittedWorkloads", holders.iter().filter(|it| work::is_admitted(it)).count()),
        ("status.pendingWorkloads", unplaced.iter().filter(|it| work::is_waiting(it)).count()),
    ];
    counts.into_iter().find_map(|(field, actual)| {
        let claimed = queue.at(field).as_u64().unwrap_or(0);
        // Kueue leaves some waiting Workloads out of their count, so only too many is wrong there.
        let is_wrong =
            claimed > actual as u64 || claimed < actual as u64 && !field.contains("pending");
        let counts_deactivated =
            field.contains("pending") && claimed <= actual as u64 + deactivated;
        let cause = if counts_deactivated { ", and more that are deactivated" } else { "" };
        is_wrong.then(|| format!("{field} says {claimed}, and there are {actual}{cause}"))
    })
}

fn misreserved(ledger: &Ledger, queue: &Value) -> Option<String> {
    ledger.usage(queue.name()).find_map(|((flavor, resource), actual)| {
        let claims = queue.list("status.flavorsReservation").iter().filter(|it| it["name"] == *flavor);
        let claim = claims.flat_map(|it| it.list("resources")).find(|it| it["name"] == *resource);
        let claimed = claim.and_then(|it| Quantity::of(&it["total"])).unwrap_or_default();
        (claimed != actual).then(|| format!("status says {claimed} {resource} of flavor {flavor} is reserved, and Workloads hold {actual}"))
    })
}

fn wrongly_active(queue: &Value) -> Option<String> {
    let state = if queue.is_terminating() { "being deleted" } else { "stopped" };
    let is_closed = is_stopped(queue) || queue.is_terminating() && queue.kind() == "ClusterQueue";
    (is_closed && queue.is("Active"))
        .then(|| format!("status says that it is active, and it is {state}"))
}
