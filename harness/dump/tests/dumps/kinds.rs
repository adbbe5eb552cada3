//! Jobs of other kinds than batch Jobs and Spark's, in two dumps.

use queueproof_judge::Verdict;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{CLEAN, diff, read, settings};

fn dump(frameworks: &[&str], objects: &[Value]) -> Vec<Value> {
    let mut map = settings(frameworks);
    map["metadata"]["uid"] = json!("config");
    read(format!("{CLEAN}---\n{}", json!([&[map], objects].concat()))).unwrap()
}

fn queued(version: &str, kind: &str) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "main"});
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": "team", "name": "a", "uid": "owner", "labels": labels}})
}

fn pod(phase: &str) -> Value {
    let mut pod = queued("v1", "Pod");
    pod["status"] = json!({"phase": phase});
    pod
}

fn workload_of(owner: &Value) -> Value {
    let owner = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "a", "uid": "owner"});
    let metadata =
        json!({"namespace": "team", "name": "of-a", "uid": "workload", "ownerReferences": [owner]});
    json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload", "metadata": metadata})
}

#[rstest]
#[case::no_pods(None, None, Verdict::Inconclusive)]
#[case::pod_runs_on(Some(pod("Running")), Some(pod("Running")), Verdict::Fail)]
#[case::pod_has_ended(Some(pod("Running")), Some(pod("Succeeded")), Verdict::Pass)]
#[case::pod_is_gone(Some(pod("Running")), None, Verdict::Pass)]
fn the_workload_of_a_pod_is_lost_only_if_the_pod_is_seen_to_go_on(
    #[case] before: Option<Value>,
    #[case] after: Option<Value>,
    #[case] outcome: Verdict,
) {
    let before = Vec::from_iter(before.into_iter().chain([workload_of(&pod(""))]));
    assert_eq!(diff(dump(&["pod"], &before), dump(&["pod"], after.as_slice())).outcome, outcome);
}

#[rstest]
#[case::by_its_workload(workload_of(&pod("")), "pod", "Pod/team/a")]
#[case::by_a_ray_job(workload_of(&queued("ray.io/v1", "RayJob")), "ray.io/rayjob", "RayJob/team/a")]
#[case::by_its_manifest(queued("apps/v1", "Deployment"), "deployment", "Deployment/team/a")]
fn a_framework_that_is_in_use_must_be_kept(
    #[case] object: Value,
    #[case] framework: &str,
    #[case] job: &str,
) {
    let with = |frameworks: &[&str]| dump(frameworks, std::slice::from_ref(&object));
    let report = diff(with(&["batch/job", framework]), with(&["batch/job"]));
    assert_eq!(report.outcome, Verdict::Fail);
    let lost =
        format!("integrations.frameworks has lost {framework}, so Kueue no longer queues {job}");
    assert_eq!(report.findings[0].message, lost);
    let report = diff(with(&["kubeflow.org/tfjob", framework]), with(&[framework]));
    assert_eq!(report.outcome, Verdict::Pass);
}

#[test]
fn a_pod_that_is_not_in_the_dumps_may_be_a_deployments() {
    let with = |frameworks: &[&str]| dump(frameworks, &[workload_of(&pod(""))]);
    let report = diff(with(&["pod", "deployment"]), with(&["deployment"]));
    assert_eq!(report.outcome, Verdict::Inconclusive);
}

#[test]
fn a_queued_deployment_is_kept_and_any_other_is_not_read() {
    let (queued, mut other) = (queued("apps/v1", "Deployment"), queued("apps/v1", "Deployment"));
    other["metadata"]["labels"] = json!({});
    let outcome = |gone: Value| {
        diff(dump(&[], &[gone, pod("Running")]), dump(&[], &[pod("Running")])).outcome
    };
    assert_eq!([outcome(queued), outcome(other)], [Verdict::Fail, Verdict::Pass]);
}
