//! Docker, and the containers in it that are ours.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::ErrorKind,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use queueproof_host::{owned_folder::OwnedFolder, process};
use queueproof_model::object::Object;
use serde_json::Value;

pub(super) const CLUSTER_LABEL: &str = "io.x-k8s.kind.cluster";
pub(super) const NAME_PREFIX: &str = "queueproof-";
const ANSWER: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(120);

/// What Docker's client needs of the user's environment. Proxies are left out: kind would hand
/// them to the nodes, which have nothing to pull.
pub fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        name.starts_with("DOCKER_") || ["PATH", "HOME", "XDG_RUNTIME_DIR"].contains(&&*name)
    })
}

pub(super) async fn run(words: &[impl AsRef<OsStr>]) -> Result<String> {
    process::output(process::child_command("docker").args(words), DEADLINE).await
}

/// Fails unless the engine answers.
pub async fn check() -> Result<()> {
    let lack = |what| format!("the kind provider needs Docker, and {what}");
    which::which("docker").ok().context(lack("there is no `docker` on PATH"))?;
    let mut version = process::child_command("docker");
    version.args(["version", "--format", "{{.Server.Version}}"]);
    let answer = process::output(&mut version, ANSWER).await;
    answer.map(drop).context(lack("its daemon does not answer"))
}

/// Where a node mounts a folder of its owner's. kind cannot label a container, so this is what marks
/// one as made by this user on this host, whatever its name.
pub(super) fn owner_mount() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("/queueproof-owner/{}@{}", nix::unistd::getuid(), host.trim())
}

pub(super) async fn containers(label: &str) -> Result<Vec<String>> {
    let filter = format!("label={label}");
    let names = run(&["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"]).await?;
    Ok(names.lines().map(Into::into).collect())
}

/// A container's first process, unless Docker runs it on another machine or in a virtual one.
pub(super) async fn local_process(container: &str) -> Result<Option<u32>> {
    let described = run(&["inspect", "--format", "{{.Id}} {{.State.Pid}}", container]).await?;
    let (id, process) = described.trim().split_once(' ').unwrap_or_default();
    let groups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    Ok(process.parse().ok().filter(|_| groups.contains(id)))
}

pub(super) async fn remove(container: &str) -> Result<()> {
    run(&["rm", "--force", "--volumes", container]).await.map(drop)
}

/// Removes the nodes whose supervisor was killed, and returns their names.
pub async fn remove_abandoned() -> Result<Vec<String>> {
    let mut removed = Vec::new();
    let nodes = containers(CLUSTER_LABEL).await?;
    for name in nodes.into_iter().filter(|it| it.starts_with(NAME_PREFIX)) {
        // Its owner may have removed it meanwhile.
        let Ok(mounts) = run(&["inspect", "--format", "{{json .Mounts}}", &name]).await else {
            continue;
        };
        if is_abandoned(&serde_json::from_str::<Vec<Value>>(&mounts)?) {
            remove(&name).await?;
            removed.push(name);
        }
    }
    Ok(removed)
}

fn is_abandoned(mounts: &[Value]) -> bool {
    let mark = mounts.iter().find(|it| it["Destination"] == owner_mount());
    mark.and_then(|it| Path::new(it.text("Source")).parent()).is_some_and(|folder| {
        match folder.read_dir() {
            Ok(_) => !OwnedFolder::is_owned(folder),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_node_with_our_mark_and_no_living_owner_is_abandoned() {
        let parent = tempfile::tempdir().unwrap();
        let folder = OwnedFolder::create(parent.path()).unwrap();
        let source = folder.path().join("owner");
        let at = |destination: &str| [json!({"Destination": destination, "Source": source})];
        assert!(!is_abandoned(&at(&owner_mount())));
        drop(folder);
        assert!(is_abandoned(&at(&owner_mount())));
        assert!(!is_abandoned(&at("/queueproof-owner/1000@elsewhere")));
        assert!(!is_abandoned(&[]));
    }
}
