//! What differs between two dumps, and what a user may declare.

use queueproof_judge::{Policy, Verdict, comparison::compare};
use queueproof_model::{intended::Intended, yaml};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{CLEAN, clean, config_map, diff, edited, lines, packed, read};

#[test]
fn a_move_to_v1beta2_is_only_conversions() {
    let after = edited("cohort:", "cohortName:").replace("v1beta1", "v1beta2");
    let report = diff(clean(), read(after).unwrap());
    assert_eq!((report.outcome, lines(&report)), (Verdict::Pass, vec![]));
    assert!(report.conversions.iter().any(|it| it.field == "spec.cohort -> spec.cohortName"));
}

#[rstest]
#[case::cohort_lost_in_new_version(edited("  cohort: all\n", "").replace("v1beta1", "v1beta2"), "spec.cohortName", json!("all"), Value::Null)]
#[case::unset_is_not_zero(edited("'1000'\n", "'1000'\n              borrowingLimit: 0\n"), "borrowingLimit", Value::Null, json!("0"))]
#[case::thousandth(edited("'1000'", "999999m"), "nominalQuota", json!("1000"), json!("999999m"))]
#[case::selector(edited("  namespaceSelector: {}\n", ""), "spec.namespaceSelector", json!({}), Value::Null)]
#[case::default(edited("  cohort:", "  stopPolicy: Hold\n  cohort:"), "spec.stopPolicy", json!("None"), json!("Hold"))]
fn a_changed_field_is_a_violation(
    #[case] file: String,
    #[case] field: &str,
    #[case] before: Value,
    #[case] after: Value,
) {
    let report = diff(clean(), read(file).unwrap());
    let found = report.findings.iter().find(|it| it.field.as_ref().unwrap().ends_with(field));
    let found = found.unwrap_or_else(|| panic!("{:#?}", report.findings));
    assert_eq!((&found.before, &found.after), (&Some(before), &Some(after)));
    assert_eq!(report.outcome, Verdict::Fail);
}

#[test]
fn a_lost_object_is_a_violation_and_a_new_one_a_note() {
    let report = diff(clean(), read(edited("spare", "other")).unwrap());
    let wanted = ["violation LocalQueue/team/spare is gone", "note LocalQueue/team/other is new"];
    assert_eq!(lines(&report), wanted);
}

fn with_work(job_has: Option<&str>, has_workload: bool) -> Vec<Value> {
    let names = |uid| json!({"namespace": "team", "name": "a", "uid": uid});
    let mut workload =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload", "metadata": names("w")});
    workload["metadata"]["ownerReferences"] =
        json!([{"kind": "Job", "uid": "j", "controller": true}]);
    let job = job_has.map(|it| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": names("j"), "status": {"conditions": [{"type": it, "status": "True"}]}}));
    clean().into_iter().chain(job).chain(has_workload.then_some(workload)).collect()
}

#[rstest]
#[case::job_has_ended(Some("Complete"), Verdict::Pass)]
#[case::job_goes_on(Some("Suspended"), Verdict::Fail)]
#[case::dump_has_no_jobs(None, Verdict::Inconclusive)]
fn a_workload_may_go_only_if_the_dump_shows_why(
    #[case] job_has: Option<&str>,
    #[case] outcome: Verdict,
) {
    let report = diff(with_work(Some("Suspended"), true), with_work(job_has, false));
    assert_eq!(report.outcome, outcome);
}

#[rstest]
#[case::succeeds(json!([{"type": "Finished", "status": "True", "reason": "Succeeded"}]), "Ready", None)]
#[case::out_of_sync(json!([{"type": "Finished", "status": "True", "reason": "OutOfSync"}]), "Ready", Some("was finished before"))]
#[case::evicted(json!([{"type": "Evicted", "status": "True", "reason": "PodsReadyTimeout"}]), "Ready", Some("was evicted"))]
#[case::check_undone(json!([{"type": "Admitted", "status": "True"}]), "Pending", Some("has to again"))]
#[case::no_conditions(json!([]), "Ready", Some("no longer admitted"))]
fn a_workload_that_keeps_its_admission_may_still_be_disturbed(
    #[case] conditions: Value,
    #[case] check: &str,
    #[case] words: Option<&str>,
) {
    let with = |conditions, check| {
        let mut all = with_work(None, true);
        all[4]["status"] = json!({"admission": {}, "conditions": conditions, "admissionChecks": [{"name": "budget", "state": check}]});
        all
    };
    let admitted = with(json!([{"type": "Admitted", "status": "True"}]), "Ready");
    let report = diff(admitted, with(conditions, check));
    let found = Vec::from_iter(lines(&report).into_iter().map(|it| it.contains(words.unwrap())));
    assert_eq!(found, Vec::from_iter(words.map(|_| true)), "{:?}", lines(&report));
}

#[test]
fn the_rest_of_a_snapshot_is_compared_too() {
    let snapshot = |tier: &str, value: u32, config: &str| {
        let labels = json!({"kubernetes.io/metadata.name": "team", "tier": tier});
        let others = json!([
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "labels": labels}},
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": value},
            config_map(config),
        ]);
        let queues = edited("Selector: {}", "Selector: {matchLabels: {tier: gold}}");
        read(format!("{queues}---\n{others}")).unwrap()
    };
    let config = "{fairSharing: {enable: true}, integrations: {frameworks: [batch/job, pod]}}";
    let after = snapshot("tin", 1, "{integrations: {frameworks: [deployment]}}");
    assert_eq!(
        lines(&diff(snapshot("gold", 100, config), after)),
        [
            "violation Namespace/team has lost the labels by which ClusterQueue/main selects it",
            "violation Configuration no longer queues batch/job",
            "violation Configuration fairSharing.enable was true and is unset",
            "note PriorityClass/high value was 100 and is 1",
            "note Configuration no longer queues pod",
        ]
    );
}

#[rstest]
#[case("1, manageJobsWithoutQueueName: true", "2", "violation")]
#[case("1, resources: {excludeResourcePrefixes: [a]}", "2", "violation")]
#[case("1, integrations: {podOptions: {podSelector: {matchLabels: {a: b}}}}", "2", "violation")]
#[case(
    "1, waitForPodsReady: {enable: true}",
    "2, waitForPodsReady: {timeout: 1h, blockAdmission: true}",
    "violation"
)]
#[case(
    "1, waitForPodsReady: {enable: true}",
    "2, waitForPodsReady: {timeout: 300s, blockAdmission: true}",
    ""
)]
#[case("2", "2, featureGates: {A: true}", "note")]
fn a_setting_is_lost_by_what_it_means(#[case] old: &str, #[case] new: &str, #[case] worst: &str) {
    let dump = |settings: &str| {
        let map = config_map(&format!("{{apiVersion: config.kueue.x-k8s.io/v1beta{settings}}}"));
        read(format!("{CLEAN}---\n{map}")).unwrap()
    };
    let found = lines(&diff(dump(old), dump(new)));
    let severity = found.first().and_then(|it| it.split(' ').next());
    assert_eq!(severity.unwrap_or_default(), worst, "{found:?}");
}

#[rstest]
#[case("kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, value: '100'", "value")]
#[case("batch/v1, kind: Job, spec: {suspend: 'true'}", "spec.suspend")]
#[case(
    "kueue.x-k8s.io/v1beta2, kind: Workload, spec: {podSets: [{name: a, count: '2'}]}",
    "spec.podSets.0.count"
)]
fn a_number_or_a_boolean_in_quotes_is_refused_by_name(#[case] fields: &str, #[case] path: &str) {
    let text = format!(
        "{{metadata: {{name: a, labels: {{kueue.x-k8s.io/queue-name: q}}}}, apiVersion: {fields}}}"
    );
    let error = read(text).err().unwrap().to_string();
    assert!(error.contains(&format!("{path}: the API server takes no text here")), "{error}");
}

#[rstest]
#[case(
    "[{object: ClusterQueue/*, field: spec.resourceGroups}, {object: '*/spare', deleted: true}]",
    0
)]
#[case(
    "[{object: ClusterQueue/main, field: '*nominalQuota', to: 2k}, {object: '*', deleted: true}]",
    0
)]
#[case::only_one("[{object: '*', deleted: true}]", 1)]
#[case::other_value(
    "[{object: '*', field: '*nominalQuota', to: 3k}, {object: '*', deleted: true}]",
    2
)]
#[case::not_a_prefix(
    "[{object: '*', field: spec.resource, optional: true}, {object: '*', deleted: true}]",
    1
)]
#[case::did_not_happen(
    "[{object: '*', field: spec}, {object: '*', deleted: true}, {object: Cohort/*, deleted: true}]",
    1
)]
fn a_declared_change_is_excused_and_must_happen(#[case] declared: &str, #[case] violations: usize) {
    let intended = Intended::all_in(yaml::parse(declared).unwrap()).unwrap();
    let after = read(edited("'1000'", "2000").replace("spare", "main")).unwrap();
    let found = lines(&compare(&packed(&clean()), &packed(&after), intended, &Policy::default()));
    let count = found.iter().filter(|it| it.starts_with("violation")).count();
    assert_eq!(count, violations, "{found:#?}");
}

#[rstest]
#[case("{object: a}", "must be a list")]
#[case("[{object: a}]", "change 1 must have one of")]
#[case("[{object: a, deleted: true, to: 1}]", "`to` only with `field`")]
#[case("[{object: a, deleted: hunter2}]", "change 1: a value is not a boolean")]
#[case("[{object: a, feild: b}]", "change 1: unknown field `feild`")]
fn a_declaration_that_says_nothing_clear_is_refused(#[case] declared: &str, #[case] cause: &str) {
    let error = Intended::all_in(yaml::parse(declared).unwrap()).unwrap_err();
    assert!(error.contains(cause), "{error}");
}
