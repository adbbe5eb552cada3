//! What a case does to its jobs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_cluster::job_pod::EXIT_CODE;
use queueproof_host::wait::{self, Permanent};
use queueproof_model::{claim::Claim, history::Intent, jobs, object::Object};
use serde_json::{Value, json};

use super::Case;
use crate::Job;

impl Case<'_> {
    pub async fn submit(&self, job: &Job) -> Result<()> {
        self.lab().submit(job.clone()).await.map(drop)
    }

    /// Submits a job, and claims that it runs.
    pub async fn run(&self, job: Job) -> Result<Job> {
        self.submit(&job).await?;
        self.see_running(&job).await?;
        Ok(job)
    }

    /// Claims that all of a job's pods run, and that the job says so.
    pub async fn see_running(&self, job: &Job) -> Result<()> {
        self.see(job.runs_all_pods()).await?;
        match job.says_it_runs() {
            Some(says_so) => self.see(says_so).await.map(drop),
            None => Ok(()),
        }
    }

    /// Declares that the case will have the job stopped, so that this is no disturbance.
    pub async fn will_stop(&self, job: &Job) -> Result<()> {
        self.lab().session.intend(Intent::Stops(job.0.id())).await
    }

    /// Declares that the operator has been set to ignore the job's queue label.
    pub async fn will_bypass_kueue(&self, job: &Job) -> Result<()> {
        self.lab().session.intend(Intent::Bypasses(job.0.id())).await
    }

    /// Makes the driver, or one pod of a Job, exit with a code.
    pub async fn exit(&self, job: &Job, code: u8) -> Result<()> {
        if code != 0 {
            self.will_stop(job).await?;
        }
        let pods = self.lab().jobs.main_pods(job).await?;
        let pod = pods.first().with_context(|| format!("{} has no running pod", job.0.id()))?;
        self.lab().jobs.annotate(pod, EXIT_CODE, Some(&code.to_string())).await
    }

    /// Waits until a Kubeflow application that does real work ends by itself, and fails unless it has succeeded.
    pub async fn await_success(&self, job: &Job) -> Result<()> {
        wait::until(&format!("{} to end", job.0.id()), Duration::from_secs(600), async || {
            let current = self.lab().api.get_again(&job.0).await?;
            let state = current.at("status.applicationState");
            ensure!(jobs::has_ended(&current), "its state is {state}");
            ensure!(state["state"] == "COMPLETED", Permanent(format!("its state is {state}")));
            Ok(())
        })
        .await
    }

    /// Deletes a job, and leaves what it owns to the garbage collector.
    pub async fn delete(&self, job: &Job) -> Result<()> {
        self.lab().jobs.delete(job).await
    }

    pub async fn edit(&self, job: &Job, patch: Value) -> Result<()> {
        self.lab().jobs.edit(job, patch).await
    }

    pub async fn deactivate(&self, job: &Job) -> Result<()> {
        self.will_stop(job).await?;
        self.set_active(job, false).await
    }

    pub async fn set_active(&self, job: &Job, active: bool) -> Result<()> {
        let workload = self.lab().jobs.workload_of(job).await?;
        self.lab().api.merge(&workload, json!({"spec": {"active": active}})).await
    }

    /// Edits a job if that is allowed. A refusal is for the checks to weigh by what follows from it.
    pub async fn edit_if_allowed(&self, job: &Job, patch: Value) -> Result<()> {
        match self.lab().api.merge(&job.0, patch).await {
            Err(error) if error.is::<Permanent>() => tracing::info!("  refused: {error}"),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Claims that a job is refused in these words, in which `*` stands for any text, or with none
    /// that it is accepted.
    pub async fn try_to_submit(&self, job: &Job, refusal: Option<&str>) -> Result<()> {
        self.ask("creating", job, refusal, async || self.lab().api.create(&job.0).await).await
    }

    /// The same for an edit.
    pub async fn try_to_edit(&self, job: &Job, patch: Value, refusal: Option<&str>) -> Result<()> {
        let edit = async || self.lab().api.merge(&job.0, patch.clone()).await;
        self.ask("editing", job, refusal, edit).await
    }

    async fn ask(
        &self,
        verb: &str,
        job: &Job,
        wanted: Option<&str>,
        write: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let request = format!("{verb} {}", job.0.id());
        let answer = async || match write().await {
            Err(error) if error.is::<Permanent>() => Ok(Some(error.to_string())),
            other => other.map(|()| None),
        };
        let refusal = self.lab().session.until(&format!("an answer to {request}"), answer).await?;
        self.claim(Claim::Answer { request, refusal, wanted: wanted.map(Into::into) }).await
    }
}
