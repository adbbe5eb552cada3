//! Bugs about admission checks, timers, deactivation and finalizers.

use anyhow::{Result, ensure};
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Job, Kueue, Scenario,
    rules::{Case, FLAVOR, Predicate, QUEUE, URGENT},
};
use queueproof_model::{
    jobs::{POD_GROUP, STATEFUL_SET},
    object::{Object, ObjectId},
};
use serde_json::json;

use super::bug;
use crate::{
    acts::*,
    queues::{activate_check, add_flavor, add_queue, quota},
    releases::*,
};

/// Enough that a manager that starts comes to some flavor before it has read that flavor's queue.
const DELETED_FLAVORS: usize = 60;

pub(super) fn scenarios() -> Vec<Scenario> {
    [
        bug(
            "3543",
            "A check that says Retry to an evicted Workload is never reset (#3543)",
            retry_after_eviction,
        )
        .found_by(
            Expectation::of(CheckNotReset, "Workload/team/job-early-*")
                .with("admission_check", "budget"),
        )
        .on(&[BUNDLED], &[]),
        bug("4799", "A deactivated StatefulSet comes back and runs (#4799)", deactivated_server)
            .configured(queueing_pods)
            .found_by(
                Expectation::of(DeactivationLost, "Workload/team/statefulset-db-*")
                    .with("job", "StatefulSet/team/db"),
            )
            .on(&[BUNDLED], &[BRIDGE]),
        bug(
            "16043",
            "A StatefulSet that is scaled to zero frees its quota at once (#16043)",
            scaled_to_zero,
        )
        .configured(queueing_pods)
        .known_as("release-on-scale-to-zero")
        .found_by(
            Expectation::of(EarlyRelease, "Workload/team/statefulset-db-*")
                .with("freed_by.code", "hold"),
        )
        .on(&[TARGET], &[BUNDLED, BRIDGE]),
        bug("11654", "A pod group that lacks a pod is said to be ready (#11654)", half_a_group)
            .configured(|it| {
                queueing_pods(it)
                    .setting("waitForPodsReady", json!({"enable": true, "blockAdmission": false}))
            })
            .found_by(
                Expectation::of(PodsReadyWrong, "Workload/team/gang")
                    .with("says", true)
                    .with("ready", 1)
                    .with("wanted", 2),
            )
            .on(&[BUNDLED], &[]),
        bug(
            "group-ready",
            "A pod group is no longer ready once one of its pods has succeeded",
            one_pod_succeeds,
        )
        .configured(|it| it.setting("waitForPodsReady", json!({"timeout": "30m"})))
        .known_as("group-unready-once-a-pod-succeeds")
        .found_by(
            Expectation::of(PodsReadyWrong, "Workload/team/gang")
                .with("says", false)
                .with("some_succeeded", true),
        )
        .on(&[BRIDGE], &[]),
        bug("8445", "An edit of a deactivated Job activates it (#8445)", edited_while_deactivated)
            .found_by(
                Expectation::of(DeactivationLost, "Workload/team/job-late-*")
                    .with("job", "Job/team/late"),
            )
            .on(&[BUNDLED], &[]),
        bug(
            "flavor-release",
            "A manager that starts lets go of deleted flavors that queues still use",
            flavors_let_go,
        )
        .known_as("flavor-released-on-start")
        .found_by(Expectation::of(FlavorReleasedInUse, "ResourceFlavor/old-*"))
        .on(&[BRIDGE], &[]),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn queueing_pods(kueue: Kueue) -> Kueue {
    let system = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "kueue-system"]});
    kueue
        .setting("integrations.frameworks", json!(["batch/job", "pod", "statefulset"]))
        .setting("managedJobsNamespaceSelector", json!({"matchExpressions": [system]}))
}

async fn retry_after_eviction(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    lab.create("AdmissionCheck/budget", json!({"spec": {"controllerName": "example.com/budget"}}))
        .await?;
    activate_check(lab, "budget").await?;
    let spec = json!({"admissionChecks": ["budget"], "resourceGroups": quota(&[(FLAVOR, "3")])});
    add_queue(lab, "team", "checked", spec).await?;
    let (early, late) =
        (job("early", "checked", "3"), job("late", "checked", "3").workload_priority(URGENT));
    let has_quota = |job: &Job| job.workload().marked("QuotaReserved", "*");
    case.will_stop(&early).await?;
    case.submit(&early).await?;
    case.wait_for(&has_quota(&early)).await?;
    case.submit(&late).await?;
    case.wait_for(&late.workload().with("status.admissionChecks", json!([{}]))).await?;
    answer(case, &early, "Retry").await?;
    case.wait_for(&has_quota(&late)).await?;
    // A controller that is a step behind says the same again.
    answer(case, &early, "Retry").await
}

async fn deactivated_server(case: &Case<'_>) -> Result<()> {
    let server = case.lab().start_running(of_kind(job("db", QUEUE, "1"), &STATEFUL_SET)?).await?;
    case.deactivate(&server).await?;
    // For as long as it takes the pod to go, and another to come and get quota.
    for _ in 0..3 {
        case.watch_for(server.is_admitted().with("spec.active", true)).await?;
    }
    Ok(())
}

async fn scaled_to_zero(case: &Case<'_>) -> Result<()> {
    let server = of_kind(job("db", QUEUE, "1").pods(2), &STATEFUL_SET)?;
    let server = case.lab().start_running(server).await?;
    let gate = case.hold(&server).await?;
    case.will_stop(&server).await?;
    case.edit(&server, json!({"spec": {"replicas": 0}})).await?;
    gate.open_after(server.is_admitted().none()).await?;
    case.wait_for(&server.pod().none()).await.map(drop)
}

async fn half_a_group(case: &Case<'_>) -> Result<()> {
    let fast = json!({"kueue.x-k8s.io/pod-group-fast-admission": "true"});
    let gang =
        of_kind(job("gang", QUEUE, "1").pods(2).with("metadata.annotations", fast), &POD_GROUP)?;
    case.lab().objects.create_all(&gang.objects()[..1]).await?;
    case.wait_for(&gang.pod().with("status.phase", "Running")).await.map(drop)
}

async fn one_pod_succeeds(case: &Case<'_>) -> Result<()> {
    let gang =
        case.lab().start_running(of_kind(job("gang", QUEUE, "1").pods(2), &POD_GROUP)?).await?;
    case.wait_for(&gang.workload().marked("PodsReady", "*")).await?;
    case.exit(&gang, 0).await?;
    case.wait_for(&gang.workload().marked("PodsReady", "*").none()).await.map(drop)
}

async fn edited_while_deactivated(case: &Case<'_>) -> Result<()> {
    let late = job("late", QUEUE, "1").pods(9);
    offer(case, late.clone()).await?;
    case.deactivate(&late).await?;
    case.wait_for(&late.workload().marked("Evicted", "*")).await?;
    case.edit(&late, json!({"spec": {"parallelism": 2}})).await?;
    case.watch_for(late.is_admitted()).await
}

async fn flavors_let_go(case: &Case<'_>) -> Result<()> {
    let (lab, names) =
        (case.lab(), Vec::from_iter((0..DELETED_FLAVORS).map(|it| format!("old-{it}"))));
    let flavor = |name| Predicate::of(ObjectId::new("ResourceFlavor", "", name), "ResourceFlavor");
    for name in &names {
        add_flavor(lab, name, json!({})).await?;
        lab.create(
            &format!("ClusterQueue/{name}"),
            json!({"spec": {"resourceGroups": quota(&[(name, "1")])}}),
        )
        .await?;
    }
    lab.settle().await?;
    for name in &names {
        case.wait_for(&flavor(name).with("metadata.finalizers", json!(["*"]))).await?;
        lab.delete(&format!("ResourceFlavor/{name}")).await?;
    }
    lab.outlast_stale_views().await?;
    // A manager that has to wait for the lease has read the queues by then.
    Kueue::uninstall(lab).await?;
    Kueue::free_lease(lab).await?;
    Kueue::new(&case.bench.release.name).install(lab).await?;
    lab.outlast_stale_views().await?;
    let left = lab
        .api
        .list_stored("ResourceFlavor")
        .await?
        .iter()
        .filter(|it| it.is_terminating())
        .count();
    ensure!(
        left < DELETED_FLAVORS,
        "the manager won the race, and read every queue before its flavor"
    );
    Ok(())
}
