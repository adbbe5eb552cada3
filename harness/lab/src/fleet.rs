//! A MultiKueue fleet: the workers of a lab, and the links by which its manager reaches them.

use std::fs;

use anyhow::{Context, Result};
use queueproof_api::Kind;
use queueproof_cluster::{Request, link_port};
use queueproof_model::{
    history::Event,
    object::{GROUP, MULTIKUEUE_CONTROLLER, Object, put},
    release::Release,
};
use serde_json::{Value, json};

use crate::lab::{Lab, Worker};

/// In a scenario file, the AdmissionCheck that sends a ClusterQueue's work to the workers.
pub(crate) const CHECK: &str = "multikueue";

impl Lab {
    /// A worker of this MultiKueue manager.
    pub fn worker(&self, name: &str) -> Result<&Self> {
        Ok(&self.workers[self.place_of(name)?].lab)
    }

    fn place_of(&self, worker: &str) -> Result<usize> {
        let place = self.workers.iter().position(|it| it.name == worker);
        place.with_context(|| format!("the scenario has no worker {worker}"))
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
