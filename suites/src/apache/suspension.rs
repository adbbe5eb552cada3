//! Running work that is suspended or preempted, and later queued again.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{Job, Scenario, rules::Case};
use serde_json::json;

use super::{RELEASE_CHECKS, after_pods, on_plain_kueue, stop_with_a_pod_held};
use crate::spark_jobs::{apache_application, apache_cluster};

/// What makes a job of one kind, and the role of the pod that is held.
type Subject = (fn(&Case, &str) -> Job, &'static str);

const APPLICATION: Subject = (apache_application, "executor");
const CLUSTER: Subject = (apache_cluster, "worker");

pub(super) fn scenario() -> Scenario {
    let about = "An Apache application or cluster that is suspended or preempted keeps its quota until its pods are gone";
    on_plain_kueue(ReleaseRules)
        .case("B13", "an application is suspended", async |it| suspended(it, APPLICATION).await)
        .case("B13", "an application is preempted", async |it| preempted(it, APPLICATION).await)
        .case("B13", "a cluster is suspended", async |it| suspended(it, CLUSTER).await)
        .case("B13", "a cluster is preempted", async |it| preempted(it, CLUSTER).await)
        .scenario("release-apache-suspension", about)
        .requires(RELEASE_CHECKS)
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

async fn suspended(case: &Case<'_>, (make, role): Subject) -> Result<()> {
    let job = start(case, make(case, "etl"), "SpecSuspend").await?;
    let suspend = case.edit(&job, json!({"spec": {"suspend": true}}));
    stop_with_a_pod_held(case, &job, role, suspend).await?;
    case.see(job.workload().none()).await?;
    case.edit(&job, json!({"spec": {"suspend": false}})).await?;
    case.see_running(&job).await
}

async fn preempted(case: &Case<'_>, (make, role): Subject) -> Result<()> {
    let job = start(case, make(case, "etl"), "KueueEviction").await?;
    let urgent = case.urgent_job();
    case.expect([job.pod().none(), urgent.is_admitted()]).await?;
    stop_with_a_pod_held(case, &job, role, case.submit(&urgent)).await?;
    case.see_running(&urgent).await?;
    case.exit(&urgent, 0).await?;
    case.see_running(&job).await
}
