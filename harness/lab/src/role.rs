//! The supervisor, the forwarder and the stand-ins are this same program, started again.
//!
//! The role is taken before `main`, so that it also works from a test binary, in this workspace
//! or in any project that depends on it, with no second executable to find.

use nix::sys::signal::{SigHandler, Signal, signal};

use crate::embedded;

pub(crate) const VARIABLE: &str = "QUEUEPROOF_INTERNAL_ROLE";
pub(crate) const SUPERVISOR: &str = "supervisor";
pub(crate) const FORWARDER: &str = "forwarder";
/// Followed by the generation.
pub(crate) const STAND_IN: &str = "stand-in-";

#[allow(unsafe_code)]
#[ctor::ctor(unsafe)]
fn take_role() {
    let Ok(role) = std::env::var(VARIABLE) else { return };
    // SAFETY: no handler is installed. Rust's start-up code, which has not run, does the same.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
    std::process::exit(play(&role).unwrap_or_else(|error| {
        eprintln!("{role}: {error:#}");
        1
    }));
}

fn play(role: &str) -> anyhow::Result<i32> {
    crate::use_ring();
    // A child dies with the thread that started it, so there is only one.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(async {
        match (role, role.strip_prefix(STAND_IN)) {
            (SUPERVISOR, _) => embedded::supervise().await.map(|()| 0),
            (FORWARDER, _) => embedded::forward().await,
            (_, Some(generation)) => {
                queueproof_stand_ins::manage_queues(generation.parse()?).await.map(|()| 0)
            }
            _ => anyhow::bail!("no such role; unset {VARIABLE}"),
        }
    });
    // A read of standard input may still block a thread.
    runtime.shutdown_background();
    code
}
