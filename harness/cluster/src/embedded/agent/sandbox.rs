//! One run of a container: a bubblewrap sandbox with its own mounts and no network.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
use queueproof_host::process;
use queueproof_model::object::Object;
use queueproof_store::Tools;
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, Command},
    time::timeout,
};

use super::{
    Pod,
    forwarder::{self, Program},
    network,
    paths::{ROOT, SOCKETS, folder_of, pod_log},
    volumes,
};
use crate::{
    bubblewrap,
    images::{HARNESS, Image},
    protocol::{MOST_WORKERS, link_port},
    role,
};

/// Where a sandbox sees an image's one program. The entry point itself may lie among the host's folders.
const PROGRAM: &str = "/run/queueproof/program";
const LIBRARIES: &str = "/run/queueproof/libraries";
/// The harness is linked against the host's libraries.
const HOST_SYSTEM: [&str; 6] = ["/usr", "/bin", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache"];
pub(super) const KILLED: i32 = 137;

/// Without a root of its own, a sandbox has the host's system.
fn empty_sandbox(bubblewrap: &Path, root: Option<&Path>) -> Command {
    let mut command = bubblewrap::isolated(bubblewrap);
    command.env_clear();
    match root {
        Some(root) => command.arg("--bind").arg(root).arg("/"),
        None => command.args(HOST_SYSTEM.iter().flat_map(|path| ["--ro-bind-try", path, path])),
    };
    command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
    command
}

/// A whole image has libraries of its own, so the harness brings those that it has loaded. Returns
/// the words that start it through their loader.
fn bring_libraries(command: &mut Command) -> Result<Vec<String>> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let files: BTreeSet<_> =
        maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    let mut words = Vec::new();
    for (file, name) in files.iter().filter_map(|it| Some((it, it.rsplit('/').next()?))) {
        let Some((stem, version)) = name.split_once(".so") else { continue };
        // A library is asked for by its major version.
        let major = version.split('.').nth(1).map(|it| format!(".{it}")).unwrap_or_default();
        let target = format!("{LIBRARIES}/{stem}.so{major}");
        command.args(["--ro-bind", file, &target]);
        if name.starts_with("ld-") {
            words = vec![target, "--library-path".into(), LIBRARIES.into()];
        }
    }
    Ok(words)
}

/// Fails, saying what to do, on a machine where sandboxes cannot start.
pub async fn try_sandbox(tools: &Tools) -> Result<()> {
    bubblewrap::try_shell(empty_sandbox(tools.path("bwrap")?, None)).await
}

pub(super) struct Sandbox {
    child: Child,
    /// Closing it asks the program to stop.
    leash: ChildStdin,
}

impl Sandbox {
    pub(super) async fn start(pod: &Pod, container: &Value, image: &Image) -> Result<Self> {
        let (spec, agent) = (&pod.spec, &pod.agent);
        let host_name: String = spec.name().chars().take(63).collect();
        let folder = std::path::absolute(folder_of(spec.uid()))?;
        let root = Some(folder.join(ROOT)).filter(|it| it.exists());
        let mut command = empty_sandbox(&agent.bubblewrap, root.as_deref());
        command.args(["--hostname", &host_name]);
        command.args(["--chdir", image.working_folder.as_deref().unwrap_or("/")]);
        command.arg("--ro-bind").arg(std::env::current_exe()?).arg(HARNESS);
        let loader = match root {
            Some(_) => bring_libraries(&mut command)?,
            None => {
                command.arg("--ro-bind").arg(&image.program).arg(PROGRAM);
                Vec::new()
            }
        };
        for (source, target) in &image.mounts {
            command.arg("--ro-bind").arg(std::path::absolute(source)?).arg(target);
        }
        let called = String::from_iter(network::calls(spec).map(|it| format!(" {}", it.0)));
        if !called.is_empty() {
            let hosts = folder.join("hosts");
            std::fs::write(&hosts, format!("127.0.0.1 localhost{called}\n"))?;
            command.arg("--ro-bind").arg(hosts).arg("/etc/hosts");
        }
        command.arg("--bind").arg(folder.join(SOCKETS)).arg(bubblewrap::SOCKETS_INSIDE);
        volumes::mount(&mut command, spec, container)?;
        command.args(["--setenv", role::VARIABLE, role::FORWARDER, "--"]).args(loader).arg(HARNESS);
        process::log_to(&mut command, &pod_log(&agent.logs, spec.namespace(), spec.name()))?;
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let mut leash = child.stdin.take().context("the sandbox has no input")?;
        let program = serde_json::to_string(&program(pod, container, image, host_name)?)?;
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
        if grace.is_zero() {
            child.start_kill()?;
        }
        drop(leash);
        if timeout(grace, child.wait()).await.is_err() {
            child.kill().await?;
        }
        Ok(child.wait().await?.code().unwrap_or(KILLED))
    }
}

fn program(pod: &Pod, container: &Value, image: &Image, host_name: String) -> Result<Program> {
    let mut environment = BTreeMap::from([
        ("HOSTNAME".to_owned(), host_name),
        ("PATH".into(), "/usr/bin:/bin".into()),
        ("KUBERNETES_SERVICE_HOST".into(), "127.0.0.1".into()),
        ("KUBERNETES_SERVICE_PORT".into(), forwarder::API_PORT.to_string()),
    ]);
    environment.extend(process::LAZY_GO_COLLECTOR.map(|(name, it)| (name.into(), it.into())));
    environment.extend(image.environment.clone());
    let mut placed = Value::clone(&pod.spec);
    placed["status"] = json!({"podIP": pod.address, "hostIP": "127.0.0.1"});
    for variable in container.list("env") {
        let value = match variable.get("valueFrom") {
            Some(source) => volumes::field_of(&placed, source)?,
            None => variable.text("value"),
        };
        environment.insert(variable.text("name").into(), value.into());
    }
    let expand = |word: &str| {
        environment
            .iter()
            .fold(word.to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
    };
    let words = |field| container.list(field).iter().filter_map(Value::as_str).map(expand);
    let mut command: Vec<_> = words("command").collect();
    if command.is_empty() {
        command.push(image.entry_point.clone());
    }
    if command[0] == image.entry_point && image.program.is_file() {
        command[0] = PROGRAM.into();
    }
    command.extend(words("args"));
    let calls = network::calls(&pod.spec).map(|it| it.1).chain((0..MOST_WORKERS).map(link_port));
    Ok(Program { command, environment, calls: calls.collect() })
}
