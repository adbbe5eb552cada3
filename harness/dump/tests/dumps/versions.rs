//! What an API version lacks never counts as what another has.

use queueproof_judge::Verdict;
use queueproof_model::object::{Object, put};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{diff, edited, read};

fn object(kind: &str, version: &str, field: &str, value: Value) -> Value {
    let mut object = json!({"apiVersion": format!("kueue.x-k8s.io/{version}"), "kind": kind, "metadata": {"name": "one"}});
    put(&mut object, field, value);
    object
}

#[rstest]
#[case("ClusterQueue", "spec.cohortName", json!("a"), ["v1beta2", "v1beta1"], "but spec.cohort")]
#[case("ClusterQueue", "spec.cohort", json!("a"), ["v1beta1", "v1beta2"], "but spec.cohortName")]
#[case("ClusterQueue", "spec.admissionChecks", json!(["a"]), ["v1beta1", "v1beta2"], "but spec.admissionChecksStrategy")]
#[case("ClusterQueue", "spec.flavorFungibility.whenCanBorrow", json!("Borrow"), ["v1beta1", "v1beta2"], "but MayStopSearch")]
#[case("ClusterQueue", "spec.flavorFungibility.whenCanPreempt", json!("Preempt"), ["v1beta1", "v1beta2"], "but MayStopSearch")]
#[case("Cohort", "spec.parent", json!("a"), ["v1alpha1", "v1beta1"], "but spec.parentName")]
#[case("Cohort", "spec.parent", json!("a"), ["v1alpha1", "v1beta2"], "but spec.parentName")]
#[case("Cohort", "spec.parentName", json!("a"), ["v1beta1", "v1alpha1"], "but spec.parent")]
#[case("AdmissionCheck", "spec.retryDelayMinutes", json!(15), ["v1beta1", "v1beta2"], "nothing in its place")]
#[case("MultiKueueCluster", "spec.clusterSource", json!({}), ["v1beta2", "v1beta1"], "or spec.clusterProfileRef")]
#[case("MultiKueueCluster", "spec.kubeConfig", json!({}), ["v1beta1", "v1beta2"], "but spec.clusterSource.kubeConfig")]
#[case("Workload", "spec.priorityClassRef", json!({}), ["v1beta2", "v1beta1"], "but spec.priorityClassName")]
#[case("Workload", "spec.priorityClassName", json!("a"), ["v1beta1", "v1beta2"], "but spec.priorityClassRef")]
#[case("Workload", "status.admission.podSetAssignments", json!([{}, {"topologyAssignment": {"domains": []}}]), ["v1beta1", "v1beta2"], "topologyAssignment.slices")]
#[case("LocalQueue", "spec.clusterQueue", json!("a"), ["v1beta1", "v1alpha1"], "use v1beta1 or v1beta2")]
fn it_is_read_in_one_version_and_refused_in_another(
    #[case] kind: &str,
    #[case] field: &str,
    #[case] value: Value,
    #[case] versions: [&str; 2],
    #[case] advice: &str,
) {
    let [right, wrong] =
        versions.map(|it| read(object(kind, it, field, value.clone()).to_string()));
    assert_eq!(right.unwrap()[0].at(field), &value);
    let error = wrong.unwrap_err();
    assert!(error.ends_with(advice), "{error}");
}

#[rstest]
#[case("cohort:", "cohortName:", "queues:11: ClusterQueue/main: v1beta1 has no spec.cohortName")]
#[case(
    "ClusterQueue",
    "Clusterqueue",
    "queues:7: Clusterqueue/main: the kind is spelt ClusterQueue"
)]
#[case("kueue.x-k8s.io", "kueue.k8s.io", "queues:1: the apiVersion of a ResourceFlavor is")]
#[case("kueue.x-k8s.io/", "", "queues:1: the apiVersion of a ResourceFlavor is")]
fn the_refusal_has_the_line(#[case] from: &str, #[case] to: &str, #[case] start: &str) {
    let error = read(edited(from, to)).unwrap_err();
    assert!(error.starts_with(start), "{error}");
}

#[rstest]
fn what_no_version_has_may_be_a_newer_releases(
    #[values("ClusterQueue", "Reservation")] kind: &str,
) {
    let objects = read(object(kind, "v1beta2", "spec.novelty", json!(1)).to_string()).unwrap();
    assert_eq!(objects[0].at("spec.novelty"), 1);
}

/// A history's objects do not go through the loader.
#[rstest]
#[case("Cohort", ("v1alpha1", "spec.parent"), ("v1beta1", "spec.parent"))]
#[case("Cohort", ("v1alpha1", "spec.parent"), ("v1alpha1", "spec.parentName"))]
#[case("ClusterQueue", ("v1beta1", "spec.cohort"), ("v1beta1", "spec.cohortName"))]
#[case("ClusterQueue", ("v1beta1", "spec.cohort"), ("v1beta2", "spec.cohort"))]
fn a_name_of_another_version_is_not_converted(
    #[case] kind: &str,
    #[case] before: (&str, &str),
    #[case] after: (&str, &str),
) {
    let [before, after] = [before, after].map(|it| vec![object(kind, it.0, it.1, json!("all"))]);
    assert_eq!(diff(before, after).outcome, Verdict::Fail);
}
