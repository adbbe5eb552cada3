//! The sandbox of a rehearsed script. Its network holds the rehearsal's cluster and a proxy, and
//! none of the user's Unix sockets can be opened from it.

mod hosts;
mod inside;
mod mounts;
mod proxy;
mod served;
mod server;
mod trust;

use std::{
    env,
    ffi::OsString,
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result};
use mounts::Mounts;
use proxy::Proxy;
use queueproof_host::{process, wait};
use server::Server;
use tokio::{net::UnixListener, process::Command, task::JoinSet, time::timeout};
use trust::Trust;

use crate::{bubblewrap, images::HARNESS, role};

pub use hosts::AllowedHost;
pub use inside::run_script;
pub use served::Served;

/// The socket of the proxy. Each other socket is named by the loopback port that it serves.
const PROXY_SOCKET: &str = "proxy";

pub struct ScriptSandbox<'a> {
    pub bubblewrap: &'a Path,
    /// The script may write here. It is private, and holds its home.
    pub scratch: &'a Path,
    /// The script must not see or write these, though they may be in its working folder.
    pub hidden: Vec<PathBuf>,
    pub variables: Vec<(String, PathBuf)>,
    /// The cluster's API server among them.
    pub allowed: Vec<AllowedHost>,
    /// These addresses are answered from files, even at a host that is allowed.
    pub served: Served,
}

pub struct Ending {
    /// None if it was killed at the deadline.
    pub status: Option<ExitStatus>,
    /// The hosts that it asked the proxy for in vain.
    pub blocked: Vec<String>,
    /// What it asked for in vain at the hosts of [`Served`]: a URL without its query, or
    /// `oci://host/repository` with `:tag` or `@digest`. A repository alone means that it took none
    /// of the tags, and `https://host` alone that it did not trust the sandbox's authority.
    pub unserved: Vec<String>,
}

/// Each would lead to another cluster, or to something of the user's that is not there.
fn leads_out(variable: &str) -> bool {
    let variable = variable.to_uppercase();
    ["HELM_", "KUBERNETES_", "XDG_", "SSH_A", "DBUS_"].iter().any(|it| variable.starts_with(it))
        || ["DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"].contains(&&*variable)
        || ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"].contains(&&*variable)
}

/// Fails, saying what to do, on a machine where a script cannot be contained.
pub async fn check(bubblewrap: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let sandbox = ScriptSandbox::new(bubblewrap, scratch.path());
    bubblewrap::try_shell(sandbox.command(Path::new("/bin/sh"), scratch.path(), None)?).await
}

impl<'a> ScriptSandbox<'a> {
    /// One from which no host can be reached.
    fn new(bubblewrap: &'a Path, scratch: &'a Path) -> Self {
        let served = Served::default();
        Self { bubblewrap, scratch, hidden: vec![], variables: vec![], allowed: vec![], served }
    }

    /// Runs a script in the current folder: by itself if it is a program, and else under bash.
    pub async fn run(&self, script: &Path, log: &Path, deadline: Duration) -> Result<Ending> {
        let server = Server::new(&self.served, &self.variables)?;
        let (sockets, proxy) = (tempfile::tempdir()?, Proxy::new(self.allowed.clone(), server));
        // The folder's path may be longer than a socket's address can be.
        let folder = File::open(sockets.path())?;
        let bind =
            |name: &str| UnixListener::bind(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()));
        // These end with this function, and every tunnel with them.
        let mut servers = JoinSet::new();
        servers.spawn(proxy.clone().serve(bind(PROXY_SOCKET)?));
        let loopback = self.allowed.iter().filter_map(AllowedHost::on_loopback);
        for (port, host) in std::collections::BTreeMap::from_iter(loopback) {
            servers.spawn(proxy::forward(bind(&port.to_string())?, host, port));
        }

        let script = mounts::resolve_folder(script)?;
        let trust = proxy.server.as_ref().map(|it| &it.trust);
        let mut command = self.command(&script, sockets.path(), trust)?;
        command.args((!is_program(&script)?).then_some("bash")).arg(&script);
        process::log_to(&mut command, log)?;
        let mut child = command.spawn().context("cannot start the script's sandbox")?;
        let status = wait::with_progress("the script", timeout(deadline, child.wait())).await;
        // Nothing that it has started may outlast this call.
        child.kill().await?;
        let unserved = proxy.server.as_ref().map(Server::unserved).unwrap_or_default();
        Ok(Ending { status: status.ok().transpose()?, blocked: proxy.blocked(), unserved })
    }

    fn command(&self, script: &Path, sockets: &Path, trust: Option<&Trust>) -> Result<Command> {
        let own_path =
            self.variables.iter().find(|it| it.0 == "PATH").map(|it| it.1.clone().into());
        let path: OsString = own_path.or(env::var_os("PATH")).unwrap_or_default();
        let (home, working_folder) = (self.scratch.join("home"), env::current_dir()?);
        std::fs::create_dir_all(&home)?;
        let mut mounts = Mounts::new(&self.hidden, &[&working_folder, self.scratch]);
        let path = mounts.show_programs(&path)?;
        mounts.show_script(script);

        let mut command = bubblewrap::isolated(self.bubblewrap);
        command.args(mounts.arguments()).args(["--proc", "/proc", "--dev", "/dev"]);
        command.arg("--ro-bind").arg(env::current_exe()?).arg(HARNESS);
        command.arg("--ro-bind").arg(sockets).arg(bubblewrap::SOCKETS_INSIDE);
        if let Some(trust) = trust {
            trust.show(&mut command);
        }
        command.arg("--chdir").arg(working_folder);
        command.args(["--setenv", role::VARIABLE, role::SCRIPT, "--", HARNESS]);
        for (name, _) in env::vars_os().filter(|it| leads_out(&it.0.to_string_lossy())) {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned()).env("PATH", path).env("HOME", home);
        // Ctrl-C must reach only the harness, which then ends the run in order.
        command.env("TMPDIR", "/tmp").process_group(0);
        Ok(command)
    }
}

fn is_program(script: &Path) -> Result<bool> {
    use std::{io::Read, os::unix::fs::PermissionsExt};
    let mut start = Vec::new();
    File::open(script)?.take(4).read_to_end(&mut start)?;
    Ok(script.metadata()?.permissions().mode() & 0o100 != 0
        && (start.starts_with(b"#!") || start == b"\x7fELF"))
}

#[cfg(test)]
mod served_tests;
#[cfg(test)]
mod tests;
