//! Is quota freed after the pods, or before? The same cases for batch Jobs and for Kubeflow's
//! applications. Kueue promises neither, so most of them show a known deviation and its size.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, PodHold, QUEUE},
};
use queueproof_model::{
    jobs::{self, BATCH_JOB},
    object::Object,
};
use serde_json::json;

use crate::{cases::Cases, releases::*, spark_jobs::application};

pub(crate) const PREEMPTED: &str = "the job is preempted";
pub(crate) const DEACTIVATED: &str = "its Workload is deactivated";
pub(crate) const DELETED: &str = "the job is deleted";
pub(crate) const KEPT: &str = "the job is deleted, and a finalizer keeps it";
pub(crate) const FAILED: &str = "one pod fails, and the others are stopped";

/// Makes a job of three pods and 3 CPU.
type JobMaker = fn(&Case, &str) -> Job;

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    [BUNDLED].into_iter().chain(WITH_SPARK).map(of_jobs).chain(WITH_SPARK.map(of_kubeflow))
}

fn of_jobs(release: &'static str) -> Scenario {
    let about = "When the quota of a Job that is preempted, deactivated, deleted or fails is freed";
    let cases = Cases::new(Kueue::new(release), None, ReleaseRules);
    let make: JobMaker = |case, name| Job::new(&case.namespace, name, QUEUE, "1").pods(3);
    with_all_cases(cases, make, &format!("release-job-{release}"), about)
}

fn of_kubeflow(release: &'static str) -> Scenario {
    let about = "The same for an application of Kubeflow's Spark Operator";
    let cases = Cases::new(Kueue::new(release).queueing_spark(), Some(KUBEFLOW), ReleaseRules)
        .case("A11", "a preempted application is admitted again, and starts over", comes_back);
    with_all_cases(cases, application, &format!("release-kubeflow-{release}"), about)
}

fn with_all_cases(cases: Cases, make: JobMaker, name: &str, about: &str) -> Scenario {
    cases
        .case("R1", PREEMPTED, async move |case| preempted(case, make(case, "victim")).await)
        .case("R2", DEACTIVATED, async move |case| deactivated(case, make(case, "paused")).await)
        .case("R3", DELETED, async move |case| deleted(case, make(case, "doomed")).await)
        .case("R4", KEPT, async move |case| kept(case, make(case, "kept")).await)
        .case("R5", FAILED, async move |case| failed(case, make(case, "failing")).await)
        .scenario(name, about)
        .needs(Needs::RealSubjects)
        .requires(&[ReleasedAfterPods, ReleaseRules])
}

/// Starts the job and holds its pods. Returns a rival that waits for its quota.
pub(crate) async fn start<'a>(case: &'a Case<'a>, job: &Job) -> Result<(PodHold<'a>, Job)> {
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

/// Whether it is a batch Job or a Spark application. Of those more is claimed than of the other
/// kinds: that `spec.suspend` stops them, and that no pod at all is left then.
fn is_batch_or_spark(job: &Job) -> bool {
    BATCH_JOB.is_kind_of(&job.0) || jobs::is_spark(&job.0)
}

/// Gives Kueue its chance to start the rival too early, and then lets the job's pods end.
async fn hand_over(case: &Case<'_>, gate: PodHold<'_>, job: &Job, rival: &Job) -> Result<()> {
    gate.open_after(rival.runs_all_pods()).await?;
    let pods = if is_batch_or_spark(job) { job.pod() } else { job.running_pod() };
    case.see(pods.none()).await?;
    case.see_running(rival).await
}

pub(crate) async fn preempted(case: &Case<'_>, job: Job) -> Result<()> {
    let (job, urgent) = (case.run(job).await?, case.urgent_job());
    let gate = case.hold(&job).await?;
    case.will_stop(&job).await?;
    case.shows("release-on-eviction").await?;
    let evicted = job.workload().marked("Evicted", "Preempted");
    let suspended = is_batch_or_spark(&job).then(|| job.itself().with("spec.suspend", true));
    case.expect([evicted].into_iter().chain(suspended).chain([urgent.is_admitted()])).await?;
    case.submit(&urgent).await?;
    hand_over(case, gate, &job, &urgent).await
}

pub(crate) async fn deactivated(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-on-deactivation").await?;
    case.deactivate(&job).await?;
    hand_over(case, gate, &job, &rival).await
}

pub(crate) async fn deleted(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-on-deletion").await?;
    case.delete(&job).await?;
    hand_over(case, gate, &job, &rival).await
}

pub(crate) async fn kept(case: &Case<'_>, job: Job) -> Result<()> {
    let job = job.with("metadata.finalizers", json!(["example.com/audit"]));
    let (gate, rival) = start(case, &job).await?;
    case.shows("release-while-job-is-deleted").await?;
    case.delete(&job).await?;
    case.watch_for(rival.runs_all_pods()).await?;
    case.edit(&job, json!({"metadata": {"finalizers": null}})).await?;
    hand_over(case, gate, &job, &rival).await
}

pub(crate) async fn failed(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = start(case, &job).await?;
    // A Job is not failed until its last pod has ended, so this is the one case that Kueue gets right.
    if !BATCH_JOB.is_kind_of(&job.0) {
        let is_spark = jobs::is_spark(&job.0);
        case.shows(if is_spark { "spark-release-on-end" } else { "release-on-end" }).await?;
    }
    case.expect([job.workload().marked("Finished", "Failed"), rival.is_admitted()]).await?;
    case.exit(&job, 1).await?;
    gate.open_after(rival.runs_all_pods()).await?;
    case.see(job.running_pod().none()).await?;
    case.see_running(&rival).await
}

async fn comes_back(case: &Case<'_>) -> Result<()> {
    let (victim, urgent) = (case.run(application(case, "victim")).await?, case.urgent_job());
    let (before, workload) = (case.see(victim.itself()).await?, case.see(victim.workload()).await?);
    let gate = case.hold(&victim).await?;
    case.will_stop(&victim).await?;
    case.shows("release-on-eviction").await?;
    case.never([victim.workload().without("metadata.uid", workload.uid())]).await?;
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
    let submission = before.at("status.submissionID").clone();
    case.see(victim.is("RUNNING").without("status.submissionID", submission)).await?;
    case.see_running(&victim).await
}
