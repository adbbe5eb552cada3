//! What a ClusterQueue's policies say of one Workload preempting another.

use super::order;
use crate::{
    state::context::Context,
    view::{Queue, Workload},
};

/// Whether a policy lets one Workload preempt another, unless that cannot be told.
pub(crate) fn allows(
    now: Context,
    policy: &str,
    preemptor: &Workload,
    victim: &Workload,
) -> Option<bool> {
    let (own, other) = (preemptor.priority(), victim.priority());
    match policy {
        "Never" => Some(false),
        "Any" => Some(true),
        _ if preemptor.is_boosted() || victim.is_boosted() => None,
        "LowerPriority" => Some(own > other),
        "LowerOrNewerEqualPriority" if own != other => Some(own > other),
        "LowerOrNewerEqualPriority" if order::is_surely_older(now, preemptor, victim) => {
            // This gate spares a victim that is only minutes newer.
            (now.gate("SchedulerTimestampPreemptionBuffer") != Some(true)).then_some(true)
        }
        "LowerOrNewerEqualPriority" => {
            order::is_surely_older(now, victim, preemptor).then_some(false)
        }
        _ => None,
    }
}

/// The highest priority of a Workload that a policy surely lets this one preempt.
pub(crate) fn reach(policy: &str, preemptor: &Workload) -> i64 {
    match policy {
        "Any" => i64::MAX,
        "LowerOrNewerEqualPriority" => preemptor.priority(),
        "LowerPriority" => preemptor.priority().saturating_sub(1),
        _ => i64::MIN,
    }
}

/// Whether `borrowWithinCohort` lets a Workload that has to borrow preempt this one.
pub(crate) fn allows_while_borrowing(
    now: Context,
    queue: &Queue,
    preemptor: &Workload,
    victim: &Workload,
) -> Option<bool> {
    let threshold = queue.spec.preemption.borrow_within_cohort.max_priority_threshold;
    let is_low_enough = threshold.is_none_or(|it| victim.priority() <= it);
    Some(allows(now, queue.while_borrowing(), preemptor, victim)? && is_low_enough)
}
