//! Is quota freed after the pods, or before? The cases of batch Jobs, for every other kind. Each
//! case runs for all kinds side by side, each in a namespace and a queue of its own.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Scenario,
    rules::{Case, PodHold, QUEUE, RuleLab, URGENT},
};
use queueproof_model::{
    jobs::{BATCH_JOB, CRON_JOB, DEPLOYMENT, Hold, JOB_SET, JobKind, PYTORCH_JOB, RAY_JOB},
    object::Object,
};
use serde_json::json;

use super::{install_operators, job_of, queueing_all, runnable, with_operators};
use crate::releases::*;

/// More would make the controllers of a small machine miss their bounds.
const KINDS_AT_ONCE: usize = 5;

pub(crate) fn scenarios() -> [Scenario; 3] {
    [BUNDLED, BRIDGE, TARGET].map(scenario)
}

fn scenario(release: &'static str) -> Scenario {
    let about = "The same for Pods, Deployments, StatefulSets, CronJobs, JobSets, Ray and Kubeflow's training jobs";
    with_operators(&format!("release-kinds-{release}"), about, &[release], async move |lab| {
        install_operators(lab).await?;
        let bench = &RuleLab::new(lab, &queueing_all(release), None, ReleaseRules).await?;
        let all = |_: &JobKind| true;
        for_each(bench, ("R1", "the job is preempted"), all, preempted).await?;
        for_each(bench, ("R2", "its Workload is deactivated"), all, deactivated).await?;
        for_each(bench, ("R3", "the job is deleted"), all, deleted).await?;
        // A pod that is deleted is stopped, whatever finalizers it has.
        let outlives_deletion = |it: &JobKind| it.hold != Hold::Gate;
        let rule = ("R4", "the job is deleted, and a finalizer keeps it");
        for_each(bench, rule, outlives_deletion, kept).await?;
        // The other kinds replace a pod that fails, or have only the one.
        let fails = |it: &JobKind| [&CRON_JOB, &JOB_SET, &RAY_JOB].contains(&it) || trains(it);
        for_each(bench, ("R5", "one pod fails, and the others are stopped"), fails, failed).await?;
        let rule = ("R5", "one pod fails, and by default the others are left running");
        for_each(bench, rule, trains, failed_and_left).await
    })
    .requires(&[ReleasedAfterPods, ReleaseRules])
}

fn trains(kind: &JobKind) -> bool {
    kind.group == PYTORCH_JOB.group
}

async fn for_each(
    bench: &RuleLab<'_>,
    (rule, about): (&str, &str),
    applies: impl Fn(&JobKind) -> bool,
    story: impl AsyncFn(&Case, Job) -> Result<()>,
) -> Result<()> {
    let of_kind = async |shared: &Case, kind: &JobKind| {
        let name = format!("{}-{}", shared.namespace, kind.title.to_lowercase());
        let case = bench.new_case(&name).await?;
        if *kind == DEPLOYMENT {
            // Or its next pod may get the quota, before Kueue has looked at the rival again.
            let strict = json!({"spec": {"queueingStrategy": "StrictFIFO"}});
            bench.lab.edit(&format!("ClusterQueue/{name}"), strict).await?;
        }
        story(&case, job_of(kind, &name, "job", QUEUE)).await
    };
    let kinds = runnable().filter(|it| **it != BATCH_JOB && applies(it));
    let all = async |case: &Case| {
        stream::iter(kinds)
            .map(Ok)
            .try_for_each_concurrent(KINDS_AT_ONCE, |it| of_kind(case, it))
            .await
    };
    bench.case(rule, about, all).await
}

/// Starts the job and holds its pods. Returns a rival that waits for its quota.
async fn start<'a>(case: &'a Case<'a>, job: &Job) -> Result<(PodHold<'a>, Job)> {
    let rival = case.competing_job();
    case.run(job.clone()).await?;
    case.submit(&rival).await?;
    let waiting = case.see(rival.workload()).await?;
    // Kueue orders by whole seconds, and the rival must be ahead of a pod that is made again.
    let made: Timestamp = waiting.text("metadata.creationTimestamp").parse()?;
    let is_older = async || {
        ensure!(made + SignedDuration::from_secs(1) < Timestamp::now(), "it dates from {made}");
        Ok(())
    };
    case.lab().session.until("the rival to be a second old", is_older).await?;
    Ok((case.hold(job).await?, rival))
}

/// Gives Kueue its chance to start the rival too early, and then lets the job's pods end.
async fn hand_over(case: &Case<'_>, gate: PodHold<'_>, job: &Job, rival: &Job) -> Result<()> {
    gate.open_after(rival.runs_all_pods()).await?;
    case.see(job.pod().with("status.phase", "Running").none()).await?;
    case.see_running(rival).await
}

async fn preempted(case: &Case<'_>, job: Job) -> Result<()> {
    let (job, urgent) = (case.run(job).await?, case.competing_job().workload_priority(URGENT));
    let gate = case.hold(&job).await?;
    case.will_stop(&job).await?;
    case.shows("release-on-eviction").await?;
    case.expect([job.workload().marked("Evicted", "Preempted"), urgent.is_admitted()]).await?;
    case.submit(&urgent).await?;
    hand_over(case, gate, &job, &urgent).await?;
    // It would wait through all the other cases, and slow them down.
    case.delete(&job).await
}

async fn deactivated(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-on-deactivation").await?;
    case.deactivate(&job).await?;
    hand_over(case, gate, &job, &rival).await
}

async fn deleted(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-on-deletion").await?;
    case.delete(&job).await?;
    hand_over(case, gate, &job, &rival).await
}

async fn kept(case: &Case<'_>, job: Job) -> Result<()> {
    let job = job.with("metadata.finalizers", json!(["example.com/audit"]));
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-while-job-is-deleted").await?;
    case.delete(&job).await?;
    case.watch_for(rival.runs_all_pods()).await?;
    case.edit(&job, json!({"metadata": {"finalizers": null}})).await?;
    hand_over(case, gate, &job, &rival).await
}

async fn failed(case: &Case<'_>, job: Job) -> Result<()> {
    let job = match JobKind::of(&job.0).is_some_and(trains) {
        true => job.with("spec.runPolicy.cleanPodPolicy", "Running"),
        false => job,
    };
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-on-end").await?;
    case.expect([job.workload().marked("Finished", "Failed"), rival.is_admitted()]).await?;
    case.exit(&job, 1).await?;
    hand_over(case, gate, &job, &rival).await
}

/// The case ends only once the judge has waited its bound for someone to stop those pods.
async fn failed_and_left(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = start(case, &job).await?;
    gate.open().await?;
    case.shows("training-pods-left-running").await?;
    case.exit(&job, 1).await?;
    case.see(job.workload().marked("Finished", "Failed")).await?;
    case.see_running(&rival).await
}
