//! The process that owns one cluster.

use std::{env, io::Write, time::Duration};

use anyhow::{Context, Result};
use nix::sys::{prctl, wait};
use queueproof_host::owned_folder::OwnedFolder;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines, Stdin, stdin},
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

use crate::{
    embedded::{self, ControlPlane},
    kind::Nodes,
    protocol::{CONTROL_SOCKET, ClusterSpec, KEEP, STOP_SOCKET},
};

/// Reads a [`ClusterSpec`], starts the cluster, answers with its folder and stays until dismissed.
pub(crate) async fn supervise() -> Result<()> {
    prctl::set_name(c"queueproof-node")?;
    // The processes of a killed sandbox, or of a killed kind, then come here to be waited for.
    prctl::set_child_subreaper(true)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut input = BufReader::new(stdin()).lines();
    let cluster_spec: ClusterSpec =
        serde_json::from_str(&input.next_line().await?.context("no order came")?)?;
    let folder = OwnedFolder::create(&env::temp_dir())?;
    env::set_current_dir(folder.path())?;

    let control = UnixListener::bind(CONTROL_SOCKET)?;
    let announce = || Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(folder.path())?)?);
    let stopped = async {
        tokio::select! {
            stopped = until_told_to_stop(&mut input) => stopped,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    };
    let Some(plan) = &cluster_spec.kind else {
        let mut plane = ControlPlane::new(&cluster_spec);
        let outcome = tokio::select! {
            failure = embedded::serve(&mut plane, &cluster_spec, &control, announce) => failure,
            stopped = stopped => stopped,
        };
        plane.kill().await;
        reap().await;
        return explained(outcome);
    };
    let nodes = Nodes::new(&cluster_spec, plan, folder.path())?;
    let outcome = tokio::select! {
        failure = nodes.serve(&control, announce) => failure,
        stopped = stopped => stopped,
    };
    // A kind that was killed may have left a `docker run`, whose container comes after the first.
    let _ = nodes.remove().await;
    reap().await;
    explained(outcome.and(nodes.remove().await))
}

/// The cause must be in the log before the folder goes, which is how the starter learns of the end.
fn explained(outcome: Result<()>) -> Result<()> {
    outcome.map_err(|error| {
        let _ = writeln!(std::io::stderr(), "{error:#}");
        anyhow::anyhow!("the cluster is down")
    })
}

async fn until_told_to_stop(input: &mut Lines<BufReader<Stdin>>) -> Result<()> {
    if input.next_line().await?.as_deref() == Some(KEEP) {
        UnixListener::bind(STOP_SOCKET)?.accept().await?;
    }
    Ok(())
}

/// Waits until this process has no child left. It leaves none waiting behind it, which could take
/// the exit status of a later child.
async fn reap() {
    let _ = queueproof_host::wait::until("the children", Duration::from_secs(30), async || {
        loop {
            match wait::waitpid(None, Some(wait::WaitPidFlag::WNOHANG)) {
                Ok(wait::WaitStatus::StillAlive) => anyhow::bail!("one still runs"),
                Ok(_) => {}
                Err(_) => return Ok(()),
            }
        }
    })
    .await;
}
