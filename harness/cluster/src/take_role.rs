//! The role is taken before `main`, so that it also works from a test binary, in this workspace
//! or in any project that depends on it, with no second executable to find.

use nix::sys::signal::{SigHandler, Signal, signal};
use queueproof_stand_ins as stand_ins;

use crate::{embedded, job_pod, role::*, script_sandbox, supervisor};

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
    queueproof_host::use_ring();
    // A child dies with the thread that started it, so there is only one.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(async {
        match (role, role.strip_prefix(STAND_IN), role.strip_prefix(APACHE_OPERATOR)) {
            (FORWARDER, ..) => return embedded::forward().await,
            (SCRIPT, ..) => return script_sandbox::run_script().await,
            (JOB, ..) => return job_pod::run_container().await,
            (SUPERVISOR, ..) => supervisor::supervise().await,
            (KUBEFLOW_OPERATOR, ..) => stand_ins::run_kubeflow_operator().await,
            (REPOSITORY, ..) => stand_ins::repository::serve().await,
            (SOURCE_CONTROLLER, ..) => stand_ins::run_source_controller().await,
            (KUSTOMIZE_CONTROLLER, ..) => stand_ins::run_kustomize_controller().await,
            (SPARK_SUBMIT, ..) => {
                stand_ins::submit(&Vec::from_iter(std::env::args().skip(1))).await
            }
            (_, Some(generation), _) => stand_ins::manage_queues(generation.parse()?).await,
            (.., Some("")) => stand_ins::run_apache_operator(None).await,
            (.., Some(defect)) => stand_ins::run_apache_operator(Some(defect.parse()?)).await,
            _ => anyhow::bail!("no such role; unset {VARIABLE}"),
        }
        .map(|()| 0)
    });
    // A read of standard input may still block a thread.
    runtime.shutdown_background();
    code
}
