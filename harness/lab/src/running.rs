//! Follows jobs that have been submitted, and ends them.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use queueproof_api::Kind;
use queueproof_cluster::job_pod::EXIT_CODE;
use queueproof_host::wait::Permanent;
use queueproof_model::{
    history::Intent,
    jobs::{self, CRON_JOB, JobKind, POD_GROUP, RAY_CLUSTER, RAY_JOB, ROLE_LABEL, pods},
    object::Object,
};
use serde_json::{Value, json};

use crate::{job::Job, lineage::descendants, session::Session};

const AGE: SignedDuration = SignedDuration::from_hours(3);
/// The kinds that run until they are deleted.
static SERVERS: [&JobKind; 5] = [
    &jobs::DEPLOYMENT,
    &jobs::STATEFUL_SET,
    &jobs::LEADER_WORKER_SET,
    &jobs::RAY_SERVICE,
    &RAY_CLUSTER,
];

pub struct Jobs {
    pub(crate) session: Rc<Session>,
}

impl Jobs {
    pub async fn until_waiting(&self, job: &Job) -> Result<()> {
        let is_held_back = async || {
            let workloads = self.workloads_of(job).await?;
            ensure!(!workloads.is_empty(), "it has no Workload");
            for workload in workloads {
                // Kueue's word is lost for good if it conflicts with a pod that joins the group.
                let made: Timestamp = workload.text("metadata.creationTimestamp").parse()?;
                let is_past = pods::is_group_workload(&workload)
                    && made + self.session.stale_view * 2 < Timestamp::now();
                let is_considered = is_past || workload.condition("QuotaReserved").is_some();
                ensure!(is_considered, "Kueue has not considered it");
                ensure!(!workload.is("Admitted"), Permanent("it was admitted".into()));
            }
            Ok(())
        };
        self.session.until(&format!("{} to be held back", job.0.id()), is_held_back).await
    }

    pub async fn until_running(&self, job: &Job) -> Result<()> {
        let wanted = job.pod_count();
        let runs = async || {
            let running = self.running_pods(job).await?.len();
            if running < wanted {
                let workload = self.workload_of(job).await.unwrap_or_default();
                let word =
                    workload.condition("QuotaReserved").map_or("nothing", |it| it.text("message"));
                anyhow::bail!("{running} of {wanted} pods run, and Kueue says: {word}");
            }
            Ok(())
        };
        self.session.until(&format!("{} to run", job.0.id()), runs).await
    }

    pub async fn end(&self, job: &Job) -> Result<()> {
        match JobKind::of(&job.0) {
            Some(kind) if SERVERS.contains(&kind) => {
                self.delete(job).await?;
                self.until_none_runs(job, async || Ok(())).await
            }
            // Neither has a status that tells of the end.
            Some(kind) if [&CRON_JOB, &POD_GROUP].contains(&kind) => {
                self.until_none_runs(job, async || self.let_succeed(job).await).await
            }
            Some(kind) if *kind == RAY_JOB => {
                // KubeRay learns of a success only from Ray's dashboard, which no pod of ours serves.
                self.let_succeed(job).await?;
                self.edit(job, json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
                self.until_ended(job).await
            }
            _ => self.until_ended(job).await,
        }
    }

    pub(crate) async fn edit(&self, job: &Job, patch: Value) -> Result<()> {
        let edit = async || self.session.api.merge(&job.0, patch.clone()).await;
        self.session.until(&format!("{} to be edited", job.0.id()), edit).await
    }

    /// Deletes a job, and leaves what it owns to the garbage collector.
    pub async fn delete(&self, job: &Job) -> Result<()> {
        self.session.intend(Intent::Deletes(job.0.id())).await?;
        // If a group's pods are deleted, Kueue keeps its quota for their replacements. It documents
        // this way to stop one.
        let object = match POD_GROUP.is_kind_of(&job.0) {
            true => self.workload_of(job).await?,
            false => job.0.clone(),
        };
        self.session.api.delete_with(&object, json!({"propagationPolicy": "Background"})).await
    }

    async fn let_succeed(&self, job: &Job) -> Result<()> {
        for pod in self.main_pods(job).await? {
            self.annotate(&pod, EXIT_CODE, Some("0")).await?;
        }
        Ok(())
    }

    async fn until_none_runs(&self, job: &Job, act: impl AsyncFn() -> Result<()>) -> Result<()> {
        let none_runs = async || {
            act().await?;
            Ok(self.running_pods(job).await?.is_empty())
        };
        let what = format!("the pods of {} to end", job.0.id());
        self.session.until_true(&what, "one still runs", none_runs).await
    }

    async fn until_ended(&self, job: &Job) -> Result<()> {
        let has_ended = async || {
            self.let_succeed(job).await?;
            let current = self.session.api.get_again(&job.0).await?;
            ensure!(jobs::has_ended(&current), "its status is {}", current["status"]);
            Ok(())
        };
        self.session.until(&format!("{} to complete", job.0.id()), has_ended).await
    }

    /// Sets the state of all a Workload's admission checks, unless it has changed since it was read.
    pub(crate) async fn answer(&self, workload: &Value, state: Value) -> Result<()> {
        let mut checks = workload.list("status.admissionChecks").to_vec();
        let answer = json!({"state": state, "lastTransitionTime": queueproof_api::now()});
        checks.iter_mut().for_each(|check| json_patch::merge(check, &answer));
        let status = json!({"admissionChecks": checks});
        self.session.api.merge_status_if_unchanged(workload, status).await
    }

    pub async fn annotate(&self, pod: &Value, key: &str, value: Option<&str>) -> Result<()> {
        self.session.api.merge(pod, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// The running pods whose end ends the job.
    pub async fn main_pods(&self, job: &Job) -> Result<Vec<Value>> {
        let mut pods = self.running_pods(job).await?;
        // KubeRay would replace a node of a Ray cluster that ends.
        let is_ray_node =
            |pod: &Value| pod.controller().is_some_and(|it| RAY_CLUSTER.is_kind_of(it));
        pods.retain(|pod| pod.label(ROLE_LABEL) != Some("executor") && !is_ray_node(pod));
        Ok(pods)
    }

    pub async fn running_pods(&self, job: &Job) -> Result<Vec<Value>> {
        let mut pods = self.session.api.list(&Kind::core("Pod"), job.0.namespace()).await?;
        pods.retain(|pod| pod.text("status.phase") == "Running");
        descendants(&self.session.api, job, pods).await
    }

    pub async fn workload_of(&self, job: &Job) -> Result<Value> {
        self.workloads_of(job).await?.into_iter().next().context("it has no Workload")
    }

    /// A Deployment has one for each pod, and a CronJob one for each Job.
    pub async fn workloads_of(&self, job: &Job) -> Result<Vec<Value>> {
        let api = &self.session.api;
        let workloads = api.list(&api.preferred("Workload").await?, job.0.namespace()).await?;
        descendants(api, job, workloads).await
    }

    /// Makes a job's admission hours older, in place of waiting that long.
    pub async fn backdate(&self, job: &Job) -> Result<()> {
        let then = format!("{:.0}", Timestamp::now() - AGE);
        let backdate = async || {
            let workload = self.workload_of(job).await?;
            let mut conditions = workload.list("status.conditions").to_vec();
            conditions.iter_mut().for_each(|it| it["lastTransitionTime"] = json!(then));
            let status = json!({"conditions": conditions});
            self.session.api.merge_status_if_unchanged(&workload, status).await
        };
        self.session
            .until(&format!("the admission of {} to be backdated", job.0.id()), backdate)
            .await
    }
}
