//! The command line. The comments here are its help text.

use std::{num::NonZeroUsize, path::PathBuf, str::FromStr};

use clap::{Args, Parser, Subcommand, value_parser};
use queueproof_judge::{Family, Policy};
use queueproof_lab::{BadInput, Defect, Mirrors, Provider, Settings};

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
    #[command(flatten)]
    pub(crate) cluster: Cluster,
    #[command(flatten)]
    pub(crate) sources: Sources,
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
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// Where the cluster comes from
    #[arg(long, env = "QUEUEPROOF_PROVIDER", default_value = "embedded", value_parser = ["embedded", "kind", "existing"])]
    provider: String,
    /// For kind: single-node, three-nodes, air-gapped or a file [env: QUEUEPROOF_KIND_CONFIG]
    #[arg(long, value_name = "NAME|FILE")]
    kind_config: Option<String>,
    /// For kind: the node image, in place of the pinned one [env: QUEUEPROOF_NODE_IMAGE]
    #[arg(long, value_name = "IMAGE")]
    node_image: Option<String>,
    /// For existing: the kubeconfig [env: QUEUEPROOF_KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// For existing: the context in it [env: QUEUEPROOF_CONTEXT]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// For existing: DELETE its Kueue, its queues and whatever else is in the way [env: QUEUEPROOF_DISPOSABLE]
    #[arg(long)]
    disposable: bool,
    /// For existing: push the run's images here, for its nodes to pull [env: QUEUEPROOF_PUSH_TO]
    #[arg(long, value_name = "REGISTRY[/PATH]")]
    push_to: Option<String>,
}

impl Cluster {
    /// A flag of another provider is an error, or the run would not be where its user thinks.
    pub(crate) fn provider(&self) -> Result<Provider, BadInput> {
        let flags = [
            ("PROVIDER", &*self.provider, Some(self.provider.clone())),
            ("KIND_CONFIG", "kind", self.kind_config.clone()),
            ("NODE_IMAGE", "kind", self.node_image.clone()),
            ("KUBECONFIG", "existing", self.kubeconfig.clone()),
            ("CONTEXT", "existing", self.context.clone()),
            ("DISPOSABLE", "existing", self.disposable.then(|| "1".into())),
            ("PUSH_TO", "existing", self.push_to.clone()),
        ];
        if let Some((name, owner, _)) =
            flags.iter().find(|it| it.2.is_some() && it.1 != self.provider)
        {
            let flag = name.to_lowercase().replace('_', "-");
            return Err(BadInput(format!("--{flag} needs `--provider {owner}`")));
        }
        Provider::with_overrides(|name| flags.iter().find(|it| it.0 == name)?.2.clone())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Mirrors")]
pub(crate) struct Sources {
    /// Pull images from here [env: QUEUEPROOF_IMAGE_MIRROR]
    #[arg(long, value_name = "REGISTRY[/PATH]")]
    image_mirror: Option<String>,
    /// Pull charts from this oci:// address or Helm repository [env: QUEUEPROOF_CHART_MIRROR]
    #[arg(long, value_name = "URL")]
    chart_mirror: Option<String>,
    /// Trust the authorities in this PEM file too [env: QUEUEPROOF_CA_FILE]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Sources {
    pub(crate) fn mirrors(self) -> anyhow::Result<Mirrors> {
        let mut mirrors = Settings::default().mirrors;
        mirrors.images = self.image_mirror.or(mirrors.images);
        mirrors.charts = self.chart_mirror.or(mirrors.charts);
        mirrors.ca_file = self.ca_file.or(mirrors.ca_file);
        mirrors.check().map(|()| mirrors)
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
