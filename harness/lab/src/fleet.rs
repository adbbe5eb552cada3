//! A MultiKueue fleet: the workers of a lab, and the links by which its manager reaches them.

use std::fs;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use itertools::Itertools;
use queueproof_api::Kind;
use queueproof_cluster::{Request, link_port};
use queueproof_judge::fleet::Fleet;
use queueproof_model::{
    history::{Event, Record},
    object::{GROUP, MULTIKUEUE_CONTROLLER, Object, put},
    release::Release,
};
use queueproof_recorder::Following;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::lab::Lab;

/// In a scenario file, the AdmissionCheck that sends a ClusterQueue's work to the workers.
pub(crate) const CHECK: &str = "multikueue";

pub struct Worker {
    pub name: String,
    pub lab: Lab,
}

/// The checks across a fleet, as they see it while it runs. Each cluster's recorder has its own judge.
pub(crate) struct Followed(Mutex<(Fleet, Vec<Following>)>);

impl Followed {
    pub(crate) async fn start(lab: &Lab) -> Result<Self> {
        let mut all =
            try_join_all(lab.clusters().map(|it| it.session.recorder.follow(true))).await?;
        let mut manifests = all.iter().map(|it| it.manifest.clone());
        let mut fleet = Fleet::new(manifests.next().unwrap_or_default(), manifests.collect());
        let earlier = all.iter_mut().map(|it| std::mem::take(&mut it.earlier));
        observe(&mut fleet, earlier);
        Ok(Self((fleet, all).into()))
    }

    async fn undecided(&self, lab: &Lab) -> Result<Vec<String>> {
        let (fleet, all) = &mut *self.0.lock().await;
        let times = try_join_all(lab.clusters().map(|it| it.session.recorder.catch_up())).await?;
        let new =
            all.iter_mut().map(|it| std::iter::from_fn(|| it.records.try_recv().ok()).collect());
        observe(fleet, new);
        Ok(fleet.undecided(times.into_iter().min().unwrap_or(0)))
    }
}

fn observe(fleet: &mut Fleet, each: impl Iterator<Item = Vec<Record>>) {
    let each = each.enumerate().map(|(cluster, all)| all.into_iter().map(move |it| (cluster, it)));
    for (cluster, record) in
        each.kmerge_by(|left, right| (left.1.ms, left.0) < (right.1.ms, right.0))
    {
        fleet.observe(cluster, record);
    }
}

impl Lab {
    /// This cluster, and then its workers.
    pub fn clusters(&self) -> impl Iterator<Item = &Self> + Clone {
        [self].into_iter().chain(self.workers.iter().map(|it| &it.lab))
    }

    /// A worker of this MultiKueue manager.
    pub fn worker(&self, name: &str) -> Result<&Self> {
        Ok(&self.workers[self.place_of(name)?].lab)
    }

    fn place_of(&self, worker: &str) -> Result<usize> {
        let place = self.workers.iter().position(|it| it.name == worker);
        place.with_context(|| format!("the scenario has no worker {worker}"))
    }

    /// What the controllers of all its clusters owe, and still have time for.
    pub(crate) async fn undecided(&self) -> Result<Vec<String>> {
        let own = try_join_all(self.clusters().map(|it| it.session.recorder.undecided())).await?;
        let Some(fleet) = &self.fleet else { return Ok(own.concat()) };
        Ok([own.concat(), fleet.undecided(self).await?].concat())
    }

    /// Tells the Kueue that is installed here of each worker, and makes an AdmissionCheck that sends work
    /// to them all. That and its MultiKueueConfig get the name `check`.
    pub async fn connect_workers(&self, release: &str, check: &str) -> Result<()> {
        self.step("connect the workers").await?;
        let release = self.releases.row(release)?;
        let mut objects = Vec::new();
        for (place, Worker { name, .. }) in self.workers.iter().enumerate() {
            self.link(name, false).await?;
            let mut secret =
                Kind::core("Secret").named(self.releases.kueue.get().namespace, &secret_of(name));
            secret["stringData"] = json!({"kubeconfig": self.kubeconfig_for(place)?.to_string()});
            objects.extend([secret, cluster_object(release, name)]);
        }
        let names = Vec::from_iter(self.workers.iter().map(|it| &it.name));
        let parameters = json!({"apiGroup": GROUP, "kind": "MultiKueueConfig", "name": check});
        let spec = json!({"controllerName": MULTIKUEUE_CONTROLLER, "parameters": parameters});
        objects.push(object(release, "MultiKueueConfig", check, json!({"clusters": names})));
        objects.push(object(release, "AdmissionCheck", check, spec));
        self.objects.create_all(&objects).await
    }

    /// Ends the manager's connections to a worker, and refuses new ones. That worker runs on by itself.
    pub async fn cut(&self, worker: &str) -> Result<()> {
        self.session.fault(format!("the link to worker {worker} is cut")).await?;
        self.link(worker, true).await
    }

    /// Lets the manager connect to a worker again.
    pub async fn mend(&self, worker: &str) -> Result<()> {
        self.link(worker, false).await
    }

    /// The history counts a link as cut for a little longer than it is, and never for less.
    async fn link(&self, worker: &str, is_cut: bool) -> Result<()> {
        let place = self.place_of(worker)?;
        let to = if is_cut { None } else { Some(api_port(&self.kubeconfig_of(place)?)?) };
        let record = self.session.recorder.append(Event::Link { worker: worker.into(), is_cut });
        let change = self.session.cluster.ask(Request::Link { port: link_port(place), to });
        match is_cut {
            true => record.await.and(change.await),
            false => change.await.and(record.await),
        }
    }

    fn kubeconfig_of(&self, place: usize) -> Result<Value> {
        let file = self.workers[place].lab.session.cluster.access().kubeconfig;
        Ok(serde_json::from_slice(&fs::read(file)?)?)
    }

    /// A worker's kubeconfig, as the manager's sandbox needs it.
    fn kubeconfig_for(&self, place: usize) -> Result<Value> {
        let mut config = self.kubeconfig_of(place)?;
        config["clusters"][0]["cluster"]["server"] =
            json!(format!("https://127.0.0.1:{}", link_port(place)));
        Ok(config)
    }
}

fn api_port(kubeconfig: &Value) -> Result<u16> {
    let server = kubeconfig["clusters"][0].text("cluster.server");
    Ok(server.rsplit(':').next().unwrap_or_default().parse()?)
}

fn secret_of(worker: &str) -> String {
    format!("worker-{worker}")
}

fn object(release: &Release, kind: &str, name: &str, spec: Value) -> Value {
    let mut object = Kind::kueue(release.api.stored_version(kind), kind).named("", name);
    object["spec"] = spec;
    object
}

fn cluster_object(release: &Release, worker: &str) -> Value {
    let mut cluster = object(release, "MultiKueueCluster", worker, json!({}));
    let path = if cluster.version() == "v1beta1" {
        "spec.kubeConfig"
    } else {
        "spec.clusterSource.kubeConfig"
    };
    put(&mut cluster, path, json!({"locationType": "Secret", "location": secret_of(worker)}));
    cluster
}
