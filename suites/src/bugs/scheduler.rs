//! Bugs about whom the scheduler admits, whom it preempts and where it places them.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Kueue, Scenario,
    rules::{Case, FLAVOR, URGENT},
};
use queueproof_model::{config::TOPOLOGY_GATE, jobs::POD_GROUP};
use serde_json::json;

use super::bug;
use crate::{
    acts::*,
    queues::{RACK, add_flavor, add_queue, quota},
    releases::*,
};

const LATE: &str = "Workload/team/job-late-*";

pub(super) fn scenarios() -> Vec<Scenario> {
    let fair = |it: Kueue| it.setting("fairSharing.enable", true);
    [
        bug(
            "7301",
            "A preemptor is admitted ahead of a Job of higher priority (#7301)",
            sticky_preemptor,
        )
        .found_by(
            Expectation::of(AdmittedOutOfTurn, "Workload/team/job-minor-*").with("passed", LATE),
        )
        .on(&[BRIDGE], &[]),
        bug(
            "6925",
            "Two queues of weight 0 preempt each other for ever (#6925)",
            weightless_queues,
        )
        .configured(fair)
        .found_by(Expectation::of(PreemptionLoop, "Job/team/*"))
        // A Job may be evicted again before it has counted the pod that it has just made.
        .may_lead_to(
            Expectation::of(EarlyRelease, "Workload/team/*").with("freed_by.code", "eviction"),
        )
        .on(&[BUNDLED], &[]),
        bug(
            "6617",
            "A borrower whose share rounds to 0 keeps the lender's quota (#6617)",
            rounded_share,
        )
        .configured(fair)
        .found_by(Expectation::of(PreemptionOwed, LATE).with("right", "reclaim"))
        .on(&[BUNDLED], &[]),
        bug(
            "13616",
            "A full flavor is preferred to one that has room (#13616)",
            full_flavor_preferred,
        )
        .found_by(Expectation::of(FitsAndWaits, LATE).with("queue", "ClusterQueue/choosy"))
        .on(&[BRIDGE], &[]),
        bug(
            "7899",
            "A topology assignment ignores required node affinity (#7899)",
            ignored_affinity,
        )
        .configured(|it| it.gate(TOPOLOGY_GATE, true))
        .found_by(
            Expectation::of(UnsuitableDomain, "Workload/team/job-rack-*").with("why", "affinity"),
        )
        .found_by(
            Expectation::of(PodPinnedInVain, "Workload/team/job-rack-*").with("why", "affinity"),
        )
        .on(&[BUNDLED], &[BRIDGE]),
        bug("8709", "Work is not tried again when other pods free its nodes (#8709)", nodes_freed)
            .found_by(Expectation::of(FitsOnNodesAndWaits, LATE).with("flavor", "hosts"))
            .on(&[BRIDGE], &[]),
    ]
    .into_iter()
    .flatten()
    .collect()
}

async fn sticky_preemptor(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_member(case, "owner", "3", json!({"preemption": {"reclaimWithinCohort": "Any"}})).await?;
    add_member(case, "guest", "0", json!({})).await?;
    // Kueue waits for the pods of a group, so the preemption lasts for as long as they are held.
    let guest = lab.start_running(of_kind(job("guest", "guest", "3"), &POD_GROUP)?).await?;
    case.will_stop(&guest).await?;
    let hold = case.hold(&guest).await?;
    let (minor, late) =
        (job("minor", "owner", "3"), job("late", "owner", "3").workload_priority(URGENT));
    offer(case, minor.clone()).await?;
    hold.until_it_holds().await?;
    case.submit(&late).await?;
    for _ in 0..2 {
        case.watch_for(late.is_admitted()).await?;
    }
    hold.open().await?;
    case.watch_for(minor.runs_all_pods()).await
}

async fn weightless_queues(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    lab.create("Cohort/pool", json!({"spec": {"resourceGroups": quota(&[(FLAVOR, "4")])}})).await?;
    for name in ["left", "right"] {
        let spec =
            json!({"fairSharing": {"weight": "0"}, "preemption": {"reclaimWithinCohort": "Any"}});
        add_member(case, name, "0", spec).await?;
    }
    let jobs = [
        job("first", "left", "2").workload_priority(URGENT),
        job("second", "left", "2"),
        job("late", "right", "2"),
    ];
    for job in &jobs[..2] {
        case.will_stop(&lab.start_running(job.clone()).await?).await?;
    }
    // Of two equal shares the older Workload comes first, and timestamps are whole seconds.
    lab.outlast_stale_views().await?;
    case.will_stop(&jobs[2]).await?;
    case.submit(&jobs[2]).await?;
    case.watch_for(jobs[2].itself().marked("Complete", "*")).await?;
    // Nothing else ends the loop.
    lab.edit("ClusterQueue/right", json!({"spec": {"stopPolicy": "Hold"}})).await
}

async fn rounded_share(case: &Case<'_>) -> Result<()> {
    for name in ["owner", "guest"] {
        let spec =
            json!({"fairSharing": {"weight": "300"}, "preemption": {"reclaimWithinCohort": "Any"}});
        add_member(case, name, "3", spec).await?;
    }
    for name in ["one", "two", "three", "four"] {
        case.will_stop(&case.lab().start_running(job(name, "guest", "1")).await?).await?;
    }
    offer(case, job("late", "owner", "3")).await
}

async fn full_flavor_preferred(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_flavor(lab, "spot", json!({})).await?;
    lab.create("Cohort/root", json!({"spec": {"resourceGroups": quota(&[("spot", "2")])}})).await?;
    lab.create("Cohort/pool", json!({"spec": {"parentName": "root"}})).await?;
    add_member(case, "sibling", "2", json!({})).await?;
    let mut groups = quota(&[(FLAVOR, "2"), ("spot", "0")]);
    groups[0]["flavors"][0]["resources"][0]["borrowingLimit"] = json!("0");
    let fungibility = json!({"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "TryNextFlavor", "preference": "PreemptionOverBorrowing"});
    let spec = json!({
        "cohortName": "pool",
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "flavorFungibility": fungibility,
        "resourceGroups": groups,
    });
    add_queue(lab, "team", "choosy", spec).await?;
    lab.start_running(job("early", "choosy", "2")).await?;
    offer(case, job("late", "choosy", "2")).await
}

async fn ignored_affinity(case: &Case<'_>) -> Result<()> {
    add_placed_queue(case).await?;
    // Wherever Kueue likes to begin, one of the two may not go there.
    for rack in ["rack-1", "rack-2"] {
        let term = json!({"matchExpressions": [{"key": RACK, "operator": "In", "values": [rack]}]});
        let path = "spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution";
        let job = job(rack, "placed", "1").with(path, json!({"nodeSelectorTerms": [term]}));
        case.submit(&job).await?;
        case.wait_for(&job.pod().with(
            "status.conditions",
            json!([{"type": "PodScheduled", "reason": {"$not": "SchedulingGated"}}]),
        ))
        .await?;
    }
    Ok(())
}

async fn nodes_freed(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_placed_queue(case).await?;
    let filler =
        lab.start_running(job("filler", "", "200").pods(2).with("metadata.labels", ())).await?;
    let late = job("late", "placed", "100");
    offer(case, late.clone()).await?;
    case.watch_for(late.is_admitted()).await?;
    lab.end(&filler).await
}
