//! What other people's clusters hold, and only looks wrong. Each has a twin that is wrong.

use queueproof_judge::Check;
use queueproof_model::history::Event;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn limit_range(limit: Value) -> Value {
    let limits = json!([limit.with("type", json!("Container"))]);
    object("LimitRange", "team", "limits").with("spec.limits", limits)
}

fn with_pod(mut workload: Value, pod: Value) -> Value {
    workload["spec"]["podSets"][0]["template"]["spec"] = pod;
    workload
}

/// With 1 CPU free, whether the manager is blamed for leaving such a pod waiting.
fn is_owed(surroundings: Vec<Value>, pod: Value) -> bool {
    let story = Story::busy().put(surroundings).put([with_pod(waiting("b", "main", 0), pod)]);
    !story.wait(31).findings(Check::AdmittedInTime).is_empty()
}

#[rstest]
#[case::default_request(json!({"defaultRequest": {"cpu": "2"}}), json!({}), false)]
#[case::small_default_request(json!({"defaultRequest": {"cpu": "1"}}), json!({}), true)]
#[case::default_limit(json!({"default": {"cpu": "2"}}), json!({}), false)]
#[case::own_request_wins(json!({"defaultRequest": {"cpu": "2"}}), json!({"requests": {"cpu": "1"}}), true)]
#[case::uncovered_default(json!({"defaultRequest": {"memory": "1Gi"}}), json!({"requests": {"cpu": "1"}}), false)]
#[case::above_the_maximum(json!({"max": {"cpu": "500m"}}), json!({"requests": {"cpu": "1"}}), false)]
#[case::below_the_minimum(json!({"min": {"cpu": "2"}}), json!({"requests": {"cpu": "1"}}), false)]
#[case::above_the_default_limit(json!({"default": {"cpu": "500m"}}), json!({"requests": {"cpu": "1"}}), false)]
fn a_limit_range_decides_what_fits(
    #[case] limit: Value,
    #[case] resources: Value,
    #[case] fits: bool,
) {
    assert_eq!(
        is_owed(vec![limit_range(limit)], json!({"containers": [{"resources": resources}]})),
        fits
    );
}

#[rstest]
#[case("500m", true)]
#[case("501m", false)]
fn a_runtime_class_adds_its_overhead(#[case] overhead: &str, #[case] fits: bool) {
    let class = object("RuntimeClass", "", "kata").with("overhead.podFixed.cpu", json!(overhead));
    let pod = json!({"runtimeClassName": "kata", "containers": [{"resources": {"requests": {"cpu": "500m"}}}]});
    assert_eq!(is_owed(vec![class], pod), fits);
}

#[test]
fn limit_ranges_that_cannot_be_read_demand_nothing_and_that_is_said() {
    let story = Story::busy().event(Event::Unwatched("LimitRange".into()));
    let report = story.put([waiting("b", "main", 1)]).wait(31).judge();
    assert_eq!(report.findings, []);
    assert!(
        report.remarks[0]
            .starts_with("Not judged: whether work is admitted in time, in order and on the right flavor in ClusterQueue main")
    );
}

#[test]
fn a_default_request_below_a_limit_is_a_known_deviation() {
    let pod = json!({"containers": [{"resources": {"limits": {"cpu": "2"}}}]});
    let weight = |surroundings: Vec<Value>| {
        let story = Story::new().judged_as("0.18.1").put(surroundings);
        story
            .put([with_pod(admitted("a", "main", 1), pod.clone())])
            .findings(Check::ChargeCoversPods)
            .remove(0)
            .0
    };
    assert_eq!(
        weight(vec![limit_range(json!({"defaultRequest": {"cpu": "1"}}))]),
        "limit-range-undercharge"
    );
    assert_eq!(weight(Vec::new()), "violation");
}

#[rstest]
#[case("metadata.annotations", json!({"kueue.x-k8s.io/admission-gated-by": "example.com/budget"}), false)]
#[case("metadata.annotations", json!({"kueue.x-k8s.io/admission-gated-by": ""}), true)]
#[case("status.conditions", json!([{"type": "QuotaReserved", "status": "False", "reason": "OnHold"}]), false)]
#[case("status.conditions", json!([{"type": "QuotaReserved", "status": "False", "reason": "Pending"}]), true)]
#[case("status.conditions", json!([{"type": "WaitingForReplacementPods", "status": "True"}]), false)]
fn a_workload_that_kueue_holds_is_not_owed_quota(
    #[case] path: &str,
    #[case] value: Value,
    #[case] is_owed: bool,
) {
    let story = Story::new().put([waiting("a", "main", 1).with(path, value)]).wait(31);
    assert_eq!(!story.findings(Check::AdmittedInTime).is_empty(), is_owed);
}

#[rstest]
#[case::mapped(json!([{"name": "cpu", "deviceClassNames": ["card"]}]), 0)]
#[case::not_mapped(Value::Null, 1)]
fn a_device_may_be_charged_under_its_mapped_name(#[case] mappings: Value, #[case] findings: usize) {
    let pod = json!({"containers": [{"resources": {"limits": {"example.com/card": "1"}}}]});
    let story =
        Story::new().takeover("next", json!({"resources": {"deviceClassMappings": mappings}}));
    let story = story.put([with_pod(admitted("a", "main", 1), pod)]);
    assert_eq!(story.findings(Check::ChargeCoversPods).len(), findings);
}

fn without_pods(story: Story) -> Vec<(String, String)> {
    story.put([job("a"), admitted("a", "main", 3)]).wait(31).findings(Check::QuotaReturned)
}

#[test]
fn pods_that_a_jobs_own_controller_has_not_made_are_not_kueues_fault() {
    assert_eq!(without_pods(Story::new()).len(), 1);
    assert_eq!(without_pods(Story::new().put([object("ResourceQuota", "team", "none")])), []);
    assert_eq!(without_pods(Story::new().unscripted()), []);
}

#[test]
fn a_slow_submission_is_only_named() {
    let mut application = job("a").with("spec.sparkVersion", json!("4.0.0"));
    (application["apiVersion"], application["kind"]) =
        (json!("sparkoperator.k8s.io/v1beta2"), json!("SparkApplication"));
    let weights = |application: Value| {
        let workload = owned_by(admitted("a", "main", 3), &application);
        let report = Story::new().unscripted().put([application, workload]).wait(120).judge();
        let mut found = Vec::from_iter(
            report.findings.iter().map(|it| format!("{} {}", it.severity, it.check)),
        );
        found.retain(|it| !it.ends_with("spark-arithmetic"));
        found
    };
    assert_eq!(weights(application.clone()), ["note started-in-time"]);
    assert_eq!(
        weights(application.with("spec.sparkVersion", json!("4.0.0.1")))[0],
        "violation quota-returned"
    );
}

#[rstest]
#[case::of_the_same_job("a", "team/a", 4, 0)]
#[case::too_large_by_itself("a", "team/a", 5, 1)]
#[case::of_another_job("b", "team/a", 4, 1)]
#[case::of_another_slice("a", "team/z", 4, 1)]
fn a_new_slice_takes_over_the_quota_of_the_one_that_it_replaces(
    #[case] job: &str,
    #[case] replaced: &str,
    #[case] cpu: u32,
    #[case] findings: usize,
) {
    let slice = admitted(job, "main", cpu)
        .with("metadata.name", json!("grown"))
        .with("metadata.uid", json!("grown"))
        .with(
            "metadata.annotations",
            json!({"kueue.x-k8s.io/workload-slice-replacement-for": replaced}),
        );
    assert_eq!(Story::busy().wait(6).put([slice]).findings(Check::WithinQuota).len(), findings);
}

#[rstest]
fn a_foreground_deletion_is_the_known_deviation(
    #[values("0.12.2", "0.18.1", "0.20.3")] release: &str,
) {
    let story = Story::busy()
        .judged_as(release)
        .unscripted()
        .put([terminating(job("a")), terminating(pod("a", 3))]);
    let found = story.delete(admitted("a", "main", 3)).findings(Check::ReleasedAfterPods);
    assert_eq!(found[0].0, "release-on-deletion");
}

#[rstest]
#[case::just_resized(2, 0, "release-on-resize")]
#[case::resized_long_ago(2, 31, "violation")]
#[case::never_resized(1, 0, "violation")]
fn a_resized_job_is_queued_anew(#[case] pods: u32, #[case] seconds: u64, #[case] weight: &str) {
    let resized = job("a").with("spec.parallelism", json!(pods));
    let story = Story::busy().judged_as("0.18.1").put([resized.clone()]).wait(seconds);
    let story = story.put([resized.with("spec.suspend", json!(true))]);
    let found = story.delete(admitted("a", "main", 3)).findings(Check::ReleasedAfterPods);
    assert_eq!(found[0].0, weight);
}

#[rstest]
#[case("kube-system", 0)]
#[case("kueue-system", 0)]
#[case("team", 1)]
fn kueue_leaves_two_namespaces_alone_by_default(#[case] namespace: &str, #[case] findings: usize) {
    let chore = [job("a").with("metadata.labels", Value::Null), pod("a", 1)];
    let story = Story::new().takeover("next", json!({"manageJobsWithoutQueueName": true}));
    let story = story.put(chore.map(|it| it.with("metadata.namespace", json!(namespace))));
    assert_eq!(story.findings(Check::AdmittedBeforePods).len(), findings);
}

#[test]
fn a_manager_owes_nothing_to_jobs_that_it_never_queued_and_may_not_cease_to() {
    let only_ray = json!({"integrations": {"frameworks": ["ray.io/rayjob"]}});
    let story = Story::new().takeover("next", only_ray).put([job("a"), pod("a", 1)]).wait(31);
    assert_eq!(story.clone().findings(Check::AdmittedBeforePods), []);
    story.checkpoint().fails(
        Check::SettingsKept,
        "Configuration",
        "queuesJobs was true and is false",
    );
}

#[rstest]
#[case::just_deactivated(0, false)]
#[case::long_deactivated(6, true)]
fn a_pod_may_start_under_an_admission_that_crossed_its_deactivation(
    #[case] seconds: u64,
    #[case] is_wrong: bool,
) {
    let inactive = |it: Value| it.with("spec.active", json!(false));
    let story = Story::new().put([job("a"), inactive(waiting("a", "main", 1))]).wait(seconds);
    let story = story.put([inactive(admitted("a", "main", 1)), pod("a", 1)]);
    assert_eq!(!story.findings(Check::AdmittedBeforePods).is_empty(), is_wrong);
}

#[rstest]
#[case::on_no_node(Value::Null, false)]
#[case::starting_on_a_node(json!("node-1"), true)]
fn a_deleted_pod_that_never_had_a_node_needs_no_quota(#[case] node: Value, #[case] is_early: bool) {
    let pending = pod("a", 3).with("status.phase", json!("Pending")).with("spec.nodeName", node);
    let story = Story::new().put([job("a"), admitted("a", "main", 3), pending.clone()]);
    let story = story
        .put([pending.with("metadata.deletionTimestamp", json!("now")), waiting("a", "main", 3)]);
    assert_eq!(!story.findings(Check::ReleasedAfterPods).is_empty(), is_early);
}

#[rstest]
#[case::tainted(json!([{"key": "spot", "effect": "NoSchedule"}]), 0)]
#[case::plain(Value::Null, 1)]
fn a_request_of_zero_needs_a_flavor_that_suits_it(#[case] taints: Value, #[case] findings: usize) {
    let flavor = object("ResourceFlavor", "", "plain").with("spec.nodeTaints", taints);
    let story = Story::new().put([flavor, job("a"), waiting("a", "main", 0)]).wait(31);
    assert_eq!(story.checkpoint().findings(Check::AdmittedInTime).len(), findings);
}

#[rstest]
#[case::just_ready(2, false)]
#[case::long_ready(6, true)]
fn a_timeout_may_cross_the_readiness_of_the_pods(#[case] seconds: u64, #[case] is_wrong: bool) {
    let story = Story::busy().unscripted().put([pod("a", 3).marked("Ready")]).wait(seconds);
    let mut evicted = admitted("a", "main", 3);
    let condition = json!({"type": "Evicted", "status": "True", "reason": "PodsReadyTimeout"});
    evicted["status"]["conditions"].as_array_mut().unwrap().push(condition);
    let found = story.put([evicted]).findings(Check::WorkUndisturbed);
    assert_eq!(found.iter().any(|it| it.0 == "violation"), is_wrong);
}

#[rstest]
#[case(json!({"limits": {"cpu": "2"}}), false)]
#[case(json!({"limits": {"cpu": "1"}}), true)]
#[case(json!({"limits": {"cpu": "2"}, "requests": {"cpu": "1"}}), true)]
fn a_limit_of_the_whole_pod_is_its_request(#[case] resources: Value, #[case] fits: bool) {
    assert_eq!(is_owed(Vec::new(), json!({"resources": resources, "containers": [{}]})), fits);
}

#[rstest]
#[case::reactivated_before_its_eviction_is_over(true, 0)]
#[case::admitted_anew(false, 1)]
fn an_admission_that_is_being_taken_away_skips_no_check(
    #[case] is_old: bool,
    #[case] findings: usize,
) {
    let gated = main_queue().with("spec.admissionChecks", json!(["budget"]));
    let evicted = admitted("a", "main", 1).marked("Evicted");
    let before = if is_old { evicted.clone() } else { waiting("a", "main", 1) };
    let story = Story::new().put([gated, job("a"), before.with("spec.active", json!(false))]);
    assert_eq!(story.wait(6).put([evicted]).findings(Check::ChecksBeforeAdmission).len(), findings);
}

#[rstest]
#[case::never_counted(job("a").marked("Suspended"), "release-on-eviction")]
#[case::counted(job("a").marked("Suspended").with("status.active", json!(1)), "violation")]
#[case::long_resumed(job("a"), "violation")]
fn an_eviction_may_cross_the_start_of_the_pods(#[case] job: Value, #[case] weight: &str) {
    let story = Story::busy().judged_as("0.18.1").put([job.with("spec.suspend", json!(true))]);
    let evicted =
        [admitted("a", "main", 3), waiting("a", "main", 3)].map(|it| it.marked("Evicted"));
    assert_eq!(story.put(evicted).findings(Check::ReleasedAfterPods)[0].0, weight);
}
