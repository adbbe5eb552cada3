//! What a user's upgrade must show to pass, and what is said first when it does not.

use queueproof_judge::{Check, Verdict};
use queueproof_model::{
    health::{FailingManager, Health, WebhookService},
    history::Event,
    jobs::SPARK_FRAMEWORK,
    object::{Object, ObjectId},
    trial::{Attempt, JobOutcome, Trial},
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn health(problem: Option<&str>) -> Health {
    let service = WebhookService {
        object: "Service/kueue-system/hooks".into(),
        problem: problem.map(Into::into),
    };
    Health {
        ready_managers: vec!["Pod/a".into()],
        failing_managers: Vec::new(),
        webhook_services: vec![service],
        has_admission_webhooks: Some(true),
    }
}

#[test]
fn a_manager_must_be_ready_and_its_webhooks_reachable() {
    let with = |health| Story::new().event(Event::Health(health));
    with(health(None)).passes();
    with(health(Some("it selects no pod"))).fails(
        Check::WebhooksReachable,
        "Service/kueue-system/hooks",
        "it selects no pod",
    );
    with(Health { ready_managers: Vec::new(), ..health(None) }).fails(
        Check::ManagerLeads,
        "Manager",
        "is gone",
    );
    with(Health { has_admission_webhooks: Some(false), ..health(None) }).fails(
        Check::WebhooksReachable,
        "Manager",
        "outside quota",
    );
}

#[rstest]
#[case("CrashLoopBackOff", "The manager crashes: Pod/new.")]
#[case("ImagePullBackOff", "The manager cannot start: Pod/new has ImagePullBackOff.")]
fn a_new_manager_must_run_though_the_old_one_still_leads(
    #[case] reason: &str,
    #[case] summary: &str,
) {
    let failing_managers = vec![FailingManager { object: "Pod/new".into(), reason: reason.into() }];
    let report = Story::new()
        .unscripted()
        .event(Event::Health(Health { failing_managers, ..health(None) }))
        .judge();
    assert_eq!((report.verdict, &*report.root_cause.unwrap().summary), (Verdict::Fail, summary));
}

#[test]
fn a_new_job_must_run() {
    let with = |failure: Option<&str>| {
        Story::new()
            .event(Event::NewJob { object: job("new").id(), failure: failure.map(Into::into) })
    };
    assert_eq!(with(None).exercised(Check::NewJobRuns), 1);
    with(Some("is not taken")).fails(Check::NewJobRuns, "Job/team/new", "is not taken");
}

#[rstest]
#[case(json!([]), 1)]
#[case(json!([{"name": "gpu"}]), 0)]
fn a_check_that_is_switched_off_is_not_exercised(#[case] claims: Value, #[case] count: u64) {
    let mut workload = admitted("a", "main", 1);
    workload["spec"]["podSets"][0]["template"]["spec"]["resourceClaims"] = claims;
    let story = Story::new().put([job("a"), workload, pod("a", 1)]);
    assert_eq!(story.clone().exercised(Check::AdmittedInTime), count);
    assert_eq!(story.judge().remarks.len() as u64, 1 - count);
}

#[test]
fn a_check_that_fires_is_exercised() {
    assert_eq!(
        Story::new().put([waiting("a", "main", 1)]).wait(31).exercised(Check::AdmittedInTime),
        1
    );
}

fn application() -> Value {
    let mut application = job("a").with("status.applicationState.state", json!("RUNNING"));
    (application["apiVersion"], application["kind"]) =
        (json!("sparkoperator.k8s.io/v1beta2"), json!("SparkApplication"));
    application
}

#[rstest]
fn a_restart_that_the_upgrade_sets_off_fails_a_users_upgrade_only(
    #[values(false, true)] is_users: bool,
    #[values(false, true)] ran_before_recording: bool,
) {
    let driver = owned_by(pod("a", 1), &application());
    let mut story = Story::new().judged_as("0.18.1");
    story.manifest.unscripted = is_users;
    let there = if ran_before_recording { Event::Found } else { Event::Put };
    let story = story.event(there(application().into())).event(there(driver.clone().into()));
    let story = story
        .takeover("next", json!({"integrations": {"frameworks": ["batch/job", SPARK_FRAMEWORK]}}));
    let report =
        story.put([application().with("spec.suspend", json!(true)), terminating(driver)]).judge();
    let restart = report.findings.iter().find(|it| it.check == Check::WorkUndisturbed).unwrap();
    assert_eq!(restart.deviation.as_deref(), Some("spark-restart-when-queued"));
    assert_eq!(report.verdict == Verdict::Fail, is_users);
}

#[rstest]
#[case::before_the_takeover(true, "violation")]
#[case::after_it(false, "deviation")]
fn a_job_that_was_being_deleted_loses_its_quota_by_the_upgrade(
    #[case] is_earlier: bool,
    #[case] weight: &str,
) {
    let deleted = job("a").with("metadata.deletionTimestamp", json!("2026-01-01T12:00:00Z"));
    let story =
        Story::busy().judged_as("0.18.1").unscripted().put(is_earlier.then(|| deleted.clone()));
    let finished = json!([{"type": "Finished", "status": "True", "reason": "OwnerNotFound"}]);
    let story = story.wait(1).takeover("next", Value::Null).wait(1);
    let report =
        story.put([deleted, admitted("a", "main", 3).with("status.conditions", finished)]).judge();
    let found = report.findings.iter().find(|it| it.check == Check::ReleasedAfterPods).unwrap();
    assert_eq!(
        (&*found.severity.to_string(), found.deviation.as_deref()),
        (weight, Some("release-while-job-is-deleted"))
    );
}

#[test]
fn an_application_that_may_be_running_and_will_restart_fails_a_rehearsal() {
    let attempt = |charge: Option<&str>| Attempt {
        fate: JobOutcome::Starts,
        charge: charge.map(Into::into),
        because: String::new(),
    };
    let (object, before, after) =
        ("SparkApplication/team/etl".into(), attempt(None), attempt(Some("3 cpu")));
    let trial = Trial::Spark { object, asks: None, may_be_running: true, before, after };
    Story::new().event(Event::Trial(trial)).fails(
        Check::WorkUndisturbed,
        "SparkApplication/team/etl",
        "WILL RESTART",
    );
}

#[test]
fn a_crash_comes_first_and_folds_what_follows_from_it_but_no_loss() {
    let crash =
        Event::Crash { pod: ObjectId::new("Pod", "kueue-system", "new"), log: "one\ntwo".into() };
    let story = Story::new().unscripted().delete(lease("manager_1")).delete(local_queue("main"));
    let report = story.event(crash).event(Event::Health(health(Some("dead")))).checkpoint().judge();
    let cause = report.root_cause.unwrap();
    assert_eq!(
        (&*cause.summary, cause.log.len()),
        ("The manager crashes: Pod/kueue-system/new.", 2)
    );
    let shown = report.findings.iter().filter(|it| !it.consequence).map(|it| it.object.as_str());
    assert_eq!(Vec::from_iter(shown), ["Pod/kueue-system/new", "LocalQueue/team/main"]);
    assert_eq!(report.findings.len(), 4);
}

#[test]
fn an_upgrade_that_did_not_happen_is_said_first() {
    let report = Story::new().unscripted().put([manager("kueue:v0.9.0")]).checkpoint().judge();
    assert!(
        report
            .root_cause
            .unwrap()
            .summary
            .starts_with("The upgrade did not happen: kueue:v0.9.0 leads")
    );
}
