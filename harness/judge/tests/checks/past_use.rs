//! Admission fair sharing: the order between the LocalQueues of one ClusterQueue.

use queueproof_judge::Check::AdmittedInOrder;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn config() -> Value {
    let settings = json!({"usageHalfLifeTime": "10m", "resourceWeights": {"memory": 0}});
    json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "admissionFairSharing": settings})
}

/// A LocalQueue of the ClusterQueue `main`, with its weight and the CPU that it has used.
fn local(name: &str, (weight, cpu): (u32, u32)) -> Value {
    let sample = json!({"consumedResources": {"cpu": cpu, "memory": name.len()}});
    local_queue(name)
        .with("spec", json!({"clusterQueue": "main", "fairSharing": {"weight": weight}}))
        .with("status.fairSharing.admissionFairSharingStatus", sample)
}

fn running(task: &Value) -> Value {
    let mut running = task.running();
    running["status"]["admission"]["clusterQueue"] = json!("main");
    running
}

/// Work waits in the LocalQueue `passed` with priority 5, and in `taken` with this one.
fn both_wait(
    config: Value,
    passed: (u32, u32),
    taken: (u32, u32),
    priority: u32,
) -> (Story, Value) {
    let mode = json!("UsageBasedAdmissionFairSharing");
    let winner = task("winner", "taken", 2, priority);
    let story = Story::configured(config)
        .put([main_queue().with("spec.admissionScope.admissionMode", mode)])
        .put([local("passed", passed), local("taken", taken)])
        .put([task("loser", "passed", 2, 5), winner.clone()]);
    (story.wait(A_VIEW), running(&winner))
}

#[rstest]
#[case::used_less((1, 1), (1, 2), 9, 1)]
#[case::used_more((1, 2), (1, 1), 0, 0)]
#[case::used_more_with_more_weight((4, 2), (1, 1), 9, 1)]
#[case::weight_0_goes_last((1, 7), (0, 0), 9, 1)]
#[case::weight_0_may_be_passed((0, 0), (1, 7), 0, 0)]
#[case::unused_and_more_urgent((1, 0), (1, 0), 0, 1)]
#[case::unused_and_less_urgent((1, 0), (1, 0), 9, 0)]
fn the_queue_that_has_used_less_comes_first(
    #[case] passed: (u32, u32),
    #[case] taken: (u32, u32),
    #[case] priority: u32,
    #[case] violations: usize,
) {
    let (story, winner) = both_wait(config(), passed, taken, priority);
    let story = story.put([winner]);
    assert_eq!(story.clone().exercised(AdmittedInOrder), 1);
    assert_eq!(story.codes(AdmittedInOrder, A_VIEW).len(), violations);
}

#[rstest]
#[case::gate_off(config().with("featureGates.AdmissionFairSharing", json!(false)))]
#[case::not_configured(json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2"}))]
fn a_manager_without_it_goes_by_priority(#[case] config: Value) {
    let (story, winner) = both_wait(config, (1, 2), (1, 1), 0);
    assert_eq!(story.put([winner]).codes(AdmittedInOrder, A_VIEW), ["admitted-out-of-turn"]);
}

#[test]
fn a_use_that_no_sample_shows_yet_is_named_and_not_judged() {
    let (story, winner) = both_wait(config(), (1, 1), (1, 2), 9);
    let penalised = story.clone().put([running(&task("earlier", "passed", 1, 9))]).wait(A_VIEW);
    let (before, after) = (penalised.clone(), penalised.put([winner.clone()]));
    assert_eq!(after.clone().exercised(AdmittedInOrder), before.exercised(AdmittedInOrder));
    after.wait(A_VIEW).leaves_unjudged(AdmittedInOrder, "which LocalQueue has used less");

    let (turned, _) = both_wait(config(), (1, 3), (1, 2), 9);
    let turned = turned.put([local("passed", (1, 1)), winner.clone()]);
    assert!(turned.codes(AdmittedInOrder, A_VIEW).is_empty());

    let written_late = story.put([winner, running(&task("earlier", "passed", 1, 9))]);
    assert!(written_late.codes(AdmittedInOrder, A_VIEW).is_empty());
}
