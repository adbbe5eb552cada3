//! The faults of Kueue that `explore` has found, each as the replay file that shows it.

use queueproof_explore::Replay;
use queueproof_judge::{CauseCode::*, Expectation, Finding};
use queueproof_lab::Scenario;
use queueproof_model::yaml;

macro_rules! found {
    ($($name:literal: $about:literal,)+) => {
        [$(($name, $about, include_str!(concat!("../fixtures/findings/", $name, ".yaml")))),+]
    };
}

/// Each with its name, and what it shows.
fn replays() -> impl Iterator<Item = (&'static str, &'static str, Replay)> {
    let all = found! {
        "drained-local-queue": "Quota that comes back from a stopped LocalQueue is not offered to the work that waits",
        "count-after-local-queue": "A ClusterQueue goes on counting the pending work of a LocalQueue that is gone",
        "partial-job-readmitted": "A partly admissible Job that is admitted again never counts as ready",
        "elastic-job-regrows": "An elastic Job that shrinks and grows again starts a pod with no quota",
        "resized-below-minimum": "A Job that is resized below its minimum loses its Workload for good",
        "no-requests-no-check": "A Job that requests nothing skips its queue's admission checks",
        "late-retry": "A check that says Retry just after an eviction keeps its Workload out for good",
        "only-pods-in-topology": "A Job that requests nothing never fits in a topology whose queue counts pods",
        "flavors-share-nodes": "Two flavors hand out the same node in one cycle",
        "edited-deleted-flavor": "An edit to a flavor that is being deleted is ignored",
        "parallelism-above-completions": "A Job whose parallelism exceeds its completions gives back the quota of running pods",
        "new-leader-overadmits": "A new leader hands out quota that is lent through a Cohort that it has not read",
        "nodes-kept-for-other-queue": "Work that has room on the nodes waits behind another queue's that has none",
        "empty-stateful-set-admitted": "A StatefulSet that is scaled to zero while it waits gets quota and keeps it",
        "cohort-cycle": "A cycle of Cohorts makes the manager hang",
        "deleted-cluster-queue": "A ClusterQueue that is being deleted says that it is active",
        "edited-flavor": "Work is not tried again when its flavor loses a taint",
        "label-of-other-flavor": "A label that only another flavor has keeps work out",
        "pod-level-limits": "A pod with only pod-level limits is charged nothing",
        "flavor-passed-over": "Work that loses one cycle is not tried again on the flavor in which it fits",
        "elastic-job-ends-growing": "An elastic Job that ends while it waits to grow keeps its quota",
        "partial-jobs-loop": "With fair sharing, one partly admissible Job preempts another again and again",
        "transformed-resource": "What a transformation adds to a requested resource is lost by chance",
        "failed-index": "An index that has failed for good keeps its quota",
    };
    all.into_iter().map(|(name, about, text)| {
        let replay = Replay::read(yaml::parse(text).expect("it is YAML")).expect("it is built in");
        (name, about, replay)
    })
}

/// The names of those that have the same cause. Another fault may have it too.
pub fn found_like(finding: &Finding) -> Vec<&'static str> {
    let is_like = |it: &Replay| it.cause.as_ref().is_some_and(|it| it.matches("*", finding));
    replays().filter(|it| is_like(&it.2)).map(|it| it.0).collect()
}

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    replays().map(|(name, about, replay)| {
        let cause = replay.cause.clone().expect("it names what it shows");
        let mut scenario = replay.scenario(&format!("found-{name}-{}", replay.release), about);
        if cause.code() == Some(DomainOverfull) {
            // Whichever pod comes last to that node finds no room.
            scenario = scenario.allows(Expectation::of(PodPinnedInVain, "Workload/*"));
        }
        scenario.expects(Expectation { object: "*".into(), cause })
    })
}

#[cfg(test)]
mod tests {
    use queueproof_model::cause::Cause;

    use super::*;

    #[test]
    fn a_finding_is_like_only_those_with_its_cause() {
        let like = |cause: Cause| {
            found_like(&Finding::new(cause.code().check(), "ClusterQueue/a".into(), cause))
        };
        assert_eq!(like(Cause::ActiveThoughDeleted), ["deleted-cluster-queue"]);
        assert!(like(Cause::ActiveThoughStopped).is_empty());
    }
}
