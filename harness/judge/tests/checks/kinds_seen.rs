//! What real runs of the other kinds of job have shown.

use queueproof_judge::Check::*;
use queueproof_model::{config::manager_settings, jobs::pods};
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn stateful_set() -> Value {
    job("a")
        .with("apiVersion", json!("apps/v1"))
        .with("kind", json!("StatefulSet"))
        .with("metadata.uid", json!("StatefulSet-a"))
}

fn member() -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "main", pods::GROUP_NAME: "a"});
    let marks =
        json!({pods::PARENT_FRAMEWORK: "statefulset", "kueue.x-k8s.io/pod-group-serving": "true"});
    owned_by(pod("a-0", 3), &stateful_set())
        .with("metadata.labels", labels)
        .with("metadata.annotations", marks)
}

fn group_workload(owners: &[Value]) -> Value {
    let reference = |it: &Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["metadata"]["name"], "uid": it["metadata"]["uid"]});
    admitted("a", "main", 3)
        .with("metadata.annotations", json!({"kueue.x-k8s.io/is-group-workload": "true"}))
        .with("metadata.ownerReferences", owners.iter().map(reference).collect())
}

fn serving() -> Story {
    Story::new().put([stateful_set(), member(), group_workload(&[member()])]).checkpoint()
}

#[test]
fn a_newer_kueue_may_make_a_stateful_set_an_owner_of_its_workload() {
    let mut adopted = group_workload(&[member(), stateful_set()]);
    adopted["metadata"]["annotations"]["kueue.x-k8s.io/job-owner-name"] = json!("a");
    assert_eq!(serving().put([adopted]).checkpoint().findings(MeaningKept), []);
}

#[test]
fn the_pod_of_a_stateful_set_may_get_its_group_after_it_is_made() {
    let config = json!({"integrations": {"frameworks": ["pod", "statefulset"]}});
    let gated = member()
        .with("metadata.labels", json!({}))
        .with("spec.schedulingGates", json!([{"name": pods::ADMISSION_GATE}]))
        .with("status.phase", json!("Pending"));
    let story = Story::new().takeover("next", config).wait(10).put([stateful_set()]);
    let admitted = story.clone().put([group_workload(&[stateful_set()]), gated.clone(), member()]);
    assert_eq!(admitted.findings(AdmittedBeforePods), []);
    story.put([gated, member()]).fails(AdmittedBeforePods, "PodGroup/team/a", "a-0");
}

#[test]
fn a_workload_of_a_group_may_not_lose_all_its_owners() {
    let story = serving().put([group_workload(&[])]).checkpoint();
    story.fails(MeaningKept, "Workload/team/a", "ownerReferences");
}

#[test]
fn quota_leaks_if_kueues_finalizer_keeps_the_pods_of_a_stateful_set() {
    let deleted_with = |finalizer: &str| {
        let ended = terminating(member()).with("status.phase", json!("Failed"));
        let kept = ended.with("metadata.finalizers", json!([finalizer]));
        serving().delete(stateful_set()).put([kept]).wait(60)
    };
    deleted_with(pods::MANAGED_LABEL).fails(QuotaReturned, "Workload/team/a", "finalizer");
    assert_eq!(deleted_with("example.com/audit").findings(QuotaReturned), []);
}

#[test]
fn the_configuration_of_job_set_is_not_kueues() {
    let settings = |group: &str| {
        let text = format!("apiVersion: config.{group}.x-k8s.io/v1beta1");
        manager_settings(&json!({"data": {"controller_manager_config.yaml": text}}))
    };
    assert!(settings("kueue").is_some() && settings("jobset").is_none());
}
