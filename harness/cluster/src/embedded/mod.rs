//! The embedded provider: a real control plane as processes, with no Docker and no root.

mod agent;
mod control_plane;
mod credentials;
mod pods;

use agent::{Agent, Links};
use anyhow::{Result, anyhow, bail};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    task::LocalSet,
};

use crate::protocol::{ClusterSpec, Request, next_request};
pub use agent::try_sandbox;
pub(crate) use agent::{forward, pod_log};
pub(crate) use control_plane::{ControlPlane, ETCD_SOCKET};
pub(crate) use pods::Sandboxes;

/// Runs the cluster in the current folder, until one of its programs fails.
pub(crate) async fn serve(
    plane: &mut ControlPlane<'_>,
    cluster_spec: &ClusterSpec,
    control: &UnixListener,
    announce: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (api, port) = plane.start().await?;
    queueproof_host::private::create_folder(&cluster_spec.logs.join("pods"))?;
    Agent::add_nodes(&api).await?;
    announce()?;
    let links = Links::default();
    loop {
        // The agent's tasks, and with them its sandboxes, end with the set.
        let mut halter = LocalSet::new()
            .run_until(async {
                tokio::select! {
                    halter = serve_requests(plane, control, &links) => halter,
                    failure = Agent::start(api.clone(), port, &links, cluster_spec)?.run() => failure.and(Err(anyhow!("the node agent has ended"))),
                }
            })
            .await?;
        plane.halt().await?;
        halter.write_u8(0).await?;
        let (Request::Resume, mut resumer) = next_request(control).await? else {
            bail!("a halted cluster can only resume")
        };
        plane.resume().await?;
        resumer.write_u8(0).await?;
    }
}

/// Watches the control plane and does what it is asked, until someone asks for a halt.
async fn serve_requests(
    plane: &mut ControlPlane<'_>,
    control: &UnixListener,
    links: &Links,
) -> Result<UnixStream> {
    loop {
        let (request, mut asker) = tokio::select! {
            failure = plane.failure() => return Err(failure),
            request = next_request(control) => request?,
        };
        match request {
            Request::RestartControllerManager => plane.restart_controller_manager().await?,
            Request::RestartApiServer => plane.restart_api_server().await?,
            Request::Link { port, to } => links.send_modify(|it| _ = it.insert(port, to)),
            Request::Halt => return Ok(asker),
            Request::Resume | Request::LoadImages | Request::TagImages | Request::ExportLogs => {}
        }
        // One who has stopped waiting needs no answer.
        let _ = asker.write_u8(0).await;
    }
}

#[cfg(test)]
mod tests;
