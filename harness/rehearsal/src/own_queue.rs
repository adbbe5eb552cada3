//! Jobs in a namespace and a queue of their own, where no user's quota or policy decides: a new one
//! that shows that Kueue works, and an old one for a rehearsal in whose queues no probe can run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::TryFutureExt;
use queueproof_api::Kind;
use queueproof_cluster::job_pod::EXIT_CODE;
use queueproof_host::wait::{self, Permanent};
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    history::{Event, Intent},
    jobs::{has_ended, is_suspended},
    object::Object,
};
use serde_json::{Value, json};

use super::{probe_kind::Manager, probes::force_delete, selectors::NAME_LABEL};

pub(super) struct IsolatedJob<'a> {
    lab: &'a Lab,
    job: Job,
    /// The flavor, the ClusterQueue and the LocalQueue.
    queues: [Value; 3],
    namespace: Value,
    /// Whether the manager admits nothing until the pods of other work are ready.
    may_be_blocked: bool,
}

/// Submits a new job. The manager must take it, admit it, let it run and free its quota.
pub(super) async fn try_a_new_job(lab: &Lab) -> Result<()> {
    lab.step("run a new job, in a queue of its own").await?;
    let not_tried = |why| lab.session.remark(format!("No new job could be tried, as {why}."));
    let Some(new) = IsolatedJob::prepare(lab, "queueproof-new-job").await? else {
        return not_tried("the manager queues neither batch Jobs nor plain pods").await;
    };
    let failure = new.start().and_then(|()| new.release()).await.err();
    if failure.is_some() {
        // An API server that is down says nothing about Kueue.
        lab.api.is_ready().await?;
        if new.waits_for_others().await {
            not_tried("the manager admits nothing until the pods of other work are ready").await?;
            return new.clear().await;
        }
    }
    let (has_failed, failure) = (failure.is_some(), failure.map(|it| format!("{it:#}")));
    lab.session.recorder.append(Event::NewJob { object: new.job.0.id(), failure }).await?;
    // One that failed stays for whoever keeps the cluster, and could hardly be removed.
    if has_failed { Ok(()) } else { new.clear().await }
}

/// Starts a job and backdates it, unless the manager queues no kind of probe or admits nothing.
pub(super) async fn start_an_old_job(lab: &Lab) -> Result<Option<IsolatedJob<'_>>> {
    let Some(old) = IsolatedJob::prepare(lab, "queueproof-old-job").await? else { return Ok(None) };
    if let Err(error) = old.start().await {
        let remark =
            format!("Not judged: whether old jobs are safe. One that was to be tried {error:#}.");
        lab.session.remark(lab.session.masker.text(&remark)).await?;
        return old.clear().await.map(|()| None);
    }
    lab.make_old(&old.job).await.map(|()| Some(old))
}

/// A queue with room for anything, which is yet to be created, in a namespace that the manager heeds.
pub(super) struct OwnQueue {
    namespace: Value,
    /// The flavor, the ClusterQueue and the LocalQueue.
    pub(super) objects: [Value; 3],
}

impl OwnQueue {
    /// The manager's selector may leave no choice of namespace.
    pub(super) fn home(manager: &Manager, name: &str) -> String {
        manager.namespace_labels()[NAME_LABEL].as_str().unwrap_or(name).into()
    }

    /// Makes its namespace.
    pub(super) async fn prepare(
        lab: &Lab,
        manager: &Manager,
        name: &str,
        home: &str,
    ) -> Result<Self> {
        let (config, labels) = (&manager.config, manager.namespace_labels());
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home, "labels": labels}});
        lab.objects.create_all(std::slice::from_ref(&namespace)).await?;
        let account = async || lab.api.get(&Kind::core("ServiceAccount"), home, "default").await;
        lab.session.until("its service account", account).await?;

        let transformations = config.list("resources.transformations").iter();
        let outputs = transformations.flat_map(|it| it.entries("outputs")).map(|it| it.0.as_str());
        let covered = BTreeSet::from_iter(outputs.chain(["cpu", "memory"]));
        let quotas =
            Vec::from_iter(covered.iter().map(|it| json!({"name": it, "nominalQuota": "1Pi"})));
        let group =
            json!({"coveredResources": covered, "flavors": [{"name": name, "resources": quotas}]});
        let objects = [
            json!({"kind": "ResourceFlavor", "metadata": {"name": name}}),
            json!({"kind": "ClusterQueue", "metadata": {"name": name}, "spec": {"namespaceSelector": {}, "resourceGroups": [group]}}),
            json!({"kind": "LocalQueue", "metadata": {"namespace": home, "name": name}, "spec": {"clusterQueue": name}}),
        ];
        Ok(Self { namespace, objects })
    }

    pub(super) async fn as_stored(lab: &Lab, object: &Value) -> Result<Value> {
        let kind = lab.api.stored_kind(object.kind()).await?;
        let mut object = object.clone();
        object["apiVersion"] = json!(kind.ok_or(Permanent("a CRD is gone".into()))?.api_version);
        Ok(object)
    }
}

impl<'a> IsolatedJob<'a> {
    /// Makes its namespace, unless the manager queues no kind of probe.
    async fn prepare(lab: &'a Lab, name: &str) -> Result<Option<Self>> {
        let manager = Manager::read(lab).await?;
        if manager.probe_kind().is_none() {
            return Ok(None);
        }
        let home = &OwnQueue::home(&manager, name);
        let OwnQueue { namespace, objects: queues } =
            OwnQueue::prepare(lab, &manager, name, home).await?;
        let job = manager.as_probe(Job::new(home, name, name, "10m"));
        Ok(Some(Self { lab, job, queues, namespace, may_be_blocked: manager.blocks_admission() }))
    }

    /// An error says how far the job came, and what stopped it.
    async fn start(&self) -> Result<()> {
        let (lab, job) = (self.lab, &self.job);
        for object in &self.queues {
            lab.session.intend(Intent::Adds(object.id())).await?;
            let create =
                async || lab.api.create(&OwnQueue::as_stored(self.lab, object).await?).await;
            stage(lab, "cannot have its queue", create).await?;
        }
        let taken = stage(lab, "is not taken", async || lab.api.post(&job.0, "").await).await?;
        ensure!(is_suspended(&taken), "starts outside quota: no webhook of Kueue's suspended it");
        stage(lab, "is not admitted", async || {
            let workload = lab.jobs.workload_of(job).await?;
            let word =
                workload.condition("QuotaReserved").map_or("nothing", |it| it.text("message"));
            ensure!(workload.is("Admitted"), "Kueue says: {word}");
            Ok(())
        })
        .await?;
        let runs =
            async || lab.jobs.running_pods(job).await?.pop().map(drop).context("no pod of it runs");
        stage(lab, "is admitted, and does not run", runs).await
    }

    async fn release(&self) -> Result<()> {
        let (lab, job, queue) = (self.lab, &self.job, &self.queues[1]);
        stage(lab, "runs, and does not give its quota back", async || {
            for pod in lab.jobs.running_pods(job).await? {
                lab.jobs.annotate(&pod, EXIT_CODE, Some("0")).await?;
            }
            let current = lab.api.get_again(&job.0).await?;
            ensure!(has_ended(&current), "it has not ended");
            // A retention policy may delete a Workload as soon as it has finished.
            let workloads = lab.api.list_stored("Workload").await?;
            let mut own = workloads.iter().filter(|it| job.controls(it));
            ensure!(own.all(|it| it.is("Finished")), "its Workload is not finished");
            let queue = lab.api.get_again(&OwnQueue::as_stored(self.lab, queue).await?).await?;
            let counted = queue.at("status.reservingWorkloads").as_u64().unwrap_or(0);
            ensure!(counted == 0, "its queue still counts it");
            Ok(())
        })
        .await
    }

    /// The checks judge whether the new manager frees its quota.
    pub(super) async fn end(&self) -> Result<()> {
        if !Manager::read(self.lab).await?.queues(&self.job) {
            force_delete(self.lab, &self.job).await?;
        } else if !self.lab.jobs.running_pods(&self.job).await?.is_empty() {
            self.lab.end(&self.job).await?;
        }
        self.lab.settle().await
    }

    async fn waits_for_others(&self) -> bool {
        let workloads = self.lab.api.list_stored("Workload").await.unwrap_or_default();
        let is_unready =
            |it: &Value| it.is("Admitted") && !it.is("PodsReady") && !it.is("Finished");
        self.may_be_blocked && workloads.iter().any(|it| is_unready(it) && !self.job.controls(it))
    }

    async fn clear(&self) -> Result<()> {
        force_delete(self.lab, &self.job).await?;
        for object in self.queues.iter().rev() {
            let object = OwnQueue::as_stored(self.lab, object).await?;
            self.lab.api.delete_with(&object, json!({})).await?;
            self.lab.objects.until_stripped(&object).await?;
        }
        // One that the manager's selector names is the user's.
        match self.namespace.name() == self.job.0.name() {
            true => self.lab.api.delete_with(&self.namespace, json!({})).await,
            false => Ok(()),
        }
    }
}

/// Gives Kueue the bound for one thing, and whatever more the judge allows it on a busy machine.
async fn stage<T>(
    lab: &Lab,
    failure: &str,
    mut probe: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    if let Ok(done) = wait::until("the job", lab.session.bound, &mut probe).await {
        return Ok(done);
    }
    lab.settle().await?;
    probe().await.context(failure.to_owned())
}
