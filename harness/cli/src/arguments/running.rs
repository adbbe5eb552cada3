//! The arguments of the commands that start clusters.

use std::{num::NonZeroUsize, path::PathBuf, str::FromStr, time::Duration};

use clap::{Args, Subcommand, value_parser};
use queueproof_cluster::script_sandbox::AllowedHost;
use queueproof_lab::{Defect, Provider, Settings, Subjects};

use super::{
    places::{Cluster, Sources},
    reading::{Expect, Recording},
};

#[derive(Args)]
pub(crate) struct Run {
    /// Scenario files, or names of built-in scenarios in which * stands for any text [default: all but the nightly ones]
    #[arg(value_name = "PATTERN|FILE")]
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
    #[command(flatten)]
    pub(crate) judged: Judged,
    #[command(flatten)]
    cluster: Cluster,
}

/// What they share with `explore`.
#[derive(Args)]
pub(crate) struct Judged {
    /// Download nothing [env: QUEUEPROOF_OFFLINE]
    #[arg(long)]
    offline: bool,
    /// Use upstream's published builds only, never a local one
    #[arg(long)]
    require_pinned: bool,
    #[command(flatten)]
    pub(crate) recording: Recording,
    #[command(flatten)]
    sources: Sources,
}

impl Judged {
    pub(crate) fn settings(&self, provider: Provider) -> anyhow::Result<Settings> {
        let (mut settings, bounds) = (Settings::default(), self.recording.bounds());
        [settings.bound, settings.stale_view] =
            [bounds.act_ms, bounds.stale_ms].map(Duration::from_millis);
        settings.policy = self.recording.policy();
        if self.require_pinned {
            settings.subjects = Subjects::Pinned;
        }
        settings.offline |= self.offline;
        settings.provider = Some(provider);
        settings.mirrors = self.sources.mirrors()?;
        Ok(settings)
    }
}

impl Running {
    pub(crate) fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = self.judged.settings(self.cluster.provider()?)?;
        settings.keep = self.keep;
        Ok(settings)
    }
}

#[derive(Args)]
pub(crate) struct Explore {
    /// Your own queue objects, so that only the acts are generated: files, folders, or - for standard input
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The release of Kueue [default with --replay: the one that the file names]
    #[arg(long, value_name = "RELEASE", required_unless_present_any = ["replay", "merge"])]
    pub(crate) release: Option<String>,
    /// Upgrade to this release in the middle of each history
    #[arg(long, value_name = "RELEASE")]
    pub(crate) to: Option<String>,
    /// Play each history on this release too, and report what differs in place of violations
    #[arg(long, value_name = "RELEASE", conflicts_with = "to")]
    pub(crate) against: Option<String>,
    /// Play each history on a MultiKueue fleet, with a worker on each of these releases
    #[arg(long, value_name = "RELEASE,...", value_delimiter = ',', conflicts_with_all = ["files", "to", "against", "config", "replay", "merge"])]
    pub(crate) workers: Vec<String>,
    /// The same seed gives the same steps [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// For how long new histories begin; shrinking comes after that
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u64).range(1..=86_400))]
    pub(crate) duration: u64,
    /// The manager's configuration, in place of generated ones; the file may hold queue objects too
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Play the history of one finding again, or compare it on two releases
    #[arg(long, value_name = "FILE", conflicts_with_all = ["files", "seed", "duration", "config", "baseline", "no_baseline"])]
    pub(crate) replay: Option<PathBuf>,
    /// The findings that are known, and do not fail the run [default: the built-in ones]
    #[arg(long, value_name = "FILE")]
    pub(crate) baseline: Option<PathBuf>,
    /// Add the new findings to that file; a missing one begins as the built-in baseline
    #[arg(long, requires = "baseline")]
    pub(crate) write_baseline: bool,
    /// Report every finding, known or not
    #[arg(long, conflicts_with = "baseline")]
    pub(crate) no_baseline: bool,
    /// Join the folders of these runs of `explore`, and play nothing
    #[arg(long, value_name = "DIR", num_args = 1.., conflicts_with_all = ["files", "release", "to", "against", "seed", "duration", "config", "replay", "no_baseline"])]
    pub(crate) merge: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) judged: Judged,
}

#[derive(Args)]
pub(crate) struct Rehearse {
    /// Dumps or manifests: files, folders, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub(crate) files: Vec<PathBuf>,
    /// The release to end on
    #[arg(long, value_name = "RELEASE", required_unless_present_any = ["script", "apply"])]
    pub(crate) to: Option<String>,
    /// Apply these manifests in place of an upgrade, and fail if work or capacity is lost
    #[arg(long, value_name = "NEW", num_args = 1.., conflicts_with_all = ["to", "script", "platform"])]
    pub(crate) apply: Vec<PathBuf>,
    /// Also delete those of Kueue's objects that the new manifests lack
    #[arg(long, requires = "apply")]
    pub(crate) prune: bool,
    /// Then roll back under running work, and judge that too
    #[arg(long, requires = "to", conflicts_with_all = ["script", "platform"])]
    pub(crate) and_back: bool,
    /// For how long generated work is compared on both releases; 0 leaves that out
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "to", value_parser = value_parser!(u64).range(0..=86_400))]
    pub(crate) explore: u64,
    /// Run this in place of the script that `plan` writes
    #[arg(long, value_name = "FILE")]
    pub(crate) script: Option<PathBuf>,
    /// How long the script may take
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = value_parser!(u64).range(1..=86_400))]
    pub(crate) timeout: u64,
    /// Let the script reach this host too, through a proxy
    #[arg(long, value_name = "HOST[:PORT]", requires = "script")]
    pub(crate) allow_host: Vec<AllowedHost>,
    /// Start from the Kueue that this platform bundles: 5.1, 5.2.0 or 5.2.1
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["split_crds", "installer", "release_name", "namespace", "kustomization"])]
    pub(crate) platform: Option<String>,
    #[command(flatten)]
    pub(crate) installed: super::Installed,
    #[command(flatten)]
    pub(crate) expect: Expect,
    #[command(flatten)]
    pub(crate) running: Running,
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
        /// The program: Kueue's manager, or an operator
        #[arg(long, value_name = "FILE", required_unless_present = "root")]
        binary: Option<PathBuf>,
        /// In place of a program: the files of the Apache operator's image, or a Spark home
        #[arg(long, value_name = "DIR", conflicts_with = "binary")]
        root: Option<PathBuf>,
        /// Its chart, as a folder or a package. For the training operator, its kustomization
        #[arg(long, value_name = "PATH")]
        chart: Option<PathBuf>,
        /// Kueue's manifests.yaml, or its kustomization [default: config/default of the chart's source tree]
        #[arg(long, value_name = "PATH")]
        manifests: Option<PathBuf>,
        /// Words that every report shows for this build, such as its commit
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
}
