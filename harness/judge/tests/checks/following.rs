//! A Workload follows its job.

use queueproof_judge::Check::{FollowsJob, WorkUndisturbed};
use queueproof_model::object::{PRIORITY_LABEL, QUEUE_LABEL};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn suspended() -> Value {
    job("a").with("spec", json!({"suspend": true, "parallelism": 1}))
}

/// It is too large for its queue.
fn queued() -> Value {
    waiting("a", "main", 9)
}

fn labelled(mut job: Value, key: &str, value: &str) -> Value {
    job["metadata"]["labels"][key] = json!(value);
    job
}

fn class(name: &str, value: u32) -> Value {
    object("WorkloadPriorityClass", "", name).with("value", json!(value))
}

fn of_class(workload: Value, kind: &str, name: &str, priority: u32) -> Value {
    workload
        .with("spec.priorityClassRef", json!({"kind": kind, "name": name}))
        .with("spec.priority", json!(priority))
}

fn sized(mut workload: Value, count: u32) -> Value {
    workload["spec"]["podSets"][0]["count"] = json!(count);
    workload
}

fn codes(story: Story) -> Vec<String> {
    story.codes(FollowsJob, THE_BOUND)
}

#[test]
fn a_job_with_work_to_do_has_an_unfinished_workload() {
    let finished = queued().says("Finished", true, "FailedToStart", 0);
    let story = Story::new().unscripted().put([suspended(), finished.clone()]);
    story.clone().wait(THE_BOUND).fails(FollowsJob, "Job/team/a", "FailedToStart");
    assert_eq!(codes(story.clone().put([job("a")])), ["job-stranded"]);

    let next = queued().with("metadata.name", json!("next")).with("metadata.uid", json!("next"));
    let update = json!([{"name": "nodes", "podSetUpdates": [{"nodeSelector": {"pool": "b"}}]}]);
    for excuse in [
        next,
        suspended().marked("Failed"),
        terminating(suspended()),
        labelled(suspended(), "kueue.x-k8s.io/prebuilt-workload-name", "a"),
        finished.with("status.admissionChecks", update),
    ] {
        assert!(codes(story.clone().wait(10).put([excuse.clone()])).is_empty(), "{excuse}");
    }
}

#[rstest]
fn an_evicted_workload_is_back_in_its_queue_once_nothing_keeps_it_out(
    #[values("Preempted", "Deactivated", "ClusterQueueStopped")] reason: &str,
) {
    let out = queued().says("Requeued", false, reason, 0);
    let story = Story::new().unscripted().put([suspended(), out.clone()]);
    story.clone().wait(THE_BOUND).fails(FollowsJob, "Job/team/a", reason);

    let stopped = |queue: Value| queue.with("spec.stopPolicy", json!("Hold"));
    for excuse in [
        queued().says("Requeued", true, "Reactivated", 0),
        out.clone().with("spec.active", json!(false)),
        out.with("status.admissionChecks", json!([{"name": "budget", "state": "Retry"}])),
        terminating(suspended()),
        stopped(main_queue()),
        stopped(local_queue("main")),
    ] {
        assert!(codes(story.clone().wait(10).put([excuse.clone()])).is_empty(), "{excuse}");
    }
    for queue in [main_queue(), local_queue("main")] {
        assert!(codes(story.clone().wait(10).delete(queue.clone())).is_empty());
        let resumed = story.clone().put([stopped(queue.clone())]).wait(THE_BOUND).put([queue]);
        assert_eq!(codes(resumed), ["not-requeued"]);
    }
}

#[rstest]
#[case("FailedToStart", 1)]
#[case("WorkloadSliceReplaced", 0)]
fn a_resize_does_not_excuse_giving_up_on_a_job(#[case] reason: &str, #[case] violations: usize) {
    let story = Story::busy().unscripted().put([job("a").with("spec.parallelism", json!(2))]);
    let finished = admitted("a", "main", 3).says("Finished", true, reason, 0);
    assert_eq!(story.put([finished]).codes(WorkUndisturbed, 0).len(), violations);
}

#[rstest]
#[case::queue(
    labelled(suspended(), QUEUE_LABEL, "other"),
    waiting("a", "other", 9),
    "names LocalQueue other"
)]
#[case::class(
    labelled(suspended(), PRIORITY_LABEL, "high"),
    of_class(queued(), "WorkloadPriorityClass", "high", 7),
    "its Workload has none"
)]
#[case::size(suspended().with("spec.parallelism", json!(3)), sized(queued(), 3), "runs 3 pods at once")]
fn a_waiting_workload_follows_an_edit(
    #[case] edited: Value,
    #[case] followed: Value,
    #[case] words: &str,
) {
    let story = Story::new().unscripted().put([class("high", 7), suspended(), queued(), edited]);
    story.clone().wait(THE_BOUND).fails(FollowsJob, "Job/team/a", words);
    story.wait(10).put([followed]).wait(THE_BOUND).passes();
}

#[test]
fn a_label_may_come_too_late_for_a_reservation() {
    let moved = labelled(suspended(), QUEUE_LABEL, "other");
    let late = Story::new().put([suspended(), moved.clone(), admitted("a", "main", 1)]);
    assert!(codes(late).is_empty());
    assert_eq!(codes(Story::new().put([moved, admitted("a", "main", 1)])), ["queue-not-followed"]);
}

#[test]
fn a_class_is_followed_once_it_exists_unless_the_pods_gave_the_priority() {
    let story = Story::new().put([labelled(suspended(), PRIORITY_LABEL, "high"), queued()]).wait(1);
    assert!(codes(story.clone()).is_empty());
    let story = story.put([class("high", 7)]);
    assert_eq!(codes(story.clone()), ["priority-not-followed"]);
    assert!(codes(story.put([of_class(queued(), "PriorityClass", "pods", 3)])).is_empty());
}

#[test]
fn fewer_completions_and_partial_admission_are_no_other_size() {
    let few = suspended().with("spec.parallelism", json!(3)).with("spec.completions", json!(1));
    assert!(codes(Story::new().put([few, queued()])).is_empty());

    let mut partial = sized(admitted("a", "main", 1), 3);
    assert_eq!(codes(Story::new().put([suspended(), partial.clone()])), ["size-not-followed"]);
    partial["spec"]["podSets"][0]["minCount"] = json!(1);
    assert!(codes(Story::new().put([suspended(), partial])).is_empty());
}

#[test]
fn a_workload_gets_the_priority_that_its_class_has_or_just_had() {
    let job = labelled(suspended(), PRIORITY_LABEL, "high");
    let workload = of_class(queued(), "WorkloadPriorityClass", "high", 7);
    let story = Story::new().put([class("high", 7), job]);
    let revalued = story.clone().put([class("high", 8)]);
    revalued.clone().put([workload.clone()]).passes();
    revalued.wait(A_VIEW).put([workload.clone()]).fails(FollowsJob, "Workload/team/a", "has 8");
    let edited = workload.clone().with("spec.priority", json!(1));
    assert!(codes(story.put([workload, edited])).is_empty());
}
