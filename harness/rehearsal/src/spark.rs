//! Submits each of a user's Spark applications, and sees what becomes of it.

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_judge::forecast::asked_by;
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    object::{Object, STANDS_FOR, put},
    trial::{Attempt, Fate, Trial},
};
use serde_json::json;

use super::{attempt, input::Application, probes::force_delete};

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
        run["metadata"]["annotations"][STANDS_FOR] = id.as_str().into();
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
    if let Some(refused) = attempt::submit(lab, job.0.id(), std::slice::from_ref(&job.0)).await? {
        return Ok(refused);
    }
    let has_four_parts = job.0.text("spec.sparkVersion").split('.').count() > 3;
    // No driver is going to come for such an application.
    let patience = if has_four_parts { lab.session.stale_view } else { attempt::patience(lab) };
    let mut attempt =
        attempt::follow(lab, &job.0.id(), patience, async || look(lab, job).await).await?;
    if has_four_parts && attempt.fate == Fate::Hangs {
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
    let failure = state.text("state").ends_with("FAILED").then(|| state.text("errorMessage"));
    Ok(attempt::seen(pods.iter().any(|it| job.controls(it)), failure, workload.as_ref()))
}
