//! The node agent, which plays kubelet and kube-proxy.

mod controller;
mod forwarder;
mod network;
mod paths;
mod probe;
mod sandbox;
mod simulated;
mod status;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::PathBuf,
    rc::Rc,
};

use anyhow::Result;
use queueproof_api::{Api, now};
use queueproof_model::object::Object;
use serde_json::{Value, json};
use tokio::task::spawn_local;

use crate::{
    images::{self, Image},
    job_pod::{Cached, NODE_SIZE, PodLifecycle, Reflector},
    protocol::ClusterSpec,
};

pub(crate) use forwarder::forward;
pub(super) use network::{Links, connect};
pub(crate) use paths::{EGRESS_SOCKET, pod_log};
pub use sandbox::try_sandbox;

/// Two racks of one zone, in the region that the platform's default flavor selects.
const NODES: [(&str, &str); 2] = [("agent-1", "rack-1"), ("agent-2", "rack-2")];
/// Endpoints may not be on loopback, so pods get addresses of the benchmarking range. They are
/// only names: nothing connects to them.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub(super) struct Agent {
    api: Api,
    api_port: u16,
    links: Links,
    images: BTreeMap<String, Image>,
    bubblewrap: PathBuf,
    logs: PathBuf,
    pods: Reflector,
    services: Reflector,
    secrets: Reflector,
    config_maps: Reflector,
}

impl Agent {
    pub(super) async fn add_nodes(api: &Api) -> Result<()> {
        for (name, rack) in NODES {
            api.create(&node(name, rack)).await?;
        }
        Ok(())
    }

    pub(super) fn start(
        api: Api,
        api_port: u16,
        links: &Links,
        cluster_spec: &ClusterSpec,
    ) -> Result<Rc<Self>> {
        // An agent that was halted has left these.
        let _ =
            (std::fs::remove_file(EGRESS_SOCKET), std::fs::remove_dir_all(paths::folder_of("")));
        let reflector = |kind, fields| Reflector::start(&api, kind, "", fields);
        Ok(Rc::new(Self {
            pods: reflector("Pod", "spec.nodeName!="),
            services: reflector("Service", ""),
            secrets: reflector("Secret", "type!=helm.sh/release.v1"),
            config_maps: reflector("ConfigMap", ""),
            images: cluster_spec.images.clone(),
            bubblewrap: cluster_spec.tools.path("bwrap")?.into(),
            logs: cluster_spec.logs.clone(),
            links: links.clone(),
            api,
            api_port,
        }))
    }

    pub(super) async fn run(self: Rc<Self>) -> Result<()> {
        tokio::select! {
            failure = network::serve_egress(&self) => failure,
            failure = self.adopt_pods() => failure,
        }
    }

    async fn adopt_pods(self: &Rc<Self>) -> Result<()> {
        let mut pods = self.pods.clone();
        let mut adopted = BTreeSet::new();
        loop {
            for spec in pods.all() {
                if adopted.insert(spec.uid().to_owned()) {
                    let address =
                        Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + adopted.len() as u32);
                    let lifecycle = PodLifecycle { pods: self.pods.clone(), spec: spec.clone() };
                    let pod = Pod { agent: self.clone(), spec, lifecycle, address, started: now() };
                    spawn_local(pod.live());
                }
            }
            pods.changed().await;
        }
    }
}

/// A pod that is bound to one of the agent's nodes.
struct Pod {
    agent: Rc<Agent>,
    /// The pod as it was bound.
    spec: Cached,
    lifecycle: PodLifecycle,
    address: Ipv4Addr,
    started: String,
}

impl Pod {
    async fn live(self) {
        let subject = |it: &Value| images::named(&self.agent.images, it.text("image"));
        let outcome = match self.spec.list("spec.containers").iter().find_map(subject) {
            Some((_, image)) => controller::run(&self, image).await,
            None => simulated::run(&self).await,
        };
        if let Err(error) = outcome {
            let message = format!("{error:#}");
            eprintln!("{}: {message}", self.spec.id());
            self.report(&status::State::Waiting { reason: "RunContainerError", message }, 0).await;
        }
        self.lifecycle.until(Object::is_terminating).await;
        self.lifecycle.retry_write(async || self.agent.api.delete(&self.spec).await).await;
    }
}

fn node(name: &str, rack: &str) -> Value {
    let capacity = Value::from_iter(NODE_SIZE.into_iter().chain([("pods", "1000")]));
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "cloud.provider.com/region": "europe",
            "cloud.provider.com/zone": "europe-1",
            "cloud.provider.com/rack": rack,
        }},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True", "reason": "AgentReady", "lastTransitionTime": now()}],
        },
    })
}
