//! The process that owns one cluster.

use std::{env, io::Write, time::Duration};

use anyhow::{Context, Result};
use nix::sys::{prctl, wait};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines, Stdin, stdin},
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    task::LocalSet,
};

use super::{KEEP, Order, OwnedFolder, STOP_SOCKET, agent::Agent, control_plane::ControlPlane};

/// Reads an [`Order`], starts the cluster, answers with its folder and stays until dismissed.
pub(crate) async fn supervise() -> Result<()> {
    prctl::set_name(c"queueproof-node")?;
    // The processes of a killed sandbox then come here, to be waited for.
    prctl::set_child_subreaper(true)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined1())?;
    let mut input = BufReader::new(stdin()).lines();
    let order: Order = serde_json::from_str(&input.next_line().await?.context("no order came")?)?;
    let folder = OwnedFolder::create(&env::temp_dir())?;
    env::set_current_dir(folder.path())?;

    let mut plane = ControlPlane::new(&order);
    let tasks = LocalSet::new();
    let serve = async {
        let (api, port) = plane.start().await?;
        let agent = Agent::start(api, port, &order).await?;
        writeln!(std::io::stdout(), "{}", serde_json::to_string(folder.path())?)?;
        let tend = async {
            loop {
                tokio::select! {
                    failure = plane.failure() => return failure,
                    _ = restart.recv() => plane.restart_controller_manager().await?,
                }
            }
        };
        tokio::select! {
            failure = tend => failure,
            failure = agent.run() => failure,
        }
    };
    let outcome = tokio::select! {
        failure = tasks.run_until(serve) => failure,
        dismissed = dismissal(&mut input) => dismissed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    drop(tasks);
    plane.kill().await;
    let reaping = tokio::task::spawn_blocking(|| while wait::wait().is_ok() {});
    let _ = tokio::time::timeout(Duration::from_secs(10), reaping).await;
    outcome
}

async fn dismissal(input: &mut Lines<BufReader<Stdin>>) -> Result<()> {
    if input.next_line().await?.as_deref() == Some(KEEP) {
        UnixListener::bind(STOP_SOCKET)?.accept().await?;
    }
    Ok(())
}
