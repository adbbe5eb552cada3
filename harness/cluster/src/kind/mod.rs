//! The kind provider, as its supervisor runs it.

mod size;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use queueproof_api::{Access, Api, KUBECONFIG, Kind, manager};
use queueproof_host::{process, wait};
use queueproof_model::object::Object;
use queueproof_recorder::{EtcdAddress, EtcdOverTls};
use tokio::{io::AsyncWriteExt, net::UnixListener};

use crate::{
    docker, images,
    kind_plan::{self, Plan},
    protocol::{API_SERVER, CONTROLLER_MANAGER, ClusterSpec, Request, SCHEDULER, next_request},
};

/// The archive, in the cluster's folder, that [`Request::LoadImages`] loads.
pub(crate) const IMAGES: &str = "images.tar";
/// The file in which the supervisor leaves what [`to_record`] returns.
const TO_RECORD: &str = "to-record.json";
/// The first run may have to pull the node image.
const KIND_DEADLINE: Duration = Duration::from_secs(660);
const DEADLINE: Duration = Duration::from_secs(180);

/// The address of etcd, and the first process of each node that runs on this machine.
pub(crate) fn to_record(folder: &Path) -> Result<(EtcdAddress, Vec<u32>)> {
    let (etcd, processes) = serde_json::from_slice(&fs::read(folder.join(TO_RECORD))?)?;
    Ok((EtcdAddress::Tls(etcd), processes))
}

/// The containers of one cluster.
pub(crate) struct Nodes<'a> {
    cluster_spec: &'a ClusterSpec,
    plan: &'a Plan,
    name: String,
    folder: PathBuf,
}

impl<'a> Nodes<'a> {
    pub(crate) fn new(
        cluster_spec: &'a ClusterSpec,
        plan: &'a Plan,
        folder: &Path,
    ) -> Result<Self> {
        let suffix = hex::encode(&queueproof_host::random_secret()?[..6]);
        let name = format!("{}{suffix}", docker::NAME_PREFIX);
        Ok(Self { cluster_spec, plan, name, folder: folder.into() })
    }

    /// Starts the cluster and does what it is asked, until something fails.
    pub(crate) async fn serve(
        &self,
        control: &UnixListener,
        announce: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let api = match self.start().await {
            Ok(api) => api,
            Err(error) => {
                self.export_logs().await;
                return Err(error);
            }
        };
        announce()?;
        loop {
            let (request, mut asker) = next_request(control).await?;
            self.handle(request, &api).await?;
            // One who has stopped waiting needs no answer.
            let _ = asker.write_u8(0).await;
        }
    }

    async fn start(&self) -> Result<Api> {
        let (config, home) = self.plan.write(&self.folder)?;
        let kubeconfig = self.folder.join(KUBECONFIG);
        let flags: [&Path; 4] =
            ["--config".as_ref(), &config, "--kubeconfig".as_ref(), &kubeconfig];
        self.kind(&["create", "cluster", "--retain"], &flags, &home).await?;
        let api = Api::connect(&Access::own(kubeconfig)).await?;
        size::enlarge_nodes(&api).await?;

        let node = self.control_plane();
        let pem = async |name| {
            docker::run(&["exec", &node, "cat", &format!("/etc/kubernetes/pki/{name}")]).await
        };
        let address = docker::run(&["port", &node, &kind_plan::ETCD_PORT.to_string()]).await?;
        let etcd = EtcdOverTls {
            address: address.trim().parse().context("etcd's port is not published")?,
            authority: pem("etcd/ca.crt").await?,
            certificate: pem("apiserver-etcd-client.crt").await?,
            key: pem("apiserver-etcd-client.key").await?,
        };
        let nodes = self.all().await?;
        let processes = try_join_all(nodes.iter().map(|it| docker::local_process(it))).await?;
        let processes = Vec::from_iter(processes.into_iter().flatten());
        fs::write(self.folder.join(TO_RECORD), serde_json::to_vec(&(etcd, processes))?)?;
        Ok(api)
    }

    async fn handle(&self, request: Request, api: &Api) -> Result<()> {
        match request {
            Request::LoadImages => {
                self.kind(&["load", "image-archive", IMAGES], &[], &self.folder).await?;
                return Ok(fs::remove_file(self.folder.join(IMAGES))?);
            }
            Request::TagImages => self.tag_images(api).await?,
            Request::ExportLogs => self.export_logs().await,
            // The kubelet starts them again.
            Request::RestartControllerManager => {
                self.kill(&self.control_plane(), CONTROLLER_MANAGER).await?
            }
            Request::RestartApiServer => self.kill(&self.control_plane(), API_SERVER).await?,
            Request::Link { .. } => anyhow::bail!("only an embedded cluster has links to others"),
            Request::Halt => return self.halt().await,
            Request::Resume => self.tell_kubelets("start").await?,
        }
        if matches!(request, Request::RestartApiServer | Request::Resume) {
            let is_ready = async || api.is_ready().await.map_err(|error| anyhow!("{error:#}"));
            wait::until("the API server", DEADLINE, is_ready).await?;
        }
        // Their watches back off for up to a minute, which would look like Kueue's fault.
        if matches!(request, Request::RestartApiServer) {
            for node in self.all().await? {
                for program in [SCHEDULER, CONTROLLER_MANAGER, "kube-proxy"] {
                    self.kill(&node, program).await?;
                }
            }
            self.tell_kubelets("restart").await?;
        }
        Ok(())
    }

    async fn tag_images(&self, api: &Api) -> Result<()> {
        // A script may have the API server restarted.
        for pod in api.list(&Kind::core("Pod"), "").await.unwrap_or_default() {
            let (node, wanted) = (pod.text("spec.nodeName"), manager::image_of(&pod));
            let Some((own, _)) = images::named(&self.cluster_spec.images, wanted) else { continue };
            if own != wanted && pod.text("status.phase") == "Pending" && !node.is_empty() {
                let wanted = wanted.parse::<oci_client::Reference>()?.whole();
                let ctr = ["exec", node, "ctr", "--namespace=k8s.io"];
                docker::run(&[&ctr[..], &["images", "tag", "--force", own, &wanted]].concat())
                    .await?;
            }
        }
        Ok(())
    }

    /// The containers of jobs run on, as they do under a kubelet that is down.
    async fn halt(&self) -> Result<()> {
        self.tell_kubelets("stop").await?;
        let subjects = self.cluster_spec.images.values().map(|it| it.entry_point.as_str());
        let programs = Vec::from_iter(subjects.chain([CONTROLLER_MANAGER, SCHEDULER, API_SERVER]));
        for node in self.all().await? {
            for program in &programs {
                self.kill(&node, program).await?;
            }
        }
        Ok(())
    }

    async fn tell_kubelets(&self, verb: &str) -> Result<()> {
        for node in self.all().await? {
            docker::run(&["exec", &node, "systemctl", verb, "kubelet"]).await?;
        }
        Ok(())
    }

    /// Kills the processes of a node that were started by this name, if any, and waits for their end.
    async fn kill(&self, node: &str, program: &str) -> Result<()> {
        let script = r#"for id in $(pgrep -f -- "^([^ ]*/)?$1( |$)"); do kill -KILL "$id"; timeout 30 tail --pid "$id" -s 0.05 -f /dev/null; done"#;
        docker::run(&["exec", node, "sh", "-c", script, "sh", program]).await.map(drop)
    }

    /// kind reports an error if any one log is missing, and saves the others.
    async fn export_logs(&self) {
        let logs = self.cluster_spec.logs.join("kind");
        if let Err(error) = self.kind(&["export", "logs"], &[&logs], &self.folder).await {
            let _ = fs::write(self.cluster_spec.logs.join("kind-export.log"), format!("{error:#}"));
        }
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        try_join_all(self.all().await?.iter().map(|it| docker::remove(it))).await.map(drop)
    }

    async fn all(&self) -> Result<Vec<String>> {
        docker::containers(&format!("{}={}", docker::CLUSTER_LABEL, self.name)).await
    }

    fn control_plane(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    async fn kind(&self, words: &[&str], paths: &[&Path], folder: &Path) -> Result<()> {
        let mut command = process::child_command(self.cluster_spec.tools.path("kind")?);
        command.args(words).args(paths).args(["--name", &self.name]).current_dir(folder);
        command.env("KIND_EXPERIMENTAL_PROVIDER", "docker");
        process::output(&mut command, KIND_DEADLINE).await.map(drop)
    }
}
