//! The existing provider: a cluster that is borrowed, and given back as it was.

mod occupants;

use std::{collections::BTreeMap, fs::File, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use queueproof_judge::object::{MADE, Object};
use serde_json::{Value, json};

use crate::{
    BadInput, ExistingCluster, Settings,
    api::{Access, Api, Kind},
    images::{self, Image},
    job_pod,
    owned_folder::OwnedFolder,
    store::{Build, Store},
    wait::{self, Hopeless},
};

const MOST_NAMED: usize = 5;

pub(crate) struct Borrowed {
    pub(crate) api: Api,
    pub(crate) access: Access,
    pub(crate) folder: OwnedFolder,
    /// The pushed names of the images of jobs.
    pub(crate) renamed: BTreeMap<String, String>,
    is_disposable: bool,
    _turn: File,
}

/// Only reads, and not while another run has its own Kueue there.
pub(crate) async fn check(wanted: &ExistingCluster) -> Result<()> {
    let _turn = take_turn(wanted, &Store::open()?).await?;
    connect(wanted).await.map(drop)
}

/// Fails if the cluster has something in a scenario's way and is not disposable.
async fn connect(wanted: &ExistingCluster) -> Result<(Api, Access)> {
    let (api, access) = reach(wanted).await?;
    let found = occupants::all(&api).await?;
    if !found.is_empty() && !wanted.disposable {
        let mut names = Vec::from_iter(found.iter().take(MOST_NAMED).map(|it| it.id().to_string()));
        names.extend(found.get(MOST_NAMED).map(|_| format!("{} more", found.len() - MOST_NAMED)));
        bail!(BadInput(format!(
            "the cluster of context {:?} already has {}. Scenarios delete Kueue's CRDs, and with \
             them every queue, so nothing was changed. Give --disposable if all that may be deleted",
            wanted.context,
            names.join(", ")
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
async fn take_turn(wanted: &ExistingCluster, store: &Store) -> Result<File> {
    let system = reach(wanted).await?.0.get(&Kind::core("Namespace"), "", "kube-system").await?;
    let name = format!("existing-{}", hex::encode(system.uid()));
    store.lock("another run to leave the cluster", &[name]).await
}

impl Borrowed {
    pub(crate) async fn take(
        wanted: &ExistingCluster,
        store: &Store,
        builds: &mut [Build],
        images: BTreeMap<String, Image>,
        settings: &Settings,
    ) -> Result<Self> {
        let _turn = take_turn(wanted, store).await?;
        let (api, access) = connect(wanted).await?;
        let (folder, mut renamed) = (OwnedFolder::create(&std::env::temp_dir())?, BTreeMap::new());
        if let Some(prefix) = &wanted.push_to {
            tracing::info!("push the images");
            for (name, image) in images::build_all(builds, images, folder.path()).await? {
                let last = name.rsplit('/').next().unwrap_or(&name);
                let pushed = format!("{}/{last}", prefix.trim_end_matches('/'));
                // By digest, or a node could run an earlier build of the same name.
                let digest = settings.mirrors.push(&pushed, &image).await?;
                renamed.insert(name, format!("{pushed}@{digest}"));
            }
            for subject in builds.iter_mut().map(|it| &mut it.subject) {
                subject.image = renamed.get(&subject.image).unwrap_or(&subject.image).clone();
            }
        }
        occupants::remove_all(&api).await?;
        let borrowed =
            Self { api, access, folder, renamed, is_disposable: wanted.disposable, _turn };
        let tried = borrowed.try_a_job_pod().await;
        occupants::remove_all(&borrowed.api).await?;
        tried.map(|()| borrowed)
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
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}});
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
                Hopeless(format!("--push-to must name a registry that the nodes can pull from: {}", waiting.text("message")))
            );
            ensure!(pod.text("status.phase") == "Running", "it is {}", pod.text("status.phase"));
            Ok(())
        })
        .await
    }

    /// Takes over a namespace that is there already, with no job left in it. It cannot be deleted
    /// yet: Kueue 0.12.2's visibility API holds up the deletion of every namespace.
    pub(crate) async fn clear_namespace(&self, wanted: &Value) -> Result<()> {
        let (api, name) = (&self.api, wanted.name());
        let found = api.find(&Kind::core("Namespace"), "", name).await?;
        let is_others = |it: &Value| it.label(MADE).is_none() && !occupants::HOMES.contains(&name);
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
        occupants::remove(api, jobs).await?;
        let mut labels = wanted.at("metadata.labels").clone();
        labels[MADE] = json!("true");
        api.merge(&namespace, json!({"metadata": {"labels": labels}})).await
    }

    /// Those of the subjects' pods.
    pub(crate) async fn export_logs(&self, logs: &Path) -> Result<()> {
        crate::private::create_folder(&logs.join("pods"))?;
        for home in occupants::HOMES {
            for pod in self.api.list(&Kind::core("Pod"), home).await? {
                let log = self.api.last_log(home, pod.name()).await;
                let path = crate::embedded::pod_log(logs, home, pod.name());
                crate::private::write(&path, log.unwrap_or_else(|error| format!("{error:#}")))?;
            }
        }
        Ok(())
    }

    pub(crate) async fn give_back(self) -> Result<()> {
        tracing::info!("remove what the scenario made");
        occupants::remove_all(&self.api).await
    }
}
