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
            let has_parent = unistd::getppid() == parent;
            if has_parent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        });
    }
    command
}

/// Runs a command to its end and returns its standard output.
pub async fn output(command: &mut Command, deadline: Duration) -> Result<String> {
    let program = Path::new(command.as_std().get_program());
    let program = program.file_name().unwrap_or_default().display().to_string();
    let _span = crate::wait::external_time();
    let std::process::Output { status, stdout, stderr } =
        tokio::time::timeout(deadline, command.output())
            .await
            .with_context(|| format!("{program} did not end in {} s", deadline.as_secs()))?
            .with_context(|| format!("cannot run {program}"))?;
    let stderr = String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "{program} ended with {status}: {}", last_lines(&stderr));
    Ok(String::from_utf8_lossy(&stdout).into_owned())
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

/// The end of a log. If a Go program ended in a panic, that is a long trace, so this is its beginning.
pub fn last_lines(text: &str) -> String {
    const MOST: usize = 12;
    // Between words, since half of a password could not be found and masked.
    let cropped = |line: &str| match line.char_indices().nth(600) {
        Some((end, _)) => line[..end].trim_end_matches(|it: char| !" ,".contains(it)).to_owned(),
        None => line.into(),
    };
    let lines = Vec::from_iter(text.lines().filter(|it| !it.trim().is_empty()));
    // A log may go on after a restart, and only the last start tells why the program is down.
    let trace = lines.rsplit(|it| it.starts_with("{\"")).next().unwrap_or_default();
    let panic =
        trace.iter().position(|it| it.starts_with("panic: ") || it.starts_with("fatal error: "));
    let shown = panic.map_or(&lines[lines.len().saturating_sub(MOST)..], |at| &trace[at..]);
    Vec::from_iter(shown.iter().take(MOST).map(|it| cropped(it))).join("\n")
}

#[test]
fn a_panic_is_shown_from_its_first_line_unless_the_program_has_started_again() {
    let crash = format!("{{\"msg\": 1}}\npanic: nil map\n\n{}", "main.run()\n".repeat(40));
    assert!(last_lines(&crash).starts_with("panic: nil map\nmain.run()"));
    assert!(last_lines(&format!("{crash}{{\"msg\": 2}}")).ends_with("main.run()\n{\"msg\": 2}"));
}
