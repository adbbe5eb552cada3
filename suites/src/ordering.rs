//! Is quota freed after the pods, or before? The same cases for batch Jobs and for Kubeflow's
//! applications. Kueue promises neither, so most of them show a known deviation and its size.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, QUEUE, RuleLab, URGENT},
};
use serde_json::json;

use crate::{releases::*, spark_jobs::application};

/// Makes a job of three pods and 3 CPU.
type JobMaker = fn(&Case, &str) -> Job;

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    [BUNDLED].into_iter().chain(WITH_SPARK).map(of_jobs).chain(WITH_SPARK.map(of_kubeflow))
}

fn of_jobs(release: &'static str) -> Scenario {
    let about = "When the quota of a Job that is preempted, deactivated, deleted or fails is freed";
    Scenario::new(&format!("release-job-{release}"), about, &[release], async move |lab| {
        let bench = RuleLab::new(lab, &Kueue::new(release), None, ReleaseRules).await?;
        all_cases(&bench, |case, name| Job::new(&case.namespace, name, QUEUE, "1").pods(3)).await
    })
    .needs(Needs::RealSubjects)
    .requires(&[ReleasedAfterPods, ReleaseRules])
}

fn of_kubeflow(release: &'static str) -> Scenario {
    let about = "The same for an application of Kubeflow's Spark Operator";
    Scenario::new(
        &format!("release-kubeflow-{release}"),
        about,
        &[release, KUBEFLOW],
        async move |lab| {
            let kueue = Kueue::new(release).queueing_spark();
            let bench = RuleLab::new(lab, &kueue, Some(KUBEFLOW), ReleaseRules).await?;
            bench
                .case(
                    "A11",
                    "a preempted application is admitted again, and starts over",
                    comes_back,
                )
                .await?;
            all_cases(&bench, application).await
        },
    )
    .needs(Needs::RealSubjects)
    .requires(&[ReleasedAfterPods, ReleaseRules])
}

async fn all_cases(bench: &RuleLab<'_>, make: JobMaker) -> Result<()> {
    bench.case("R1", "the job is preempted", async |case| preempted(case, make).await).await?;
    bench
        .case("R2", "its Workload is deactivated", async |case| deactivated(case, make).await)
        .await?;
    bench.case("R3", "the job is deleted", async |case| deleted(case, make).await).await?;
    bench
        .case("R4", "the job is deleted, and a finalizer keeps it", async |case| {
            kept(case, make).await
        })
        .await?;
    bench
        .case("R5", "one pod fails, and the others are stopped", async |case| {
            failed(case, make).await
        })
        .await
}

/// Starts a job, and a rival that waits for its quota.
async fn start_with_competitor(case: &Case<'_>, job: Job) -> Result<(Job, Job)> {
    let (job, competing_job) = (case.run(job).await?, case.competing_job());
    case.submit(&competing_job).await?;
    case.see(competing_job.workload()).await?;
    Ok((job, competing_job))
}

async fn preempted(case: &Case<'_>, make: JobMaker) -> Result<()> {
    let (victim, urgent) =
        (case.run(make(case, "victim")).await?, case.competing_job().workload_priority(URGENT));
    let gate = case.hold(&victim).await?;
    case.will_stop(&victim).await?;
    case.shows("release-on-eviction").await?;
    case.expect([
        victim.workload().marked("Evicted", "Preempted"),
        victim.itself().with("spec.suspend", true),
        urgent.is_admitted(),
    ])
    .await?;
    case.submit(&urgent).await?;
    gate.open_after(urgent.runs_all_pods()).await?;
    case.see(victim.pod().none()).await?;
    case.see_running(&urgent).await
}

async fn deactivated(case: &Case<'_>, make: JobMaker) -> Result<()> {
    let (job, competing_job) = start_with_competitor(case, make(case, "paused")).await?;
    let gate = case.hold(&job).await?;
    case.shows("release-on-deactivation").await?;
    case.deactivate(&job).await?;
    gate.open_after(competing_job.runs_all_pods()).await?;
    case.see(job.pod().none()).await?;
    case.see_running(&competing_job).await
}

async fn deleted(case: &Case<'_>, make: JobMaker) -> Result<()> {
    let (job, competing_job) = start_with_competitor(case, make(case, "doomed")).await?;
    let gate = case.hold(&job).await?;
    case.shows("release-on-deletion").await?;
    case.delete(&job).await?;
    gate.open_after(competing_job.runs_all_pods()).await?;
    case.see(job.pod().none()).await?;
    case.see_running(&competing_job).await
}

async fn kept(case: &Case<'_>, make: JobMaker) -> Result<()> {
    let job = make(case, "kept").with("metadata.finalizers", json!(["example.com/audit"]));
    let (job, competing_job) = start_with_competitor(case, job).await?;
    let gate = case.hold(&job).await?;
    case.shows("release-while-job-is-deleted").await?;
    case.delete(&job).await?;
    case.watch_for(competing_job.runs_all_pods()).await?;
    case.edit(&job, json!({"metadata": {"finalizers": null}})).await?;
    gate.open_after(competing_job.runs_all_pods()).await?;
    case.see(job.pod().none()).await?;
    case.see_running(&competing_job).await
}

/// A Job is not failed until its last pod has ended, so this is the one case that Kueue gets right.
async fn failed(case: &Case<'_>, make: JobMaker) -> Result<()> {
    let (job, competing_job) = start_with_competitor(case, make(case, "failing")).await?;
    let gate = case.hold(&job).await?;
    if case.bench.operator.is_some() {
        case.shows("spark-release-on-end").await?;
    }
    case.expect([job.workload().marked("Finished", "Failed"), competing_job.is_admitted()]).await?;
    case.exit(&job, 1).await?;
    gate.open_after(competing_job.runs_all_pods()).await?;
    case.see(job.pod().with("status.phase", "Running").none()).await?;
    case.see_running(&competing_job).await
}

async fn comes_back(case: &Case<'_>) -> Result<()> {
    let (victim, urgent) = (
        case.run(application(case, "victim")).await?,
        case.competing_job().workload_priority(URGENT),
    );
    let (before, workload) = (case.see(victim.itself()).await?, case.see(victim.workload()).await?);
    let gate = case.hold(&victim).await?;
    case.will_stop(&victim).await?;
    case.shows("release-on-eviction").await?;
    case.never([victim.workload().without("metadata.uid", workload["metadata"]["uid"].clone())])
        .await?;
    case.expect([
        victim.workload().marked("Evicted", "Preempted"),
        victim.itself().with("spec.suspend", true),
        victim.is(json!({"$not": "RUNNING"})),
        victim.workload().with("status.admission", ()),
    ])
    .await?;
    case.submit(&urgent).await?;
    gate.open_after(urgent.runs_all_pods()).await?;
    case.see_running(&urgent).await?;
    case.exit(&urgent, 0).await?;
    case.see(
        victim
            .is("RUNNING")
            .without("status.submissionID", before["status"]["submissionID"].clone()),
    )
    .await?;
    case.see_running(&victim).await
}
