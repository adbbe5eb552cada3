//! Child processes that cannot outlive their parent.

use std::{ffi::OsStr, fs::File, io, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::unistd;
use tokio::process::Command;

/// Trades memory for time in the tools, which otherwise spend much of it collecting garbage.
pub const LAZY_GO_COLLECTOR: [(&str, &str); 1] = [("GOGC", "300")];

/// A command that is killed when it is dropped, or on Linux when the thread that starts it dies.
#[allow(unsafe_code)]
pub fn child_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.kill_on_drop(true).stdin(Stdio::null());
    let parent = unistd::getpid();
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe {
        command.pre_exec(move || {
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
            if unistd::getppid() == parent {
                Ok(())
            } else {
                Err(io::ErrorKind::Interrupted.into())
            }
        });
    }
    command
}

/// Runs a command to its end and returns its standard output.
pub async fn output(command: &mut Command, deadline: Duration) -> Result<String> {
    let program = Path::new(command.as_std().get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    let _span = crate::wait::external_time();
    let output = tokio::time::timeout(deadline, command.output())
        .await
        .with_context(|| format!("{program} did not end in {} s", deadline.as_secs()))?
        .with_context(|| format!("cannot run {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} ended with {}: {}",
        output.status,
        last_lines(&stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn open_log(path: &Path) -> Result<File> {
    crate::private::append_to(path).with_context(|| format!("cannot write {}", path.display()))
}

/// Sends a command's output to the end of a log.
pub fn log_to(command: &mut Command, path: &Path) -> Result<()> {
    let log = open_log(path)?;
    command.stdout(log.try_clone()?).stderr(log);
    Ok(())
}

pub fn log_tail(path: &Path) -> String {
    match std::fs::read(path) {
        Ok(bytes) => last_lines(&String::from_utf8_lossy(&bytes)),
        Err(error) => format!("(cannot read {}: {error})", path.display()),
    }
}

pub fn last_lines(text: &str) -> String {
    // Between words, since half of a password could not be found and masked.
    let cropped = |line: &str| match line.char_indices().nth(600) {
        Some((end, _)) => line[..end].trim_end_matches(|it: char| !" ,".contains(it)).to_owned(),
        None => line.into(),
    };
    let mut lines: Vec<_> = text.trim().lines().rev().take(12).map(cropped).collect();
    lines.reverse();
    lines.join("\n")
}
