//! A manager that begins to wait for pods, under work that was admitted long before.

use queueproof_judge::Check;
use queueproof_model::{history::Intent, manifest::WATCHED};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn admitted_at(time: &str) -> Value {
    let admitted = json!({"type": "Admitted", "status": "True", "lastTransitionTime": format!("2026-01-01T{time}Z")});
    reserving("a", "main", 3).with("status.conditions", json!([admitted]))
}

fn running(workload: Value) -> Story {
    Story::new().unscripted().put([job("a"), workload, pod("a", 3)])
}

fn waiting_for(timeout: &str) -> Value {
    json!({"waitForPodsReady": {"timeout": timeout}})
}

#[test]
fn old_work_is_exposed_though_it_is_not_evicted_and_the_remedy_is_named() {
    let story = running(admitted_at("09:00:00")).takeover("next", waiting_for("30m"));
    story.fails(
        Check::WorkUndisturbed,
        "Workload/team/a",
        "PodsReady=True. From 0.19, the feature gate DisableWaitForPodsReady",
    );
}

#[rstest]
#[case::young(admitted_at("11:31:00"), waiting_for("30m"))]
#[case::long_timeout(admitted_at("09:00:00"), waiting_for("3h1m0s"))]
#[case::marked(admitted_at("09:00:00").marked("PodsReady"), waiting_for("30m"))]
#[case::no_waiting(admitted_at("09:00:00"), json!({}))]
#[case::switched_off(admitted_at("09:00:00"), json!({"apiVersion": "v1beta1", "waitForPodsReady": {"enable": false}}))]
fn other_work_is_safe(#[case] workload: Value, #[case] config: Value) {
    running(workload.clone()).takeover("next", config).put([workload.marked("PodsReady")]).passes();
}

#[rstest]
#[case(json!({}), 1)]
#[case(json!({"featureGates": {"DisableWaitForPodsReady": true}}), 0)]
fn a_release_that_waits_by_default_needs_the_gate(#[case] config: Value, #[case] findings: usize) {
    let story = Story::new().judged_as("0.19.2");
    let mut story = story.put([job("a"), admitted_at("09:00:00"), pod("a", 3)]);
    // The first manager, which is of the same row, had the gate.
    let map = object("ConfigMap", "kueue-system", "config")
        .with("managerConfig.featureGates", json!({"DisableWaitForPodsReady": true}));
    story.records[0].event = queueproof_model::history::Event::Put(map.into());
    assert_eq!(story.takeover("next", config).findings(Check::WorkUndisturbed).len(), findings);
}

#[test]
fn a_rehearsal_with_no_old_job_presumes_one() {
    let story = Story::new().unscripted().intend(Intent::PresumesOldWork);
    story.clone().takeover("next", json!({})).passes();
    story.takeover("next", waiting_for("5m")).fails(
        Check::WorkUndisturbed,
        "Configuration",
        "exposed",
    );
}

#[test]
fn in_a_watch_a_race_that_was_won_did_no_harm() {
    let mut story = running(admitted_at("09:00:00"));
    story.manifest.provider = WATCHED.into();
    assert_eq!(
        story.takeover("next", waiting_for("30m")).findings(Check::WorkUndisturbed)[0].0,
        "note"
    );
}
