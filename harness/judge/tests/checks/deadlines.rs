use queueproof_judge::{Check::*, Verdict};
use queueproof_model::{
    history::{Event, Intent},
    object::Object,
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

/// Job `b` waits for the 1 CPU that is free in `main`.
fn one_fits() -> Story {
    Story::busy().put([job("b"), waiting("b", "main", 1)])
}

/// Job `b` waits for 1 CPU in a new queue, which has 4 in a new flavor.
fn in_own_queue(edit: impl Fn(Value) -> Value) -> Story {
    let mut workload = waiting("b", "q", 1);
    workload["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = json!({"disk": "fast"});
    let mut own = queue("q", json!({"nominalQuota": 4}));
    own["spec"]["resourceGroups"][0]["flavors"][0]["name"] = json!("own");
    Story::busy().put(
        [object("ResourceFlavor", "", "own"), own, local_queue("q"), job_in("b", "q"), workload]
            .map(edit),
    )
}

#[test]
fn what_fits_must_be_admitted_within_the_bound() {
    one_fits().wait(29).put([admitted("b", "main", 1), pod("b", 1)]).passes();
    one_fits().wait(31).put([admitted("b", "main", 1)]).fails(
        AdmittedInTime,
        "Workload/team/b",
        "after 30 s, fits in ClusterQueue/main",
    );
    in_own_queue(|it| it).wait(31).fails(
        AdmittedInTime,
        "Workload/team/b",
        "fits in ClusterQueue/q",
    );
}

#[test]
fn what_does_not_fit_may_wait() {
    Story::busy().put([job("b"), waiting("b", "main", 2)]).wait(600).passes();
}

#[rstest]
#[case::queue_stopped("ClusterQueue", "spec.stopPolicy", json!("Hold"))]
#[case::local_queue_stopped("LocalQueue", "spec.stopPolicy", json!("Hold"))]
#[case::other_namespaces("ClusterQueue", "spec.namespaceSelector", json!({"matchLabels": {"a": "b"}}))]
#[case::no_namespaces("ClusterQueue", "spec.namespaceSelector", Value::Null)]
#[case::inactive_check("ClusterQueue", "spec.admissionChecks", json!(["absent"]))]
#[case::taint("ResourceFlavor", "spec.nodeTaints", json!([{"key": "spot", "effect": "NoSchedule"}]))]
#[case::other_nodes("ResourceFlavor", "spec.nodeLabels", json!({"disk": "slow"}))]
#[case::missing_flavor("ResourceFlavor", "metadata.name", json!("another"))]
#[case::backoff("Workload", "status.requeueState.requeueAt", json!("2030-01-01T00:00:00Z"))]
#[case::deactivated("Workload", "spec.active", json!(false))]
fn what_is_held_back_for_a_reason_may_wait(
    #[case] kind: &str,
    #[case] path: &str,
    #[case] value: Value,
) {
    let edit = |it: Value| {
        if path == "spec.stopPolicy" {
            it.with("status", json!({"conditions": [{"type": "Active", "status": "False"}]}))
        } else {
            it
        }
    };
    in_own_queue(|it| if it.kind() == kind { edit(it).with(path, value.clone()) } else { it })
        .wait(600)
        .passes();
}

#[test]
fn strict_fifo_holds_back_only_what_is_behind_a_head_that_does_not_fit() {
    let with_big_job = |priority: i32| {
        let strict = |it: Value| {
            if it.kind() == "ClusterQueue" {
                it.with("spec.queueingStrategy", json!("StrictFIFO"))
            } else {
                it
            }
        };
        in_own_queue(strict)
            .put([
                job_in("big", "q"),
                waiting("big", "q", 9).with("spec.priority", json!(priority)),
            ])
            .wait(60)
    };
    with_big_job(1).passes();
    with_big_job(-1).fails(AdmittedInTime, "Workload/team/b", "fits");
}

#[test]
fn the_clock_runs_only_while_a_manager_leads() {
    let story = || one_fits().put([lease("")]).wait(600).put([lease("manager_2")]);
    story().wait(29).put([admitted("b", "main", 1), pod("b", 1)]).passes();
    story().wait(31).fails(AdmittedInTime, "Workload/team/b", "fits");
}

#[test]
fn a_job_with_no_workload_fails() {
    Story::new().put([job("b")]).wait(31).fails(AdmittedInTime, "Job/team/b", "has no Workload");
}

#[test]
fn a_reservation_with_nothing_to_wait_for_must_become_an_admission() {
    Story::new().put([job("b"), reserving("b", "main", 1)]).wait(31).fails(
        AdmittedInTime,
        "Workload/team/b",
        "is not admitted",
    );
}

#[test]
fn an_admitted_job_that_stays_suspended_fails() {
    let story =
        Story::new().put([job("b").with("spec.suspend", json!(true)), admitted("b", "main", 1)]);
    story.wait(31).fails(StartedInTime, "Job/team/b", "still suspended");
}

#[test]
fn a_job_that_must_start_fails_if_it_does_not_even_with_no_manager() {
    let story = || one_fits().event(Event::Intent(Intent::MustStart(job("b").id())));
    story().wait(5).put([admitted("b", "main", 1), pod("b", 1)]).wait(60).passes();
    story().put([lease("")]).wait(31).fails(
        StartedInTime,
        "Job/team/b",
        "must be admitted and start",
    );
}

#[test]
fn quota_held_by_a_job_that_has_ended_or_gone_fails() {
    let ended = || Story::busy().put([pod("a", 3).with("status.phase", json!("Succeeded"))]);
    ended().put([job("a").marked("Complete")]).wait(31).fails(
        QuotaReturned,
        "Workload/team/a",
        "Job a has ended",
    );
    ended().delete(job("a")).wait(31).fails(QuotaReturned, "Workload/team/a", "Job a is gone");
}

#[test]
fn quota_may_be_held_while_a_pod_of_an_ended_job_runs() {
    Story::busy().put([job("a").marked("Failed")]).wait(60).passes();
}

#[rstest]
#[case("status.admittedWorkloads", json!(2), "status.admittedWorkloads says 2, and there are 1")]
#[case("status.flavorsReservation", json!([{"name": "plain", "resources": [{"name": "cpu", "total": "1"}]}]), "Workloads hold 3")]
#[case("status.flavorsReservation", Value::Null, "status says 0 cpu")]
#[case("status.pendingWorkloads", json!(9), "says 9, and there are 0")]
fn a_status_that_stays_wrong_fails(#[case] path: &str, #[case] value: Value, #[case] words: &str) {
    let counted = main_queue()
        .with("status.reservingWorkloads", json!(1))
        .with("status.admittedWorkloads", json!(1));
    Story::busy().put_only(counted.with(path, value)).wait(31).fails(
        StatusIsTrue,
        "ClusterQueue/main",
        words,
    );
}

#[test]
fn a_deadline_missed_on_a_starved_machine_is_inconclusive() {
    let report = one_fits().wait(31).event(Event::Stall(20_000)).judge();
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(report.doubts[0].ends_with("the machine stalled for 20 s"), "{:?}", report.doubts);
}

#[test]
fn a_history_that_ends_before_a_deadline_is_inconclusive() {
    let report = one_fits().wait(10).judge();
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(report.doubts[0].contains("ends too soon"), "{:?}", report.doubts);
}

#[test]
fn a_manager_that_keeps_losing_its_lease_is_late_all_the_same() {
    let flap = |story: Story| story.wait(11).put([lease("")]).wait(1).put([lease("manager_2")]);
    flap(flap(flap(one_fits()))).fails(AdmittedInTime, "Workload/team/b", "fits");
}

#[test]
fn a_job_that_must_start_has_not_if_it_runs_outside_kueue() {
    let outside = object("Job", "team", "b");
    let story = Story::new()
        .event(Event::Intent(Intent::MustStart(outside.id())))
        .put([outside, pod("b", 1)]);
    story.wait(31).fails(StartedInTime, "Job/team/b", "it has no Workload");
}

#[test]
fn a_local_queue_must_count_its_workloads() {
    let counting = |count: u32| {
        let counts = json!({"reservingWorkloads": count, "admittedWorkloads": count});
        Story::busy().put([local_queue("main").with("status", counts).marked("Active")]).wait(31)
    };
    counting(1).passes();
    counting(0).fails(StatusIsTrue, "LocalQueue/team/main", "says 0, and there are 1");
}

#[test]
fn a_queue_that_is_being_deleted_must_not_say_that_it_is_active() {
    Story::new().put([terminating(main_queue())]).wait(31).fails(
        StatusIsTrue,
        "ClusterQueue/main",
        "it is being deleted",
    );
}

#[test]
fn a_job_that_waits_for_a_kueue_that_ignores_its_namespace_fails() {
    let config = object("ConfigMap", "kueue-system", "config")
        .with("managerConfig.managedJobsNamespaceSelector.matchLabels.a", json!("b"));
    let outside = |is_suspended: bool| {
        Story::new()
            .put([config.clone(), job("b").with("spec.suspend", json!(is_suspended))])
            .wait(31)
    };
    outside(false).passes();
    outside(true).fails(StartedInTime, "Job/team/b", "in a namespace that Kueue leaves alone");
}

#[test]
fn a_pod_that_is_paid_for_must_not_stay_gated() {
    let gated = pod("c", 1)
        .with("metadata.ownerReferences", pod("b", 1)["metadata"]["ownerReferences"].clone());
    let gated = gated
        .with("spec.schedulingGates", json!([{"name": "kueue.x-k8s.io/topology"}]))
        .with("status.phase", json!("Pending"));
    let story = || Story::new().put([job("b"), admitted("b", "main", 1), gated.clone()]);
    story().wait(31).fails(StartedInTime, "Job/team/b", "its pod c is still gated");
    story().put([pod("b", 1)]).wait(31).passes();
}

#[rstest]
#[case(json!({"succeeded": 2}))]
#[case(json!({"failedIndexes": "1-2"}))]
fn quota_for_pods_that_will_never_run_again_must_be_returned(#[case] status: Value) {
    let mut workload = admitted("b", "main", 0);
    workload["spec"]["podSets"][0]["count"] = json!(3);
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = json!(3);
    let story = || {
        Story::new().put([
            job("b").with("spec.completions", json!(3)).with("status", status.clone()),
            workload.clone(),
            pod("b", 0),
        ])
    };
    story().wait(31).fails(
        QuotaReturned,
        "Workload/team/b",
        "holds quota for 3 pods, and Job b has only 1 left",
    );
    story()
        .put([workload
            .clone()
            .with("status.reclaimablePods", json!([{"name": "main", "count": 2}]))])
        .wait(31)
        .passes();
}
