//! Bugs about queues, flavors and plain Jobs.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Job, Kueue, Scenario,
    rules::{Case, FLAVOR, Predicate, QUEUE},
};
use queueproof_model::object::ObjectId;
use serde_json::{Value, json};

use super::bug;
use crate::{
    acts::{job, offer},
    queues::{RACK, REGION, ZONE, add_flavor, add_queue, quota},
    releases::*,
};

const WORKLOAD: &str = "Workload/team/job-late-*";

pub(super) fn scenarios() -> Vec<Scenario> {
    [
        bug("a1", "A deleted ClusterQueue still lends its quota (#5985)", deleted_lender)
            .found_by(
                Expectation::of(OverQuota, WORKLOAD)
                    .with("shortage.node", "Cohort/pair")
                    .with("shortage.used", 8)
                    .with("shortage.limit", 0),
            )
            .on(&[BUNDLED], &[BRIDGE]),
        bug("a9", "A selector key of another flavor blocks admission (#12449)", foreign_key)
            .found_by(
                Expectation::of(FitsAndWaits, WORKLOAD)
                    .with("queue", "ClusterQueue/two")
                    .with("said", "*node affinity*"),
            )
            .on(&[BUNDLED, BRIDGE], &[NEXT]),
        bug(
            "a10",
            "Editing a flavor does not retry the Workloads that wait (#13670)",
            taint_removed,
        )
        .found_by(
            Expectation::of(FitsAndWaits, WORKLOAD)
                .with("queue", "ClusterQueue/tainted")
                .with("said", "*untolerated taint*"),
        )
        .on(&[BUNDLED, BRIDGE], &[NEXT]),
        bug("a11", "A terminating ClusterQueue reports a stale status (#13680)", terminating_queue)
            .found_by(
                Expectation::of(WrongCount, "ClusterQueue/team")
                    .with("counter", "status.reservingWorkloads")
                    .with("claimed", 2)
                    .with("actual", 1),
            )
            .on(&[BUNDLED, BRIDGE], &[NEXT]),
        bug(
            "a13",
            "A topology flavor that is made again forgets its usage (#13606)",
            flavor_made_again,
        )
        .found_by(
            Expectation::of(DomainOverfull, WORKLOAD)
                .with("resource", "cpu")
                .with("assigned", 400)
                .with("capacity", 256),
        )
        .may_lead_to(Expectation::of(PodPinnedInVain, WORKLOAD).with("why", "room"))
        .on(&[BRIDGE], &[NEXT]),
        bug(
            "a14",
            "A Job in an excluded namespace is suspended for good (#13375)",
            excluded_namespace,
        )
        .configured(|kueue| {
            kueue.setting(
                "managedJobsNamespaceSelector",
                json!({"matchLabels": {"kubernetes.io/metadata.name": "team"}}),
            )
        })
        .found_by(Expectation::of(SuspendedOutsideScope, "Job/outside/late"))
        .on(&[BRIDGE], &[NEXT]),
        bug("a15", "A Job that lists a variable twice gets no Workload (#7425)", repeated_variable)
            .found_by(Expectation::of(WorkloadMissing, "Job/team/late"))
            .on(&[BUNDLED], &[BRIDGE]),
        bug(
            "b3",
            "A Job that is being deleted loses its quota too soon (#12820)",
            kept_by_a_finalizer,
        )
        .known_as("release-while-job-is-deleted")
        .found_by(
            Expectation::of(EarlyRelease, "Workload/team/job-kept-*")
                .with("pods", "running")
                .with("kind", "Job")
                .with("job", "being-deleted"),
        )
        .on(&[BRIDGE, NEXT], &[BUNDLED, TARGET]),
        bug("5629", "A manager that starts again admits deactivated Workloads (#5629)", restarted)
            .found_by(Expectation::of(DeactivatedGotQuota, WORKLOAD))
            .may_lead_to(
                Expectation::of(PodBeforeAdmission, "Job/team/late").with("circumstance", ()),
            )
            .on(&[BUNDLED], &[BRIDGE]),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn selecting(job: Job, selector: Value) -> Job {
    job.with("spec.template.spec.nodeSelector", selector)
}

async fn until_gone(case: &Case<'_>, queue: &str) -> Result<()> {
    case.wait_for(&Predicate::of(ObjectId::new("ClusterQueue", "", queue), "ClusterQueue").none())
        .await
        .map(drop)
}

async fn deleted_lender(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    for (name, cpu) in [("lender", "8"), ("borrower", "0")] {
        add_queue(
            lab,
            "team",
            name,
            json!({"cohortName": "pair", "resourceGroups": quota(&[(FLAVOR, cpu)])}),
        )
        .await?;
    }
    lab.end(&lab.start_running(job("early", "borrower", "8")).await?).await?;
    // Any later write to the borrower, even of its status, would mend the Cohort's total.
    lab.settle().await?;
    lab.delete("ClusterQueue/lender").await?;
    until_gone(case, "lender").await?;
    lab.outlast_stale_views().await?;
    offer(case, job("late", "borrower", "8")).await
}

async fn foreign_key(case: &Case<'_>) -> Result<()> {
    add_flavor(
        case.lab(),
        "american",
        json!({"nodeLabels": {REGION: "america", ZONE: "america-1"}}),
    )
    .await?;
    add_queue(
        case.lab(),
        "team",
        "two",
        json!({"resourceGroups": quota(&[(FLAVOR, "4"), ("american", "4")])}),
    )
    .await?;
    case.lab().start_running(job("early", "two", "1")).await?;
    offer(case, selecting(job("late", "two", "1"), json!({REGION: "europe", ZONE: "europe-1"})))
        .await
}

async fn taint_removed(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_flavor(lab, "spot", json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}))
        .await?;
    add_queue(lab, "team", "tainted", json!({"resourceGroups": quota(&[("spot", "4")])})).await?;
    lab.outlast_stale_views().await?;
    offer(case, job("late", "tainted", "1")).await?;
    // By now no retry that the new queue has set off is still to come.
    case.watch_for(job("late", "", "").is_admitted()).await?;
    lab.edit("ResourceFlavor/spot", json!({"spec": {"nodeTaints": null}})).await
}

async fn terminating_queue(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    let first = lab.start_running(job("first", QUEUE, "1")).await?;
    lab.start_running(job("second", QUEUE, "1")).await?;
    lab.settle().await?;
    lab.delete("ClusterQueue/team").await?;
    lab.end(&first).await
}

async fn flavor_made_again(case: &Case<'_>) -> Result<()> {
    let (lab, flavor) =
        (case.lab(), json!({"nodeLabels": {RACK: "rack-1"}, "topologyName": "hosts"}));
    lab.create(
        "Topology/hosts",
        json!({"spec": {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}}),
    )
    .await?;
    add_flavor(lab, "rack", flavor.clone()).await?;
    add_queue(lab, "team", "rack", json!({"resourceGroups": quota(&[("rack", "1000")])})).await?;
    lab.start_running(job("early", "rack", "200")).await?;
    lab.lose("ResourceFlavor/rack").await?;
    lab.outlast_stale_views().await?;
    add_flavor(lab, "rack", flavor).await?;
    lab.outlast_stale_views().await?;
    offer(case, job("late", "rack", "200")).await
}

async fn excluded_namespace(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    lab.start_running(job("early", QUEUE, "1")).await?;
    Kueue::widen_job_webhook(lab).await?;
    lab.create("Namespace/outside", json!({})).await?;
    lab.create("LocalQueue/outside/default", json!({"spec": {"clusterQueue": "team"}})).await?;
    lab.outlast_stale_views().await?;
    case.submit(&Job::new("outside", "late", "", "1").with("metadata.labels", ())).await
}

async fn repeated_variable(case: &Case<'_>) -> Result<()> {
    case.lab().start_running(job("early", QUEUE, "1")).await?;
    case.submit(&job("late", QUEUE, "1").env("MODE", "slow").env("MODE", "fast")).await
}

async fn kept_by_a_finalizer(case: &Case<'_>) -> Result<()> {
    let kept = job("kept", QUEUE, "4").with("metadata.finalizers", json!(["example.com/audit"]));
    let (kept, late) = (case.lab().start_running(kept).await?, job("late", QUEUE, "4"));
    offer(case, late.clone()).await?;
    case.delete(&kept).await?;
    case.watch_for(late.runs_all_pods()).await?;
    // The pod goes first, so that what follows is no second early release.
    case.delete_pods(&kept).await?;
    case.wait_for(&kept.pod().with("status.phase", "Running").none()).await?;
    case.edit(&kept, json!({"metadata": {"finalizers": null}})).await?;
    case.wait_for(&late.runs_all_pods()).await.map(drop)
}

async fn restarted(case: &Case<'_>) -> Result<()> {
    let (early, late) =
        (case.lab().start_running(job("early", QUEUE, "4")).await?, job("late", QUEUE, "1"));
    offer(case, late.clone()).await?;
    case.deactivate(&late).await?;
    case.lab().settle().await?;
    case.lab().end(&early).await?;
    case.lab().restart_manager(&case.bench.release.name).await?;
    case.watch_for(late.workload().marked("QuotaReserved", "*")).await
}
