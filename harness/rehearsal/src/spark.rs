//! Submits each of a user's Spark applications, and sees what becomes of it.

use anyhow::{Result, bail};
use queueproof_api::{self as api, Kind};
use queueproof_host::wait;
use queueproof_judge::forecast::{asked_by, charge_of};
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    history::Intent,
    object::{Object, put},
    trial::{Attempt, SparkOutcome, Trial},
};
use serde_json::json;
use tokio::time::Instant;

use super::{input::Application, probes::force_delete};

/// One at a time, so that each has its queue to itself.
pub(super) async fn try_all(
    lab: &Lab,
    applications: &[Application],
    round: &str,
) -> Result<Vec<Attempt>> {
    let mut attempts = Vec::new();
    for (number, Application { id, run: application, .. }) in applications.iter().enumerate() {
        lab.step(&format!("try {id}")).await?;
        let mut run = application.clone();
        // A name of its own keeps it apart from what is left of another try.
        put(&mut run, "metadata.name", json!(format!("try-{number}-{round}")));
        attempts.push(attempt(lab, &Job(run)).await?);
    }
    Ok(attempts)
}

pub(super) fn pair(
    applications: &[Application],
    before: Vec<Attempt>,
    after: Vec<Attempt>,
) -> Vec<Trial> {
    let trial = |(application, (before, after)): (&Application, _)| Trial::Spark {
        object: application.id.clone(),
        asks: asked_by(&application.run),
        may_be_running: application.may_be_running,
        before,
        after,
    };
    applications.iter().zip(before.into_iter().zip(after)).map(trial).collect()
}

async fn attempt(lab: &Lab, job: &Job) -> Result<Attempt> {
    let namespace = job.0.namespace();
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": "default"}});
    lab.session.intend(Intent::Tries(job.0.id())).await?;
    if let Err(error) = lab.objects.create_all(&[account, job.0.clone()]).await {
        let refused = |because: &str| Attempt {
            fate: SparkOutcome::Refused,
            charge: None,
            because: because.into(),
        };
        return api::refusal(&error).map(refused).ok_or(error);
    }
    let has_four_parts = job.0.text("spec.sparkVersion").split('.').count() > 3;
    let (mut last, mut since) = (None, Instant::now());
    let what = job.0.id().to_string();
    // What may yet change counts once it has stood for as long as a view can be stale.
    let settled = wait::until(
        &what,
        lab.session.bound.saturating_sub(lab.session.stale_view).max(lab.session.stale_view),
        async || {
            let seen = look(lab, job).await?;
            if last.as_ref() != Some(&seen) {
                since = Instant::now();
            }
            let may_change =
                matches!(seen.fate, SparkOutcome::DoesNotFit | SparkOutcome::AwaitsChecks)
                    || has_four_parts;
            let is_settled = matches!(seen.fate, SparkOutcome::Starts | SparkOutcome::Fails)
                || may_change && since.elapsed() > lab.session.stale_view;
            let words = last.insert(seen).to_string();
            if is_settled { Ok(()) } else { bail!("it {words}") }
        },
    );
    let (settled, mut attempt) = match (settled.await, last) {
        (settled, Some(attempt)) => (settled.is_ok(), attempt),
        (settled, None) => return settled.and_then(|()| bail!("{} was never seen", job.0.id())),
    };
    if settled && attempt.fate == SparkOutcome::Hangs {
        attempt.because = "its sparkVersion has more than three parts".into();
    }
    force_delete(lab, job).await?;
    Ok(attempt)
}

async fn look(lab: &Lab, job: &Job) -> Result<Attempt> {
    // In this order, a driver that is seen has had its Workload, if it has one.
    let pods = lab.api.list(&Kind::core("Pod"), job.0.namespace()).await?;
    let application = lab.api.get(&Kind::of(&job.0), job.0.namespace(), job.0.name()).await?;
    let workload = lab.jobs.workload_of(job).await.ok();
    let state = application.at("status.applicationState");
    let (fate, because) = match &workload {
        _ if pods.iter().any(|it| job.controls(it)) => (SparkOutcome::Starts, ""),
        _ if state.text("state").ends_with("FAILED") => {
            (SparkOutcome::Fails, state.text("errorMessage"))
        }
        Some(it) if it.is("QuotaReserved") && !it.is("Admitted") => {
            (SparkOutcome::AwaitsChecks, "")
        }
        Some(it) if !it.is("QuotaReserved") && it.condition("QuotaReserved").is_some() => (
            SparkOutcome::DoesNotFit,
            it.condition("QuotaReserved").map_or("", |it| it.text("message")),
        ),
        _ => (SparkOutcome::Hangs, ""),
    };
    let because = because.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(Attempt { fate, charge: workload.as_ref().map(charge_of), because })
}
