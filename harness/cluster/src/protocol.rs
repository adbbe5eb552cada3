//! What a run and its supervisor tell each other.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use queueproof_store::Tools;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
};

use crate::{images::Image, kind_plan::Plan};

/// Tells the supervisor to outlive its starter.
pub(super) const KEEP: &str = "keep";
/// A kept cluster ends when this socket is connected to.
pub(super) const STOP_SOCKET: &str = "stop.sock";

/// Takes a [`Request`], and answers once it is done.
pub(super) const CONTROL_SOCKET: &str = "control.sock";

pub(super) const API_SERVER: &str = "kube-apiserver";
pub(super) const SCHEDULER: &str = "kube-scheduler";
pub(super) const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// What the supervisor is to start.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClusterSpec {
    pub tools: Tools,
    /// The subjects' images. On the embedded provider, pods with any other are simulated.
    pub images: BTreeMap<String, Image>,
    pub logs: PathBuf,
    /// Without it, the cluster is an embedded one.
    pub kind: Option<Plan>,
    /// A fleet has one turn among the clusters that may run, which its manager takes. Otherwise two
    /// fleets could each wait for the other's.
    pub is_worker: bool,
}

/// What the supervisor can be told to do to a running cluster.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    RestartControllerManager,
    RestartApiServer,
    /// Stops everything but etcd.
    Halt,
    Resume,
    /// Loads the images of the archive in the cluster's folder into the nodes.
    LoadImages,
    /// Gives a subject's image each other name under which a pod asks for it.
    TagImages,
    ExportLogs,
    /// Leads a [`link_port`] of each sandbox to this port of the machine's loopback, or nowhere. The
    /// connections that it had are closed.
    Link {
        port: u16,
        to: Option<u16>,
    },
}

/// How many workers a MultiKueue manager on the embedded provider can reach.
pub const MOST_WORKERS: usize = 8;

/// The port inside a sandbox at which the API server of the worker with this place answers.
pub fn link_port(worker: usize) -> u16 {
    6450 + worker as u16
}

/// The supervisor's side. It answers with one byte.
pub(crate) async fn next_request(control: &UnixListener) -> Result<(Request, UnixStream)> {
    let ((mut asker, _), mut text) = (control.accept().await?, String::new());
    asker.read_to_string(&mut text).await?;
    Ok((serde_json::from_str(&text)?, asker))
}
