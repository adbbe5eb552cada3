//! The kind provider, as its supervisor runs it.

mod size;

use std::{
    ffi::OsStr,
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
    protocol::{ClusterSpec, Request, next_request},
};

/// The archive, in the cluster's folder, that [`Request::LoadImages`] loads.
pub(crate) const IMAGES: &str = "images.tar";
const ETCD: &str = "etcd.json";
const PROCESSES: &str = "processes.json";
/// The first run may have to pull the node image.
const KIND_DEADLINE: Duration = Duration::from_secs(660);
const DEADLINE: Duration = Duration::from_secs(180);
const API_SERVER: &str = "kube-apiserver";
const SCHEDULER: &str = "kube-scheduler";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

pub(crate) fn etcd_address(folder: &Path) -> Result<EtcdAddress> {
    Ok(EtcdAddress::Tls(serde_json::from_slice(&fs::read(folder.join(ETCD))?)?))
}

/// The first process of each node that runs on this machine.
pub(crate) fn processes(folder: &Path) -> Result<Vec<u32>> {
    Ok(serde_json::from_slice(&fs::read(folder.join(PROCESSES))?)?)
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
        let name = format!(
            "{}{}",
            docker::NAME_PREFIX,
            hex::encode(&queueproof_host::random_secret()?[..6])
        );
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
        let ((config, home), kubeconfig) =
            (self.plan.write(&self.folder)?, self.folder.join(KUBECONFIG));
        let flags = [
            "--config".as_ref(),
            config.as_os_str(),
            "--kubeconfig".as_ref(),
            kubeconfig.as_os_str(),
        ];
        self.kind(&["create", "cluster", "--retain"], &flags, &home).await?;
        let api = Api::connect(&Access::own(kubeconfig)).await?;
        size::enlarge_nodes(&api).await?;

        let pem = async |name| {
            self.on_control_plane(&["cat", &format!("/etc/kubernetes/pki/{name}")]).await
        };
        let address =
            docker::run(&["port", &self.control_plane(), &kind_plan::ETCD_PORT.to_string()])
                .await?;
        let etcd = EtcdOverTls {
            address: address.trim().parse().context("etcd's port is not published")?,
            authority: pem("etcd/ca.crt").await?,
            certificate: pem("apiserver-etcd-client.crt").await?,
            key: pem("apiserver-etcd-client.key").await?,
        };
        fs::write(self.folder.join(ETCD), serde_json::to_vec(&etcd)?)?;
        let nodes = self.all().await?;
        let processes = try_join_all(nodes.iter().map(|it| docker::local_process(it))).await?;
        fs::write(
            self.folder.join(PROCESSES),
            serde_json::to_vec(&Vec::from_iter(processes.iter().flatten()))?,
        )?;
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
            let own = images::named(&self.cluster_spec.images, wanted)
                .map(|it| it.0)
                .filter(|it| *it != wanted);
            if let Some(own) =
                own.filter(|_| pod.text("status.phase") == "Pending" && !node.is_empty())
            {
                let wanted = wanted.parse::<oci_client::Reference>()?.whole();
                let tag = [
                    "exec",
                    node,
                    "ctr",
                    "--namespace=k8s.io",
                    "images",
                    "tag",
                    "--force",
                    own,
                    &wanted,
                ];
                docker::run(&tag).await?;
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
        if let Err(error) = self.kind(&["export", "logs"], &[logs.as_os_str()], &self.folder).await
        {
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

    async fn on_control_plane(&self, words: &[&str]) -> Result<String> {
        docker::run(&[&["exec", &self.control_plane()], words].concat()).await
    }

    async fn kind(&self, words: &[&str], paths: &[&OsStr], folder: &Path) -> Result<()> {
        let mut command = process::child_command(self.cluster_spec.tools.path("kind")?);
        command.args(words).args(paths).args(["--name", &self.name]).current_dir(folder);
        command.env("KIND_EXPERIMENTAL_PROVIDER", "docker");
        process::output(&mut command, KIND_DEADLINE).await.map(drop)
    }
}
