//! Holds pods in termination, so that a race becomes a window which the case controls.

use anyhow::{Context, Result};
use queueproof_cluster::job_pod::HOLD;
use queueproof_model::{claim::Predicate, jobs::ROLE_LABEL, object::Object};
use serde_json::Value;

use super::Case;
use crate::Job;

/// Pods that go on running after they are told to stop, until the gate opens.
#[must_use]
pub struct PodHold<'a> {
    case: &'a Case<'a>,
    job: Job,
    pods: Vec<Value>,
}

impl Case<'_> {
    /// Holds all of a job's running pods.
    pub async fn hold(&self, job: &Job) -> Result<PodHold<'_>> {
        self.hold_pods(job, self.lab().jobs.running_pods(job).await?).await
    }

    /// Holds one running pod of a role.
    pub async fn hold_one(&self, job: &Job, role: &str) -> Result<PodHold<'_>> {
        let pods = self.lab().jobs.running_pods(job).await?;
        let pod = pods.into_iter().find(|it| it.label(ROLE_LABEL) == Some(role));
        self.hold_pods(job, vec![pod.with_context(|| format!("no {role} runs"))?]).await
    }

    async fn hold_pods(&self, job: &Job, pods: Vec<Value>) -> Result<PodHold<'_>> {
        for pod in &pods {
            self.lab().jobs.annotate(pod, HOLD, Some("true")).await?;
        }
        Ok(PodHold { case: self, job: job.clone(), pods })
    }
}

impl PodHold<'_> {
    /// Waits until a held pod is terminating. If none ever is, the case stops, and proves nothing.
    pub async fn until_it_holds(&self) -> Result<()> {
        let mut held = self.job.running_pod().without("metadata.deletionTimestamp", Value::Null);
        held.like["metadata"]["annotations"][HOLD] = "true".into();
        self.case.wait_for(&held).await.context("no pod was ever terminating").map(drop)
    }

    /// Opens once the subject has had its chance to make `too_early` true while a pod is held.
    pub async fn open_after(self, too_early: Predicate) -> Result<()> {
        self.until_it_holds().await?;
        self.case.watch_for(too_early).await?;
        self.open().await
    }

    pub async fn open(self) -> Result<()> {
        for pod in &self.pods {
            self.case.lab().jobs.annotate(pod, HOLD, None).await?;
        }
        Ok(())
    }
}
