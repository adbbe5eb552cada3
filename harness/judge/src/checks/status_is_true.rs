//! Does a queue's status agree with its Workloads?

use super::checker::*;
use crate::{
    state::{cluster::Counts, quota::Ledger},
    view::{ConditionType::Active, Queue},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written],
    holds_when: "Within the bound, each queue's counts and a ClusterQueue's reserved totals agree \
        with its Workloads, and one that is stopped or being deleted does not say that it is \
        active. The count of pending ones may be lower.",
    what_to_do: "Either the manager cannot write the status, or its cache is wrong and it admits \
        by wrong figures. Read its log for failed writes. A restart of the manager rebuilds the \
        cache.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct StatusIsTrue;

impl Checker for StatusIsTrue {
    fn on(&mut self, _: Context, change: Change, out: &mut Findings) {
        if let Change::Written(write) = change
            && let Some(queue) = write.of::<Queue>().filter(|it| it.is_to("ClusterQueue"))
            && queue.became(|it| it.status.reserving_workloads > 0).is_some()
        {
            out.exercise(Check::StatusIsTrue);
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Queue(queue) = scope else { return };
        let is_local = queue.kind() == "LocalQueue";
        let problem = match queue.condition(Active) {
            None => (!is_local).then_some(Cause::StatusMissing),
            Some(_) => miscounted(queue, now.cluster.counts(queue))
                .or_else(|| if is_local { None } else { misreserved(&now.cluster.ledger(), queue) })
                .or_else(|| wrongly_active(queue)),
        };
        duties.extend(problem.map(|it| Duty::new(&queue.id, it)));
    }
}

fn miscounted(
    queue: &Queue,
    Counts { reserving, admitted, waiting, deactivated }: Counts,
) -> Option<Cause> {
    let counts = [
        ("status.reservingWorkloads", queue.status.reserving_workloads, reserving),
        ("status.admittedWorkloads", queue.status.admitted_workloads, admitted),
        ("status.pendingWorkloads", queue.status.pending_workloads, waiting),
    ];
    counts.into_iter().find_map(|(field, claimed, actual)| {
        let (claimed, actual) = (claimed.max(0).unsigned_abs(), actual.unsigned_abs());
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

fn misreserved(ledger: &Ledger, queue: &Queue) -> Option<Cause> {
    ledger.usage(queue.name()).find_map(|((flavor, resource), actual)| {
        let claims = queue.status.flavors_reservation.iter().filter(|it| it.name == *flavor);
        let claim = claims.flat_map(|it| it.resources.iter()).find(|it| it.name == *resource);
        let claimed = claim.map(|it| it.total).unwrap_or_default();
        (claimed != actual).then(|| Cause::WrongReservation {
            flavor: flavor.to_string(),
            resource: resource.to_string(),
            claimed,
            actual,
        })
    })
}

fn wrongly_active(queue: &Queue) -> Option<Cause> {
    let cause = if queue.is_terminating() {
        Cause::ActiveThoughDeleted
    } else {
        Cause::ActiveThoughStopped
    };
    let is_closed = queue.is_stopped() || queue.is_terminating() && queue.kind() == "ClusterQueue";
    (is_closed && queue.is(Active)).then_some(cause)
}
