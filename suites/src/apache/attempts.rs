//! The end of an attempt: the quota goes after the pods.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{Scenario, rules::Case};
use queueproof_model::object::{Object, QUEUE_LABEL};
use serde_json::json;

use super::{RELEASE_CHECKS, after_pods, on_plain_kueue, stop_with_a_pod_held};
use crate::spark_jobs::apache_application;

pub(super) fn scenario() -> Scenario {
    let about = "An Apache application that ends, restarts or is deleted keeps its quota until its pods are gone";
    on_plain_kueue(ReleaseRules)
        .case("B2", "the attempt ends", attempt_ends)
        .case("B3", "the attempt fails, and the next is queued anew", restarts)
        .case("B4", "the application is deleted", deleted)
        .case("B8", "it has lost its queue label", label_removed)
        .scenario("release-apache-attempts", about)
        .requires(RELEASE_CHECKS)
}

pub(super) async fn attempt_ends(case: &Case<'_>) -> Result<()> {
    let (job, competing_job) =
        (case.run(apache_application(case, "etl")).await?, case.competing_job());
    case.submit(&competing_job).await?;
    case.never([job.workload().exactly(2)]).await?;
    case.expect(after_pods(&job, job.is("Succeeded"), job.is("ResourceReleased"))).await?;
    case.expect([job.role("driver").none(), job.pod().none(), competing_job.is_admitted()]).await?;
    stop_with_a_pod_held(case, &job, "executor", case.exit(&job, 0)).await?;
    case.see_running(&competing_job).await
}

async fn restarts(case: &Case<'_>) -> Result<()> {
    let policy = json!({"restartPolicy": "OnFailure", "maxRestartAttempts": 1, "restartBackoffMillis": 1000});
    let job = apache_application(case, "retried")
        .with("spec.applicationTolerations.restartConfig", policy);
    let job = case.run(job).await?;
    let second = job.is_admitted().without("metadata.uid", case.see(job.workload()).await?.uid());
    let next_driver = job.pod().with("metadata.name", "retried-1-driver");
    case.expect(after_pods(&job, job.is("Failed"), job.is("ScheduledToRestart"))).await?;
    case.expect([job.is("ScheduledToRestart"), second, next_driver.clone()]).await?;
    stop_with_a_pod_held(case, &job, "executor", case.exit(&job, 1)).await?;
    case.see(next_driver).await?;
    case.see_running(&job).await
}

async fn deleted(case: &Case<'_>) -> Result<()> {
    let job = case.run(apache_application(case, "doomed")).await?;
    let is_deleted = job.itself().without("metadata.deletionTimestamp", ());
    case.expect(after_pods(&job, is_deleted, job.itself().none())).await?;
    stop_with_a_pod_held(case, &job, "executor", case.delete(&job)).await
}

async fn label_removed(case: &Case<'_>) -> Result<()> {
    let job = case.run(apache_application(case, "slippery")).await?;
    case.edit_past_policies(&job, json!({"metadata": {"labels": {QUEUE_LABEL: null}}})).await?;
    case.expect(after_pods(&job, job.is("Succeeded"), job.is("ResourceReleased"))).await?;
    stop_with_a_pod_held(case, &job, "executor", case.exit(&job, 0)).await
}
