//! Running work that is suspended or preempted, and later queued again.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Scenario,
    rules::{Case, URGENT},
};
use serde_json::json;

use super::{after_pods, on_plain_kueue, stop_with_a_pod_held};
use crate::spark_jobs::{apache_application, apache_cluster};

pub(super) fn scenario() -> Scenario {
    let about = "An Apache application or cluster that is suspended or preempted keeps its quota until its pods are gone";
    on_plain_kueue("release-apache-suspension", about, ReleaseRules, async |bench| {
        let application: fn(&Case, &str) -> Job = apache_application;
        for (kind, make, role) in
            [("an application", application, "executor"), ("a cluster", apache_cluster, "worker")]
        {
            bench
                .case("B13", &format!("{kind} is suspended"), async |case| {
                    suspended(case, make(case, "etl"), role).await
                })
                .await?;
            bench
                .case("B13", &format!("{kind} is preempted"), async |case| {
                    preempted(case, make(case, "etl"), role).await
                })
                .await?;
        }
        Ok(())
    })
}

/// Starts a job, and claims that it is suspended for a reason and then queued anew, with no restart
/// counted.
async fn start(case: &Case<'_>, job: Job, reason: &str) -> Result<Job> {
    let job = case.run(job).await?;
    let first = case.see(job.workload()).await?;
    let suspended = job.is("Suspended").with("status.currentState.suspendReason", reason);
    let requeued = job.workload().without("metadata.uid", first["metadata"]["uid"].clone());
    case.will_stop(&job).await?;
    case.never([job.is("ScheduledToRestart")]).await?;
    case.expect(after_pods(&job, suspended, job.is("Submitted")).into_iter().chain([requeued]))
        .await?;
    Ok(job)
}

async fn suspended(case: &Case<'_>, job: Job, role: &str) -> Result<()> {
    let job = start(case, job, "SpecSuspend").await?;
    stop_with_a_pod_held(case, &job, role, async || {
        case.edit(&job, json!({"spec": {"suspend": true}})).await
    })
    .await?;
    case.see(job.workload().none()).await?;
    case.edit(&job, json!({"spec": {"suspend": false}})).await?;
    case.see_running(&job).await
}

async fn preempted(case: &Case<'_>, job: Job, role: &str) -> Result<()> {
    let (job, urgent) =
        (start(case, job, "KueueEviction").await?, case.competing_job().workload_priority(URGENT));
    case.expect([job.pod().none(), urgent.is_admitted()]).await?;
    stop_with_a_pod_held(case, &job, role, async || case.submit(&urgent).await).await?;
    case.see_running(&urgent).await?;
    case.exit(&urgent, 0).await?;
    case.see_running(&job).await
}
