//! The work that a fleet's rehearsal keeps running and waiting, in a queue that all its clusters have.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use queueproof_cluster::job_pod::EXIT_CODE;
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    history::Intent,
    jobs::{BATCH_JOB, JobKind, POD},
    object::{Object, put},
};
use serde_json::{Value, json};

use crate::{own_queue::OwnQueue, probe_kind::Manager};

/// So many jobs fit, and as many wait behind them.
const RUNNING: usize = 2;

pub(super) struct DispatchedWork<'a> {
    pub(super) lab: &'a Lab,
    name: &'a str,
    namespace: String,
    manager: Manager,
    /// The kinds that every cluster queues.
    kinds: Vec<&'static JobKind>,
    /// The jobs that have not ended, oldest first.
    jobs: VecDeque<Job>,
    submitted: usize,
    is_held: bool,
}

impl<'a> DispatchedWork<'a> {
    /// `name` is that of the AdmissionCheck which leads to the workers.
    pub(super) async fn prepare(lab: &'a Lab, name: &'a str) -> Result<Self> {
        let mut managers = try_join_all(lab.clusters().map(Manager::read)).await?;
        let is_queued = |kind: &&JobKind| managers.iter().all(|it| it.queues_kind(kind));
        let kinds = Vec::from_iter([&BATCH_JOB, &POD].into_iter().filter(is_queued));
        ensure!(
            !kinds.is_empty(),
            "no work can be tried, as its clusters have neither batch Jobs nor plain pods in common"
        );
        let namespace = OwnQueue::home(&managers[0], name);
        for (place, (own, manager)) in lab.clusters().zip(&managers).enumerate() {
            let OwnQueue { mut objects, .. } =
                OwnQueue::prepare(own, manager, name, &namespace).await?;
            if place == 0 {
                let spec = &mut objects[1]["spec"];
                put(spec, "admissionChecksStrategy.admissionChecks", json!([{"name": name}]));
                let quotas = spec["resourceGroups"][0]["flavors"][0]["resources"].as_array_mut();
                let cpu = quotas.into_iter().flatten().filter(|it| it["name"] == "cpu");
                cpu.for_each(|it| it["nominalQuota"] = json!(format!("{}m", 10 * RUNNING)));
            }
            for object in &objects {
                own.objects.create_all(&[OwnQueue::as_stored(own, object).await?]).await?;
            }
        }
        let manager = managers.swap_remove(0);
        Ok(Self {
            lab,
            name,
            namespace,
            manager,
            kinds,
            jobs: VecDeque::new(),
            submitted: 0,
            is_held: false,
        })
    }

    /// Submits jobs until some run and some wait.
    pub(super) async fn fill(&mut self) -> Result<()> {
        self.hold(false).await?;
        while self.jobs.len() < 2 * RUNNING {
            self.submit(self.kinds[self.submitted % self.kinds.len()]).await?;
        }
        try_join_all(self.jobs.iter().take(RUNNING).map(|it| self.running_pod(it))).await.map(drop)
    }

    /// Lets the oldest job end, so that one which has waited is dispatched.
    pub(super) async fn turn_over(&mut self) -> Result<()> {
        self.fill().await?;
        self.end(1).await?;
        self.fill().await
    }

    /// Does what the plan asks of its user: the work ends, and a pod that comes later is held back.
    pub(super) async fn drain(&mut self) -> Result<()> {
        if self.is_held {
            return Ok(());
        }
        self.end_all().await?;
        self.hold(true).await?;
        match self.kinds.contains(&&POD) {
            true => self.submit(&POD).await,
            false => Ok(()),
        }
    }

    pub(super) async fn end_all(&mut self) -> Result<()> {
        self.lab.step("let the dispatched work end").await?;
        while !self.jobs.is_empty() {
            self.end(RUNNING.min(self.jobs.len())).await?;
        }
        Ok(())
    }

    pub(super) async fn hold(&mut self, is_held: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_held, is_held) == is_held {
            return Ok(());
        }
        let (queue, policy) =
            (format!("ClusterQueue/{}", self.name), if is_held { "Hold" } else { "None" });
        self.lab.edit(&queue, json!({"spec": {"stopPolicy": policy}})).await?;
        self.lab.outlast_stale_views().await
    }

    async fn submit(&mut self, kind: &JobKind) -> Result<()> {
        self.submitted += 1;
        let job =
            Job::new(&self.namespace, &format!("dispatched-{}", self.submitted), self.name, "10m");
        let job = self.manager.as_probe_of(kind, job);
        self.lab.session.intend(Intent::Adds(job.0.id())).await?;
        self.lab.objects.create_all(std::slice::from_ref(&job.0)).await?;
        // Kueue orders its queue by the second, and the oldest must be the one that runs.
        let is_older = async || {
            let made: jiff::Timestamp = self
                .lab
                .jobs
                .workload_of(&job)
                .await?
                .text("metadata.creationTimestamp")
                .parse()?;
            Ok(made.as_second() < jiff::Timestamp::now().as_second())
        };
        self.lab
            .session
            .until_true("its Workload to be a second old", "it is not", is_older)
            .await?;
        self.jobs.push_back(job);
        Ok(())
    }

    async fn running_pod(&self, job: &Job) -> Result<(&Lab, Value)> {
        let find = async || {
            let mut found = None;
            for worker in self.lab.clusters().skip(1) {
                // A worker that lacks the job says so with an error.
                let pod = worker.jobs.running_pods(job).await.unwrap_or_default().pop();
                found = found.or(pod.map(|it| (worker, it)));
            }
            found.context("no worker runs it")
        };
        self.lab.session.until(&format!("{} to run", job.0.id()), find).await
    }

    async fn end(&mut self, count: usize) -> Result<()> {
        let jobs = Vec::from_iter(self.jobs.drain(..count));
        let end = async |job: &Job| {
            let (worker, pod) = self.running_pod(job).await?;
            worker.jobs.annotate(&pod, EXIT_CODE, Some("0")).await?;
            let has_ended = async || {
                Ok(self.lab.jobs.workloads_of(job).await?.iter().all(|it| it.is("Finished")))
            };
            self.lab
                .session
                .until_true(
                    &format!("{} to end", job.0.id()),
                    "its Workload is not finished",
                    has_ended,
                )
                .await
        };
        try_join_all(jobs.iter().map(end)).await.map(drop)
    }
}
