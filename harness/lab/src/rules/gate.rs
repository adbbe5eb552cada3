//! Holds pods in termination, so that a race becomes a window which the case controls.

use anyhow::{Context, Result};
use queueproof_judge::{claim::Sign, jobs::ROLE_LABEL, object::Object};
use serde_json::Value;

use super::Case;
use crate::{Job, job_pod::HOLD};

/// Pods that go on running after they are told to stop, until the gate opens.
#[must_use]
pub struct Gate<'a> {
    case: &'a Case<'a>,
    job: Job,
    pods: Vec<Value>,
}

impl Case<'_> {
    /// Holds all of a job's running pods.
    pub async fn hold(&self, job: &Job) -> Result<Gate<'_>> {
        self.close_gate(job, self.lab().running_pods(job).await?).await
    }

    /// Holds one running pod of a role.
    pub async fn hold_one(&self, job: &Job, role: &str) -> Result<Gate<'_>> {
        let pods = self.lab().running_pods(job).await?;
        let pod = pods.into_iter().find(|it| it.label(ROLE_LABEL) == Some(role));
        self.close_gate(job, vec![pod.with_context(|| format!("no {role} runs"))?]).await
    }

    async fn close_gate(&self, job: &Job, pods: Vec<Value>) -> Result<Gate<'_>> {
        for pod in &pods {
            self.lab().annotate(pod, HOLD, Some("true")).await?;
        }
        Ok(Gate { case: self, job: job.clone(), pods })
    }
}

impl Gate<'_> {
    /// Waits until a held pod is terminating. If none ever is, the case stops, and proves nothing.
    pub async fn until_it_holds(&self) -> Result<()> {
        let mut held = self
            .job
            .pod()
            .with("status.phase", "Running")
            .without("metadata.deletionTimestamp", Value::Null);
        held.like["metadata"]["annotations"][HOLD] = "true".into();
        self.case.wait_for(&held).await.context("no pod was ever terminating").map(drop)
    }

    /// Opens once the subject has had its chance to make `too_early` true while a pod is held.
    pub async fn open_after(self, too_early: Sign) -> Result<()> {
        self.until_it_holds().await?;
        self.case.watch_for(too_early).await?;
        self.open().await
    }

    pub async fn open(self) -> Result<()> {
        for pod in &self.pods {
            self.case.lab().annotate(pod, HOLD, None).await?;
        }
        Ok(())
    }
}
