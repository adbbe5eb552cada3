//! The one place that reads what Kueue writes in English. A few of its decisions show nowhere else.

use queueproof_model::cause;

use super::{
    meta::{ConditionType, ConditionType::*, Meta},
    workload::{CheckState, Workload},
};

/// For whom a Workload was preempted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Preemptor<'a> {
    Uid(&'a str),
    /// The message names none, or not in words that are known here.
    Unnamed,
}

/// Whether Kueue's reason why a Workload waits says that it has begun to preempt others.
pub fn tells_of_preemption(why_waiting: &str) -> bool {
    why_waiting.contains("Pending the preemption")
}

/// Whether an error in the manager's log says that someone else wrote the object first.
pub(crate) fn is_conflict(error: &str) -> bool {
    error.contains("the object has been modified")
}

impl Meta {
    /// A condition's message, to be quoted in a finding.
    pub(crate) fn quote(&self, condition: ConditionType) -> Option<&str> {
        Some(&self.condition(condition)?.message)
    }

    fn says(&self, condition: ConditionType, words: &str) -> bool {
        self.quote(condition).is_some_and(|it| it.contains(words))
    }

    /// The reason and the message of a condition that is true, for a finding.
    pub(crate) fn stated(&self, condition: ConditionType) -> cause::Condition {
        let stated = self.reason(condition).zip(self.quote(condition));
        stated.map_or(cause::Condition::Unstated, |(reason, message)| cause::Condition::Stated {
            reason: reason.into(),
            message: message.into(),
        })
    }
}

impl CheckState {
    /// Its controller's message, to be quoted in a finding.
    pub(crate) fn quote(&self) -> &str {
        if self.message.is_empty() { "its controller has said nothing" } else { &self.message }
    }
}

impl Workload {
    /// There is none unless it is being preempted.
    pub(crate) fn preemptor(&self) -> Option<Preemptor<'_>> {
        let message = self.quote(Evicted).filter(|_| self.reason(Evicted) == Some("Preempted"))?;
        let uid = message.split_once("(UID: ").and_then(|(_, rest)| rest.split([',', ')']).next());
        Some(
            uid.filter(|it| !["", "UNKNOWN"].contains(it))
                .map_or(Preemptor::Unnamed, Preemptor::Uid),
        )
    }

    pub(crate) fn preemptor_uid(&self) -> Option<&str> {
        if let Preemptor::Uid(uid) = self.preemptor()? { Some(uid) } else { None }
    }

    /// Whether its last eviction, which is over, was a preemption.
    pub(crate) fn was_preempted(&self) -> bool {
        self.says(Evicted, "Preempted")
    }

    /// What the manager says of a Workload that has no quota.
    pub(crate) fn why_waiting(&self) -> &str {
        self.quote(QuotaReserved).unwrap_or("the manager has said nothing of it")
    }

    pub(crate) fn is_refused_by_limit_range(&self) -> bool {
        self.says(QuotaReserved, "LimitRange")
    }

    /// Whether another Workload of the same cycle of the scheduler took the quota that it was to get.
    pub(crate) fn gave_way(&self) -> bool {
        self.says(QuotaReserved, "no longer fits")
    }

    /// Kueue passes on the Spark operator's words, which alone tell a failed submission from a failed run.
    pub(crate) fn failed_in_submission(&self) -> bool {
        self.says(Finished, "spark-submit")
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn with(condition: &str, reason: &str, message: &str) -> Workload {
        let condition =
            json!({"type": condition, "status": "True", "reason": reason, "message": message});
        Workload::decode(&json!({"status": {"conditions": [condition]}}).to_string()).unwrap()
    }

    #[rstest]
    #[case::kueue_0_12("due to prioritization in the ClusterQueue")]
    #[case::kueue_0_18(
        "due to reclamation within the cohort; preemptor path: /a/b; preemptee path: /a/c"
    )]
    #[case::kueue_0_19(
        "due to Fair Sharing within the cohort; preemptor path: /a/b; preemptee path: /a/c"
    )]
    #[case::kueue_0_20(
        "due to prioritization in the ClusterQueue; preemptor path: /b; preemptee path: /b"
    )]
    fn each_release_names_the_preemptor(#[case] why: &str) {
        let message = format!("Preempted to accommodate a workload (UID: 1-a, JobUID: 2-b) {why}");
        assert_eq!(with("Evicted", "Preempted", &message).preemptor_uid(), Some("1-a"));
        assert!(
            with("Evicted", "QuotaReserved", &format!("Previously: {message}")).was_preempted()
        );
    }

    /// These words are the same from 0.12 on.
    #[test]
    fn the_reasons_for_waiting_are_told_apart() {
        let read = |message| {
            let workload = with("QuotaReserved", "Pending", message);
            (workload.gave_way(), workload.is_refused_by_limit_range())
        };
        assert_eq!(
            read("Workload no longer fits after processing another workload"),
            (true, false)
        );
        assert_eq!(read("resources didn't satisfy LimitRange constraints: cpu"), (false, true));
        assert_eq!(read("couldn't assign flavors to pod set main"), (false, false));
        assert!(tells_of_preemption("1 more needed. Pending the preemption of 2 workload(s)"));
    }

    #[rstest]
    #[case::reworded("Preempted for the workload with the UID 1-a")]
    #[case::unknown("Preempted to accommodate a workload (UID: UNKNOWN, JobUID: UNKNOWN)")]
    #[case::empty("")]
    fn a_preemption_that_names_nobody_is_still_a_preemption(#[case] message: &str) {
        assert_eq!(with("Evicted", "Preempted", message).preemptor(), Some(Preemptor::Unnamed));
        assert_eq!(with("Evicted", "Deactivated", message).preemptor(), None);
    }
}
