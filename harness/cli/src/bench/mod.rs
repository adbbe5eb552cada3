//! `bench`: how fast the harness is, each figure beside another from the same run.

mod agreement;
mod batches;
mod by_hand;
mod exploring;
mod inputs;
mod judging;
mod made_up;
mod running;
mod share;
mod watching;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use queueproof_judge::Verdict;
use queueproof_lab::{Provider, Settings};

use crate::{
    arguments::{Bench, Figure},
    output,
};

struct Setup {
    /// Holds the run folders, and the large inputs while they are needed.
    folder: PathBuf,
    settings: Settings,
    arguments: Bench,
}

/// The verdict is that of the runs of `suite` and `flakes`. A missed target is only printed.
pub(crate) async fn run(arguments: Bench) -> Result<Verdict> {
    let mut settings = Settings::default();
    settings.provider = Some(Provider::Embedded);
    let figures = match &arguments.figures[..] {
        [] => Figure::value_variants().to_vec(),
        chosen => chosen.to_vec(),
    };
    let setup =
        Setup { folder: crate::folders::empty_folder(arguments.out.clone())?, settings, arguments };
    let build = if cfg!(debug_assertions) { "a DEBUG build" } else { "a release build" };
    let cores = std::thread::available_parallelism()?;
    output::print(&format!("{build} on {cores} cores of {}\n", std::env::consts::ARCH))?;
    let mut verdict = Verdict::Pass;
    for figure in figures {
        let lines = match figure {
            Figure::Upgrade => running::upgrade(&setup).await?,
            Figure::Kind => running::on_kind(&setup).await?,
            Figure::Suite => batches::suite(&setup, &mut verdict).await?,
            Figure::Check => judging::check(&setup).await?,
            Figure::Growth => judging::growth(&setup).await?,
            Figure::Watch => watching::watch(&setup).await?,
            Figure::Explore => exploring::explore(&setup).await?,
            Figure::Diff => judging::diff(&setup).await?,
            Figure::Plan => judging::plan(&setup).await?,
            Figure::Scale => running::at_scale(&setup).await?,
            Figure::Flakes => batches::flakes(&setup, &mut verdict).await?,
        };
        output::print(&String::from_iter(lines.iter().map(|it| format!("{it}\n"))))?;
    }
    Ok(verdict)
}

/// Such as `0.62 (at most 0.7: met)`.
fn against(figure: f64, most: f64) -> String {
    format!("{figure:.2} (at most {most}: {})", if figure <= most { "met" } else { "MISSED" })
}
