//! The command line. The comments here are its help text.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use queueproof_judge::{Family, Policy};
use queueproof_lab::Defect;

/// Runs a Kueue upgrade on a real cluster, records it and judges the record.
#[derive(Parser)]
#[command(
    name = "queueproof",
    version,
    after_help = "Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run scenarios
    Run(Run),
    /// List the scenarios, and what each needs
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Judge a saved run again, with no cluster
    Check(Check),
    /// Manage the store of subjects and tools
    #[command(subcommand)]
    Artifacts(Artifacts),
    /// Say what this machine lacks
    Doctor,
    /// Remove what killed runs left
    Clean {
        /// Also stop the clusters that `run --keep` left running
        #[arg(long)]
        kept: bool,
    },
}

#[derive(Args)]
pub(crate) struct Run {
    /// Names of scenarios, in which * stands for any text [default: all but the nightly ones]
    #[arg(value_name = "PATTERN")]
    pub(crate) patterns: Vec<String>,
    /// Where the cluster comes from
    #[arg(long, env = "QUEUEPROOF_PROVIDER", default_value = "embedded")]
    pub(crate) provider: Provider,
    /// The run folder, which must be new or empty [default: under queueproof-runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// How many scenarios run at once [default: the limit on clusters]
    #[arg(long, value_name = "N")]
    pub(crate) jobs: Option<NonZeroUsize>,
    /// Leave each cluster running, and print its kubeconfig
    #[arg(long)]
    pub(crate) keep: bool,
    /// Download nothing [env: QUEUEPROOF_OFFLINE]
    #[arg(long)]
    pub(crate) offline: bool,
    /// Use stand-ins throughout; the result says nothing about Kueue
    #[arg(long, group = "subjects")]
    pub(crate) stand_ins: bool,
    /// Use a stand-in for each release that cannot be had
    #[arg(long, group = "subjects")]
    pub(crate) allow_stand_ins: bool,
    /// Use upstream's published builds only, never a local one
    #[arg(long, group = "subjects")]
    pub(crate) require_pinned: bool,
    /// Play the Apache operator by its stand-in with a defect, such as releases-first
    #[arg(long, value_name = "NAME", conflicts_with = "require_pinned")]
    pub(crate) defect: Option<Defect>,
    /// How long a controller may take to admit, start, release or report [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=3600))]
    pub(crate) bound: Option<u64>,
    /// How long a controller may act on what is no longer true [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(0..=3600))]
    pub(crate) stale_view: Option<u64>,
    #[command(flatten)]
    pub(crate) judging: Judging,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Provider {
    /// A real control plane as processes, with no Docker and no root
    Embedded,
}

#[derive(Args)]
pub(crate) struct Check {
    /// A run folder, or the folder of one scenario in it
    #[arg(value_name = "RUN_DIR")]
    pub(crate) folder: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) judging: Judging,
}

#[derive(Args)]
pub(crate) struct Judging {
    /// Fail on every known deviation
    #[arg(long)]
    strict: bool,
    /// Fail on this known deviation
    #[arg(long, value_name = "ID")]
    deny: Vec<String>,
    /// Be inconclusive unless something exercised this family: preservation, admission or release
    #[arg(long, value_name = "FAMILY")]
    require: Vec<Family>,
}

impl From<Judging> for Policy {
    fn from(Judging { strict, deny, require }: Judging) -> Self {
        let mut policy = Self::default();
        (policy.strict, policy.deny, policy.require) = (strict, deny, require);
        policy
    }
}

#[derive(Subcommand)]
pub(crate) enum Artifacts {
    /// Show the release table, and what the store holds of it
    List,
    /// Download releases, or `tools`
    Fetch {
        /// [default: the tools, and every release that a scenario needs]
        #[arg(value_name = "RELEASE")]
        names: Vec<String>,
    },
    /// Store a local build of a release
    Add {
        /// A name in the release table
        release: String,
        /// The program: Kueue's manager, or Kubeflow's operator
        #[arg(long, value_name = "FILE", required_unless_present = "root")]
        binary: Option<PathBuf>,
        /// In place of a program: the files of the Apache operator's image, or a Spark home
        #[arg(long, value_name = "DIR", conflicts_with = "binary")]
        root: Option<PathBuf>,
        /// Its chart, as a folder or a package
        #[arg(long, value_name = "PATH", required_unless_present = "root")]
        chart: Option<PathBuf>,
        /// Words that every report shows for this build, such as its commit
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
}
