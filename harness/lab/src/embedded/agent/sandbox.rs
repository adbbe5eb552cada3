//! One run of a container: a bubblewrap sandbox with its own mounts and no network.

use std::{collections::BTreeMap, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use queueproof_judge::object::Object;
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, Command},
    time::timeout,
};

use super::{
    Pod,
    controller::folder_of,
    forwarder::{self, Program},
    network, pod_log,
    volumes::{self, Mount},
};
use crate::{embedded::Image, process, role, store::Tools};

const FORWARDER: &str = "/run/queueproof/forwarder";
/// The forwarder is linked against the host's libraries.
const HOST_SYSTEM: [&str; 6] = ["/usr", "/bin", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache"];
const KILLED: i32 = 137;

fn empty_sandbox(bubblewrap: &Path) -> Command {
    let mut command = process::tethered(bubblewrap);
    command.env_clear().args([
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--cap-drop",
        "ALL",
    ]);
    command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/"]);
    for path in HOST_SYSTEM {
        command.args(["--ro-bind-try", path, path]);
    }
    command
}

/// Fails, saying what to do, on a machine where sandboxes cannot start.
pub async fn try_sandbox(tools: &Tools) -> Result<()> {
    let mut command = empty_sandbox(tools.path("bwrap")?);
    let started =
        process::output(command.args(["/bin/sh", "-c", ":"]), Duration::from_secs(30)).await;
    started.map(drop).context(
        "this machine does not let bubblewrap make user namespaces. On Ubuntu 24.04 and later run \
        `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere check \
        kernel.unprivileged_userns_clone and user.max_user_namespaces; in a container, run it \
        privileged",
    )
}

pub(super) struct Sandbox {
    child: Child,
    /// Closing it asks the program to stop.
    leash: ChildStdin,
}

impl Sandbox {
    pub(super) async fn start(
        pod: &Pod,
        container: &Value,
        image: &Image,
        mounts: &[Mount],
    ) -> Result<Self> {
        let (spec, agent) = (&pod.spec, &pod.agent);
        let host_name: String = spec.name().chars().take(63).collect();
        let sockets = std::path::absolute(folder_of(spec.uid()).join(network::SOCKETS))?;
        let mut command = empty_sandbox(&agent.bubblewrap);
        command.args(["--hostname", &host_name]);
        command.arg("--ro-bind").arg(std::env::current_exe()?).arg(FORWARDER);
        command.arg("--ro-bind").arg(&image.program).arg(&image.entry_point);
        command.arg("--bind").arg(sockets).arg(forwarder::MOUNT);
        for mount in mounts {
            let flag = if mount.writable { "--bind" } else { "--ro-bind" };
            command.arg(flag).arg(std::path::absolute(&mount.source)?).arg(&mount.target);
        }
        command.args(["--setenv", role::VARIABLE, role::FORWARDER, "--", FORWARDER]);
        process::log_to(&mut command, &pod_log(&agent.logs, spec.namespace(), spec.name()))?;
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let mut leash = child.stdin.take().context("the sandbox has no input")?;
        let program = serde_json::to_string(&program(spec, container, image, host_name)?)?;
        // If this fails the sandbox has ended already, and its exit code and log say why.
        let _ = leash.write_all(format!("{program}\n").as_bytes()).await;
        Ok(Self { child, leash })
    }

    pub(super) async fn wait(&mut self) -> Result<i32> {
        Ok(self.child.wait().await?.code().unwrap_or(KILLED))
    }

    /// SIGTERM, and SIGKILL after the grace period.
    pub(super) async fn stop(self, grace: Duration) -> Result<i32> {
        let Self { mut child, leash } = self;
        drop(leash);
        if timeout(grace, child.wait()).await.is_err() {
            child.kill().await?;
        }
        Ok(child.wait().await?.code().unwrap_or(KILLED))
    }
}

fn program(pod: &Value, container: &Value, image: &Image, host_name: String) -> Result<Program> {
    let words = |field| container.list(field).iter().filter_map(Value::as_str).map(str::to_owned);
    let mut command: Vec<_> = words("command").collect();
    if command.is_empty() {
        command.push(image.entry_point.clone());
    }
    command.extend(words("args"));
    let mut environment = BTreeMap::from([
        ("HOSTNAME".to_owned(), host_name),
        ("PATH".into(), "/usr/bin:/bin".into()),
        ("KUBERNETES_SERVICE_HOST".into(), "127.0.0.1".into()),
        ("KUBERNETES_SERVICE_PORT".into(), forwarder::API_PORT.to_string()),
    ]);
    environment.extend(image.environment.clone());
    for variable in container.list("env") {
        let value = match variable.get("valueFrom") {
            Some(source) => volumes::field_of(pod, source)?,
            None => variable.text("value"),
        };
        environment.insert(variable.text("name").into(), value.into());
    }
    Ok(Program { command, environment })
}
