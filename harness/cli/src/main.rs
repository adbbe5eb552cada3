//! The `queueproof` command.

mod arguments;
mod artifacts;
mod bench;
mod machine;
mod output;
mod own;
mod scenarios;

use std::{io::Write, process::ExitCode, sync::LazyLock};

use anyhow::Result;
use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use queueproof_judge::{FolderError, Verdict, dump::DumpError};
use queueproof_lab::BadInput;
use tokio::signal::unix::{SignalKind, signal};

const BAD_INPUT: u8 = 2;

/// With the system's, judging spends a quarter of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    output::show_progress();
    match dispatch(command).await {
        Ok(verdict) => exit_code(verdict),
        Err(error) => {
            // The terminal may have hung up.
            let _ =
                writeln!(std::io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
            let is_bad_input =
                error.is::<BadInput>() || error.is::<FolderError>() || error.is::<DumpError>();
            if is_bad_input { BAD_INPUT.into() } else { exit_code(Verdict::Inconclusive) }
        }
    }
}

async fn dispatch(command: Command) -> Result<Verdict> {
    match command {
        Command::Run(arguments) => scenarios::run(*arguments).await,
        Command::Check(arguments) => scenarios::check(arguments),
        Command::Diff(arguments) => own::diff(arguments),
        Command::Snapshot(arguments) => interruptible(own::snapshot(arguments)).await?,
        Command::Watch(arguments) => own::watch(arguments).await,
        Command::Rehearse(arguments) => own::rehearse(*arguments).await,
        Command::List { json } => scenarios::list(json),
        Command::Artifacts(command) => interruptible(artifacts::run(command)).await?,
        Command::Doctor(cluster) => machine::doctor(&cluster.provider()?).await,
        Command::Clean { kept } => machine::clean(kept).await,
        Command::Bench(arguments) => interruptible(bench::run(arguments)).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "queueproof", &mut script);
            output::print_raw(&script).map(|()| Verdict::Pass)
        }
    }
}

fn exit_code(verdict: Verdict) -> ExitCode {
    ExitCode::from(match verdict {
        Verdict::Pass => 0,
        Verdict::Fail => 1,
        Verdict::Inconclusive => 3,
    })
}

/// Is ready on Ctrl-C, SIGTERM or SIGHUP, from the moment that it is made.
fn interruption() -> Result<impl Future<Output = ()>> {
    let hangup = (!*IGNORES_HANGUP).then_some(SignalKind::hangup());
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await;
    })
}

/// Under `nohup`, the user wants it to go on.
static IGNORES_HANGUP: LazyLock<bool> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|it| it.strip_prefix("SigIgn:"));
    ignored.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()).is_some_and(|it| it & 1 == 1)
});

/// On an interruption the work is dropped, which ends its processes and removes its folders.
async fn interruptible<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = interruption()? => anyhow::bail!("interrupted"),
        done = work => Ok(done),
    }
}
