//! Does a queue's status agree with its Workloads?

use queueproof_model::{
    cause::Cause, check::Check, object::Object, quantity::Quantity, queues::is_stopped,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    cluster::Counts,
    findings::Findings,
    ledger::Ledger,
    moment::{Moment, Write},
};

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

    fn owed_by_queue(&self, now: Moment, queue: &Value, duties: &mut Vec<Duty>) {
        let (id, is_local) = (queue.id(), queue.kind() == "LocalQueue");
        let problem = match queue.condition("Active") {
            None => (!is_local).then_some(Cause::StatusMissing),
            Some(_) => miscounted(queue, now.cluster.counts(&id))
                .or_else(|| if is_local { None } else { misreserved(&now.cluster.ledger(), queue) })
                .or_else(|| wrongly_active(queue)),
        };
        duties.extend(problem.map(|it| Duty::new(id, it)));
    }
}

fn miscounted(
    queue: &Value,
    Counts { reserving, admitted, waiting, deactivated }: Counts,
) -> Option<Cause> {
    let counts = [
        ("status.reservingWorkloads", reserving),
        ("status.admittedWorkloads", admitted),
        ("status.pendingWorkloads", waiting),
    ];
    counts.into_iter().find_map(|(field, actual)| {
        let (claimed, actual) = (queue.at(field).as_u64().unwrap_or(0), actual.unsigned_abs());
        // Kueue leaves some waiting Workloads out of their count, so only too many is wrong there.
        let is_pending = field.ends_with("pendingWorkloads");
        let counts_deactivated = is_pending && claimed <= actual + deactivated.unsigned_abs();
        (claimed > actual || claimed < actual && !is_pending).then(|| Cause::WrongCount {
            counter: field.into(),
            claimed,
            actual,
            counts_deactivated,
        })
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
