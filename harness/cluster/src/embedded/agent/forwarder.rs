//! The first process in a sandbox. It runs the container's program, and joins the sandbox's own
//! loopback to the agent's sockets.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use queueproof_host::process;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, stdin},
    net::{TcpListener, UnixListener, UnixStream},
};

use super::paths::{API_SOCKET, CALLS_SOCKET, PORTS_SOCKET};
use crate::{
    bubblewrap::{SOCKETS_INSIDE, exit_code},
    proxying::{dial, forward_to_socket, join, serve_each},
};

/// Where the API server answers inside a sandbox.
pub(super) const API_PORT: u16 = 6443;

/// The first line of standard input. When that input closes, the program gets SIGTERM.
#[derive(Serialize, Deserialize)]
pub(super) struct Program {
    pub(super) command: Vec<String>,
    pub(super) environment: BTreeMap<String, String>,
    /// The ports of the Services that it calls, and those that may lead to other clusters.
    pub(super) calls: Vec<u16>,
}

/// Returns the program's exit code.
pub(crate) async fn forward() -> Result<i32> {
    let mut input = BufReader::new(stdin()).lines();
    let program: Program =
        serde_json::from_str(&input.next_line().await?.context("no program came")?)?;
    let ports = Path::new(SOCKETS_INSIDE).join(PORTS_SOCKET);
    // An earlier run of the container leaves its socket.
    let _ = std::fs::remove_file(&ports);
    tokio::spawn(inbound(UnixListener::bind(ports)?));
    let calls = program.calls.iter().map(|port| (*port, CALLS_SOCKET, port.to_be_bytes().to_vec()));
    for (port, socket, greeting) in calls.chain([(API_PORT, API_SOCKET, Vec::new())]) {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        tokio::spawn(forward_to_socket(listener, Path::new(SOCKETS_INSIDE).join(socket), greeting));
    }

    let (name, arguments) =
        program.command.split_first().context("the container has no command")?;
    let child =
        process::child_command(name).args(arguments).env_clear().envs(program.environment).spawn();
    let mut child = child.with_context(|| format!("cannot run {name}"))?;
    let pid = Pid::from_raw(child.id().context("the program has no id")?.try_into()?);
    tokio::select! {
        _ = child.wait() => {}
        _ = input.next_line() => kill(pid, Signal::SIGTERM)?,
    }
    Ok(exit_code(child.wait().await?))
}

/// Passes each connection from the agent to the port that it names.
async fn inbound(listener: UnixListener) -> Result<()> {
    let forward = async |mut caller: UnixStream| {
        let port = dial(("127.0.0.1", caller.read_u16().await?)).await?;
        caller.write_u8(0).await?;
        join(caller, port).await
    };
    serve_each(|| listener.accept(), forward).await
}
