//! `restart-changes-nothing`.

use queueproof_judge::Check::RestartChangesNothing;
use queueproof_model::history::{Event, Intent};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

const A: &str = "Workload/team/a";

/// The manager renews its lease, after so long with no other write.
fn quiet_for(seconds: u64, story: Story) -> Story {
    story.wait(seconds).put_only(lease("old_1"))
}

/// Job `a` runs, and `b` does not fit beside it.
fn busy() -> Story {
    let story = Story::busy().unscripted().takeover("old", json!({})).wait(40);
    story.put([job("b"), waiting("b", "main", 2)])
}

fn restarted(story: Story) -> Story {
    quiet_for(6, story).takeover("new", json!({})).wait(1)
}

fn with_condition(workload: Value, name: &str, reason: &str) -> Value {
    let mut workload = workload.marked(name);
    let conditions = workload["status"]["conditions"].as_array_mut().unwrap();
    conditions.last_mut().unwrap()["reason"] = json!(reason);
    workload
}

fn evicted(reason: &str) -> Value {
    with_condition(admitted("a", "main", 3), "Evicted", reason)
}

/// Its priority was last written by the last of these.
fn reprioritised(writers: &[(&str, &str)]) -> Value {
    let entry =
        |(manager, operation): &(&str, &str)| json!({"manager": manager, "operation": operation});
    let workload = admitted("a", "main", 3).with("spec.priority", json!(10));
    workload.with("metadata.managedFields", writers.iter().map(entry).collect())
}

#[rstest]
#[case(evicted("Preempted"), A, "was evicted as Preempted once the manager had restarted")]
#[case(admitted("b", "main", 2), "Workload/team/b", "got quota in ClusterQueue/main")]
#[case(waiting("a", "main", 3), A, "lost its quota")]
#[case(
    with_condition(admitted("a", "main", 3), "Finished", "OutOfSync"),
    A,
    "finished as OutOfSync"
)]
#[case(reprioritised(&[("kubectl-patch", "Update"), ("kueue", "Update")]), A, "spec.priority rewritten from null to 10")]
fn a_new_manager_decides_nothing(#[case] write: Value, #[case] object: &str, #[case] words: &str) {
    restarted(busy()).put([write]).fails(RestartChangesNothing, object, words);
}

#[test]
fn nor_does_it_make_a_workload_that_the_old_one_forgot() {
    let by_kueue = json!([{"manager": "kueue", "operation": "Update"}]);
    let made = waiting("c", "main", 2).with("metadata.managedFields", by_kueue);
    restarted(busy().put([job("c")]).wait(31)).put([made]).fails(
        RestartChangesNothing,
        "Workload/team/c",
        "was made",
    );
}

#[test]
fn nor_does_it_stop_a_job_to_delete_its_workload() {
    let stopped = [job("a").with("spec.suspend", json!(true)), terminating(pod("a", 3))];
    let story = restarted(busy()).put(stopped);
    story.clone().delete(admitted("a", "main", 3)).fails(RestartChangesNothing, A, "was deleted");
    let resumed = story.put([job("a")]).delete(admitted("a", "main", 3));
    assert_eq!(resumed.findings(RestartChangesNothing), []);
}

#[test]
fn a_reworded_message_is_no_change_and_does_not_end_the_judging() {
    let condition =
        json!({"type": "QuotaReserved", "status": "False", "reason": "Other", "message": "anew"});
    let story = restarted(busy())
        .put([waiting("b", "main", 2).with("status.conditions", json!([condition]))]);
    story.clone().wait(40).passes();
    assert_eq!(story.clone().wait(40).exercised(RestartChangesNothing), 1);
    story.wait(14).put([evicted("Preempted")]).fails(RestartChangesNothing, A, "was evicted");
}

#[rstest]
#[case::a_users_patch(reprioritised(&[("kueue", "Update"), ("kubectl-patch", "Update")]))]
#[case::a_users_apply(reprioritised(&[("kubectl", "Apply"), ("kueue", "Update")]))]
#[case::more_quota(queue("main", json!({"nominalQuota": 9})))]
#[case::a_new_job(job("c"))]
#[case::a_pod_that_ends(pod("a", 3).with("status.phase", json!("Succeeded")))]
#[case::a_node_that_has_failed(evicted("NodeFailures"))]
fn what_follows_the_act_of_another_is_not_the_restarts_doing(#[case] act: Value) {
    let during = quiet_for(6, busy()).put([act.clone()]).takeover("new", json!({}));
    for story in [during, restarted(busy()).put([act])] {
        assert_eq!(story.put([admitted("b", "main", 2)]).findings(RestartChangesNothing), []);
    }
}

#[rstest]
#[case::ends_during_the_restart("2026-01-01T12:00:46Z", 0)]
#[case::ends_much_later("2026-01-01T13:00:00Z", 1)]
fn a_backoff_may_end(#[case] end: &str, #[case] findings: usize) {
    let backing_off = waiting("b", "main", 2).with("status.requeueState.requeueAt", json!(end));
    let story = restarted(busy().put([backing_off])).put([evicted("Preempted")]);
    assert_eq!(story.findings(RestartChangesNothing).len(), findings);
}

#[rstest]
#[case::is_up(47, 0)]
#[case::has_long_to_go(3600, 1)]
fn a_timer_may_fire(#[case] seconds: u32, #[case] findings: usize) {
    let timed = |workload: Value| {
        let mut workload = workload.with("spec.maximumExecutionTimeSeconds", json!(seconds));
        workload["status"]["conditions"][0]["lastTransitionTime"] = json!("2026-01-01T12:00:00Z");
        workload
    };
    let story = restarted(busy().put([timed(admitted("a", "main", 3))]))
        .put([timed(evicted("Deactivated"))]);
    assert_eq!(story.findings(RestartChangesNothing).len(), findings);
}

#[rstest]
#[case::tied(0, 0)]
#[case::ahead(1, 1)]
fn a_strict_queue_may_break_a_tie_otherwise(#[case] priority: u8, #[case] findings: usize) {
    let strict = main_queue().with("spec.queueingStrategy", json!("StrictFIFO"));
    let small = |workload: Value| workload.with("spec.priority", json!(priority));
    let story = restarted(busy().put([strict, job("c"), small(waiting("c", "main", 1))]).wait(31));
    assert_eq!(
        story.put([small(admitted("c", "main", 1))]).findings(RestartChangesNothing).len(),
        findings
    );
}

#[rstest]
#[case("StrictFIFO", 0)]
#[case("BestEffortFIFO", 1)]
fn a_strict_queue_that_goes_by_usage_may_preempt_for_a_new_head(
    #[case] strategy: &str,
    #[case] findings: usize,
) {
    let queue = main_queue()
        .with("spec.queueingStrategy", json!(strategy))
        .with("spec.admissionScope.admissionMode", json!("UsageBasedAdmissionFairSharing"));
    let head = waiting("c", "main", 3);
    let victim = admitted("a", "main", 3).preempted_for(&head);
    let story = restarted(busy().put([queue, job("c"), head]).wait(31));
    assert_eq!(story.put([victim]).findings(RestartChangesNothing).len(), findings);
}

#[test]
fn a_manager_with_other_settings_or_another_image_may_decide_otherwise() {
    let other_image = manager("kueue:v2.0.0").with("metadata.name", json!("new"));
    let story = quiet_for(6, busy());
    let settings = json!({"fairSharing": {}});
    for story in [story.clone().takeover("new", settings), story.put([other_image, lease("new_1")])]
    {
        assert_eq!(story.put([evicted("Preempted")]).findings(RestartChangesNothing), []);
    }
}

#[test]
fn a_restart_that_is_not_at_rest_or_not_watched_is_said_to_be_unjudged() {
    let just_begun = Story::busy().takeover("old", json!({}));
    let outage = [true, false].map(Event::ApiServerDown);
    for story in [
        quiet_for(2, busy()).takeover("new", json!({})).wait(40),
        busy().wait(60).takeover("new", json!({})).wait(40),
        restarted(just_begun).wait(40),
        restarted(busy()),
        restarted(busy().put([job("fits"), waiting("fits", "main", 1)])).wait(40),
        outage.into_iter().fold(restarted(busy()), Story::event).wait(40),
    ] {
        assert_eq!(story.clone().exercised(RestartChangesNothing), 0);
        assert!(
            story.judge().remarks.iter().any(|it| it.contains("whether a restart of the manager"))
        );
    }
}

#[rstest]
#[case::before_the_manager_had_caught_up(4, 0)]
#[case::at_rest(10, 1)]
fn time_in_which_the_machine_stalled_is_no_rest(#[case] seconds: u64, #[case] findings: usize) {
    let stalled = quiet_for(2, busy().wait(seconds).event(Event::Stall(4000)));
    // That the next manager is slow to start says nothing of the old one.
    let story = stalled
        .wait(9)
        .event(Event::Stall(9000))
        .takeover("new", json!({}))
        .put([evicted("Preempted")]);
    assert_eq!(story.findings(RestartChangesNothing).len(), findings);
}

#[test]
fn a_manager_that_finds_no_lease_puts_nothing_off() {
    let story = quiet_for(6, busy()).delete(lease("old_1")).takeover("new", json!({}));
    assert_eq!(story.wait(6).exercised(RestartChangesNothing), 1);
    assert_eq!(restarted(busy()).wait(6).exercised(RestartChangesNothing), 0);
}

#[test]
fn the_outage_of_a_rehearsals_own_restart_is_not_blamed_on_the_upgrade() {
    let (story, pod) = (Story::new().unscripted(), manager("kueue:v1.0.0"));
    let has_outage = |story: Story| {
        story
            .delete(pod.clone())
            .judge()
            .remarks
            .iter()
            .any(|it| it.contains("No manager was ready"))
    };
    assert!(has_outage(story.clone()));
    assert!(!has_outage(story.intend(Intent::RestartsManager)));
}
