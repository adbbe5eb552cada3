use queueproof_judge::Check::*;
use queueproof_model::{
    history::{Event, Intent},
    object::Object,
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn cohort(name: &str, parent: Option<&str>, quota: Value) -> Value {
    with_quota(object("Cohort", "", name), quota).with("spec.parentName", json!(parent))
}

fn member(name: &str, cohort: &str, quota: Value) -> Value {
    queue(name, quota).with("spec.cohortName", json!(cohort))
}

fn admit(story: Story, queue: &str, cpu: u32) -> Story {
    story.put([
        local_queue(queue),
        job_in("new", queue),
        admitted("new", queue, cpu),
        pod("new", cpu),
    ])
}

#[test]
fn a_pod_before_admission_fails() {
    Story::busy().put([job("b"), waiting("b", "main", 3), pod("b", 3)]).fails(
        AdmittedBeforePods,
        "Job/team/b",
        "no admitted Workload",
    );
}

#[test]
fn a_queued_job_that_runs_while_no_manager_leads_fails_and_says_so() {
    Story::new().put([lease(""), job("b"), pod("b", 1)]).fails(
        AdmittedBeforePods,
        "Job/team/b",
        "while no manager led",
    );
}

#[test]
fn a_job_with_no_queue_is_left_alone() {
    Story::busy().put([object("Job", "team", "b"), pod("b", 99)]).wait(60).passes();
}

#[rstest]
#[case::nominal(vec![], "main", 1, "ClusterQueue/main would use 5 cpu of flavor plain, and may use 4")]
#[case::borrowing_limit(
    vec![cohort("top", None, json!({"nominalQuota": 100})), member("q", "top", json!({"nominalQuota": 1, "borrowingLimit": 2}))],
    "q", 3, "ClusterQueue/q would use 4 cpu of flavor plain, and may use 3"
)]
#[case::lending_limit(
    vec![member("lender", "pair", json!({"nominalQuota": 8, "lendingLimit": 2})), member("q", "pair", json!({"nominalQuota": 1}))],
    "q", 3, "Cohort/pair would use 4"
)]
#[case::limit_of_a_cohort(
    vec![
        cohort("top", None, json!({"nominalQuota": 100})),
        cohort("middle", Some("top"), json!({"nominalQuota": 1, "borrowingLimit": 5})),
        cohort("low", Some("middle"), json!({"nominalQuota": 0})),
        member("q", "low", json!({"nominalQuota": 0})),
    ],
    "q", 6, "Cohort/middle would use 7"
)]
#[case::own_kept_quota_and_the_rest(
    vec![cohort("top", None, json!({"nominalQuota": 2})), member("q", "top", json!({"nominalQuota": 4, "lendingLimit": 1}))],
    "q", 6, "Cohort/top would use 4"
)]
fn a_reservation_may_reach_its_limit_and_not_pass_it(
    #[case] queues: Vec<Value>,
    #[case] queue: &str,
    #[case] most: u32,
    #[case] words: &str,
) {
    let story = || Story::busy().put(queues.clone());
    admit(story().wait(6), queue, most).passes();
    admit(story().wait(6), queue, most + 1).fails(WithinQuota, "Workload/team/new", words);
}

#[test]
fn a_reservation_that_grows_is_checked_again() {
    Story::busy().wait(6).put([admitted("a", "main", 5)]).fails(
        WithinQuota,
        "Workload/team/a",
        "would use 5",
    );
}

#[test]
fn a_missing_queue_has_no_quota() {
    admit(Story::new(), "absent", 1).fails(WithinQuota, "Workload/team/new", "has no quota of cpu");
}

#[test]
fn work_that_gets_in_while_a_limit_is_lost_fails_though_the_limit_comes_back() {
    let raised = Story::new().put([queue("main", json!({"nominalQuota": 9}))]).wait(6);
    let story = admit(raised, "main", 5).put([main_queue()]).checkpoint();
    story.fails(WithinQuota, "Workload/team/new", "with the queues of the last checkpoint");
}

#[rstest]
#[case(main_queue().with("spec.stopPolicy", json!("Hold")), "ClusterQueue/main is stopped")]
#[case(main_queue().with("spec.namespaceSelector", json!({"matchLabels": {"a": "b"}})), "does not select its namespace")]
#[case(local_queue("main").with("spec.stopPolicy", json!("Hold")), "LocalQueue/team/main is stopped")]
#[case(local_queue("main").with("spec.clusterQueue", json!("other")), "leads to other")]
#[case(object("ResourceFlavor", "", "plain").with("spec.nodeTaints", json!([{"key": "a", "effect": "NoSchedule"}])), "flavor plain")]
fn quota_where_a_workload_does_not_belong_fails_once_the_change_is_old(
    #[case] change: Value,
    #[case] words: &str,
) {
    let after = |seconds| {
        Story::new()
            .wait(6)
            .put([change.clone()])
            .wait(seconds)
            .put([job("b"), admitted("b", "main", 1)])
    };
    after(6).fails(RightQueue, "Workload/team/b", words);
    assert!(after(4).judge().findings.iter().all(|it| it.check != RightQueue));
}

#[test]
fn a_job_that_must_wait_fails_if_it_gets_quota() {
    let story = Story::new().event(Event::Intent(Intent::MustWait(job("new").id())));
    admit(story, "main", 1).fails(HeldBack, "Workload/team/new", "must wait");
}

#[test]
fn a_cycle_of_cohorts_has_no_quota() {
    let ten = || json!({"nominalQuota": 10});
    let story = Story::new().put([
        cohort("x", Some("y"), ten()),
        cohort("y", Some("x"), ten()),
        member("q", "x", ten()),
    ]);
    admit(story.wait(6), "q", 1).fails(WithinQuota, "Workload/team/new", "form a cycle");
}

#[test]
fn lowered_quota_is_no_fault_of_admitted_work_and_may_be_seen_late() {
    let lowered = || {
        let story = Story::new().put([
            queue("q", json!({"nominalQuota": 4})),
            local_queue("q"),
            job_in("a", "q"),
            admitted("a", "q", 2),
            pod("a", 2),
        ]);
        story.wait(6).put([queue("q", json!({"nominalQuota": 1}))])
    };
    lowered().put([admitted("a", "q", 2)]).wait(60).passes();
    admit(lowered().wait(4), "q", 2).passes();
    admit(lowered().wait(4), "q", 3).fails(WithinQuota, "Workload/team/new", "may use 1");
    admit(lowered().wait(6), "q", 2).fails(WithinQuota, "Workload/team/new", "may use 1");
}

#[test]
fn admission_waits_for_the_checks_that_apply() {
    let gated = |on_flavors: Value| {
        let checks = json!([{"name": "budget", "onFlavors": on_flavors}]);
        Story::new()
            .put([queue("q", json!({"nominalQuota": 4}))
                .with("spec.admissionChecksStrategy.admissionChecks", checks)])
            .wait(6)
    };
    let ready = admitted("new", "q", 1)
        .with("status.admissionChecks", json!([{"name": "budget", "state": "Ready"}]));
    admit(gated(json!([])), "q", 1).fails(
        ChecksBeforeAdmission,
        "Workload/team/new",
        "check budget",
    );
    admit(gated(json!(["other"])), "q", 1).passes();
    gated(json!([])).put([local_queue("q"), job_in("new", "q"), ready, pod("new", 1)]).passes();
}

#[test]
fn a_queue_made_a_moment_ago_does_not_excuse_a_skipped_check() {
    let gated =
        queue("q", json!({"nominalQuota": 4})).with("spec.admissionChecks", json!(["budget"]));
    admit(Story::new().put([gated]), "q", 1).fails(
        ChecksBeforeAdmission,
        "Workload/team/new",
        "check budget",
    );
}

#[test]
fn pods_that_ask_for_more_than_the_charge_fail_unless_the_resource_is_excluded() {
    let run = |story: Story| story.put([job("b"), admitted("b", "main", 1), pod("b", 2)]);
    let config = object("ConfigMap", "kueue-system", "config")
        .with("managerConfig.resources.excludeResourcePrefixes", json!(["cp"]));
    run(Story::new()).fails(
        ChargeCoversPods,
        "Workload/team/b",
        "is charged 1 cpu, and its running pods ask for 2",
    );
    run(Story::new().put([config])).passes();
}

#[test]
fn a_reservation_smaller_than_its_pod_sets_fails_whoever_owns_it() {
    let mut workload = admitted("b", "main", 2).with("metadata.ownerReferences", Value::Null);
    workload["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"] = json!(1);
    Story::new().put([workload]).fails(
        ChargeCoversPods,
        "Workload/team/b",
        "is charged 1 cpu for pod set main, which asks for 2",
    );
}

#[test]
fn a_resize_may_undercharge_only_for_a_moment() {
    let of = |pods: u32| job("b").with("spec.parallelism", json!(pods));
    let running = Story::new().put([of(2), admitted("b", "main", 2), pod("b", 2)]);
    let resized = || running.clone().put([of(1), admitted("b", "main", 1)]);
    resized().wait(4).put([admitted("b", "main", 2)]).passes();
    resized().wait(6).put([admitted("b", "main", 2)]).fails(
        ChargeCoversPods,
        "Workload/team/b",
        "after 5 s, is charged 1 cpu",
    );
}

#[test]
fn a_workload_that_has_long_been_deactivated_gets_no_quota() {
    let off = |workload: Value| workload.with("spec.active", json!(false));
    let after = |seconds| {
        Story::new()
            .put([off(waiting("b", "main", 1))])
            .wait(seconds)
            .put([off(reserving("b", "main", 1).marked("QuotaReserved"))])
    };
    after(6).fails(RightQueue, "Workload/team/b", "it is deactivated");
    assert_eq!(after(4).findings(RightQueue), []);
}

#[test]
fn a_job_with_no_label_is_queued_where_the_leader_was_started_to_queue_all() {
    let config = |all: bool| {
        object("ConfigMap", "kueue-system", "config")
            .with("managerConfig.manageJobsWithoutQueueName", json!(all))
    };
    let started_with = |all| {
        Story::new()
            .put([config(all)])
            .delete(manager(""))
            .put([manager("kueue:v1.0.0"), config(!all)])
    };
    let run = |story: Story| story.put([object("Job", "team", "b"), pod("b", 1)]);
    run(started_with(false)).passes();
    run(started_with(true)).fails(AdmittedBeforePods, "Job/team/b", "no admitted Workload");
}
