//! The process that owns one cluster.

use std::{env, io::Write, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::{prctl, wait};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines, Stdin, stdin},
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    task::LocalSet,
};

use super::{
    CONTROL_SOCKET, KEEP, Order, OwnedFolder, Request, STOP_SOCKET, agent::Agent,
    control_plane::ControlPlane,
};

/// Reads an [`Order`], starts the cluster, answers with its folder and stays until dismissed.
pub(crate) async fn supervise() -> Result<()> {
    prctl::set_name(c"queueproof-node")?;
    // The processes of a killed sandbox then come here, to be waited for.
    prctl::set_child_subreaper(true)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut input = BufReader::new(stdin()).lines();
    let order: Order = serde_json::from_str(&input.next_line().await?.context("no order came")?)?;
    let folder = OwnedFolder::create(&env::temp_dir())?;
    env::set_current_dir(folder.path())?;

    let mut plane = ControlPlane::new(&order);
    let outcome = tokio::select! {
        failure = serve(&mut plane, &order, folder.path()) => failure,
        dismissed = dismissal(&mut input) => dismissed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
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

async fn serve(plane: &mut ControlPlane<'_>, order: &Order, folder: &Path) -> Result<()> {
    let (api, port) = plane.start().await?;
    let control = UnixListener::bind(CONTROL_SOCKET)?;
    Agent::add_nodes(&api).await?;
    writeln!(std::io::stdout(), "{}", serde_json::to_string(folder)?)?;
    loop {
        // The agent's tasks, and with them its sandboxes, end with the set.
        let mut halter = LocalSet::new()
            .run_until(async {
                tokio::select! {
                    halter = tend(plane, &control) => halter,
                    failure = Agent::start(api.clone(), port, order)?.run() => failure.and(Err(anyhow!("the node agent has ended"))),
                }
            })
            .await?;
        plane.halt().await?;
        halter.write_u8(0).await?;
        let (Request::Resume, mut resumer) = next_request(&control).await? else {
            bail!("a halted cluster can only resume")
        };
        plane.resume().await?;
        resumer.write_u8(0).await?;
    }
}

/// Watches the control plane and does what it is asked, until someone asks for a halt.
async fn tend(plane: &mut ControlPlane<'_>, control: &UnixListener) -> Result<UnixStream> {
    loop {
        let (request, mut asker) = tokio::select! {
            failure = plane.failure() => return Err(failure),
            request = next_request(control) => request?,
        };
        match request {
            Request::RestartControllerManager => plane.restart_controller_manager().await?,
            Request::RestartApiServer => plane.restart_api_server().await?,
            Request::Halt => return Ok(asker),
            Request::Resume => {}
        }
        // One who has stopped waiting needs no answer.
        let _ = asker.write_u8(0).await;
    }
}

async fn next_request(control: &UnixListener) -> Result<(Request, UnixStream)> {
    let ((mut asker, _), mut text) = (control.accept().await?, String::new());
    asker.read_to_string(&mut text).await?;
    Ok((serde_json::from_str(&text)?, asker))
}
