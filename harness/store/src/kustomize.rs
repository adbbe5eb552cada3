//! Renders a user's kustomization with kubectl.

use std::{
    panic,
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use queueproof_host::process;
use tokio::io::{self, AsyncReadExt};

use crate::Store;

const DEADLINE: Duration = Duration::from_secs(120);
const MOST_ERROR_BYTES: u64 = 1 << 20;
/// Words in kustomize's errors, and what they mean. Its own text quotes the user's files.
const CAUSES: [(&str, &str); 10] = [
    ("--enable-helm", "it uses a Helm chart"),
    ("plugins disabled", "it uses a plugin"),
    ("is not in or below", "it uses a file outside its folder"),
    ("cycle detected", "it includes itself"),
    ("already registered id", "it has one object twice"),
    ("multiple kustomization files", "a folder has two kustomizations"),
    ("no such file", "a file is missing"),
    ("target for patch", "a patch has no target"),
    ("operation does not apply", "a patch does not apply"),
    ("yaml: ", "a file is not valid YAML"),
];

/// Looks for kubectl when it is first needed, and never installs it.
#[derive(Default)]
pub struct Kustomize {
    kubectl: OnceLock<PathBuf>,
}

impl Kustomize {
    /// The renderer that the crate `dump` asks for. It blocks, so it brings a runtime of its own.
    pub fn render(&self, folder: &Path, most_bytes: u64) -> Result<Vec<u8>, String> {
        let render = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime
                .block_on(async { run(self.kubectl().await?, folder, most_bytes, DEADLINE).await })
        };
        thread::scope(|threads| threads.spawn(render).join())
            .unwrap_or_else(|it| panic::resume_unwind(it))
            .map_err(|error| format!("cannot render its kustomization: {error:#}"))
    }

    async fn kubectl(&self) -> Result<&Path> {
        if let Some(known) = self.kubectl.get() {
            return Ok(known);
        }
        let tools = Store::open()?.find_tools(&["kubectl"]).await?;
        let found = tools.path("kubectl").ok().context(
            "there is no kubectl on PATH or in the store; `queueproof artifacts fetch tools` installs it",
        )?;
        Ok(self.kubectl.get_or_init(|| found.into()))
    }
}

async fn run(
    kubectl: &Path,
    folder: &Path,
    most_bytes: u64,
    deadline: Duration,
) -> Result<Vec<u8>> {
    let mut command = process::child_command(kubectl);
    // An absolute path cannot be taken for a flag or a repository. With no PATH there is no Git.
    command.arg("kustomize").arg(folder.canonicalize()?).env_clear().env("HOME", "/nonexistent");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot run kubectl")?;
    let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let read_output = async {
        let size = stdout.take(most_bytes + 1).read_to_end(&mut output).await?;
        ensure!(size as u64 <= most_bytes, "the output is larger than the limit for an input");
        Ok(())
    };
    let read_errors = async {
        (&mut stderr).take(MOST_ERROR_BYTES).read_to_end(&mut errors).await?;
        Ok(io::copy(&mut stderr, &mut io::sink()).await?)
    };
    let ended = async {
        tokio::try_join!(read_output, read_errors)?;
        anyhow::Ok(child.wait().await?)
    };
    let Ok(status) = tokio::time::timeout(deadline, ended).await else {
        bail!("kubectl did not end in {} s", deadline.as_secs());
    };
    if !status?.success() {
        let errors = String::from_utf8_lossy(&errors);
        let cause = CAUSES.iter().find(|it| errors.contains(it.0)).map_or("it fails", |it| it.1);
        bail!("{cause}; `kubectl kustomize {}` says more", folder.display());
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure_of(script: &str, deadline: Duration) -> String {
        let folder = tempfile::tempdir().unwrap();
        let kubectl = folder.path().join("kubectl");
        std::fs::write(&kubectl, format!("#!/bin/sh\n{script}\n")).unwrap();
        crate::files::make_executable(&kubectl).unwrap();
        run(&kubectl, folder.path(), 1000, deadline).await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn one_that_hangs_or_prints_without_end_is_stopped() {
        let error = failure_of("exec sleep 600", Duration::from_secs(1)).await;
        assert_eq!(error, "kubectl did not end in 1 s");
        let error = failure_of("exec yes", DEADLINE).await;
        assert_eq!(error, "the output is larger than the limit for an input");
    }
}
