//! What several stories in the namespace `team` do.

use anyhow::{Context, Result};
use queueproof_lab::{
    Job,
    rules::{Case, FLAVOR},
};
use queueproof_model::{jobs::JobKind, object::Object};
use serde_json::{Value, json};

use crate::queues::{REGION, add_flavor, add_queue, quota};

pub(crate) const HOST: &str = "kubernetes.io/hostname";

pub(crate) fn job(name: &str, queue: &str, cpu: &str) -> Job {
    Job::new("team", name, queue, cpu)
}

/// Submits a job, and waits until Kueue has said yes or no.
pub(crate) async fn offer(case: &Case<'_>, job: Job) -> Result<()> {
    case.submit(&job).await?;
    case.wait_for(&job.workload().with("status.conditions", json!([{"type": "QuotaReserved"}])))
        .await
        .map(drop)
}

/// A queue of the Cohort `pool`, with this much CPU of its own.
pub(crate) async fn add_member(
    case: &Case<'_>,
    name: &str,
    cpu: &str,
    mut spec: Value,
) -> Result<()> {
    (spec["cohortName"], spec["resourceGroups"]) = (json!("pool"), quota(&[(FLAVOR, cpu)]));
    add_queue(case.lab(), "team", name, spec).await
}

/// The queue `placed`, which puts its work on single nodes and has more quota than they have room.
pub(crate) async fn add_placed_queue(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    lab.create("Topology/hosts", json!({"spec": {"levels": [{"nodeLabel": HOST}]}})).await?;
    add_flavor(lab, "hosts", json!({"nodeLabels": {REGION: "europe"}, "topologyName": "hosts"}))
        .await?;
    add_queue(lab, "team", "placed", json!({"resourceGroups": quota(&[("hosts", "1000")])}))
        .await?;
    lab.outlast_stale_views().await
}

/// Writes the state of a job's only admission check, as its controller would.
pub(crate) async fn answer(case: &Case<'_>, job: &Job, state: &str) -> Result<()> {
    let lab = case.lab();
    lab.session
        .until(&format!("the check of {} to say {state}", job.0.id()), async || {
            let workload = lab.jobs.workload_of(job).await?;
            let mut check =
                workload.list("status.admissionChecks").first().context("it has none")?.clone();
            check["state"] = json!(state);
            lab.api.merge_status_if_unchanged(&workload, json!({"admissionChecks": [check]})).await
        })
        .await
}

pub(crate) fn of_kind(job: Job, kind: &JobKind) -> Result<Job> {
    job.as_kind(kind).with_context(|| format!("no {} can be made", kind.title))
}
