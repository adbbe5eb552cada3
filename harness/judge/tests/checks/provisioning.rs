//! Kueue's requests to the cluster autoscaler.

use queueproof_judge::Check::ProvisioningHolds;
use queueproof_model::object::{CONSUMED_REQUEST, PROVISIONING_CONTROLLER, PROVISIONING_CRD};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

/// It retries once, after 20 s.
fn config() -> Value {
    let strategy = json!({"backoffLimitCount": 1, "backoffBaseSeconds": 20});
    object("ProvisioningRequestConfig", "", "nodes").with("spec.retryStrategy", strategy)
}

/// Job `a` has quota, and waits for the check `nodes`.
fn reserved(story: Story) -> Story {
    let check = object("AdmissionCheck", "", "nodes").with(
        "spec",
        json!({"controllerName": PROVISIONING_CONTROLLER, "parameters": {"name": "nodes"}}),
    );
    story.put([config(), check, job("a"), checked("Pending")])
}

fn story() -> Story {
    reserved(Story::new().put([crd(PROVISIONING_CRD)]))
}

fn checked(state: &str) -> Value {
    reserving("a", "main", 1)
        .with("status.admissionChecks", json!([{"name": "nodes", "state": state}]))
}

fn released() -> Value {
    checked("Pending").with("status.admission", Value::Null).marked("Evicted")
}

fn request(attempt: u32) -> Value {
    let pod_set = json!({"count": 1, "podTemplateRef": {"name": "template"}});
    let request = object("ProvisioningRequest", "team", &format!("a-nodes-{attempt}"));
    owned_by(request, &checked("")).with("spec.podSets", json!([pod_set]))
}

fn template() -> Value {
    owned_by(object("PodTemplate", "team", "template"), &checked(""))
}

fn admitted_on_request() -> Story {
    let provisioned = [template(), request(1), request(1).marked("Provisioned")];
    story().put(provisioned).put([checked("Ready").marked("Admitted")])
}

/// The attempt has failed, and the Workload has quota again after so many seconds.
fn failed(story: Story, attempt: u32, seconds: u64) -> Story {
    let writes =
        [request(attempt), request(attempt).marked("Failed"), checked("Retry"), released()];
    story.put(writes).wait(seconds).put([checked("Pending")])
}

fn codes(story: Story) -> Vec<String> {
    story.codes(ProvisioningHolds, THE_BOUND)
}

#[test]
fn a_workload_with_quota_gets_one_request_of_its_size() {
    assert_eq!(codes(story()), ["request-missing"]);
    assert!(codes(story().put([request(1)])).is_empty());
    assert_eq!(codes(story().put([request(1), request(2)])), ["several-requests"]);
    let larger = request(1).with("spec.podSets", json!([{"count": 2}]));
    assert_eq!(codes(story().put([larger])), ["wrong-request-size"]);
    let for_gpus = config().with("spec.managedResources", json!(["nvidia.com/gpu"]));
    assert!(codes(story().put([for_gpus, checked("Ready").marked("Admitted")])).is_empty());
}

#[test]
fn a_watch_that_does_not_see_the_requests_says_so() {
    let mut watched = reserved(Story::new()).wait(THE_BOUND);
    watched.manifest.through_api = true;
    watched.leaves_unjudged(ProvisioningHolds, "ProvisioningRequests were not recorded");
}

#[test]
fn it_is_admitted_only_on_what_was_provisioned_for_this_reservation() {
    assert!(codes(admitted_on_request()).is_empty());
    assert_eq!(admitted_on_request().exercised(ProvisioningHolds), 2);
    let admitted = checked("Ready").marked("Admitted");
    assert_eq!(codes(story().put([request(1), admitted.clone()])), ["admitted-unprovisioned"]);
    let again = admitted_on_request().put([released()]).wait(5).put([checked("Pending"), admitted]);
    again.fails(ProvisioningHolds, "Workload/team/a", "by the old answer to a-nodes-1");
}

#[test]
fn an_answer_is_heeded() {
    let provisioned = request(1).marked("Provisioned");
    assert_eq!(codes(story().put([request(1), provisioned.clone()])), ["answer-ignored"]);
    let later = |says| codes(admitted_on_request().put([provisioned.clone().marked(says)]));
    assert_eq!(later("CapacityRevoked"), ["answer-ignored"]);
    assert!(later("BookingExpired").is_empty());
}

#[rstest]
#[case(20, 2, &[])]
#[case(10, 2, &["retried-too-soon"])]
#[case(20, 3, &["wrong-attempt"])]
fn a_failed_request_is_retried_after_its_backoff(
    #[case] seconds: u64,
    #[case] attempt: u32,
    #[case] wanted: &[&str],
) {
    assert_eq!(codes(failed(story(), 1, seconds).put([request(attempt)])), wanted);
}

#[test]
fn the_retries_stop_at_the_limit_and_not_before() {
    let once = failed(story(), 1, 20);
    assert_eq!(codes(once.clone()), ["request-missing"]);
    assert_eq!(codes(once.clone().put([checked("Rejected")])), ["wrong-retry-count"]);
    let twice = failed(once, 2, 40);
    assert!(codes(twice.clone().put([checked("Rejected")])).is_empty());
    assert_eq!(codes(twice.put([request(3)])), ["wrong-retry-count"]);
}

#[rstest]
#[case(Some("a-nodes-1"), &[])]
#[case(Some("a-nodes-7"), &["pod-names-other-request"])]
#[case(None, &["pod-names-other-request"])]
fn pods_name_the_request(#[case] named: Option<&str>, #[case] wanted: &[&str]) {
    let pod = pod("a", 1).with("metadata.annotations", json!({CONSUMED_REQUEST: named}));
    assert_eq!(codes(admitted_on_request().put([pod])), wanted);
}

#[rstest]
fn nothing_outlives_its_use(
    #[values(checked("Ready").marked("Finished"), released())] workload: Value,
) {
    let story = admitted_on_request().put([workload]);
    assert_eq!(codes(story.clone()), ["request-left"]);
    assert_eq!(codes(story.clone().delete(request(1))), ["template-left"]);
    assert!(codes(story.delete(request(1)).delete(template())).is_empty());
}

#[test]
fn a_check_that_is_listed_only_after_the_reservation_is_followed_too() {
    let unlisted = Story::new().put([crd(PROVISIONING_CRD), reserving("a", "main", 1)]);
    assert_eq!(codes(reserved(unlisted)), ["request-missing"]);
}
