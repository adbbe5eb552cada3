//! Bugs about what a Job is charged.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Scenario,
    rules::{Case, QUEUE},
};
use serde_json::json;

use super::bug;
use crate::{acts::job, releases::*};

const SWEEP: &str = "Workload/team/job-sweep-*";

pub(super) fn scenarios() -> Vec<Scenario> {
    [
        bug(
            "3141",
            "A partly admitted Job keeps the quota of its finished pods (#3141)",
            partly_admitted,
        )
        .known_as("partial-admission-keeps-quota")
        .found_by(
            Expectation::of(QuotaHeldForEndedPods, SWEEP)
                .with("partly_admitted", true)
                .with("charged", 4)
                .with("needed", 2),
        )
        .on(&[BUNDLED, BRIDGE, TARGET], &[]),
        bug("13486", "Indexes that have failed for good keep their quota (#13486)", failed_indexes)
            .found_by(
                Expectation::of(QuotaHeldForEndedPods, SWEEP).with("charged", 3).with("needed", 1),
            )
            .on(&[BRIDGE], &[]),
        bug("12334", "A limit on a whole pod is not charged (#12334)", limit_of_the_pod)
            .found_by(Expectation::of(PodsUndercharged, SWEEP).with("charged", 0).with("asked", 2))
            .on(&[BRIDGE], &[]),
    ]
    .into_iter()
    .flatten()
    .collect()
}

async fn partly_admitted(case: &Case<'_>) -> Result<()> {
    let notes = json!({"kueue.x-k8s.io/job-min-parallelism": "2", "kueue.x-k8s.io/job-completions-equal-parallelism": "true"});
    let sweep = job("sweep", QUEUE, "1")
        .pods(8)
        .with("metadata.annotations", notes)
        .with("spec.completionMode", "Indexed");
    case.submit(&sweep).await?;
    case.wait_for(&sweep.pod().with("status.phase", "Running").exactly(4)).await?;
    case.finish_pods(&sweep, |number| number < 2).await?;
    case.wait_for(&sweep.itself().with("status.succeeded", 2)).await.map(drop)
}

async fn failed_indexes(case: &Case<'_>) -> Result<()> {
    let sweep = job("sweep", QUEUE, "1").pods(3).with("spec.completionMode", "Indexed");
    let sweep = sweep.with("spec.backoffLimit", ()).with("spec.backoffLimitPerIndex", 0);
    let sweep = case.lab().start_running(sweep).await?;
    for failed in ["0", "0,1"] {
        case.exit(&sweep, 1).await?;
        case.wait_for(&sweep.itself().with("status.failedIndexes", failed)).await?;
    }
    Ok(())
}

async fn limit_of_the_pod(case: &Case<'_>) -> Result<()> {
    let mut sweep = job("sweep", QUEUE, "0")
        .with("spec.template.spec.resources", json!({"limits": {"cpu": "2"}}));
    sweep.0["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    case.lab().start_running(sweep).await.map(drop)
}
