//! What only two snapshots of a live cluster can show.

use queueproof_judge::{Verdict, comparison::wrong_order};
use queueproof_model::{jobs::SPARK_FRAMEWORK, masking::Masker, object::put};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{clean, config_map, diff, lines, packed, settings};

fn live(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({"namespace": "team", "name": name, "uid": name, "resourceVersion": "5"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

fn with(mut object: Value, path: &str, value: Value) -> Value {
    put(&mut object, path, value);
    object
}

fn own(status: Value) -> Value {
    json!({"apiVersion": "queueproof.dev/v1", "kind": "Snapshot", "metadata": {"name": "snapshot"}, "status": status})
}

/// As one of format 1, which does not say what it is.
fn snapshot(others: &[Value]) -> Vec<Value> {
    let system =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}});
    [&clean(), &[system, live("kueue.x-k8s.io/v1beta2", "Topology", "racks")][..], others].concat()
}

fn found(before: &[Value], after: &[Value]) -> Vec<String> {
    lines(&diff(snapshot(before), snapshot(after)))
}

#[test]
fn a_setting_that_is_still_there_and_is_now_ignored_is_lost() {
    let config = "{apiVersion: config.kueue.x-k8s.io/v1beta1, integrations: {podOptions: {podSelector: {matchLabels: {a: b}}}}}";
    let queue = |version| live(&format!("kueue.x-k8s.io/{version}"), "ClusterQueue", "q");
    let [old, new] = ["v1beta1", "v1beta2"].map(|it| vec![config_map(config), queue(it)]);
    let lost = |before: &[Value], after: &[Value]| {
        let report = diff(before.to_vec(), after.to_vec());
        report.findings.iter().any(|it| it.message.starts_with("integrations.podOptions"))
    };
    assert_eq!([lost(&old, &new), lost(&old, &old), lost(&new, &new)], [true, false, false]);
    assert_eq!(diff(old, new).outcome, Verdict::Fail);
}

#[test]
fn a_manager_that_is_gone_or_cannot_be_called_fails() {
    let with_service = |it| json!({"readyManagers": ["Pod/a"], "webhookServices": [it]});
    let healthy = with_service(json!({"object": "Service/a"}));
    let dead = with_service(json!({"object": "Service/a", "problem": "none"}));
    assert_eq!(found(&[], &[own(healthy)]), [""; 0]);
    assert!(found(&[], &[own(dead)])[0].starts_with("violation Service/a serves Kueue's webhooks"));
    assert!(found(&[], &[own(json!({}))])[0].starts_with("violation Manager is gone"));
    assert!(found(&[settings(&[])], &[])[0].starts_with("violation Manager is gone"));
}

#[test]
fn manifests_cannot_show_the_manager_and_that_is_said() {
    let report = diff(snapshot(&[settings(&[])]), clean());
    assert!(report.findings.iter().all(|it| it.object != "Manager"));
    assert!(report.remarks[0].starts_with("Not judged: whether the manager runs"));
}

#[rstest]
#[case("scheduling.k8s.io/v1", "PriorityClass")]
#[case("sparkoperator.k8s.io/v1beta2", "ScheduledSparkApplication")]
#[case("sparkoperator.k8s.io/v1beta2", "SparkApplication")]
fn a_deleted_class_or_application_fails(#[case] version: &str, #[case] kind: &str) {
    let object = live(version, kind, "a");
    let found = found(std::slice::from_ref(&object), &[]);
    assert!(found[0].starts_with(&format!("violation {kind}/team/a is gone")));
    // A dump of Kueue's objects alone does not show it.
    let only_kueues = [clean(), vec![live("kueue.x-k8s.io/v1beta2", "Topology", "racks")]].concat();
    let report = diff(snapshot(std::slice::from_ref(&object)), only_kueues.clone());
    assert_eq!(report.findings, []);
    assert!(report.remarks[1].starts_with(&format!("Not judged: whether each {kind} ")));
    // One that was made like the first does.
    let first = [only_kueues.clone(), vec![object]].concat();
    assert_eq!(diff(first, only_kueues).outcome, Verdict::Fail);
}

#[rstest]
#[case("status.applicationState.state", json!("COMPLETED"))]
#[case("spec.timeToLiveSeconds", json!(60))]
#[case("metadata.ownerReferences", json!([{"controller": true, "kind": "Workflow"}]))]
#[case("metadata", json!({"namespace": "team", "name": "a-", "generateName": "a-"}))]
fn a_run_that_is_cleared_away_after_its_end_is_only_named(
    #[case] path: &str,
    #[case] value: Value,
) {
    let run = with(live("sparkoperator.k8s.io/v1beta2", "SparkApplication", "a"), path, value);
    assert!(found(&[run], &[])[0].starts_with("note SparkApplication/team/a"));
}

fn workload(since: &str, more: Value) -> Value {
    let condition = |name| json!({"type": name, "status": "True", "lastTransitionTime": since});
    let mut status = json!({"admission": {"clusterQueue": "main"}, "conditions": [condition("QuotaReserved"), condition("Admitted")]});
    if let Some(reason) = more.get("reason") {
        status["schedulingStats"] = json!({"evictions": [{"reason": reason, "count": 1}]});
    }
    if let Some(message) = more.get("message") {
        let evicted = json!({"type": "Evicted", "status": "False", "message": message});
        status["conditions"].as_array_mut().unwrap().push(evicted);
    }
    with(live("kueue.x-k8s.io/v1beta2", "Workload", "w"), "status", status)
}

#[rstest]
#[case::counted("10:00", json!({"reason": "PodsReadyTimeout"}), Verdict::Fail)]
#[case::only_its_time_shows_it("12:00", json!({}), Verdict::Fail)]
#[case::only_its_condition_shows_it("10:00", json!({"message": "Previously: Exceeded the timeout"}), Verdict::Fail)]
#[case::preempted("12:00", json!({"reason": "Preempted"}), Verdict::Pass)]
#[case::preempted_and_not_counted("12:00", json!({"message": "Previously: Preempted to fit"}), Verdict::Pass)]
#[case::left_alone("10:00", json!({}), Verdict::Pass)]
fn a_job_that_was_evicted_and_admitted_again_has_started_over(
    #[case] since: &str,
    #[case] traces: Value,
    #[case] outcome: Verdict,
) {
    let report =
        diff(snapshot(&[workload("10:00", json!({}))]), snapshot(&[workload(since, traces)]));
    assert_eq!(report.outcome, outcome, "{:?}", report.findings);
}

#[rstest]
#[case("PodsReadyTimeout", Verdict::Fail)]
#[case("AdmissionCheck", Verdict::Pass)]
fn a_job_that_waited_in_the_first_dump_can_have_started_over_too(
    #[case] reason: &str,
    #[case] outcome: Verdict,
) {
    let waiting = with(workload("10:00", json!({})), "status", json!({}));
    let report =
        diff(snapshot(&[waiting]), snapshot(&[workload("12:00", json!({"reason": reason}))]));
    assert_eq!(report.outcome, outcome, "{:?}", report.findings);
}

#[rstest]
#[case("RUNNING", "RUNNING", 1)]
#[case("RUNNING", "COMPLETED", 0)]
#[case("COMPLETED", "COMPLETED", 0)]
fn turning_spark_on_under_a_running_application_fails(
    #[case] before: &str,
    #[case] after: &str,
    #[case] restarts: usize,
) {
    let application = |state| {
        let application = live("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl");
        let labelled =
            with(application, "metadata.labels", json!({"kueue.x-k8s.io/queue-name": "main"}));
        with(labelled, "status.applicationState.state", json!(state))
    };
    let before = [application(before), settings(&[])];
    let found = found(&before, &[application(after), settings(&[SPARK_FRAMEWORK])]);
    let count = found.iter().filter(|it| it.starts_with("violation SparkApplication")).count();
    assert_eq!(count, restarts, "{found:?}");
}

#[rstest]
#[case::time(["01", "02"].map(|day| own(json!({"takenAt": format!("2026-01-{day}T00:00:00Z")}))))]
#[case::versions(["9", "10"].map(|it| with(live("v1", "Job", "a"), "metadata.resourceVersion", json!(it))))]
fn dumps_in_the_wrong_order_are_told_by_their_time_or_their_versions(#[case] both: [Value; 2]) {
    let [early, late] = both.map(|it| packed(&[it]));
    assert!(wrong_order(&late, &early).is_some());
    assert!(wrong_order(&early, &late).is_none() && wrong_order(&late, &late).is_none());
}

#[test]
fn what_was_masked_apart_is_no_violation_and_a_change_under_one_salt_is() {
    let masked = |salt, word: &str| {
        let pod = json!({"spec": {"volumes": [{"name": word}]}});
        let mut workload = live("kueue.x-k8s.io/v1beta2", "Workload", "w");
        put(&mut workload, "spec.podSets", json!([{"template": pod}]));
        Masker::new([salt; 32]).object(&mut workload);
        [workload]
    };
    assert!(found(&masked(1, "a"), &masked(2, "a"))[0].starts_with("note"));
    assert!(found(&masked(1, "a"), &masked(1, "b"))[0].starts_with("violation"));
}

#[rstest]
#[case("zone", Verdict::Inconclusive)]
#[case("ValidUntilSeconds", Verdict::Fail)]
fn parameters_that_cannot_be_compared_do_not_pass(#[case] key: &str, #[case] outcome: Verdict) {
    let [before, after] = [1, 2].map(|it: u8| {
        let config = live("kueue.x-k8s.io/v1beta2", "ProvisioningRequestConfig", "a");
        let mut config = with(config, "spec.parameters", json!({key: it.to_string()}));
        Masker::new([it; 32]).object(&mut config);
        snapshot(&[config])
    });
    assert_eq!(diff(before, after).outcome, outcome);
}
