//! Kueue makes each kind of decision once, so that every check of the scheduler has its chance.

use anyhow::Result;
use queueproof_judge::Check;
use queueproof_lab::{
    Job, Kueue, Lab, Needs, Scenario,
    rules::{Case, FLAVOR, Predicate, QUEUE, RuleLab, URGENT},
};
use queueproof_model::config::TOPOLOGY_GATE;
use serde_json::json;

use crate::{
    acts::{HOST, add_member, add_placed_queue, answer, job},
    queues::{activate_check, add_flavor, add_queue, quota},
    releases::*,
};

const CREDITS: &str = "example.com/credits";
const CARD: &str = "example.com/card";

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    [BUNDLED, BRIDGE, TARGET].into_iter().map(|release| {
        let about = "Kueue orders, preempts, places, checks and times its work as its policies say";
        Scenario::new(&format!("scheduler-{release}"), about, &[release], async move |lab| {
            story(lab, release).await
        })
        .needs(Needs::RealSubjects)
        .requires(&[
            Check::AdmittedInOrder,
            Check::PreemptionIsJust,
            Check::PreemptsInTime,
            Check::MakesProgress,
            Check::RightFlavor,
            Check::TopologyHolds,
            Check::ChecksTakeEffect,
            Check::TimersFire,
            Check::DeactivationHolds,
        ])
    })
}

async fn story(lab: &Lab, release: &str) -> Result<()> {
    let requeuing = json!({"backoffLimitCount": 1, "backoffBaseSeconds": 5});
    let mut pods_ready =
        json!({"timeout": "15s", "blockAdmission": false, "requeuingStrategy": requeuing});
    if lab.releases.build(release)?.subject.release.api.config == "v1beta1" {
        pods_ready["enable"] = json!(true);
    }
    let transformation = json!({"input": CARD, "strategy": "Replace", "outputs": {CREDITS: "5"}});
    let kueue = Kueue::new(release)
        .gate(TOPOLOGY_GATE, true)
        .setting("waitForPodsReady", pods_ready)
        .setting("resources.transformations", json!([transformation]));
    let bench = RuleLab::new(lab, &kueue, None, Check::AdmissionRules).await?;
    let case = &bench.new_case("team").await?;
    lab.step("make decisions, each in a queue of its own").await?;
    futures::try_join!(
        order(case),
        reclaim(case),
        flavors(case),
        topology(case),
        checks(case),
        timers(case)
    )?;
    lab.settle().await
}

/// Kueue 0.12.2 may never say that it waits, if its write of `PodsReady` gets in the way.
async fn enqueue(case: &Case<'_>, job: &Job) -> Result<()> {
    case.submit(job).await?;
    case.wait_for(&job.workload()).await.map(drop)
}

async fn order(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_queue(lab, "team", "plain", json!({"resourceGroups": quota(&[(FLAVOR, "2")])})).await?;
    let first = lab.start_running(job("first", "plain", "2")).await?;
    let (minor, major) =
        (job("minor", "plain", "2"), job("major", "plain", "2").workload_priority(URGENT));
    for job in [&minor, &major] {
        enqueue(case, job).await?;
    }
    for _ in 0..2 {
        case.watch_for(minor.is_admitted()).await?;
    }
    lab.end(&first).await?;
    lab.jobs.until_running(&major).await
}

async fn reclaim(case: &Case<'_>) -> Result<()> {
    add_member(case, "owner", "2", json!({"preemption": {"reclaimWithinCohort": "Any"}})).await?;
    add_member(case, "guest", "1", json!({})).await?;
    for name in ["guest-1", "guest-2", "guest-3"] {
        case.will_stop(&case.lab().start_running(job(name, "guest", "1")).await?).await?;
    }
    case.lab().start_running(job("owner", "owner", "2")).await.map(drop)
}

async fn flavors(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_flavor(lab, "spot", json!({})).await?;
    add_queue(
        lab,
        "team",
        "two",
        json!({"resourceGroups": quota(&[(FLAVOR, "2"), ("spot", "3")])}),
    )
    .await?;
    lab.start_running(job("on-first", "two", "2")).await?;
    let least = json!({"kueue.x-k8s.io/job-min-parallelism": "2"});
    let partly = job("partly", "two", "1").pods(5).with("metadata.annotations", least);
    case.submit(&partly).await?;
    case.wait_for(&partly.pod().with("status.phase", "Running").exactly(3)).await.map(drop)
}

async fn topology(case: &Case<'_>) -> Result<()> {
    add_placed_queue(case).await?;
    let on_one_node = json!({"kueue.x-k8s.io/podset-required-topology": HOST});
    let placed = |name| {
        job(name, "placed", "100")
            .pods(2)
            .with("spec.template.metadata.annotations", on_one_node.clone())
    };
    let lab = case.lab();
    let first = lab.start_running(placed("placed-1")).await?;
    lab.start_running(placed("placed-2")).await?;
    let third = placed("placed-3");
    enqueue(case, &third).await?;
    lab.end(&first).await?;
    lab.jobs.until_running(&third).await
}

async fn checks(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    lab.create("AdmissionCheck/budget", json!({"spec": {"controllerName": "example.com/budget"}}))
        .await?;
    activate_check(lab, "budget").await?;
    let strategy = json!({"admissionChecks": [{"name": "budget"}]});
    add_queue(
        lab,
        "team",
        "checked",
        json!({"admissionChecksStrategy": strategy, "resourceGroups": quota(&[(FLAVOR, "1")])}),
    )
    .await?;
    let checked = job("checked", "checked", "1");
    case.will_stop(&checked).await?;
    case.submit(&checked).await?;
    for state in ["Retry", "Rejected"] {
        let is_asked = checked
            .workload()
            .marked("QuotaReserved", "*")
            .with("status.admissionChecks", json!([{"state": "Pending"}]));
        let is_evicted = json!([{"type": "Evicted", "status": "True"}]);
        case.wait_for(&is_asked).await?;
        case.wait_for(&checked.workload().with("status.conditions", is_evicted).none()).await?;
        answer(case, &checked, state).await?;
        case.wait_for(&checked.workload().with("status.conditions", json!([{"type": "Evicted"}])))
            .await?;
    }
    case.wait_for(&is_deactivated(&checked)).await.map(drop)
}

fn is_deactivated(job: &Job) -> Predicate {
    job.workload().with("spec.active", false)
}

async fn timers(case: &Case<'_>) -> Result<()> {
    let resources = [("cpu", "1"), ("memory", "1Gi"), (CREDITS, "10")]
        .map(|(name, it)| json!({"name": name, "nominalQuota": it}));
    let group = json!({"coveredResources": ["cpu", "memory", CREDITS], "flavors": [{"name": FLAVOR, "resources": resources}]});
    add_queue(case.lab(), "team", "paid", json!({"resourceGroups": [group]})).await?;
    // No node has such a card, so its pod never gets ready.
    let mut unready = job("unready", "paid", "1");
    unready.0["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({CARD: "2"});
    let mut brief = job("brief", QUEUE, "1");
    brief.0["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = json!("8");
    for job in [&unready, &brief] {
        case.will_stop(job).await?;
        case.submit(job).await?;
    }
    case.wait_for(&is_deactivated(&brief)).await?;
    case.wait_for(&unready.workload().with("status.requeueState.count", 1)).await?;
    case.wait_for(&is_deactivated(&unready)).await.map(drop)
}
