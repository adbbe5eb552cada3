//! The first process in a script's sandbox. It joins the sandbox's loopback to the sockets that lead
//! out, and runs the script.

use std::{env, fs, io, path::Path};

use anyhow::{Context, Result};
use nix::libc;
use queueproof_host::process;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use tokio::net::TcpListener;

use super::{PROXY_SOCKET, proxy};
use crate::{
    bubblewrap::{SOCKETS_INSIDE, exit_code},
    proxying::forward_to_socket,
    role,
};

/// The script and its arguments are this process's own. Returns its exit code.
pub async fn run_script() -> Result<i32> {
    for socket in fs::read_dir(SOCKETS_INSIDE)? {
        let socket = socket?;
        let Ok(port) = socket.file_name().to_string_lossy().parse::<u16>() else { continue };
        // A port below 1024 cannot be bound here, and is open through the proxy alone.
        if let Ok(listener) = TcpListener::bind(("127.0.0.1", port)).await {
            tokio::spawn(forward_to_socket(listener, socket.path(), Vec::new()));
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = format!("http://{}", listener.local_addr()?);
    tokio::spawn(proxy::serve_inside(listener, Path::new(SOCKETS_INSIDE).join(PROXY_SOCKET)));

    let mut words = env::args_os().skip(1);
    let program = words.next().context("there is no script")?;
    let mut command = process::child_command(&program);
    command.args(words).env_remove(role::VARIABLE);
    command.envs(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|it| (it, &proxy)));
    let filter = only_internet_sockets()?;
    #[allow(unsafe_code)]
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe {
        command.pre_exec(move || {
            seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
        });
    }
    let status = command.status().await;
    status.map(exit_code).with_context(|| format!("cannot run {}", program.display()))
}

/// A network namespace does not hide a Unix socket's file, nor does a read-only mount, and Docker's
/// or an SSH agent's may be in any folder. So the script may make no socket that could open one.
fn only_internet_sockets() -> Result<BpfProgram> {
    let is_not = |family: i32| {
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64)
    };
    let other_family = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(is_not);
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?;
    // io_uring makes sockets without that call.
    let refused = [(libc::SYS_socket, vec![other_family]), (libc::SYS_io_uring_setup, vec![])];
    let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32));
    Ok(SeccompFilter::new(refused.into(), allow, refuse, env::consts::ARCH.try_into()?)?
        .try_into()?)
}
