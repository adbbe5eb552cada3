//! A backoff excuses a Workload's wait only while it lasts.

use queueproof_judge::Check;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn backing_off(until: &str) -> Story {
    let out = json!({"type": "Requeued", "status": "False", "reason": "PodsReadyTimeout"});
    let workload = waiting("a", "main", 3)
        .with("status.requeueState.requeueAt", json!(format!("2026-01-01T{until}Z")))
        .with("status.conditions", json!([out]));
    Story::new().takeover("next", Value::Null).put([workload])
}

#[test]
fn a_workload_may_wait_until_its_backoff_ends() {
    backing_off("12:10:00").wait(590).passes();
}

#[test]
fn the_bound_begins_when_the_backoff_ends_with_no_write_to_show_it() {
    assert_eq!(backing_off("12:10:00").wait(629).findings(Check::AdmittedInTime), []);
    backing_off("12:10:00").wait(631).fails(Check::AdmittedInTime, "Workload/team/a", "fits in");
}

#[test]
fn a_backoff_that_ended_long_ago_excuses_nothing() {
    backing_off("09:00:00").wait(31).fails(Check::AdmittedInTime, "Workload/team/a", "fits in");
}
