//! The probe jobs that are in the user's queues during the upgrade.

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{self as api, Kind, WRITES_AT_ONCE};
use queueproof_host::wait;
use queueproof_lab::{Job, Lab};
use queueproof_model::{history::Intent, jobs::POD, object::Object};
use serde_json::{Value, json};

use super::{Probe, Probes, read_queues, routes::ProbeRoute};
use crate::{probe_kind::Manager, provisioning, refusal::or_refusal};

#[derive(Default)]
pub(crate) struct ProbeJobs {
    running: Vec<Job>,
    others: Vec<Job>,
}

impl Probes {
    /// Puts in each queue that admits anything a job that has run for hours, and one that must wait.
    /// The first is called `name`. It stays when it has ended, so each round needs another.
    /// No probe job is put where it would take room from the user's Workloads, or fall under one of `limits`.
    pub(crate) async fn start_jobs(
        &self,
        lab: &Lab,
        name: &str,
        limits: &[Value],
    ) -> Result<ProbeJobs> {
        lab.step("start the probe jobs").await?;
        let manager = Manager::read(lab).await?;
        let Some(kind) = manager.probe_kind() else {
            let remark = "Not judged: whether the upgrade disturbs running, waiting or old work. The \
                manager queues neither batch Jobs nor plain pods, so no probe job was in your queues.";
            lab.session.remark(remark).await?;
            return Ok(ProbeJobs::default());
        };
        if *kind == POD {
            let remark =
                "The probe jobs were plain pods, as the manager does not queue batch Jobs.";
            lab.session.remark(remark).await?;
        }
        let as_probes = |jobs: Vec<Job>| jobs.into_iter().map(|it| manager.as_probe(it)).collect();
        let queues = read_queues(lab).await?;
        let has_room = |probe: &&Probe| {
            let is_limited =
                |route: &ProbeRoute| limits.iter().any(|it| it.namespace() == route.namespace);
            !queues.has_work_in_tree(&probe.queue) && !probe.route.as_ref().is_some_and(is_limited)
        };
        let admitting = self.all.iter().zip(&self.before).filter(|it| it.1.admits.amount.is_some());
        let open = admitting.map(|it| it.0).filter(|it| it.holds_jobs).filter(has_room);
        let small = Vec::from_iter(open.clone().filter_map(|it| it.job(name, &it.sizes.small)));
        let large =
            Vec::from_iter(open.filter_map(|it| it.job("waits", it.sizes.too_much.as_ref()?)));
        let mut probe_jobs = ProbeJobs::default();
        for job in submit_all(lab, as_probes(small)).await? {
            let is_admitted = lab.jobs.workload_of(&job).await.is_ok_and(|it| it.is("Admitted"));
            // A real node may lack the flavor's labels.
            let runs = async || {
                ensure!(!lab.jobs.running_pods(&job).await?.is_empty(), "no pod of it runs");
                Ok(())
            };
            let patience = match lab.session.cluster.has_kubelets() {
                true => lab.session.stale_view,
                false => lab.session.bound,
            };
            let is_running =
                is_admitted && wait::until("a probe job", patience, runs).await.is_ok();
            if is_running { &mut probe_jobs.running } else { &mut probe_jobs.others }.push(job);
        }
        api::write_each(&probe_jobs.running, async |job| lab.make_old(job).await).await?;
        for job in submit_all(lab, as_probes(large)).await? {
            // One that gets quota now shows only that the quota is not what the arithmetic says.
            if lab.jobs.workload_of(&job).await.is_ok_and(|it| !it.is("QuotaReserved")) {
                lab.must_wait(&job).await?;
            }
            probe_jobs.others.push(job);
        }
        Ok(probe_jobs)
    }
}

/// Returns those that are taken, once Kueue has done what it owes them.
async fn submit_all(lab: &Lab, jobs: Vec<Job>) -> Result<Vec<Job>> {
    let submit = async |job| or_refusal(lab.submit(job).await);
    let taken: Vec<_> =
        stream::iter(jobs).map(submit).buffered(WRITES_AT_ONCE).try_collect().await?;
    let taken = Vec::from_iter(taken.into_iter().flatten());
    settle(lab, &taken).await.map(|()| taken)
}

/// The judge demands nothing of the autoscaler, so its answers are waited for here.
async fn settle(lab: &Lab, jobs: &[Job]) -> Result<()> {
    lab.settle().await?;
    let provisioning = provisioning::Checks::read(lab).await?;
    let are_answered = async || {
        let workloads = lab.api.list_stored("Workload").await?;
        let mut held = workloads.iter().filter(|it| provisioning.hold_back(it));
        ensure!(!held.any(|it| jobs.iter().any(|job| job.controls(it))), "one waits for its nodes");
        Ok(())
    };
    if !provisioning.is_empty() {
        // If Kueue makes no request, the judge says so.
        let _ = wait::until("the autoscaler", lab.session.stale_view, are_answered).await;
        lab.settle().await?;
    }
    Ok(())
}

impl ProbeJobs {
    pub(crate) fn has_old_job(&self) -> bool {
        !self.running.is_empty()
    }

    /// The new manager must free the quota that the old one gave, and must start the same job again.
    pub(crate) async fn end_jobs(self, lab: &Lab) -> Result<()> {
        if self.running.is_empty() && self.others.is_empty() {
            return Ok(());
        }
        lab.step("end the probe jobs, and run new ones").await?;
        let (manager, mut again) = (Manager::read(lab).await?, Vec::new());
        for job in &self.others {
            force_delete(lab, job).await?;
        }
        for job in &self.running {
            match !manager.queues(job) || lab.jobs.running_pods(job).await?.is_empty() {
                true => force_delete(lab, job).await?,
                false => {
                    again.push(job.clone().with("metadata.name", format!("{}-again", job.0.name())))
                }
            }
        }
        let end_all = async |jobs: &[Job]| {
            let end = async |job| match lab.jobs.running_pods(job).await?.is_empty() {
                true => force_delete(lab, job).await,
                false => lab.end(job).await,
            };
            api::write_each(jobs, end).await?;
            lab.settle().await
        };
        end_all(&self.running).await?;
        for job in &again {
            let step = async { lab.submit(job.clone()).await.map(drop) };
            lab.carry_on(step).await?;
        }
        // Whether it gets quota is for the checks, which know whether it still fits.
        settle(lab, &again).await?;
        end_all(&again).await
    }
}

/// Deletes a job with its pods and its Workload, and does not leave that to the garbage collector,
/// which may not know the kinds yet.
pub(crate) async fn force_delete(lab: &Lab, job: &Job) -> Result<()> {
    lab.session.intend(Intent::Tries(job.0.id())).await?;
    lab.api.delete_with(&job.0, json!({"propagationPolicy": "Background"})).await?;
    let is_gone = async || {
        let mut parts = lab.api.list(&Kind::core("Pod"), job.0.namespace()).await?;
        parts.retain(|it| job.controls(it));
        parts.extend(lab.jobs.workload_of(job).await.ok());
        for part in &parts {
            lab.api.merge(part, json!({"metadata": {"finalizers": null}})).await?;
            lab.api.delete(part).await?;
        }
        parts.first().map_or(Ok(()), |it| bail!("{} is still there", it.id()))
    };
    lab.session.until(&format!("{} to go", job.0.id()), is_gone).await
}
