//! Histories from watches of the API, which begin in the middle of things and may miss writes.

use queueproof_judge::{Check, Verdict};
use queueproof_model::history::{Event, Lapse};
use serde_json::json;

use crate::{objects::*, story::Story};

fn lapse(story: Story, since: usize) -> Story {
    story.event(Event::Lapse(Lapse { since: since as i64, why: "a watch expired".into() }))
}

#[test]
fn a_lapse_is_never_a_pass() {
    let report = lapse(Story::busy(), 0).checkpoint().judge();
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert_eq!(report.doubts, ["the history has a gap: a watch expired"]);
}

#[test]
fn an_object_that_does_not_decode_is_named_and_the_rest_is_judged() {
    let broken = admitted("a", "main", 3).with("spec.priority", json!("hunter2"));
    let story = Story::busy().put([broken]);
    let report = story.clone().judge();
    assert_eq!(
        report.doubts,
        ["Workload/team/a cannot be judged: it has a field that should be i64, and is not"]
    );
    let mended = story.put([admitted("a", "main", 3), job("b"), pod("b", 1)]);
    mended.fails(Check::AdmittedBeforePods, "Job/team/b", "no admitted Workload");
}

#[test]
fn a_violation_stands_only_outside_the_lapse() {
    let story = Story::new().put([job("a"), admitted("a", "main", 3)]).put([job("b"), pod("b", 1)]);
    let end = story.records.len();
    assert_eq!(lapse(story.clone(), 0).judge().verdict, Verdict::Inconclusive);
    lapse(story, end).fails(Check::AdmittedBeforePods, "Job/team/b", "no admitted Workload");
}

#[test]
fn a_loss_that_a_checkpoint_shows_stands_within_a_lapse() {
    let story = Story::new().delete(local_queue("main")).checkpoint();
    lapse(story, 0).fails(Check::ObjectsKept, "LocalQueue/team/main", "is gone");
}

#[test]
fn what_was_found_is_not_blamed_and_what_is_then_done_to_it_is() {
    // It holds more than its queue now has, and its pod is listed before it.
    let found = [job("a"), pod("a", 6), admitted("a", "main", 6)];
    let story =
        found.into_iter().fold(Story::new(), |story, it| story.event(Event::Found(it.into())));
    assert_eq!(story.clone().judge().findings, []);
    let freed = admitted("a", "main", 6).with("spec.active", json!(false));
    story.put_only(freed).fails(
        Check::ReleasedAfterPods,
        "Workload/team/a",
        "while pods were running",
    );
}

#[test]
fn the_version_that_the_api_returns_says_nothing_of_the_stored_bytes() {
    let old = main_queue().with("apiVersion", json!("kueue.x-k8s.io/v1beta1"));
    let mut story = Story::new().put_only(old).checkpoint();
    assert_eq!(story.clone().findings(Check::StoredVersions).len(), 1);
    story.manifest.through_api = true;
    assert_eq!(story.clone().findings(Check::StoredVersions), []);
    assert!(story.judge().remarks[0].ends_with("the bytes in etcd were not seen."));
}

#[test]
fn in_a_borrowed_cluster_only_the_runs_own_work_is_guarded() {
    let stopped = |labels| {
        let mut story =
            Story::busy().put([object("Namespace", "", "team").with("metadata.labels", labels)]);
        story.manifest.through_api = true;
        story.delete(pod("a", 3)).findings(Check::WorkUndisturbed).len()
    };
    assert_eq!([json!({}), json!({"queueproof/made": "true"})].map(stopped), [0, 1]);
}
