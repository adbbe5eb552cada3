//! Does a queue's status agree with its Workloads?

use serde_json::Value;

use super::Moment;
use crate::{ledger::Ledger, object::Object, placement::is_stopped, quantity::Quantity, work};

pub(super) fn of_cluster_queue(now: Moment, ledger: &Ledger, queue: &Value) -> Option<String> {
    if queue.condition("Active").is_none() {
        return Some("has no status".into());
    }
    let holders = now.world.all("Workload").filter(|it| work::cluster_queue(it) == queue.name());
    let waits_here = |workload: &&Value| {
        now.world
            .local_queue_of(workload)
            .is_some_and(|it| it.text("spec.clusterQueue") == queue.name())
    };
    let waiting = now.world.all("Workload").filter(waits_here);
    miscounted(queue, &Vec::from_iter(holders), waiting)
        .or_else(|| misreserved(ledger, queue))
        .or_else(|| wrongly_active(queue))
}

pub(super) fn of_local_queue(now: Moment, queue: &Value) -> Option<String> {
    queue.condition("Active")?;
    let names_it = |it: &&Value| {
        it.namespace() == queue.namespace() && it.text("spec.queueName") == queue.name()
    };
    let own = Vec::from_iter(now.world.all("Workload").filter(names_it));
    miscounted(queue, &own, own.iter().copied()).or_else(|| wrongly_active(queue))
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
