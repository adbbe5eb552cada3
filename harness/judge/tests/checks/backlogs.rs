//! Long queues and deep trees, in which the judge looks at only a part after each write.

use queueproof_judge::Check::*;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn numbered(number: u64, cpu: u32) -> Value {
    task(&format!("w{number:03}"), "main", cpu, 0).with("metadata.creationTimestamp", time(number))
}

#[test]
fn one_that_fits_is_found_behind_many_that_do_not() {
    let story = Story::new().put((0..100).map(|it| numbered(it, 5))).put([numbered(100, 4)]);
    story.wait(THE_BOUND).fails(AdmittedInTime, "Workload/team/w100", "is not admitted");
}

#[test]
fn the_time_of_one_far_back_in_a_line_runs_from_when_it_first_fitted() {
    let roomy = queue("main", json!({"nominalQuota": 1000}));
    let story = Story::new().put([roomy]).put((0..100).map(|it| numbered(it, 1)));
    // Two are admitted each second, so none is at the front for as long as the bound.
    let admit = |story: Story, pair| {
        story.wait(1).put([0, 1].map(|it| numbered(2 * pair + it, 1).running()))
    };
    let late = (0..THE_BOUND).fold(story, admit).violations(AdmittedInTime, 0);
    assert!(late.iter().any(|it| it.0 == "Workload/team/w080"), "{late:?}");
}

#[test]
fn quota_that_is_freed_at_the_far_end_of_a_chain_is_owed_to_the_other() {
    let cohort = |it: u32| {
        object("Cohort", "", &format!("c{it}"))
            .with("spec.parentName", json!(format!("c{}", it + 1)))
    };
    let under = |name, cpu, cohort| {
        queue(name, json!({"nominalQuota": cpu})).with("spec.cohortName", json!(cohort))
    };
    let holder = task("holder", "top", 4, 0).running();
    let story = Story::new().put((0..300).map(cohort));
    let story = story.put([under("main", 0, "c0"), under("top", 4, "c300"), local_queue("top")]);
    let story = story.put([holder.clone(), task("late", "main", 4, 0)]).wait(THE_BOUND);
    assert!(story.clone().codes(AdmittedInTime, 0).is_empty());
    story.delete(holder).wait(THE_BOUND).fails(
        AdmittedInTime,
        "Workload/team/late",
        "is not admitted",
    );
}

/// Three hundred queues have work that waits to borrow the quota of `main`, which is then freed.
fn crowd() -> Story {
    let names = Vec::from_iter((0..300).map(|it| format!("q{it:03}")));
    let holder = task("holder", "main", 4, 0).running();
    let story = Story::new().put(names.iter().flat_map(|it| member(it, 0, Value::Null)));
    let story = story.put(member("main", 4, Value::Null)).put([holder.clone()]);
    story.put(names.iter().map(|it| task(it, it, 1, 0))).wait(1).delete(holder)
}

#[test]
fn each_queue_of_a_large_cohort_is_owed_the_quota_that_is_freed() {
    assert_eq!(crowd().codes(AdmittedInTime, 2 * THE_BOUND).len(), 300);
}

#[rstest]
#[case::in_time(29, 0)]
#[case::late(31, 300)]
fn a_deadline_that_the_judge_has_seen_late_is_never_passed_in_silence(
    #[case] seconds: u64,
    #[case] reported: usize,
) {
    let report = crowd().wait(seconds).put([task("next", "main", 4, 0).running()]).judge();
    let late = report.findings.iter().filter(|it| it.check == AdmittedInTime).count();
    assert_eq!(late + report.doubts.len(), reported, "{:?}", report.doubts);
    assert_eq!(late > 0, reported > 0);
}

/// The Workload that was made first was evicted last, so it is at the far end of its line.
#[rstest]
#[case("Eviction", 1)]
#[case("Creation", 0)]
fn work_that_has_timed_out_holds_up_a_strict_queue_by_the_configured_time(
    #[case] timestamp: &str,
    #[case] violations: usize,
) {
    let waits = json!({"timeout": "1h", "requeuingStrategy": {"timestamp": timestamp}});
    let timed_out =
        |it: u64| numbered(2 * it, 5).says("Evicted", true, "PodsReadyTimeout", 900 - it);
    let story = Story::configured(json!({"waitForPodsReady": waits}))
        .put([main_queue().with("spec.queueingStrategy", json!("StrictFIFO"))])
        .put((0..100).map(timed_out))
        .put([numbered(1, 1)]);
    assert_eq!(story.codes(AdmittedInTime, THE_BOUND).len(), violations);
}
