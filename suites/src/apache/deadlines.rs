//! Where the promise ends: the grace period, forced deletion, and retained resources.

use std::time::Duration;

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{Job, Scenario, rules::Case};
use serde_json::json;

use super::{GRACE, RELEASE_CHECKS, after_pods, on_plain_kueue};
use crate::spark_jobs::apache_application;

const RETAIN_POLICY: &str = "spec.applicationTolerations.resourceRetainPolicy";
const RETAINED: &str = "TerminatedWithoutReleaseResources";

pub(super) fn scenario() -> Scenario {
    let about = "The Apache operator waits for pods up to its grace period, and not for those that it retains";
    on_plain_kueue(ReleaseRules)
        .case("B5", "a pod outlasts the grace period", outlasts)
        .case("B6", "an application that has run for longer than that is deleted", forced)
        .case("B12", "resources are retained after an end", retained)
        .case("B12", "resources are retained after a timeout, and keep their quota", timed_out)
        .case("B4", "the retention expires", expires)
        .scenario("release-apache-deadlines", about)
        .requires(RELEASE_CHECKS)
}

/// That the release comes no earlier than the grace period is for `released-after-pods` to judge.
async fn outlasts(case: &Case<'_>) -> Result<()> {
    let job = case.run(apache_application(case, "stubborn").with(GRACE, 6000)).await?;
    let gate = case.hold_one(&job, "executor").await?;
    let released = job.is("ResourceReleased");
    case.expect([job.is("Succeeded"), job.workload().none(), released.clone(), job.pod().none()])
        .await?;
    case.exit(&job, 0).await?;
    gate.until_it_holds().await?;
    case.see(released).await?;
    gate.open().await
}

async fn forced(case: &Case<'_>) -> Result<()> {
    let grace = Duration::from_secs(12);
    let make = |name| apache_application(case, name).with(GRACE, grace.as_millis() as u64);
    let job = case.run(make("old")).await?;
    let alone = case.run(make("alone").conf("spark.kubernetes.driver.master", "local[*]")).await?;
    case.until_state_is_older(&alone, grace).await?;
    let by_force = |job: &Job| {
        job.role("driver")
            .with("status.phase", "Running")
            .with("metadata.deletionGracePeriodSeconds", 0)
    };

    let gate = case.hold_one(&job, "executor").await?;
    case.expect(after_pods(&job, by_force(&job), job.itself().none())).await?;
    case.delete(&job).await?;
    gate.open_after(job.workload().none()).await?;

    // Its driver would outlast a graceful delete, so only force lets the quota go.
    let _never_opened = case.hold(&alone).await?;
    case.expect(after_pods(&alone, by_force(&alone), alone.itself().none())).await?;
    case.delete(&alone).await
}

async fn retained(case: &Case<'_>) -> Result<()> {
    for (name, code, state) in [("good", 0, "Succeeded"), ("bad", 1, "Failed")] {
        let job = case.run(apache_application(case, name).with(RETAIN_POLICY, "Always")).await?;
        case.never([job.workload().none(), job.role("driver").none()]).await?;
        case.expect([job.is(state), job.workload().marked("Finished", state), job.is(RETAINED)])
            .await?;
        case.exit(&job, code).await?;
        case.see(job.is(RETAINED)).await?;
    }
    Ok(())
}

/// It waits for more executors than it asks for, so its start times out with every pod running.
fn short_of_executors(case: &Case) -> Job {
    let tolerations = json!({
        "resourceRetainPolicy": "Always",
        "instanceConfig": {"minExecutors": 3, "initExecutors": 3, "maxExecutors": 3},
        "applicationTimeoutConfig": {"executorStartTimeoutMillis": 2000},
    });
    apache_application(case, "short").with("spec.applicationTolerations", tolerations)
}

async fn timed_out(case: &Case<'_>) -> Result<()> {
    let (job, competing_job) = (short_of_executors(case), case.competing_job());
    case.expect([job.is("ExecutorsStartTimedOut"), job.is(RETAINED)]).await?;
    case.submit(&job).await?;
    case.see(job.is(RETAINED)).await?;
    let finished = job.workload().marked("Finished", "*");
    case.never([job.is_admitted().none(), finished, competing_job.is_admitted()]).await?;
    case.submit(&competing_job).await?;
    case.watch_for(competing_job.is_admitted()).await
}

async fn expires(case: &Case<'_>) -> Result<()> {
    let job = short_of_executors(case)
        .with("spec.applicationTolerations.resourceRetainDurationMillis", 6000);
    case.submit(&job).await?;
    case.see(job.runs_all_pods()).await?;
    let gate = case.hold_one(&job, "executor").await?;
    case.expect(after_pods(&job, job.is(RETAINED), job.is("ResourceReleased"))).await?;
    gate.open_after(job.workload().none()).await
}
