//! The jobs that a scenario submits, follows and ends.

use anyhow::{Context, Result, ensure};
use queueproof_judge::{
    history::Intent,
    jobs::{self, ROLE_LABEL},
    object::{Object, ObjectId, QUEUE_LABEL, put, take},
};
use serde_json::{Value, json};

use crate::{
    Lab,
    api::Kind,
    job_pod::{self, EXIT_CODE},
};

/// A batch Job, or a job of either Spark operator. Its pods run until [`Lab::end`].
#[derive(Clone, Debug)]
pub struct Job(pub(crate) Value);

impl Job {
    /// A Job of one pod that asks for `cpu`, in a LocalQueue.
    pub fn new(namespace: &str, name: &str, queue: &str, cpu: &str) -> Self {
        let container = json!({
            "name": "work",
            "image": job_pod::IMAGES[0],
            "resources": {"requests": {"cpu": cpu, "memory": "256Mi"}},
        });
        // It is not suspended: that is for Kueue's webhook to do.
        Self(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": namespace, "name": name, "labels": {QUEUE_LABEL: queue}},
            "spec": {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
        }))
    }

    /// A Job, a SparkApplication, a SparkCluster or a plain pod, as it would be given to kubectl.
    pub fn from_manifest(manifest: Value) -> Self {
        Self(manifest)
    }

    /// Sets a field by its dotted path. Null removes it.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Null => drop(take(&mut self.0, path)),
            value => put(&mut self.0, path, value),
        }
        self
    }

    /// Sets a Spark property.
    pub fn conf(mut self, key: &str, value: &str) -> Self {
        self.0["spec"]["sparkConf"][key] = json!(value);
        self
    }

    /// Names a LocalQueue.
    pub fn queue(mut self, name: &str) -> Self {
        self.0["metadata"]["labels"][QUEUE_LABEL] = json!(name);
        self
    }

    /// Runs this many pods at once.
    pub fn pods(mut self, count: u32) -> Self {
        put(&mut self.0, "spec.parallelism", json!(count));
        put(&mut self.0, "spec.completions", json!(count));
        self
    }

    /// Makes each pod ask for ephemeral storage too.
    pub fn disk(mut self, amount: &str) -> Self {
        self.container()["resources"]["requests"]["ephemeral-storage"] = json!(amount);
        self
    }

    /// Names a WorkloadPriorityClass.
    pub fn workload_priority(mut self, class: &str) -> Self {
        self.0["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = json!(class);
        self
    }

    /// Names a PriorityClass.
    pub fn pod_priority(mut self, class: &str) -> Self {
        put(&mut self.0, "spec.template.spec.priorityClassName", json!(class));
        self
    }

    /// Gives the pods an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        let container = self.container();
        container["env"] =
            [container.list("env"), &[json!({"name": name, "value": value})]].concat().into();
        self
    }

    fn container(&mut self) -> &mut Value {
        &mut self.0["spec"]["template"]["spec"]["containers"][0]
    }

    pub(crate) fn controls(&self, object: &Value) -> bool {
        let owner = |it: &Value| ObjectId::new(it.kind(), object.namespace(), it.text("name"));
        [Some(object.id()), object.controller().map(owner), jobs::named_by(object)]
            .contains(&Some(self.0.id()))
    }
}

impl Lab {
    /// Submits a Job that is part of the set-up, and waits until all its pods run.
    pub async fn start_running(&self, job: Job) -> Result<Job> {
        let job = self.submit(job).await?;
        self.until_running(&job).await?;
        Ok(job)
    }

    /// Submits a Job that is to wait, and makes sure that Kueue has seen it and holds it back.
    pub async fn start_waiting(&self, job: Job) -> Result<Job> {
        let job = self.submit(job).await?;
        self.until(&format!("{} to be held back", job.0.id()), async || {
            let workload = self.workload_of(&job).await?;
            ensure!(workload.condition("QuotaReserved").is_some(), "Kueue has not considered it");
            ensure!(!workload.is("Admitted"), crate::wait::Hopeless("it was admitted".into()));
            Ok(())
        })
        .await?;
        Ok(job)
    }

    /// Creates a Job and does not wait for it.
    pub async fn submit(&self, job: Job) -> Result<Job> {
        self.create_all(std::slice::from_ref(&job.0)).await?;
        Ok(job)
    }

    /// Demands that these Jobs start within the bound. One that does not is a violation, and no
    /// error: the story goes on.
    pub async fn must_start(&self, jobs: &[&Job]) -> Result<()> {
        for job in jobs {
            self.intend(Intent::MustStart(job.0.id())).await?;
        }
        self.settle().await
    }

    /// Demands that a Job gets no quota for the rest of the story.
    pub async fn must_wait(&self, job: &Job) -> Result<()> {
        self.intend(Intent::MustWait(job.0.id())).await
    }

    /// Submits Jobs that must start, and ends those that do.
    pub async fn probe(&self, jobs: &[Job]) -> Result<()> {
        for job in jobs {
            self.submit(job.clone()).await?;
        }
        self.must_start(&Vec::from_iter(jobs)).await?;
        let end_if_started = async |job| match self.running_pods(job).await?.is_empty() {
            true => Ok(()),
            false => self.end(job).await,
        };
        futures::future::try_join_all(jobs.iter().map(end_if_started)).await.map(drop)
    }

    /// Lets a Job's pods succeed, and waits until the Job is complete.
    pub async fn end(&self, job: &Job) -> Result<()> {
        self.until(&format!("{} to complete", job.0.id()), async || {
            for pod in self.main_pods(job).await? {
                self.annotate(&pod, EXIT_CODE, Some("0")).await?;
            }
            let current = self.api.get(&Kind::of(&job.0), job.0.namespace(), job.0.name()).await?;
            ensure!(jobs::has_ended(&current), "its status is {}", current["status"]);
            Ok(())
        })
        .await
    }

    /// Marks all the admission checks of a Job's Workload as ready, as their controllers would.
    pub async fn pass_checks(&self, job: &Job) -> Result<()> {
        self.until(&format!("the checks of {} to be passed", job.0.id()), async || {
            let workload = self.workload_of(job).await?;
            let mut checks = workload.list("status.admissionChecks").to_vec();
            checks.iter_mut().for_each(|check| check["state"] = json!("Ready"));
            self.api.merge_status_if_unchanged(&workload, json!({"admissionChecks": checks})).await
        })
        .await
    }

    async fn until_running(&self, job: &Job) -> Result<()> {
        let wanted = jobs::pod_count(&job.0);
        self.until(&format!("{} to run", job.0.id()), async || {
            let running = self.running_pods(job).await?.len();
            if running < wanted {
                let workload = self.workload_of(job).await.unwrap_or_default();
                let word =
                    workload.condition("QuotaReserved").map_or("nothing", |it| it.text("message"));
                anyhow::bail!("{running} of {wanted} pods run, and Kueue says: {word}");
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn annotate(&self, pod: &Value, key: &str, value: Option<&str>) -> Result<()> {
        self.api.merge(pod, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// The running pods whose end ends the job.
    pub(crate) async fn main_pods(&self, job: &Job) -> Result<Vec<Value>> {
        let mut pods = self.running_pods(job).await?;
        pods.retain(|pod| pod.label(ROLE_LABEL) != Some("executor"));
        Ok(pods)
    }

    pub(crate) async fn running_pods(&self, job: &Job) -> Result<Vec<Value>> {
        let mut pods = self.api.list(&Kind::core("Pod"), job.0.namespace()).await?;
        pods.retain(|pod| job.controls(pod) && pod.text("status.phase") == "Running");
        Ok(pods)
    }

    pub(crate) async fn workload_of(&self, job: &Job) -> Result<Value> {
        let workloads =
            self.api.list(&self.api.preferred("Workload").await?, job.0.namespace()).await?;
        workloads.into_iter().find(|it| job.controls(it)).context("it has no Workload")
    }
}
