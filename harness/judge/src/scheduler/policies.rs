//! What a ClusterQueue's policies say of one Workload preempting another.

use queueproof_model::{object::Object, quantity::Quantity, work};
use serde_json::Value;

use super::order;
use crate::{ledger::Ledger, moment::Moment};

pub(crate) const WITHIN_QUEUE: &str = "withinClusterQueue";
pub(crate) const RECLAIM: &str = "reclaimWithinCohort";

pub(crate) fn policy<'a>(queue: &'a Value, field: &str) -> &'a str {
    queue["spec"]["preemption"][field].as_str().unwrap_or("Never")
}

pub(crate) fn may_preempt(queue: &Value) -> bool {
    [WITHIN_QUEUE, RECLAIM].iter().any(|it| policy(queue, it) != "Never")
}

/// Whether a policy lets one Workload preempt another, unless that cannot be told.
pub(crate) fn allows(now: Moment, policy: &str, preemptor: &Value, victim: &Value) -> Option<bool> {
    let (own, other) = (work::priority(preemptor), work::priority(victim));
    match policy {
        "Never" => Some(false),
        "Any" => Some(true),
        _ if work::is_boosted(preemptor) || work::is_boosted(victim) => None,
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
pub(crate) fn reach(policy: &str, preemptor: &Value) -> i64 {
    match policy {
        "Any" => i64::MAX,
        "LowerOrNewerEqualPriority" => work::priority(preemptor),
        "LowerPriority" => work::priority(preemptor).saturating_sub(1),
        _ => i64::MIN,
    }
}

/// Whether `borrowWithinCohort` lets a Workload that has to borrow preempt this one.
pub(crate) fn allows_while_borrowing(
    now: Moment,
    queue: &Value,
    preemptor: &Value,
    victim: &Value,
) -> Option<bool> {
    let own = queue.at("spec.preemption.borrowWithinCohort");
    let is_low_enough =
        own["maxPriorityThreshold"].as_i64().is_none_or(|it| work::priority(victim) <= it);
    Some(
        allows(now, own["policy"].as_str().unwrap_or("Never"), preemptor, victim)? && is_low_enough,
    )
}

/// The UID of the Workload for which this one is evicted, if it is preempted.
pub(crate) fn preemptor_uid(victim: &Value) -> Option<&str> {
    let evicted = victim
        .condition("Evicted")
        .filter(|_| work::reason(victim, "Evicted") == Some("Preempted"))?;
    // Kueue names the preemptor nowhere else.
    evicted
        .text("message")
        .split_once("(UID: ")?
        .1
        .split([',', ')'])
        .next()
        .filter(|it| *it != "UNKNOWN")
}

pub(crate) fn shares_fairly(config: &Value) -> bool {
    match config.version() {
        "v1beta1" => config.at("fairSharing.enable") == true,
        _ => config.has("fairSharing"),
    }
}

/// Whether a share is compared with the victim's before the preemption, and not only after it.
pub(crate) fn compares_initial_share(config: &Value) -> bool {
    let strategies = config.list("fairSharing.preemptionStrategies");
    strategies.is_empty() || strategies.iter().any(|it| it == "LessThanInitialShare")
}

pub(crate) fn weight(queue: &Value) -> f64 {
    Quantity::of(queue.at("spec.fairSharing.weight")).map_or(1.0, Quantity::roughly)
}

/// The least and the most that a queue's weighted share may be taken for. Older releases round it to
/// thousandths, before and after the weight. With a weight of 0, any borrowing is infinite.
pub(crate) fn weighted_share(ledger: &Ledger, queue: &str, weight: f64) -> (f64, f64) {
    match ledger.share(queue) {
        0.0 => (0.0, 0.0),
        _ if weight == 0.0 => (f64::INFINITY, f64::INFINITY),
        share => ((share.floor() / weight).floor(), (share.ceil() / weight).ceil()),
    }
}
