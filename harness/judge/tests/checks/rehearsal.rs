//! What a rehearsal tries, and histories that no scenario drives.

use queueproof_judge::{Check, Verdict, forecast::Queues};
use queueproof_model::{
    history::{Event, Intent},
    object::PROBE_LABEL,
    trial::{Attempt, JobOutcome, ProbeResult, Standing, State, Trial},
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn intake(amount: Option<&str>, checks: &[&str]) -> ProbeResult {
    let checks = checks.iter().map(|it| it.to_string()).collect();
    ProbeResult {
        amount: amount.map(Into::into),
        checks,
        because: "it is stopped".into(),
        ..ProbeResult::default()
    }
}

fn tried_queue(before: ProbeResult, after: ProbeResult) -> Story {
    let (object, resource) = ("ClusterQueue/main".into(), "cpu".into());
    Story::busy().event(Event::Trial(Trial::Queue { object, resource, before, after }))
}

#[rstest]
#[case(intake(None, &[]), "admitted 4 cpu before and nothing now, because it is stopped")]
#[case(intake(Some("2"), &[]), "admitted 4 cpu before and 2 cpu now")]
#[case(intake(Some("8"), &[]), "admitted 4 cpu before and 8 cpu now")]
#[case(intake(Some("4"), &["budget"]), "4 cpu after the admission check budget now")]
fn a_queue_must_admit_what_it_did(#[case] after: ProbeResult, #[case] words: &str) {
    tried_queue(intake(Some("4"), &[]), after).fails(
        Check::BehaviourKept,
        "ClusterQueue/main",
        words,
    );
}

fn edited_queue(amount: &str, nominal: &str) -> Story {
    let [before, after] = [("4", "2"), (amount, nominal)].map(|(amount, nominal)| ProbeResult {
        nominal: Some(nominal.into()),
        ..intake(Some(amount), &[])
    });
    let (object, resource) = ("ClusterQueue/main".into(), "cpu".into());
    let trial = Trial::Queue { object, resource, before, after };
    Story::busy().intend(Intent::EditsQueues).event(Event::Trial(trial))
}

#[test]
fn an_edit_may_add_quota_and_may_not_take_any() {
    assert_eq!(edited_queue("8", "6").judge().verdict, Verdict::Pass);
    edited_queue("3", "2").fails(Check::BehaviourKept, "ClusterQueue/main", "and 3 cpu now");
    edited_queue("4", "1").fails(Check::BehaviourKept, "ClusterQueue/main", "2 cpu of its own");
}

#[test]
fn a_rehearsal_in_which_no_queue_took_a_probe_is_inconclusive() {
    let report = tried_queue(intake(None, &[]), intake(None, &[])).judge();
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(report.doubts[0].starts_with("none of your queues took a probe"));
}

fn backlog(change: fn(&mut Standing)) -> Story {
    let alone = Attempt {
        fate: JobOutcome::Starts,
        charge: Some("2 cpu".into()),
        because: "too large".into(),
    };
    let before = Standing { state: State::Waits, because: "drained".into(), place: Some(1), alone };
    let (object, workload, mut after) =
        ("Flow/team/etl".into(), "Workload/team/a".into(), before.clone());
    change(&mut after);
    Story::busy().event(Event::Trial(Trial::Backlog { object, workload, before, after }))
}

#[rstest]
#[case(|it: &mut Standing| it.state = State::Stopped, "would be evicted: drained")]
#[case(|it: &mut Standing| it.alone.charge = None, "too large")]
#[case(|it: &mut Standing| it.alone.charge = Some("3 cpu".into()), "3 cpu")]
fn a_workload_of_the_backlog_must_stay_as_it_was(
    #[case] change: fn(&mut Standing),
    #[case] words: &str,
) {
    backlog(change).fails(Check::BehaviourKept, "Flow/team/etl", words);
}

#[test]
fn another_place_in_the_line_is_a_note() {
    let report = backlog(|it| it.place = Some(2)).judge();
    assert_eq!((report.verdict, report.findings.len()), (Verdict::Pass, 1));
    assert!(backlog(|it| it.state = State::Runs).judge().findings.is_empty());
}

#[test]
fn a_smaller_flavor_must_take_what_it_did() {
    let with_spot = |amount: &str| ProbeResult {
        flavors: [("fixed".into(), "4".into()), ("spot".into(), amount.into())].into(),
        ..intake(Some("4"), &[])
    };
    tried_queue(with_spot("2"), with_spot("1")).fails(
        Check::BehaviourKept,
        "ClusterQueue/main",
        "4 cpu (fixed: 4, spot: 1) now",
    );
}

#[test]
fn a_queue_must_preempt_as_it_did() {
    let contest = |after: &str| {
        let (object, what) = ("ClusterQueue/main".into(), "an urgent job".into());
        Story::busy().event(Event::Trial(Trial::Contest {
            object,
            what,
            before: "preempts".into(),
            after: after.into(),
        }))
    };
    contest("waits").fails(Check::BehaviourKept, "ClusterQueue/main", "and now \"waits\"");
    assert!(contest("preempts").judge().findings.is_empty());
}

#[test]
fn a_queue_that_admitted_nothing_before_is_a_note_and_exercises_nothing() {
    let report = tried_queue(intake(None, &[]), intake(None, &[])).judge();
    assert_eq!(report.findings[0].severity.to_string(), "note");
    assert!(report.checks.iter().any(|it| (it.check, it.exercised) == (Check::BehaviourKept, 0)));
    tried_queue(intake(Some("4"), &[]), intake(Some("4000m"), &[])).passes();
}

#[rstest]
#[case((JobOutcome::Starts, None), (JobOutcome::DoesNotFit, Some("9 cpu")), &["violation", "note"])]
#[case((JobOutcome::Starts, None), (JobOutcome::Refused, None), &["violation"])]
#[case((JobOutcome::Starts, None), (JobOutcome::Starts, Some("3 cpu")), &["note"])]
#[case((JobOutcome::Starts, Some("3 cpu")), (JobOutcome::Starts, Some("3 cpu")), &[])]
#[case((JobOutcome::Fails, None), (JobOutcome::Fails, None), &["note"])]
fn an_application_that_started_must_start(
    #[case] before: (JobOutcome, Option<&str>),
    #[case] after: (JobOutcome, Option<&str>),
    #[case] weights: &[&str],
) {
    let [before, after] = [before, after].map(|(fate, charge)| Attempt {
        fate,
        charge: charge.map(Into::into),
        because: String::new(),
    });
    let trial = Trial::Spark {
        object: "SparkApplication/team/etl".into(),
        asks: None,
        may_be_running: false,
        before,
        after,
    };
    let found = Story::busy().event(Event::Trial(trial)).findings(Check::BehaviourKept);
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.0)), weights);
}

#[rstest]
#[case::the_same((JobOutcome::Starts, Some("3 cpu")), true, &[])]
#[case::no_longer_fits((JobOutcome::DoesNotFit, Some("3 cpu")), true, &["violation"])]
#[case::refused((JobOutcome::Refused, None), false, &["violation"])]
#[case::outside_quota((JobOutcome::Starts, None), false, &["violation"])]
#[case::restarted_for_its_charge((JobOutcome::Starts, Some("4 cpu")), true, &["violation"])]
#[case::gated_pods_are_not_restarted((JobOutcome::Starts, Some("4 cpu")), false, &[])]
fn a_job_that_was_admitted_must_be_so_again(
    #[case] after: (JobOutcome, Option<&str>),
    #[case] is_suspendable: bool,
    #[case] weights: &[&str],
) {
    let [before, after] = [(JobOutcome::Starts, Some("3 cpu")), after].map(|(fate, charge)| {
        Attempt { fate, charge: charge.map(Into::into), because: String::new() }
    });
    let (object, alike) = ("RayJob/team/tune".into(), Vec::new());
    let trial = Trial::Job { object, alike, is_suspendable, may_be_running: true, before, after };
    let found = Story::busy().event(Event::Trial(trial)).findings(Check::BehaviourKept);
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.0)), weights);
}

#[rstest]
#[case::all_that_is_idle(json!({"nominalQuota": 4}), json!({"nominalQuota": 6}), "7", "11")]
#[case::borrowing_limit(json!({"nominalQuota": 4, "borrowingLimit": 1}), json!({"nominalQuota": 6}), "5", "6")]
#[case::lending_limit(json!({"nominalQuota": 4}), json!({"nominalQuota": 6, "lendingLimit": 2}), "6", "7")]
fn a_probe_is_as_large_as_the_cohort_allows(
    #[case] own: Value,
    #[case] neighbours: Value,
    #[case] most: &str,
    #[case] too_much: &str,
) {
    let member = |name, quota| queue(name, quota).with("spec.cohortName", json!("all"));
    let objects = vec![member("main", own), member("other", neighbours), admitted("a", "other", 3)];
    let sizes = Queues::of(objects).sizes("main", "cpu");
    assert_eq!((sizes.most.as_deref(), sizes.too_much.as_deref()), (Some(most), Some(too_much)));
}

fn unscripted() -> Story {
    Story::busy().unscripted()
}

fn probe(mut workload: Value) -> Value {
    workload["spec"]["podSets"][0]["template"]["metadata"]["labels"] = json!({PROBE_LABEL: "true"});
    workload
}

fn evicted(reason: &str) -> Value {
    let condition = json!({"type": "Evicted", "status": "True", "reason": reason});
    waiting("a", "main", 3).with("status.conditions", json!([condition]))
}

#[rstest]
#[case::a_pod_fails(unscripted().put([pod("a", 3).with("status.phase", json!("Failed"))]), &[])]
#[case::a_job_is_deleted(unscripted().delete(job("a")).delete(pod("a", 3)).delete(admitted("a", "main", 3)), &[])]
#[case::preemption(unscripted().put([evicted("Preempted")]), &["note"])]
#[case::no_reason(unscripted().put([waiting("a", "main", 3)]), &["violation"])]
#[case::workload_is_deleted(unscripted().delete(admitted("a", "main", 3)), &["violation"])]
#[case::dying_pods_time_out(unscripted().put([terminating(pod("a", 3).marked("Ready"))]).wait(6).put([evicted("PodsReadyTimeout")]), &["note"])]
#[case::ready_pods_time_out(unscripted().put([pod("a", 3).marked("Ready")]).wait(6).put([evicted("PodsReadyTimeout")]), &["violation"])]
#[case::a_probe_is_stopped(unscripted().put([pod("a", 3).with("metadata.labels", json!({PROBE_LABEL: "true"}))]).delete(pod("a", 3)), &["violation"])]
#[case::a_queue_is_drained(unscripted().put([evicted("ClusterQueueStopped")]), &["note"])]
#[case::a_probe_is_drained(unscripted().put([probe(admitted("a", "main", 3)), probe(evicted("ClusterQueueStopped"))]), &["violation"])]
fn with_no_scenario_only_what_life_does_not_explain_is_a_disturbance(
    #[case] story: Story,
    #[case] weights: &[&str],
) {
    let found = story.findings(Check::WorkUndisturbed);
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.0)), weights, "{found:?}");
}
