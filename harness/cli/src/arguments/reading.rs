//! The arguments of the commands that only read.

use std::{ffi::OsString, path::PathBuf};

use clap::{Args, ValueEnum, value_parser};
use queueproof_judge::{Family, Policy};
use queueproof_model::manifest::Bounds;

/// What `run` and `rehearse` share with `watch`.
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
    pub(crate) fn bounds(&self) -> Bounds {
        let Bounds { act_ms, stale_ms } = Bounds::default();
        Bounds {
            act_ms: self.bound.map_or(act_ms, |it| it * 1000),
            stale_ms: self.stale_view.map_or(stale_ms, |it| it * 1000),
        }
    }

    pub(crate) fn policy(&self) -> Policy {
        self.judging.clone().into()
    }
}

#[derive(Args)]
pub(crate) struct Compare {
    /// A run folder, or the folder of one scenario in it
    #[arg(value_name = "RUN_A")]
    pub(crate) first: PathBuf,
    /// Another run of the same steps
    #[arg(value_name = "RUN_B")]
    pub(crate) second: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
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
pub(crate) struct Plan {
    /// A snapshot or manifests: files, folders, or - for standard input [default: the live cluster]
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The release to end on
    #[arg(long, value_name = "RELEASE")]
    pub(crate) to: String,
    /// Where to write the plan and its script, which must be new or empty [default: under queueproof-runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Download nothing [env: QUEUEPROOF_OFFLINE]
    #[arg(long)]
    pub(crate) offline: bool,
    #[command(flatten)]
    pub(crate) cluster: InUse,
    #[command(flatten)]
    pub(crate) installed: Installed,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Installer {
    Helm,
    /// Upstream's manifests.yaml
    Manifests,
    /// A HelmRelease of Kueue's chart
    Flux,
    /// An Application of Kueue's chart
    Argocd,
}

/// What `plan` and `rehearse` share. A snapshot says all of it but `--kustomization`.
#[derive(Args)]
pub(crate) struct Installed {
    /// The release that runs now [default: the snapshot's]
    #[arg(long, value_name = "RELEASE")]
    pub(crate) from: Option<String>,
    /// How Kueue was installed [default: the snapshot's, or helm]
    #[arg(long)]
    pub(crate) installer: Option<Installer>,
    /// The name of its Helm release [default: the snapshot's, or kueue]
    #[arg(long, value_name = "NAME")]
    pub(crate) release_name: Option<String>,
    /// Its namespace [default: the snapshot's, or kueue-system]
    #[arg(long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// The CRDs are outside its Helm release
    #[arg(long)]
    pub(crate) split_crds: bool,
    /// It was installed from this kustomization of upstream's manifests
    #[arg(long, value_name = "DIR", conflicts_with_all = ["installer", "release_name", "split_crds"])]
    pub(crate) kustomization: Option<PathBuf>,
    /// Your values for Kueue's chart, or in a rehearsal for the platform's
    #[arg(long, value_name = "FILE")]
    pub(crate) values: Option<PathBuf>,
    /// Your manager's configuration, or its ConfigMap
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Watch {
    /// End by itself after this long
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=31_536_000))]
    pub(crate) duration: Option<u64>,
    /// Run this once the recording has begun, and end with it
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "duration")]
    pub(crate) command: Vec<OsString>,
    #[command(flatten)]
    pub(crate) cluster: InUse,
    #[command(flatten)]
    pub(crate) expect: Expect,
    #[command(flatten)]
    pub(crate) recording: Recording,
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
