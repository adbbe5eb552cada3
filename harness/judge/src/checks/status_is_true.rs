//! Does a queue's status agree with its Workloads?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Cause,
    check::Check,
    object::{Object, ObjectId},
    quantity::Quantity,
    queues::is_stopped,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    ledger::Ledger,
    moment::{Moment, Write},
};

/// A queue's Workloads.
#[derive(Default)]
struct QueueWorkloads<'a> {
    holders: Vec<&'a Value>,
    /// Those that name it, or a LocalQueue that leads to it.
    named: Vec<&'a Value>,
}

pub(super) struct StatusIsTrue;

impl Checker for StatusIsTrue {
    fn about(&self) -> About {
        About {
            check: Check::StatusIsTrue,
            holds_when: "Within the bound, each queue's counts and a ClusterQueue's reserved totals agree \
                with its Workloads, and one that is stopped or being deleted does not say that \
                it is active. The count of pending ones may be lower.",
            what_to_do: "Either the manager cannot write the status, or its cache is wrong and it admits \
                by wrong figures. Read its log for failed writes. A restart of the manager \
                rebuilds the cache.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_write(&mut self, _: Moment, write: Write, out: &mut Findings) {
        let is_in_use = |it: &Value| it.at("status.reservingWorkloads").as_u64() > Some(0);
        if write.is_to("ClusterQueue") && write.became(is_in_use).is_some() {
            out.exercise(Check::StatusIsTrue);
        }
    }

    fn owed_by_queues(
        &self,
        now: Moment,
        ledger: &Ledger,
        queues: &[ObjectId],
        duties: &mut Vec<Duty>,
    ) {
        let mut queues =
            BTreeMap::from_iter(queues.iter().map(|id| (id.clone(), QueueWorkloads::default())));
        let is_needed = !queues.is_empty();
        for workload in now.cluster.unfinished_workloads().take_while(|_| is_needed) {
            let roles = [(true, false), (true, true), (false, true)];
            for (id, (holds, is_named)) in now.cluster.queues_of(workload).into_iter().zip(roles) {
                if let Some(own) = id.and_then(|it| queues.get_mut(&it)) {
                    own.holders.extend(holds.then_some(workload));
                    own.named.extend(is_named.then_some(workload));
                }
            }
        }
        let problem = |(id, QueueWorkloads { holders, named }): (ObjectId, QueueWorkloads)| {
            let (queue, is_local) = (now.cluster.get(&id)?, id.kind == "LocalQueue");
            let problem = match queue.condition("Active") {
                None => (!is_local).then_some(Cause::StatusMissing),
                Some(_) => miscounted(queue, &holders, named.into_iter())
                    .or_else(|| if is_local { None } else { misreserved(ledger, queue) })
                    .or_else(|| wrongly_active(queue)),
            };
            Some(Duty::new(id, problem?))
        };
        duties.extend(queues.into_iter().filter_map(problem));
    }
}

fn miscounted<'a>(
    queue: &Value,
    holders: &[&Value],
    waiting: impl Iterator<Item = &'a Value>,
) -> Option<Cause> {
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
        let (counter, actual) = (field.into(), actual as u64);
        is_wrong.then_some(Cause::WrongCount { counter, claimed, actual, counts_deactivated })
    })
}

fn misreserved(ledger: &Ledger, queue: &Value) -> Option<Cause> {
    ledger.usage(queue.name()).find_map(|((flavor, resource), actual)| {
        let claims =
            queue.list("status.flavorsReservation").iter().filter(|it| it["name"] == *flavor);
        let claim = claims.flat_map(|it| it.list("resources")).find(|it| it["name"] == *resource);
        let claimed = claim.and_then(|it| Quantity::of(&it["total"])).unwrap_or_default();
        (claimed != actual).then(|| Cause::WrongReservation {
            flavor: flavor.clone(),
            resource: resource.clone(),
            claimed,
            actual,
        })
    })
}

fn wrongly_active(queue: &Value) -> Option<Cause> {
    let cause = if queue.is_terminating() {
        Cause::ActiveThoughDeleted
    } else {
        Cause::ActiveThoughStopped
    };
    let is_closed = is_stopped(queue) || queue.is_terminating() && queue.kind() == "ClusterQueue";
    (is_closed && queue.is("Active")).then_some(cause)
}
