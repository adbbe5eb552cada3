//! The timers of `waitForPodsReady` and of the execution time.

use proptest::{option, prelude::*};
use queueproof_judge::Check::*;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

/// When a story's Workload is admitted.
const START: u64 = 40;

fn waiting_for_pods(more: Value) -> Story {
    let mut settings = json!({"timeout": "60s", "recoveryTimeout": "20s", "requeuingStrategy": {"backoffBaseSeconds": 10, "backoffLimitCount": 2}});
    settings.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    Story::configured(
        json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "waitForPodsReady": settings}),
    )
}

fn started() -> Value {
    task("a", "main", 1, 0).running().says("Admitted", true, "Admitted", START)
}

fn timed_out(workload: &Value, second: u64, count: u32, backoff: u64) -> Value {
    let state = json!({"count": count, "requeueAt": time(second + backoff)});
    workload.says("Evicted", true, "PodsReadyTimeout", second).with("status.requeueState", state)
}

#[test]
fn a_timeout_is_owed_with_no_write_to_show_that_it_is_up() {
    let story = waiting_for_pods(Value::Null).put([started()]);
    assert!(story.clone().codes(TimersFire, 89).is_empty());
    story.wait(91).fails(TimersFire, "Workload/team/a", "the timeout of waitForPodsReady is up");
}

#[test]
fn pods_that_have_failed_have_the_recovery_timeout() {
    let failed = started().says("PodsReady", false, "WaitForRecovery", START + 10);
    waiting_for_pods(Value::Null).put([failed]).wait(61).fails(
        TimersFire,
        "Workload/team/a",
        "recovery timeout",
    );
}

#[rstest]
#[case(2, 20, &[])]
#[case(2, 10, &["wrong-backoff"])]
#[case(3, 40, &["wrong-requeue-count"])]
fn a_backoff_doubles_up_to_the_limit(
    #[case] count: u32,
    #[case] seconds: u64,
    #[case] wanted: &[&str],
) {
    let story = waiting_for_pods(Value::Null).put([started()]).wait(60).put([timed_out(
        &started(),
        START + 60,
        count,
        seconds,
    )]);
    assert_eq!(story.codes(TimersFire, 0), wanted);
}

#[test]
fn a_backoff_is_waited_out() {
    let out = timed_out(&task("a", "main", 1, 0), START, 1, 10);
    let back = |second| {
        waiting_for_pods(Value::Null)
            .put([out.clone(), started().says("QuotaReserved", true, "QuotaReserved", second)])
            .codes(TimersFire, 0)
    };
    assert_eq!([back(START + 1).len(), back(START + 10).len()], [1, 0]);
}

#[rstest]
#[case(15, 1)]
#[case(40, 0)]
fn the_execution_time_counts_earlier_attempts(#[case] used: u64, #[case] count: usize) {
    let limited = started()
        .with("spec.maximumExecutionTimeSeconds", json!(100))
        .with("status.accumulatedPastExecutionTimeSeconds", json!(60));
    let story = Story::configured(json!({})).put([limited.clone()]);
    assert_eq!(story.clone().codes(TimersFire, 71), ["timer-overdue"]);
    let ended =
        limited.says("DeactivationTarget", true, "MaximumExecutionTimeExceeded", START + used);
    assert_eq!(
        story.clone().wait(used).put([ended]).codes(TimersFire, 0),
        vec!["timer-early"; count]
    );
    let forgotten = limited
        .says("Admitted", false, "NoReservation", START + used)
        .with("status.admission", Value::Null);
    assert_eq!(
        story.wait(used).put([forgotten]).codes(TimersFire, 0),
        ["execution-time-miscounted"]
    );
}

#[rstest]
#[case(true, "Running", 0)]
#[case(true, "Pending", 1)]
#[case(false, "Running", 1)]
#[case(false, "Pending", 0)]
fn pods_ready_agrees_with_the_pods(#[case] says: bool, #[case] phase: &str, #[case] count: usize) {
    let workload = admitted("a", "main", 1).says("Admitted", true, "Admitted", START).says(
        "PodsReady",
        says,
        "WaitForStart",
        START,
    );
    let story = waiting_for_pods(Value::Null).put([
        job("a"),
        workload,
        pod("a", 1).with("status.phase", json!(phase)),
    ]);
    assert_eq!(story.codes(TimersFire, THE_BOUND), vec!["pods-ready-wrong"; count]);
}

#[rstest]
#[case(false, 0, 1)]
#[case(true, 1, 0)]
fn admission_is_blocked_just_until_the_pods_are_ready(
    #[case] is_ready: bool,
    #[case] owed: usize,
    #[case] forbidden: usize,
) {
    let next = task("b", "main", 1, 0);
    let story = waiting_for_pods(json!({"blockAdmission": true}))
        .put([started().says("PodsReady", is_ready, "Started", START), next.clone()]);
    assert_eq!(story.clone().codes(AdmittedInTime, THE_BOUND).len(), owed);
    assert_eq!(
        story.put([next.running()]).codes(TimersFire, 0),
        vec!["admitted-while-blocked"; forbidden]
    );
}

proptest! {
    #![proptest_config(cases(200))]

    /// The reference runs the timers down, second by second.
    #[test]
    fn an_eviction_is_neither_early_nor_late(ready_at in option::of(1..100u64), fails_after in option::of(1..40u64), evicted_at in 1..200u64) {
        let (mut story, mut workload) = (waiting_for_pods(Value::Null).put([started()]), started());
        let (mut left, mut overdue, mut is_late) = (Some(60i64), 0, false);
        for second in 1..=evicted_at {
            story = story.wait(1);
            overdue = if left.is_some_and(|it| it <= 0) { overdue + 1 } else { 0 };
            (left, is_late) = (left.map(|it| it - 1), is_late || overdue > 30);
            let change = if Some(second) == ready_at {
                Some((None, "Started"))
            } else {
                (Some(second) == ready_at.zip(fails_after).map(|it| it.0 + it.1)).then_some((Some(20), "WaitForRecovery"))
            };
            if let Some((timer, reason)) = change {
                (left, workload) = (timer, workload.says("PodsReady", timer.is_none(), reason, START + second));
                story = story.put([workload.clone()]);
            }
        }
        let codes = story.put([timed_out(&workload, START + evicted_at, 1, 10)]).codes(TimersFire, 0);
        prop_assert_eq!(codes.iter().any(|it| it == "timer-overdue"), is_late);
        prop_assert_eq!(codes.iter().any(|it| it == "timer-early"), left.is_some_and(|it| it > 2));
    }
}
