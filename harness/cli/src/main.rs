//! The `queueproof` command.

mod arguments;
#[cfg(feature = "clusters")]
mod artifacts;
#[cfg(feature = "clusters")]
mod bench;
mod compare;
mod convert;
mod explain;
#[cfg(feature = "clusters")]
mod explore;
mod folders;
mod inputs;
#[cfg(feature = "clusters")]
mod machine;
mod output;
mod own;
mod plan;
#[cfg(feature = "clusters")]
mod rehearse;
#[cfg(feature = "clusters")]
mod scenarios;
mod signals;
mod upgrade;

use std::process::ExitCode;

use anyhow::Result;
use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use queueproof_dump::DumpError;
use queueproof_judge::{FolderError, Verdict};
use queueproof_model::BadInput;
use signals::interruptible;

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
            output::print_error(&error);
            let is_bad_input =
                error.is::<BadInput>() || error.is::<FolderError>() || error.is::<DumpError>();
            if is_bad_input { BAD_INPUT.into() } else { exit_code(Verdict::Inconclusive) }
        }
    }
}

async fn dispatch(command: Command) -> Result<Verdict> {
    match command {
        #[cfg(feature = "clusters")]
        Command::Run(arguments) => scenarios::run(*arguments).await,
        Command::Check(arguments) => folders::check(arguments),
        Command::Compare(it) => compare::compare([&it.first, &it.second], it.json),
        Command::Explain { name } => explain::explain(name.as_deref()),
        Command::Diff(arguments) => own::diff(arguments),
        Command::Snapshot(arguments) => interruptible(own::snapshot(arguments)).await?,
        Command::Plan(arguments) => interruptible(plan::plan(*arguments)).await?,
        Command::Convert(arguments) => interruptible(convert::convert(arguments)).await?,
        Command::Upgrade(arguments) => upgrade::change(arguments, false).await,
        Command::Rollback(arguments) => upgrade::change(arguments, true).await,
        Command::Watch(arguments) => own::watch(arguments).await,
        #[cfg(feature = "clusters")]
        Command::Rehearse(arguments) => rehearse::rehearse(*arguments).await,
        #[cfg(feature = "clusters")]
        Command::Explore(arguments) => explore::explore(*arguments).await,
        #[cfg(feature = "clusters")]
        Command::List { json } => scenarios::list(json),
        #[cfg(feature = "clusters")]
        Command::Artifacts(command) => interruptible(artifacts::run(command)).await?,
        #[cfg(feature = "clusters")]
        Command::Doctor(cluster) => machine::doctor(&cluster.provider()?).await,
        #[cfg(feature = "clusters")]
        Command::Clean { kept } => machine::clean(kept).await,
        #[cfg(feature = "clusters")]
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
