//! Bugs about Jobs that are scaled down while they run.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Job, Scenario,
    rules::{Case, QUEUE, URGENT},
};
use serde_json::json;

use super::bug;
use crate::releases::*;

const WORKLOAD: &str = "Workload/team/job-elastic-*";

pub(super) fn scenarios() -> Vec<Scenario> {
    let undercharged =
        bug("a5", "Scaling an elastic Job down undercharges it (#12958)", undercharged)
            .found_by(
                Expectation::of(PodsUndercharged, WORKLOAD)
                    .with("resource", "cpu")
                    .with("charged", "800m")
                    .with("asked", "2400m"),
            )
            .on(&[BRIDGE], &[NEXT]);
    let jammed =
        bug("a6", "Scaling an elastic Job below its success count jams it (#12670)", jammed)
            .found_by(Expectation::of(QuotaHeld, WORKLOAD).with("state", "evicted"))
            .on(&[BRIDGE], &[NEXT]);
    undercharged.into_iter().chain(jammed).collect()
}

/// Runs `size` pods, lets the last four succeed, and scales the Job to `smaller`.
async fn shrink(case: &Case<'_>, size: u32, smaller: u32) -> Result<Job> {
    let job = Job::new("team", "elastic", QUEUE, "400m")
        .pods(size)
        .with("spec.completionMode", "Indexed")
        .with("metadata.annotations", json!({"kueue.x-k8s.io/elastic-job": "true"}));
    let job = case.lab().start_running(job).await?;
    case.finish_pods(&job, |index| index >= size - 4).await?;
    case.wait_for(&job.workload().with("status.reclaimablePods", json!([{"count": 4}]))).await?;
    case.will_stop(&job).await?;
    case.edit(&job, json!({"spec": {"parallelism": smaller, "completions": smaller}})).await?;
    case.watch_for(job.workload().with("spec.podSets", json!([{"count": smaller}]))).await?;
    Ok(job)
}

async fn undercharged(case: &Case<'_>) -> Result<()> {
    shrink(case, 10, 6).await.map(drop)
}

async fn jammed(case: &Case<'_>) -> Result<()> {
    let job = shrink(case, 8, 3).await?;
    let urgent = Job::new("team", "urgent", QUEUE, "4").workload_priority(URGENT);
    case.submit(&urgent).await?;
    case.watch_for(urgent.runs_all_pods()).await?;
    case.watch_for(job.pod().with("status.phase", "Running").none()).await
}
