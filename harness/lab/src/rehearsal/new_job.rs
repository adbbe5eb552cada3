//! Shows that the Kueue at the end of a rehearsal works: it takes a new job, admits it, lets it run
//! and frees its quota. The job has a queue of its own, so that no user's quota or policy decides.

use anyhow::{Context, Result, ensure};
use queueproof_judge::{
    blocks_admission,
    history::{Event, Intent},
    jobs::queues_jobs,
    object::{Object, put},
    trial::PROBE_LABEL,
};
use serde_json::{Value, json};

use super::{probes::clear_away, surroundings::wanted_labels};
use crate::{
    Job, Lab,
    api::Kind,
    job_pod::EXIT_CODE,
    manager,
    recorder::manager_settings,
    wait::{self, Hopeless},
};

const NAME: &str = "queueproof-new-job";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

struct NewJob<'a> {
    lab: &'a Lab,
    job: Job,
    /// The flavor, the ClusterQueue and the LocalQueue.
    queues: Vec<Value>,
}

pub(super) async fn try_one(lab: &Lab) -> Result<()> {
    lab.step("run a new job, in a queue of its own").await?;
    let config = manager::config_map(&lab.api)
        .await?
        .as_ref()
        .and_then(manager_settings)
        .unwrap_or_default();
    let not_tried = async |why: &str| {
        lab.recorder.append(Event::Remark(format!("No new job could be tried, as {why}."))).await
    };
    if !queues_jobs(&config) {
        return not_tried("the manager does not queue batch Jobs").await;
    }
    let labels = Value::from_iter(wanted_labels(config.at("managedJobsNamespaceSelector")));
    let namespace = labels[NAME_LABEL].as_str().unwrap_or(NAME).to_owned();
    let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}});
    lab.create_all(std::slice::from_ref(&manifest)).await?;
    lab.until("its service account", async || {
        lab.api.get(&Kind::core("ServiceAccount"), &namespace, "default").await
    })
    .await?;

    let mut new = NewJob::of(lab, &namespace, &config);
    let failure = new.live().await.err();
    if failure.is_some() {
        // An API server that is down says nothing about Kueue.
        lab.api.is_ready().await?;
    }
    match failure {
        Some(_) if blocks_admission(&config) && new.waits_for_others().await => {
            not_tried("the manager admits nothing until the pods of other work are ready").await?
        }
        failure => {
            let (object, failure) = (new.job.0.id(), failure.map(|it| format!("{it:#}")));
            let has_failed = failure.is_some();
            lab.recorder.append(Event::NewJob { object, failure }).await?;
            if has_failed {
                // It stays for whoever keeps the cluster, and could hardly be removed.
                return Ok(());
            }
        }
    }
    new.clear().await?;
    match namespace == NAME {
        true => lab.api.delete_with(&manifest, json!({})).await,
        false => Ok(()),
    }
}

impl<'a> NewJob<'a> {
    fn of(lab: &'a Lab, namespace: &str, config: &Value) -> Self {
        let transformations = config.list("resources.transformations").iter();
        let outputs = transformations.flat_map(|it| it.entries("outputs")).map(|it| it.0.as_str());
        let covered = std::collections::BTreeSet::from_iter(outputs.chain(["cpu", "memory"]));
        let quotas =
            Vec::from_iter(covered.iter().map(|it| json!({"name": it, "nominalQuota": "1Pi"})));
        let group =
            json!({"coveredResources": covered, "flavors": [{"name": NAME, "resources": quotas}]});
        let queues = vec![
            json!({"kind": "ResourceFlavor", "metadata": {"name": NAME}}),
            json!({"kind": "ClusterQueue", "metadata": {"name": NAME}, "spec": {"namespaceSelector": {}, "resourceGroups": [group]}}),
            json!({"kind": "LocalQueue", "metadata": {"namespace": namespace, "name": NAME}, "spec": {"clusterQueue": NAME}}),
        ];
        let mut job = Job::new(namespace, NAME, NAME, "10m");
        put(&mut job.0, "spec.template.metadata.labels", json!({PROBE_LABEL: "true"}));
        Self { lab, job, queues }
    }

    /// An error says how far the job came, and what stopped it.
    async fn live(&mut self) -> Result<()> {
        let (lab, job) = (self.lab, &self.job);
        for object in &mut self.queues {
            lab.intend(Intent::Adds(object.id())).await?;
            stage(lab, "cannot have its queue", async || {
                let kind = lab.api.stored_kind(object.kind()).await?;
                object["apiVersion"] =
                    json!(kind.ok_or(Hopeless("a CRD is gone".into()))?.api_version);
                lab.api.create(object).await
            })
            .await?;
        }
        let taken = stage(lab, "is not taken", async || lab.api.post(&job.0, "").await).await?;
        ensure!(
            taken.at("spec.suspend") == true,
            "starts outside quota: no webhook of Kueue's suspended it"
        );
        stage(lab, "is not admitted", async || {
            let workload = lab.workload_of(job).await?;
            let word =
                workload.condition("QuotaReserved").map_or("nothing", |it| it.text("message"));
            ensure!(workload.is("Admitted"), "Kueue says: {word}");
            Ok(())
        })
        .await?;
        let pod = stage(lab, "is admitted, and does not run", async || {
            lab.running_pods(job).await?.pop().context("no pod of it runs")
        })
        .await?;
        stage(lab, "runs, and does not give its quota back", async || {
            lab.annotate(&pod, EXIT_CODE, Some("0")).await?;
            ensure!(lab.workload_of(job).await?.is("Finished"), "its Workload is not finished");
            let queue = lab.api.get(&Kind::of(&self.queues[1]), "", NAME).await?;
            ensure!(
                queue.at("status.reservingWorkloads").as_u64().unwrap_or(0) == 0,
                "its queue still counts it"
            );
            Ok(())
        })
        .await
    }

    async fn waits_for_others(&self) -> bool {
        let workloads = self.lab.api.list_stored("Workload").await.unwrap_or_default();
        let is_unready =
            |it: &Value| it.is("Admitted") && !it.is("PodsReady") && !it.is("Finished");
        workloads.iter().any(|it| is_unready(it) && !self.job.controls(it))
    }

    async fn clear(&self) -> Result<()> {
        clear_away(self.lab, &self.job).await?;
        for object in self.queues.iter().rev() {
            self.lab.api.delete_with(object, json!({})).await?;
            self.lab.until_stripped(object).await?;
        }
        Ok(())
    }
}

/// Gives Kueue the bound for one thing, and whatever more the judge allows it on a busy machine.
async fn stage<T>(
    lab: &Lab,
    failure: &str,
    mut probe: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    if let Ok(done) = wait::until("the new job", lab.bound, &mut probe).await {
        return Ok(done);
    }
    lab.settle().await?;
    probe().await.context(failure.to_owned())
}
