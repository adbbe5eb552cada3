//! A cluster of our own, as the process that started it sees it.
//!
//! One supervisor process owns each cluster. It takes the cluster down when its standard input
//! closes, which happens however the process that started it ends.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::{cluster_limit, embedded_limit, slots};
use crate::{
    api::{Access, KUBECONFIG},
    images::Image,
    kind,
    owned_folder::OwnedFolder,
    process, role,
    store::{Store, Tools},
    wait,
};

/// Tells the supervisor to outlive its starter.
pub(super) const KEEP: &str = "keep";
/// A kept cluster ends when this socket is connected to.
pub(super) const STOP_SOCKET: &str = "stop.sock";

/// Takes a [`Request`], and answers once it is done.
pub(super) const CONTROL_SOCKET: &str = "control.sock";
const START_DEADLINE: Duration = Duration::from_secs(900);
const STOP_DEADLINE: Duration = Duration::from_secs(120);

/// What the supervisor is to start.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) tools: Tools,
    /// The subjects' images. On the embedded provider, pods with any other are simulated.
    pub(crate) images: BTreeMap<String, Image>,
    pub(crate) logs: PathBuf,
    /// Without it, the cluster is an embedded one.
    pub(crate) kind: Option<kind::Plan>,
}

/// What the supervisor can be told to do to a running cluster.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    RestartControllerManager,
    RestartApiServer,
    /// Stops everything but etcd.
    Halt,
    Resume,
    /// Those of the archive in the cluster's folder.
    LoadImages,
    /// Gives a subject's image each other name under which a pod asks for it.
    TagImages,
    ExportLogs,
}

/// The supervisor's side. It answers with one byte.
pub(crate) async fn next_request(control: &UnixListener) -> Result<(Request, UnixStream)> {
    let ((mut asker, _), mut text) = (control.accept().await?, String::new());
    asker.read_to_string(&mut text).await?;
    Ok((serde_json::from_str(&text)?, asker))
}

/// A Unix socket in a folder whose path may be longer than a socket's address can be.
pub(crate) struct Socket {
    folder: File,
    name: &'static str,
}

impl Socket {
    pub(crate) fn new(folder: &Path, name: &'static str) -> io::Result<Self> {
        Ok(Self { folder: File::open(folder)?, name })
    }

    pub(crate) async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(format!("/proc/self/fd/{}/{}", self.folder.as_raw_fd(), self.name))
            .await
    }
}

/// A running cluster. Dropping it takes it down and waits until nothing is left.
pub(crate) struct Supervised {
    supervisor: Option<Child>,
    folder: Option<PathBuf>,
    pub(crate) logs: PathBuf,
    _slot: File,
}

impl Supervised {
    pub(crate) async fn start(store: &Store, order: Order) -> Result<Self> {
        let most = if order.kind.is_some() { cluster_limit()? } else { embedded_limit()? };
        let slot = slots::take(store, cluster_limit()?, most).await?;
        crate::private::create_folder(&order.logs)?;
        let log = order.logs.join("supervisor.log");
        let mut supervisor = Command::new(env::current_exe()?)
            .env_clear()
            .envs(kind::docker::environment())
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
            logs: order.logs.clone(),
            _slot: slot,
        };
        cluster.tell(&serde_json::to_string(&order)?)?;
        let reply = tokio::task::spawn_blocking(|| BufReader::new(replies).lines().next());
        let reply =
            wait::with_progress("starting the cluster", timeout(START_DEADLINE, reply)).await;
        let reply = reply
            .with_context(|| format!("the supervisor did not answer in {START_DEADLINE:?}"))??;
        let failed = || format!("the cluster did not start: {}", process::log_tail(&log));
        cluster.folder = Some(serde_json::from_str(&reply.with_context(failed)??)?);
        Ok(cluster)
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.supervisor.as_mut().and_then(|it| it.stdin.as_mut());
        Ok(writeln!(input.context("the supervisor has ended")?, "{line}")?)
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<()> {
        let exchange = async {
            let mut stream = Socket::new(self.folder(), CONTROL_SOCKET)?.connect().await?;
            stream.write_all(&serde_json::to_vec(&request)?).await?;
            stream.shutdown().await?;
            stream.read_u8().await.map(drop)
        };
        let answer = wait::with_progress("the supervisor", timeout(START_DEADLINE, exchange)).await;
        let log = self.logs.join("supervisor.log");
        let failed =
            || format!("the supervisor did not do {request:?}: {}", process::log_tail(&log));
        answer.with_context(failed)?.with_context(failed)
    }

    /// Private to the user, and removed with the cluster.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.as_deref().expect("a cluster has its folder once it has started")
    }

    pub(crate) fn process(&self) -> Option<u32> {
        self.supervisor.as_ref().map(Child::id)
    }

    pub(crate) fn access(&self) -> Access {
        Access::own(self.folder().join(KUBECONFIG))
    }

    /// Why the cluster is gone, if it is.
    pub(crate) fn obituary(&self) -> Option<String> {
        let log = self.logs.join("supervisor.log");
        (!OwnedFolder::is_owned(self.folder()))
            .then(|| format!("the cluster has died: {}", process::log_tail(&log)))
    }

    /// Leaves the cluster running, and returns its kubeconfig.
    pub(crate) fn keep(mut self) -> Result<PathBuf> {
        self.tell(KEEP)?;
        self.supervisor = None;
        Ok(self.access().kubeconfig)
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
    Socket::new(folder, STOP_SOCKET)?
        .connect()
        .await
        .map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    wait::until("the kept cluster to stop", STOP_DEADLINE, async || {
        ensure!(!folder.exists(), "{} is still there", folder.display());
        Ok(())
    })
    .await
}
