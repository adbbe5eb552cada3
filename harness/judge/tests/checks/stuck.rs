//! `manager-not-stuck`.

use queueproof_judge::Check::ManagerNotStuck;
use queueproof_model::{
    history::{Event, Failure, Scrape},
    object::{Object, ObjectId},
};
use rstest::rstest;
use serde_json::json;

use crate::{objects::*, story::Story};

const A: &str = "Workload/team/a";
const CONFLICT: &str = "Operation cannot be fulfilled on a: the object has been modified";

fn fail(story: Story, name: &str, error: &str, times: u64) -> Story {
    let (object, controller) =
        (ObjectId::new("Workload", "team", name), "workload_controller".into());
    story.event(Event::Failure(Failure { object, controller, error: error.into(), times }))
}

/// The tries of a controller that doubles its pause, up to the one after 20 s.
fn failing(story: Story, name: &str, error: &str) -> Story {
    let pauses = [1, 1, 3, 5, 10].into_iter();
    pauses.fold(fail(story, name, error, 7), |story, pause| fail(story.wait(pause), name, error, 1))
}

#[test]
fn a_controller_that_still_fails_after_the_bound_is_stuck() {
    let story = fail(failing(Story::busy(), "a", "refused").wait(21), "a", "refused", 1);
    let words = "fail again and again, in workload_controller: refused";
    fail(story.wait(41), "a", "refused", 1).fails(ManagerNotStuck, A, words);
}

#[rstest]
#[case::a_loop(60, 0, false, 1)]
#[case::too_few(40, 0, false, 0)]
#[case::sampled_each_second(60, 1, false, 0)]
#[case::a_backlog_is_read(60, 0, true, 0)]
fn a_queue_that_is_written_without_a_pause_shows_a_loop(
    #[case] writes: u32,
    #[case] pause: u64,
    #[case] counts_rise: bool,
    #[case] findings: usize,
) {
    let write = |story: Story, number: u32| {
        let queue = main_queue().with("status.fairSharing.weightedShare", json!(number));
        let pending = if counts_rise { number } else { 0 };
        story.wait(pause).put_only(queue.with("status.pendingWorkloads", json!(pending)))
    };
    let story = (0..writes).fold(Story::busy().wait(1), write);
    assert_eq!(story.findings(ManagerNotStuck).len(), findings);
}

#[test]
fn errors_that_pass_are_normal_and_a_run_waits_to_see_that() {
    let story = failing(Story::busy(), "a", "not found");
    assert_eq!(
        story.clone().wait(15).undecided(),
        [format!("the manager has failed on {A}, and may fail again")]
    );
    assert!(story.clone().judge().remarks.iter().any(|it| it.contains("may fail again")));
    assert!(story.clone().wait(30).undecided().is_empty());
    fail(story.wait(30), "a", "not found", 1).passes();
}

#[test]
fn a_few_errors_are_not_waited_for_and_errors_far_apart_are_no_streak() {
    assert!(fail(Story::busy(), "a", "not found", 3).undecided().is_empty());
    (0..20).fold(Story::busy(), |story, _| fail(story.wait(5), "a", "not found", 1)).passes();
}

#[test]
fn conflicts_are_normal_only_while_someone_writes_the_object() {
    let conflicts = |write: fn(Story) -> Story| {
        (0..40).fold(Story::busy(), |story, _| fail(write(story.wait(1)), "a", CONFLICT, 1))
    };
    conflicts(|it| it.put([admitted("a", "main", 3)])).passes();
    conflicts(|it| it).fails(ManagerNotStuck, A, "has been modified");
}

#[test]
fn an_outage_of_the_api_server_or_a_new_manager_starts_the_count_over() {
    let down = Story::busy().event(Event::ApiServerDown(true));
    let outage = failing(down, "a", "refused").event(Event::ApiServerDown(false));
    for story in [outage, failing(Story::busy(), "a", "refused").takeover("new", json!({}))] {
        fail(story.wait(21), "a", "refused", 1).passes();
    }
}

#[test]
fn the_error_behind_overdue_work_is_no_second_fault() {
    let fits = Story::busy().put([job("b"), waiting("b", "main", 1)]);
    let story = fail(failing(fits, "b", "refused").wait(21), "b", "refused", 1);
    assert_eq!(story.clone().judge().verdict.to_string(), "fail");
    assert_eq!(story.findings(ManagerNotStuck)[0].0, "note");
}

#[test]
fn a_worker_cluster_that_cannot_be_reached_is_a_note_and_is_not_waited_for() {
    let object = ObjectId::new("MultiKueueCluster", "", "north");
    let failure =
        Failure { object, controller: "a".into(), error: "no kubeconfig".into(), times: 10 };
    let fail = |story: Story, _| story.wait(2).event(Event::Failure(failure.clone()));
    assert!((0..5).fold(Story::busy(), fail).undecided().is_empty());
    assert_eq!((0..20).fold(Story::busy(), fail).findings(ManagerNotStuck)[0].0, "note");
}

#[test]
fn an_event_of_failure_that_keeps_recurring_shows_it_too() {
    let event = object("Event", "team", "a.1")
        .with("involvedObject", json!({"kind": "Workload", "name": "a"}))
        .with("reason", json!("FailedCreate"));
    let recur = |pauses: &[u64]| {
        pauses.iter().fold(Story::busy(), |story, it| story.wait(*it).put([event.clone()]))
    };
    recur(&[0, 1, 1, 3, 5, 10]).passes();
    recur(&[0, 1, 1, 3, 5, 10, 21]).fails(ManagerNotStuck, A, "FailedCreate");
}

#[test]
fn a_controller_that_never_returns_is_stuck() {
    let busy_for = |ms| {
        let (pod, busy_ms) = (manager("").id(), [("job".into(), ms)].into());
        Story::busy().event(Event::Scrape(Scrape { pod, took_ms: 0, failure: None, busy_ms }))
    };
    assert_eq!(Story::busy().exercised(ManagerNotStuck), 0);
    assert_eq!(busy_for(9000).exercised(ManagerNotStuck), 1);
    busy_for(9000).passes();
    busy_for(31_000).fails(ManagerNotStuck, "Pod/kueue-system/manager", "hangs: job");
}
