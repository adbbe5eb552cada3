//! What becomes of the quota when something goes wrong with an application.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, QUEUE, URGENT},
};
use queueproof_model::{object::QUEUE_LABEL, release::Trait};
use serde_json::json;

use crate::{
    cases::Cases,
    releases::KUBEFLOW,
    spark_jobs::{application, resubmitted},
};

pub(super) fn scenario(release: &'static str) -> Scenario {
    let about =
        "A failed spark-submit, a lost label, uncounted executors, and executors that never start";
    Cases::new(Kueue::new(release).queueing_spark(), Some(KUBEFLOW), AdmissionRules)
        .case("A12", "spark-submit fails once", submission_fails)
        .case("A15", "the queue label is taken off while it runs", label_removed)
        .case("A16", "one with no spec.executor.instances is evicted", instances_unset)
        .case("A13", "its executors never start", async move |it| never_ready(it, release).await)
        .scenario(&format!("spark-kubeflow-mishaps-{release}"), about)
        .needs(Needs::RealSubjects)
        .requires(&[AdmissionRules, QuotaReturned])
}

async fn submission_fails(case: &Case<'_>) -> Result<()> {
    let job = resubmitted(case, "retried");
    case.shows("spark-retry-outside-quota").await?;
    let ban = case.forbid("CREATE", "pods").await?;
    case.submit(&job).await?;
    case.see(job.is("SUBMISSION_FAILED")).await?;
    ban.lift().await?;
    case.see_running(&job).await?;
    case.exit(&job, 0).await?;
    case.see(job.is("COMPLETED")).await.map(drop)
}

async fn label_removed(case: &Case<'_>) -> Result<()> {
    let (job, deviation) = (case.run(application(case, "slippery")).await?, "spark-label-removal");
    let refusal = (!case.release_has(deviation)).then_some("*queue-name*");
    case.shows(deviation).await?;
    case.try_to_edit(&job, json!({"metadata": {"labels": {QUEUE_LABEL: null}}}), refusal).await?;
    case.exit(&job, 0).await?;
    case.see(job.is("COMPLETED")).await.map(drop)
}

async fn instances_unset(case: &Case<'_>) -> Result<()> {
    // Without the property, the operator's webhook would fill the field in.
    let job = application(case, "uncounted")
        .with("spec.executor.instances", ())
        .conf("spark.executor.instances", "2");
    let urgent = Job::new(&case.namespace, "urgent", QUEUE, "4").workload_priority(URGENT);
    let deviation = "spark-eviction-stalls";
    case.shows("spark-executors-uncounted").await?;
    case.shows(deviation).await?;
    let job = case.run(job).await?;
    case.will_stop(&job).await?;
    case.submit(&urgent).await?;
    case.see(job.workload().marked("Evicted", "Preempted")).await?;
    if case.release_has(deviation) {
        return case.never([urgent.is_admitted()]).await;
    }
    case.see_running(&urgent).await
}

async fn never_ready(case: &Case<'_>, release: &str) -> Result<()> {
    let job = application(case, "unplaced")
        .with("spec.executor.nodeSelector", json!({"hardware": "absent"}));
    let is_watched =
        job.workload().with("status.conditions", json!([{"type": "PodsReady", "status": "False"}]));
    let timed_out = job.workload().marked("Evicted", "PodsReadyTimeout");
    case.submit(&job).await?;
    case.see(job.is("RUNNING")).await?;
    case.see(job.role("executor").with("status.phase", "Pending").exactly(2)).await?;
    if !case.bench.release.has(Trait::WaitsForPods) {
        case.never([is_watched.clone(), timed_out]).await?;
        return case.watch_for(is_watched).await;
    }
    // It is watched by default. Its 30 minutes are cut short.
    case.see(is_watched).await?;
    case.will_stop(&job).await?;
    let impatient = Kueue::new(release).queueing_spark().setting("waitForPodsReady.timeout", "5s");
    impatient.install(case.lab()).await?;
    case.see(timed_out).await?;
    case.see(job.pod().none()).await.map(drop)
}
