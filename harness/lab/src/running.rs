//! Follows jobs that have been submitted, and ends them.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use queueproof_api::{Kind, now, write_each};
use queueproof_cluster::job_pod::EXIT_CODE;
use queueproof_host::wait::Permanent;
use queueproof_model::{
    jobs::{self, ROLE_LABEL},
    object::Object,
};
use serde_json::{Value, json};

use crate::{job::Job, session::Session};

const AGE: SignedDuration = SignedDuration::from_hours(3);

pub struct Jobs {
    pub(crate) session: Rc<Session>,
}

impl Jobs {
    pub async fn until_waiting(&self, job: &Job) -> Result<()> {
        self.session
            .until(&format!("{} to be held back", job.0.id()), async || {
                let workload = self.workload_of(job).await?;
                ensure!(
                    workload.condition("QuotaReserved").is_some(),
                    "Kueue has not considered it"
                );
                ensure!(!workload.is("Admitted"), Permanent("it was admitted".into()));
                Ok(())
            })
            .await
    }

    pub async fn until_running(&self, job: &Job) -> Result<()> {
        let wanted = jobs::pod_count(&job.0);
        self.session
            .until(&format!("{} to run", job.0.id()), async || {
                let running = self.running_pods(job).await?.len();
                if running < wanted {
                    let workload = self.workload_of(job).await.unwrap_or_default();
                    let word = workload
                        .condition("QuotaReserved")
                        .map_or("nothing", |it| it.text("message"));
                    anyhow::bail!("{running} of {wanted} pods run, and Kueue says: {word}");
                }
                Ok(())
            })
            .await
    }

    pub async fn end(&self, job: &Job) -> Result<()> {
        self.session
            .until(&format!("{} to complete", job.0.id()), async || {
                for pod in self.main_pods(job).await? {
                    self.annotate(&pod, EXIT_CODE, Some("0")).await?;
                }
                let current = self
                    .session
                    .api
                    .get(&Kind::of(&job.0), job.0.namespace(), job.0.name())
                    .await?;
                ensure!(jobs::has_ended(&current), "its status is {}", current["status"]);
                Ok(())
            })
            .await
    }

    pub async fn pass_checks(&self, job: &Job) -> Result<()> {
        self.session
            .until(&format!("the checks of {} to be passed", job.0.id()), async || {
                let workload = self.workload_of(job).await?;
                let mut checks = workload.list("status.admissionChecks").to_vec();
                checks.iter_mut().for_each(|check| check["state"] = json!("Ready"));
                self.session
                    .api
                    .merge_status_if_unchanged(&workload, json!({"admissionChecks": checks}))
                    .await
            })
            .await
    }

    pub async fn annotate(&self, pod: &Value, key: &str, value: Option<&str>) -> Result<()> {
        self.session.api.merge(pod, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// The running pods whose end ends the job.
    pub async fn main_pods(&self, job: &Job) -> Result<Vec<Value>> {
        let mut pods = self.running_pods(job).await?;
        pods.retain(|pod| pod.label(ROLE_LABEL) != Some("executor"));
        Ok(pods)
    }

    pub async fn running_pods(&self, job: &Job) -> Result<Vec<Value>> {
        let mut pods = self.session.api.list(&Kind::core("Pod"), job.0.namespace()).await?;
        pods.retain(|pod| job.controls(pod) && pod.text("status.phase") == "Running");
        Ok(pods)
    }

    pub async fn workload_of(&self, job: &Job) -> Result<Value> {
        let workloads = self
            .session
            .api
            .list(&self.session.api.preferred("Workload").await?, job.0.namespace())
            .await?;
        workloads.into_iter().find(|it| job.controls(it)).context("it has no Workload")
    }

    pub async fn make_old(&self, job: &Job) -> Result<()> {
        self.session
            .until(&format!("{} to be ready", job.0.id()), async || {
                // A manager that still waits for its pods would evict it at once.
                let workload = self.workload_of(job).await?;
                ensure!(
                    workload.condition("PodsReady").is_none() || workload.is("PodsReady"),
                    "it is not"
                );
                Ok(())
            })
            .await?;
        self.backdate(job).await
    }

    pub async fn backdate(&self, job: &Job) -> Result<()> {
        let then = format!("{:.0}", Timestamp::now() - AGE);
        self.session
            .until(&format!("the admission of {} to be backdated", job.0.id()), async || {
                let workload = self.workload_of(job).await?;
                let mut conditions = workload.list("status.conditions").to_vec();
                conditions.iter_mut().for_each(|it| it["lastTransitionTime"] = json!(then));
                self.session
                    .api
                    .merge_status_if_unchanged(&workload, json!({"conditions": conditions}))
                    .await
            })
            .await
    }

    /// A manager that begins to wait for pods times a Workload with no `PodsReady` condition from its
    /// admission, and may evict it before it has looked at its pods. With the condition it looks
    /// first, and gives pods that are not ready a whole timeout to recover.
    pub async fn mark_admitted_work_ready(&self) -> Result<()> {
        let mark = async |workload: Value| {
            let ready = json!({
                "type": "PodsReady",
                "status": "True",
                "reason": "Started",
                "message": "Marked before an upgrade that waits for pods",
                "lastTransitionTime": now(),
            });
            let conditions = [workload.list("status.conditions"), &[ready]].concat();
            self.session
                .api
                .merge_status_if_unchanged(&workload, json!({"conditions": conditions}))
                .await
        };
        self.session
            .until("the admitted Workloads to be marked ready", async || {
                let mut workloads = self.session.api.list_stored("Workload").await?;
                workloads.retain(|it| {
                    it.is("Admitted") && !it.is("Finished") && it.condition("PodsReady").is_none()
                });
                write_each(workloads, mark).await
            })
            .await
    }
}
