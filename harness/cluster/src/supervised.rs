//! A cluster of our own, as the process that started it sees it.
//!
//! One supervisor process owns each cluster. It takes the cluster down when its standard input
//! closes, which happens however the process that started it ends.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use queueproof_api::{Access, Api, KUBECONFIG};
use queueproof_host::{owned_folder::OwnedFolder, process, socket::Socket, wait};
use queueproof_recorder::{EtcdAddress, Source};
use queueproof_store::Store;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::{
    cluster::{Cluster, log_tail_from_api},
    docker, embedded, kind,
    limit::{cluster_limit, embedded_limit},
    protocol::{CONTROL_SOCKET, ClusterSpec, KEEP, Request, STOP_SOCKET},
    role, slots,
};

const LOG: &str = "supervisor.log";
const START_DEADLINE: Duration = Duration::from_secs(900);
const STOP_DEADLINE: Duration = Duration::from_secs(120);

/// A running cluster. Dropping it takes it down and waits until nothing is left.
pub(crate) struct Supervised {
    supervisor: Option<Child>,
    folder: Option<PathBuf>,
    pub logs: PathBuf,
    is_on_kind: bool,
    _slot: Option<File>,
}

impl Supervised {
    pub(crate) async fn start(store: &Store, cluster_spec: ClusterSpec) -> Result<Self> {
        let is_on_kind = cluster_spec.kind.is_some();
        let most = if is_on_kind { cluster_limit()? } else { embedded_limit()? };
        let slot = match cluster_spec.is_worker {
            true => None,
            false => Some(slots::take(store, cluster_limit()?, most).await?),
        };
        queueproof_host::private::create_folder(&cluster_spec.logs)?;
        let log = cluster_spec.logs.join(LOG);
        let mut supervisor = Command::new(env::current_exe()?)
            .env_clear()
            .envs(docker::environment())
            .env(role::VARIABLE, role::SUPERVISOR)
            .env("TMPDIR", std::path::absolute(env::temp_dir())?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(process::open_log(&log)?)
            // Ctrl-C must reach only the starter, which then ends the cluster in order.
            .process_group(0)
            .spawn()
            .context("cannot start the supervisor")?;
        let replies = supervisor.stdout.take().context("the supervisor has no output")?;
        let mut cluster = Self {
            supervisor: Some(supervisor),
            folder: None,
            logs: cluster_spec.logs.clone(),
            is_on_kind,
            _slot: slot,
        };
        cluster.tell(&serde_json::to_string(&cluster_spec)?)?;
        let reply = tokio::task::spawn_blocking(|| BufReader::new(replies).lines().next());
        let reply =
            wait::with_progress("starting the cluster", timeout(START_DEADLINE, reply)).await;
        let reply = reply
            .with_context(|| format!("the supervisor did not answer in {START_DEADLINE:?}"))??;
        let failed = || format!("the cluster did not start: {}", process::log_tail(&log));
        cluster.folder = Some(serde_json::from_str(&reply.with_context(failed)??)?);
        Ok(cluster)
    }

    fn log_tail(&self) -> String {
        process::log_tail(&self.logs.join(LOG))
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.supervisor.as_mut().and_then(|it| it.stdin.as_mut());
        Ok(writeln!(input.context("the supervisor has ended")?, "{line}")?)
    }
}

#[async_trait(?Send)]
impl Cluster for Supervised {
    async fn ask(&self, request: Request) -> Result<()> {
        let exchange = async {
            let mut stream = Socket::new(self.folder(), CONTROL_SOCKET)?.connect().await?;
            stream.write_all(&serde_json::to_vec(&request)?).await?;
            stream.shutdown().await?;
            stream.read_u8().await.map(drop)
        };
        let answer = wait::with_progress("the supervisor", timeout(START_DEADLINE, exchange)).await;
        let failed = || format!("the supervisor did not do {request:?}: {}", self.log_tail());
        answer.with_context(failed)?.with_context(failed)
    }

    fn folder(&self) -> &Path {
        self.folder.as_deref().expect("a cluster has its folder once it has started")
    }

    fn source(&self) -> Result<Source> {
        let (etcd, processes) = match self.is_on_kind {
            true => kind::to_record(self.folder())?,
            false => (
                EtcdAddress::Socket(Socket::new(self.folder(), embedded::ETCD_SOCKET)?),
                self.supervisor.iter().map(Child::id).collect(),
            ),
        };
        let sandboxes =
            embedded::Sandboxes { folder: self.folder().into(), logs: self.logs.clone() };
        let pods = (!self.is_on_kind).then(|| Box::new(sandboxes) as _);
        Ok(Source { etcd: Some(etcd), access: self.access(), processes, pods })
    }

    fn has_kubelets(&self) -> bool {
        self.is_on_kind
    }

    async fn tag_images(&self) -> Result<()> {
        if self.is_on_kind { self.ask(Request::TagImages).await } else { Ok(()) }
    }

    async fn export_logs(&self, _: &Path) -> Result<()> {
        if self.is_on_kind { self.ask(Request::ExportLogs).await } else { Ok(()) }
    }

    async fn pod_log_tail(&self, api: &Api, namespace: &str, name: &str) -> String {
        match self.is_on_kind {
            true => log_tail_from_api(api, namespace, name).await,
            false => process::log_tail(&embedded::pod_log(&self.logs, namespace, name)),
        }
    }

    fn access(&self) -> Access {
        Access::own(self.folder().join(KUBECONFIG))
    }

    fn exit_reason(&self) -> Option<String> {
        let has_died = !OwnedFolder::is_owned(self.folder());
        has_died.then(|| format!("the cluster has died: {}", self.log_tail()))
    }

    fn keep(mut self: Box<Self>) -> Result<Option<PathBuf>> {
        self.tell(KEEP)?;
        self.supervisor = None;
        Ok(Some(self.access().kubeconfig))
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        let Some(mut supervisor) = self.supervisor.take() else { return };
        drop(supervisor.stdin.take());
        let start = Instant::now();
        while matches!(supervisor.try_wait(), Ok(None)) {
            if start.elapsed() > STOP_DEADLINE {
                tracing::warn!("the supervisor did not end in {STOP_DEADLINE:?}, and is killed");
                let _ = (supervisor.kill(), supervisor.wait());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        if let Some(folder) = &self.folder {
            // It is still there only if the supervisor was killed.
            let _ = fs::remove_dir_all(folder);
        }
    }
}

/// Removes the folders of clusters that were killed, and returns them.
pub fn remove_abandoned() -> Result<Vec<PathBuf>> {
    OwnedFolder::remove_abandoned(&env::temp_dir())
}

/// The folders of the clusters that `--keep` left running.
pub fn kept() -> Vec<PathBuf> {
    let is_kept =
        |folder: &PathBuf| folder.join(STOP_SOCKET).exists() && OwnedFolder::is_owned(folder);
    OwnedFolder::all(&env::temp_dir()).filter(is_kept).collect()
}

/// Takes a kept cluster down.
pub async fn stop(folder: &Path) -> Result<()> {
    let asked = Socket::new(folder, STOP_SOCKET)?.connect().await;
    asked.map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    wait::until("the kept cluster to stop", STOP_DEADLINE, async || {
        ensure!(!folder.exists(), "{} is still there", folder.display());
        Ok(())
    })
    .await
}
