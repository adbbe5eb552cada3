//! Submits one of a user's jobs, of any kind, and waits to see what becomes of it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_api as api;
use queueproof_host::wait;
use queueproof_judge::forecast::charge_of;
use queueproof_lab::Lab;
use queueproof_model::{
    history::Intent,
    object::{Object, ObjectId},
    trial::{Attempt, Fate},
};
use serde_json::{Value, json};
use tokio::time::Instant;

/// Returns the attempt if it ends with a refusal.
pub(super) async fn submit(lab: &Lab, job: ObjectId, objects: &[Value]) -> Result<Option<Attempt>> {
    let metadata = json!({"namespace": job.namespace, "name": "default"});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    lab.objects.create_all(&[account]).await?;
    lab.session.intend(Intent::Tries(job)).await?;
    let Err(error) = lab.objects.create_all(objects).await else { return Ok(None) };
    let refused =
        |because: &str| Attempt { fate: Fate::Refused, charge: None, because: because.into() };
    api::refusal(&error).map(refused).map(Some).ok_or(error)
}

/// It is less than the bound, so that a job which never started is no fault of the upgrade's.
pub(super) fn patience(lab: &Lab) -> Duration {
    lab.session.bound.saturating_sub(lab.session.stale_view).max(lab.session.stale_view)
}

/// What may yet change counts once it has stood for as long as a view can be stale.
pub(super) async fn follow(
    lab: &Lab,
    job: &ObjectId,
    patience: Duration,
    look: impl AsyncFn() -> Result<Attempt>,
) -> Result<Attempt> {
    let (mut last, mut since, what) = (None, Instant::now(), job.to_string());
    let settled = wait::until(&what, patience, async || {
        let seen = look().await?;
        if last.as_ref() != Some(&seen) {
            since = Instant::now();
        }
        let seen = last.insert(seen);
        let is_settled = match seen.fate {
            Fate::DoesNotFit | Fate::AwaitsChecks => since.elapsed() > lab.session.stale_view,
            fate => fate != Fate::Hangs,
        };
        ensure!(is_settled, "it {seen}");
        Ok(())
    })
    .await;
    match last {
        Some(attempt) => Ok(attempt),
        None => settled.map(|()| None)?.with_context(|| format!("{job} was never seen")),
    }
}

/// `failure` is what its operator says, if it has given the job up.
pub(super) fn seen(has_pod: bool, failure: Option<&str>, workload: Option<&Value>) -> Attempt {
    let reservation = workload.and_then(|it| it.condition("QuotaReserved"));
    let (fate, because) = match (failure, reservation) {
        _ if has_pod => (Fate::Starts, ""),
        (Some(failure), _) => (Fate::Fails, failure),
        (_, Some(it)) if it["status"] != "True" => (Fate::DoesNotFit, it.text("message")),
        (_, Some(_)) if !workload.is_some_and(|it| it.is("Admitted")) => (Fate::AwaitsChecks, ""),
        _ => (Fate::Hangs, ""),
    };
    let because = because.split_whitespace().collect::<Vec<_>>().join(" ");
    Attempt { fate, charge: workload.map(charge_of), because }
}
