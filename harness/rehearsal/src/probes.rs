//! Finds out what each queue admits, by asking it.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{self as api, Kind, WRITES_AT_ONCE};
use queueproof_host::wait;
use queueproof_judge::forecast::{Queues, Sizes, probed_resources};
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    history::{Event, Intent},
    jobs::POD,
    object::{Object, PROBE_LABEL, put},
    trial::{ProbeResult, Trial},
};
use serde_json::json;

use super::probe_kind::Manager;

/// One resource of one ClusterQueue.
struct Probe {
    number: usize,
    queue: String,
    resource: String,
    /// A namespace, and a LocalQueue in it.
    way: Option<(String, String)>,
    sizes: Sizes,
    before: ProbeResult,
}

pub(super) struct Probes(Vec<Probe>);

/// The jobs that are in the queues during the upgrade.
#[derive(Default)]
pub(super) struct ProbeJobs {
    running: Vec<Job>,
    others: Vec<Job>,
}

async fn read_queues(lab: &Lab) -> Result<Queues> {
    let mut objects =
        lab.api.list_kinds(["Cohort", "ClusterQueue", "LocalQueue", "Workload"]).await?;
    objects.extend(lab.api.list(&Kind::core("Namespace"), "").await?);
    Ok(Queues::of(objects))
}

/// A probe may take all that its Cohorts can lend, so those of one tree take turns.
async fn by_tree<T>(
    queues: &Queues,
    probes: &[Probe],
    work: impl AsyncFn(&Probe) -> Result<T>,
) -> Result<Vec<T>> {
    let mut trees = BTreeMap::<_, Vec<_>>::new();
    probes.iter().for_each(|it| trees.entry(queues.root_of(&it.queue)).or_default().push(it));
    let in_turn = async |tree: Vec<&Probe>| {
        let mut results = Vec::new();
        for probe in tree {
            results.push((probe.number, work(probe).await?));
        }
        anyhow::Ok(results)
    };
    let all: Vec<_> = stream::iter(trees.into_values())
        .map(in_turn)
        .buffer_unordered(WRITES_AT_ONCE)
        .try_collect()
        .await?;
    Ok(BTreeMap::from_iter(all.into_iter().flatten()).into_values().collect())
}

impl Probes {
    pub(super) async fn measure(lab: &Lab) -> Result<Self> {
        lab.step("find out what each queue admits").await?;
        lab.settle().await?;
        let (queues, mut probes) = (read_queues(lab).await?, Vec::new());
        for queue in queues.all("ClusterQueue") {
            for resource in probed_resources(queue) {
                probes.push(Probe {
                    number: probes.len(),
                    queue: queue.name().into(),
                    resource: resource.into(),
                    way: queues
                        .local_queue_into(queue)
                        .map(|it| (it.namespace().into(), it.name().into())),
                    sizes: queues.sizes(queue.name(), resource),
                    before: ProbeResult::default(),
                });
            }
        }
        let patience = Cell::new(lab.session.bound);
        let results = by_tree(&queues, &probes, async |it| {
            it.measure_queue(lab, &queues, "before", &patience).await
        })
        .await?;
        probes.iter_mut().zip(results).for_each(|(probe, it)| probe.before = it);
        Ok(Self(probes))
    }

    pub(super) async fn measure_again(&self, lab: &Lab) -> Result<Vec<Trial>> {
        lab.step("find out what each queue admits now").await?;
        let (queues, patience) = (read_queues(lab).await?, Cell::new(lab.session.bound));
        by_tree(&queues, &self.0, async |probe| {
            let after = probe.measure_queue(lab, &queues, "after", &patience).await?;
            let (object, resource) =
                (format!("ClusterQueue/{}", probe.queue), probe.resource.clone());
            Ok(Trial::Queue { object, resource, before: probe.before.clone(), after })
        })
        .await
    }

    /// Puts in each queue that admits anything a job that has run for hours, and one that must wait.
    pub(super) async fn start_jobs(&self, lab: &Lab) -> Result<ProbeJobs> {
        lab.step("start the probe jobs").await?;
        let manager = Manager::read(lab).await?;
        let Some(kind) = manager.probe_kind() else {
            let remark = "Not judged: whether the upgrade disturbs running, waiting or old work. The \
                manager queues neither batch Jobs nor plain pods, so no probe job was in your queues.";
            lab.session.recorder.append(Event::Remark(remark.into())).await?;
            return Ok(ProbeJobs::default());
        };
        if *kind == POD {
            let remark =
                "The probe jobs were plain pods, as the manager does not queue batch Jobs.";
            lab.session.recorder.append(Event::Remark(remark.into())).await?;
        }
        let as_probes = |jobs: Vec<Job>| jobs.into_iter().map(|it| manager.as_probe(it)).collect();
        let open = || self.0.iter().filter(|it| it.before.amount.is_some());
        let small = Vec::from_iter(open().filter_map(|it| it.job("fits", &it.sizes.small)));
        let large =
            Vec::from_iter(open().filter_map(|it| it.job("waits", it.sizes.too_much.as_ref()?)));
        let mut probe_jobs = ProbeJobs::default();
        for job in submit_all(lab, as_probes(small)).await? {
            let is_admitted = lab.jobs.workload_of(&job).await.is_ok_and(|it| it.is("Admitted"));
            // A real node may lack the flavor's labels.
            let runs = async || {
                ensure!(!lab.jobs.running_pods(&job).await?.is_empty(), "no pod of it runs");
                Ok(())
            };
            let patience = if lab.session.cluster.has_kubelets() {
                lab.session.stale_view
            } else {
                lab.session.bound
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
    let submit = async |job| match lab.submit(job).await {
        Err(error) if api::refusal(&error).is_some() => Ok(None),
        outcome => outcome.map(Some),
    };
    let taken: Vec<_> =
        stream::iter(jobs).map(submit).buffered(WRITES_AT_ONCE).try_collect().await?;
    lab.settle().await?;
    Ok(taken.into_iter().flatten().collect())
}

impl ProbeJobs {
    pub(super) fn has_old_job(&self) -> bool {
        !self.running.is_empty()
    }

    /// The new manager must free the quota that the old one gave, and must start the same job again.
    pub(super) async fn end_jobs(self, lab: &Lab) -> Result<()> {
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
        lab.settle().await?;
        end_all(&again).await
    }
}

/// Deletes a job with its pods and its Workload, and does not leave that to the garbage collector,
/// which may not know the kinds yet.
pub(super) async fn force_delete(lab: &Lab, job: &Job) -> Result<()> {
    lab.session.intend(Intent::Tries(job.0.id())).await?;
    lab.api.delete_with(&job.0, json!({"propagationPolicy": "Background"})).await?;
    lab.session
        .until(&format!("{} to go", job.0.id()), async || {
            let mut parts = lab.api.list(&Kind::core("Pod"), job.0.namespace()).await?;
            parts.retain(|it| job.controls(it));
            parts.extend(lab.jobs.workload_of(job).await.ok());
            for part in &parts {
                lab.api.merge(part, json!({"metadata": {"finalizers": null}})).await?;
                lab.api.delete(part).await?;
            }
            parts.first().map_or(Ok(()), |it| bail!("{} is still there", it.id()))
        })
        .await
}

impl Probe {
    fn job(&self, purpose: &str, amount: &str) -> Option<Job> {
        let (namespace, queue) = self.way.as_ref()?;
        let mut job =
            Job::new(namespace, &format!("probe-{}-{purpose}", self.number), queue, "0").0;
        let asked = json!({&self.resource: amount});
        // An extended resource needs a limit, and a limit on CPU would starve a real container.
        let limits = if self.resource == "cpu" || self.resource == "memory" {
            json!({})
        } else {
            asked.clone()
        };
        job["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": asked, "limits": limits});
        put(&mut job, "spec.template.spec.tolerations", json!([{"operator": "Exists"}]));
        put(&mut job, "spec.template.metadata.labels", json!({PROBE_LABEL: "true"}));
        Some(Job(job))
    }

    /// Offers what the arithmetic says is the most, and if that is refused a small amount.
    /// `patience` shrinks once a queue has kept a probe waiting, or a jammed manager would cost the
    /// bound for each.
    async fn measure_queue(
        &self,
        lab: &Lab,
        queues: &Queues,
        round: &str,
        patience: &Cell<Duration>,
    ) -> Result<ProbeResult> {
        let nothing = |because: String| Ok(ProbeResult { because, ..ProbeResult::default() });
        let Some(queue) = queues.cluster_queue(&self.queue) else {
            return nothing("it is gone".into());
        };
        if !queue.is("Active") {
            let why = queue.condition("Active").map_or("it has no status", |it| it.text("message"));
            return nothing(format!("it is not active: {why}"));
        }
        if self.way.is_none() {
            return nothing(
                "no active LocalQueue in a namespace that it selects leads to it".into(),
            );
        }
        let most = queues.sizes(&self.queue, &self.resource).most;
        let mut because = String::new();
        if most != self.sizes.most || most.is_none() {
            because = format!(
                "its own quota and what its Cohorts lend leave {}",
                most.as_deref().unwrap_or("none")
            );
        }
        let offers = most.iter().chain([&self.sizes.small]);
        for (turn, amount) in offers.enumerate() {
            // What cannot fit needs only Kueue's word for it.
            let time = if most.is_some() { patience.get() } else { lab.session.stale_view };
            match self
                .offer(lab, &format!("{round}-{turn}"), amount, (time, most.is_some()))
                .await?
            {
                Ok(checks) => {
                    return Ok(ProbeResult { amount: Some(amount.clone()), checks, because });
                }
                Err(word) if turn == 0 => {
                    because +=
                        &format!("{}Kueue says: {word}", if because.is_empty() { "" } else { ". " })
                }
                Err(_) => {}
            }
            patience.set(if most.is_some() { lab.session.stale_view } else { patience.get() });
        }
        nothing(because)
    }

    /// A Workload with no job, so that no pod of that size is made. Returns the admission checks that
    /// it waits for once it has quota, or why it got none.
    async fn offer(
        &self,
        lab: &Lab,
        purpose: &str,
        amount: &str,
        (patience, should_fit): (Duration, bool),
    ) -> Result<Result<Vec<String>, String>> {
        let (Some(Job(job)), Some((_, queue))) = (self.job(purpose, amount), &self.way) else {
            bail!("it has no LocalQueue")
        };
        let kind = lab.api.preferred("Workload").await?;
        let spec = json!({"queueName": queue, "podSets": [{"name": "main", "count": 1, "template": job.at("spec.template")}]});
        let metadata = json!({"namespace": job.namespace(), "name": job.name()});
        let workload = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec});
        lab.session.intend(Intent::Deletes(workload.id())).await?;
        if let Err(error) = lab.objects.create_all(std::slice::from_ref(&workload)).await {
            return api::refusal(&error).map(|it| Err(it.into())).ok_or(error);
        }
        let mut word = "nothing".to_owned();
        let what = format!("ClusterQueue/{}", self.queue);
        let answer = wait::until(&what, patience, async || {
            let current = lab.api.get(&kind, job.namespace(), job.name()).await?;
            let said = current.condition("QuotaReserved").map(|it| it.text("message"));
            word = said.unwrap_or(&word).into();
            let checks =
                current.list("status.admissionChecks").iter().map(|it| it.text("name").to_owned());
            let mut checks = Vec::from_iter(checks.filter(|_| !current.is("Admitted")));
            checks.sort();
            match current.is("QuotaReserved") {
                true if current.is("Admitted") || !checks.is_empty() => Ok(Some(checks)),
                false if said.is_some() && !should_fit => Ok(None),
                _ => bail!("{word}"),
            }
        });
        let answer = answer.await.ok().flatten();
        lab.api.delete_with(&workload, json!({})).await?;
        Ok(answer.ok_or(word))
    }
}
