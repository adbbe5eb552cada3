//! What the sandboxes of pods and of scripts have in common.

use std::{os::unix::process::ExitStatusExt, path::Path, process::ExitStatus, time::Duration};

use anyhow::{Context, Result};
use queueproof_host::process;
use tokio::process::Command;

/// Where a sandbox sees the sockets that lead out of it.
pub(crate) const SOCKETS_INSIDE: &str = "/run/queueproof/sockets";

const NO_NAMESPACES: &str = "this machine does not let bubblewrap make user namespaces. On Ubuntu 24.04 and later run \
     `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere check \
     kernel.unprivileged_userns_clone and user.max_user_namespaces; in a container, run it \
     privileged";

/// A sandbox with no files, no network and no capabilities.
pub(crate) fn isolated(bubblewrap: &Path) -> Command {
    let mut command = process::child_command(bubblewrap);
    // With its own PID namespace, all that it starts dies when bubblewrap does.
    command.args(["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]);
    command
}

/// Fails, saying what to do, unless a shell starts in this sandbox.
pub(crate) async fn try_shell(mut sandbox: Command) -> Result<()> {
    let shell = sandbox.args(["/bin/sh", "-c", ":"]);
    process::output(shell, Duration::from_secs(30)).await.map(drop).context(NO_NAMESPACES)
}

/// As a shell gives it: 128 and the signal's number for a program that was killed.
pub(crate) fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
