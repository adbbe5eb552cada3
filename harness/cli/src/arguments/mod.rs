//! The command line. The comments here are its help text.

mod bench;
mod places;

use std::{num::NonZeroUsize, path::PathBuf, str::FromStr, time::Duration};

pub(crate) use bench::{Bench, Figure};
use clap::{Args, Parser, Subcommand, value_parser};
pub(crate) use places::{Cluster, Sources};
use queueproof_judge::{Family, Policy};
use queueproof_lab::{Defect, Settings, Subjects, rehearsal::AllowedHost};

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
    Run(Box<Run>),
    /// List the scenarios, and what each needs
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Judge a saved run again, with no cluster
    Check(Check),
    /// Compare two dumps, with no cluster
    Diff(Diff),
    /// Dump a cluster's queue objects; it only reads
    Snapshot(Snapshot),
    /// Record a cluster until Ctrl-C, and judge it; it only reads
    Watch(Watch),
    /// Take your own objects through an upgrade, or through your own script
    Rehearse(Box<Rehearse>),
    /// Manage the store of subjects and tools
    #[command(subcommand)]
    Artifacts(Artifacts),
    /// Say what this machine lacks
    Doctor(Cluster),
    /// Remove what killed runs left
    Clean {
        /// Also stop the clusters that `run --keep` left running
        #[arg(long)]
        kept: bool,
    },
    /// Measure the harness's speed; all the figures take hours
    Bench(Bench),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Run {
    /// Names of scenarios, in which * stands for any text [default: all but the nightly ones]
    #[arg(value_name = "PATTERN")]
    pub(crate) patterns: Vec<String>,
    /// Run only the K-th of N equal shares of the scenarios
    #[arg(long, value_name = "K/N")]
    pub(crate) shard: Option<Shard>,
    /// Use stand-ins throughout; the result says nothing about Kueue
    #[arg(long, conflicts_with_all = ["allow_stand_ins", "require_pinned"])]
    pub(crate) stand_ins: bool,
    /// Use a stand-in for each release that cannot be had
    #[arg(long, conflicts_with = "require_pinned")]
    pub(crate) allow_stand_ins: bool,
    /// Play the Apache operator by its stand-in with a defect, such as releases-first
    #[arg(long, value_name = "NAME", conflicts_with = "require_pinned")]
    pub(crate) defect: Option<Defect>,
    #[command(flatten)]
    pub(crate) running: Running,
}

/// What `run` and `rehearse` share.
#[derive(Args)]
pub(crate) struct Running {
    /// How many scenarios run at once [default: the limit on clusters]
    #[arg(long, value_name = "N")]
    pub(crate) jobs: Option<NonZeroUsize>,
    /// Leave each cluster running, and print its kubeconfig
    #[arg(long)]
    keep: bool,
    /// Download nothing [env: QUEUEPROOF_OFFLINE]
    #[arg(long)]
    offline: bool,
    /// Use upstream's published builds only, never a local one
    #[arg(long)]
    require_pinned: bool,
    #[command(flatten)]
    pub(crate) recording: Recording,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    sources: Sources,
}

impl Running {
    pub(crate) fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = self.recording.settings();
        if self.require_pinned {
            settings.subjects = Subjects::Pinned;
        }
        settings.offline |= self.offline;
        settings.keep = self.keep;
        settings.provider = Some(self.cluster.provider()?);
        settings.mirrors = self.sources.mirrors()?;
        Ok(settings)
    }
}

/// What those share with `watch`.
#[derive(Args)]
pub(crate) struct Recording {
    /// The run folder, which must be new or empty [default: under queueproof-runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// How long a controller may take to admit, start, release or report [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=3600))]
    bound: Option<u64>,
    /// How long a controller may act on what is no longer true [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(0..=3600))]
    stale_view: Option<u64>,
    #[command(flatten)]
    judging: Judging,
}

impl Recording {
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.bound = self.bound.map_or(settings.bound, Duration::from_secs);
        settings.stale_view = self.stale_view.map_or(settings.stale_view, Duration::from_secs);
        settings.policy = self.judging.clone().into();
        settings
    }
}

#[derive(Args)]
pub(crate) struct Rehearse {
    /// Dumps or manifests: files, folders, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub(crate) files: Vec<PathBuf>,
    /// The release that they are on
    #[arg(long, value_name = "RELEASE")]
    pub(crate) from: String,
    /// The release to end on
    #[arg(long, value_name = "RELEASE", required_unless_present = "script")]
    pub(crate) to: Option<String>,
    /// Run this in place of the built-in phases
    #[arg(long, value_name = "FILE")]
    pub(crate) script: Option<PathBuf>,
    /// How long the script may take
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, requires = "script", value_parser = value_parser!(u64).range(1..=86_400))]
    pub(crate) timeout: u64,
    /// Let the script reach this host too, through a proxy
    #[arg(long, value_name = "HOST[:PORT]", requires = "script")]
    pub(crate) allow_host: Vec<AllowedHost>,
    /// Let the script find the CRDs outside Kueue's Helm release
    #[arg(long, requires = "script", conflicts_with = "platform")]
    pub(crate) split_crds: bool,
    /// Start from the Kueue that this platform bundles: 5.1, 5.2.0 or 5.2.1
    #[arg(long, value_name = "VERSION")]
    pub(crate) platform: Option<String>,
    /// Your values for Kueue's chart, or for the platform's
    #[arg(long, value_name = "FILE")]
    pub(crate) values: Option<PathBuf>,
    /// Your manager's configuration, or its ConfigMap
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) expect: Expect,
    #[command(flatten)]
    pub(crate) running: Running,
}

#[derive(Args)]
pub(crate) struct Diff {
    /// A file, a folder, or - for standard input
    pub(crate) before: PathBuf,
    /// The same
    pub(crate) after: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) expect: Expect,
    #[command(flatten)]
    pub(crate) judging: Judging,
}

#[derive(Args)]
pub(crate) struct Expect {
    /// A list of the changes that are intended
    #[arg(long, value_name = "FILE")]
    pub(crate) expect: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct InUse {
    /// [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

#[derive(Args)]
pub(crate) struct Snapshot {
    /// A new file [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub(crate) out: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) cluster: InUse,
}

#[derive(Args)]
pub(crate) struct Watch {
    /// End by itself after this long
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=31_536_000))]
    pub(crate) duration: Option<u64>,
    #[command(flatten)]
    pub(crate) cluster: InUse,
    #[command(flatten)]
    pub(crate) expect: Expect,
    #[command(flatten)]
    pub(crate) recording: Recording,
}

#[derive(Clone, Copy)]
pub(crate) struct Shard {
    pub(crate) number: usize,
    pub(crate) of: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').and_then(|(k, n)| k.parse().ok().zip(n.parse().ok()));
        let shard = parts.map(|(number, of)| Self { number, of });
        shard
            .filter(|it| (1..=it.of).contains(&it.number))
            .ok_or("it must be like 2/6, counted from 1")
    }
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

#[derive(Args, Clone)]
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
    /// Download releases, the provider's `tools`, or one tool
    Fetch {
        /// [default: the tools, and every release that a scenario needs]
        #[arg(value_name = "RELEASE")]
        names: Vec<String>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Write one checked bundle, for a machine with no network
    Export {
        /// A new file
        file: PathBuf,
        /// [default: the tools, and all that the store holds]
        #[arg(value_name = "RELEASE")]
        names: Vec<String>,
    },
    /// Check a bundle, and add what it holds to the store
    Import {
        file: PathBuf,
        /// The digest that `export` printed
        #[arg(long, value_name = "SHA256")]
        digest: Option<String>,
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
