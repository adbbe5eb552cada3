//! The existing provider: a cluster that is borrowed, and given back as it was.

mod conflicts;

pub use conflicts::RELEASE_NAMESPACES;

use std::{collections::BTreeMap, fs::File, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use queueproof_api::{Access, Api, Kind};
use queueproof_host::{
    owned_folder::OwnedFolder,
    private,
    wait::{self, Permanent},
};
use queueproof_model::{
    BadInput,
    cause::some_of,
    object::{MADE, Object},
};
use queueproof_recorder::Source;
use queueproof_store::{Build, Sources, Store};
use serde_json::{Value, json};

use crate::{
    ExistingCluster,
    cluster::Cluster,
    images::{self, Image},
    job_pod,
};

pub(crate) struct Existing {
    pub api: Api,
    pub access: Access,
    pub folder: OwnedFolder,
    /// The pushed names of the images of jobs.
    pub renamed: BTreeMap<String, String>,
    is_disposable: bool,
    _lock: File,
}

/// Only reads, and not while another run has its own Kueue there.
pub(crate) async fn check(wanted: &ExistingCluster) -> Result<()> {
    let _lock = lock_cluster(wanted, &Store::open()?).await?;
    connect(wanted).await.map(drop)
}

/// Fails if the cluster has something in a scenario's way and is not disposable.
async fn connect(wanted: &ExistingCluster) -> Result<(Api, Access)> {
    let (api, access) = reach(wanted).await?;
    let found = conflicts::all(&api).await?;
    if !found.is_empty() && !wanted.disposable {
        bail!(BadInput(format!(
            "the cluster of context {:?} already has {}. Scenarios delete Kueue's CRDs, and with \
             them every queue, so nothing was changed. Give --disposable if all that may be deleted",
            wanted.context,
            some_of(found.iter().map(Object::id))
        )));
    }
    Ok((api, access))
}

async fn reach(wanted: &ExistingCluster) -> Result<(Api, Access)> {
    let access = Access {
        kubeconfig: std::path::absolute(&wanted.kubeconfig)?,
        context: Some(wanted.context.clone()),
    };
    let mut api = Api::connect(&access).await?;
    api.labels_its_own = true;
    let reached = api.get(&Kind::core("Namespace"), "", "kube-system").await;
    reached.with_context(|| format!("cannot read the cluster of context {:?}", wanted.context))?;
    Ok((api, access))
}

/// Waits until no other run that shares the store has the cluster.
async fn lock_cluster(wanted: &ExistingCluster, store: &Store) -> Result<File> {
    let system = reach(wanted).await?.0.get(&Kind::core("Namespace"), "", "kube-system").await?;
    let name = format!("existing-{}", hex::encode(system.uid()));
    store.lock("another run to leave the cluster", &[name]).await
}

impl Existing {
    pub(crate) async fn take(
        wanted: &ExistingCluster,
        store: &Store,
        builds: &mut [Build],
        images: BTreeMap<String, Image>,
        sources: &Sources,
    ) -> Result<Self> {
        conflicts::refuse_other_operators(builds.iter().map(|it| it.subject.release.program))?;
        let _lock = lock_cluster(wanted, store).await?;
        let (api, access) = connect(wanted).await?;
        let (folder, mut renamed) = (OwnedFolder::create(&std::env::temp_dir())?, BTreeMap::new());
        if let Some(prefix) = &wanted.push_to {
            tracing::info!("push the images");
            for (name, image) in images::build_all(builds, images, folder.path()).await? {
                let last = name.rsplit('/').next().unwrap_or(&name);
                let pushed = format!("{}/{last}", prefix.trim_end_matches('/'));
                // By digest, or a node could run an earlier build of the same name.
                let digest = sources.mirrors.push(&pushed, &image).await?;
                renamed.insert(name, format!("{pushed}@{digest}"));
            }
            for subject in builds.iter_mut().map(|it| &mut it.subject) {
                subject.image = renamed.get(&subject.image).unwrap_or(&subject.image).clone();
            }
        }
        conflicts::remove_all(&api).await?;
        let existing =
            Self { api, access, folder, renamed, is_disposable: wanted.disposable, _lock };
        let tried = existing.try_a_job_pod().await;
        conflicts::remove_all(&existing.api).await?;
        tried.map(|()| existing)
    }

    /// Otherwise a cluster that lacks the image or the labels would make Kueue look as if it
    /// started no job.
    async fn try_a_job_pod(&self) -> Result<()> {
        let (api, home) = (&self.api, "queueproof-trial");
        let image = self.renamed.get(job_pod::IMAGES[0]).map_or(job_pod::IMAGES[0], |it| it);
        let container =
            json!({"name": "trial", "image": image, "resources": {"requests": {"cpu": "6"}}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": home, "name": "trial"}, "spec": {
            "restartPolicy": "Never",
            "nodeSelector": {"cloud.provider.com/region": "europe"},
            "containers": [container],
        }});
        let namespace = Kind::core("Namespace").named("", home);
        self.clear_namespace(&namespace).await?;
        api.create(&namespace).await?;
        wait::until("a trial pod to run", Duration::from_secs(180), async || {
            // It is forbidden until its namespace has its service account.
            api.create(&pod).await.map_err(|error| anyhow::anyhow!("{error:#}"))?;
            let pod = api.get(&Kind::core("Pod"), home, "trial").await?;
            if let Some(unplaced) = pod.condition("PodScheduled").filter(|it| it["status"] == "False") {
                bail!(
                    "scenarios need a node with the label cloud.provider.com/region=europe and 6 free CPU: {}",
                    unplaced.text("message")
                );
            }
            let waiting = pod.at("status.containerStatuses")[0].at("state.waiting");
            ensure!(
                waiting["reason"] != "ImagePullBackOff",
                Permanent(format!("--push-to must name a registry that the nodes can pull from: {}", waiting.text("message")))
            );
            ensure!(pod.text("status.phase") == "Running", "it is {}", pod.text("status.phase"));
            Ok(())
        })
        .await
    }
}

#[async_trait(?Send)]
impl Cluster for Existing {
    fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn access(&self) -> Access {
        self.access.clone()
    }

    async fn connect(&self) -> Result<Api> {
        Ok(self.api.clone())
    }

    fn source(&self) -> Result<Source> {
        Ok(Source { etcd: None, access: self.access(), processes: Vec::new(), pods: None })
    }

    fn owns_control_plane(&self) -> bool {
        false
    }

    fn renamed_images(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.renamed)
    }

    /// Takes over a namespace that is there already, with no job left in it. It cannot be deleted
    /// yet: Kueue 0.12.2's visibility API holds up the deletion of every namespace.
    async fn clear_namespace(&self, wanted: &Value) -> Result<()> {
        let (api, name) = (&self.api, wanted.name());
        let found = api.find(&Kind::core("Namespace"), "", name).await?;
        let is_others =
            |it: &Value| it.label(MADE).is_none() && !conflicts::RELEASE_NAMESPACES.contains(&name);
        let Some(namespace) = found.filter(is_others) else { return Ok(()) };
        ensure!(
            self.is_disposable,
            "the scenario needs the namespace {name}, which the cluster already has; --disposable would delete it"
        );
        let jobs = async || {
            let mut pods = api.list(&Kind::core("Pod"), name).await?;
            pods.retain(|pod| pod.controller().is_none_or(|it| it.group() != "apps"));
            Ok([api.list(&Kind::new("batch/v1", "Job"), name).await?, pods].concat())
        };
        conflicts::remove(api, jobs).await?;
        let mut labels = wanted.at("metadata.labels").clone();
        labels[MADE] = json!("true");
        api.merge(&namespace, json!({"metadata": {"labels": labels}})).await
    }

    /// Saves the logs of the subjects' pods.
    async fn export_logs(&self, logs: &Path) -> Result<()> {
        private::create_folder(&logs.join("pods"))?;
        for home in conflicts::RELEASE_NAMESPACES {
            for pod in self.api.list(&Kind::core("Pod"), home).await? {
                let log = self.api.last_log(home, pod.name()).await;
                let path = crate::embedded::pod_log(logs, home, pod.name());
                private::write(&path, log.unwrap_or_else(|error| format!("{error:#}")))?;
            }
        }
        Ok(())
    }

    async fn leave(self: Box<Self>) -> Result<()> {
        tracing::info!("remove what the scenario made");
        conflicts::remove_all(&self.api).await
    }
}
