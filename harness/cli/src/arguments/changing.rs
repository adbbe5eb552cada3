//! The arguments of the commands that change a user's cluster or files.

use std::{num::NonZeroU32, path::PathBuf};

use clap::Args;
use queueproof_upgrade::Pace;

#[derive(Args)]
#[command(after_help = "\
Variables:
  KUBE_CONTEXT         The same as --context
  KUEUE_BACKUP         Where the backup's folder is made [default: your home]
  KUEUE_FILES          A folder with each release's chart or manifests, in place of downloads
  KUEUE_WAIT           The seconds for which a step may make no progress [default: 600]
  KUEUE_RESTART_SPARK  With yes, it begins while labelled Spark applications run
  KUEUE_COMMITS        Where the files to commit are written [default: the plan's folder]
  KUEUE_COMMIT         A program that commits the file which it is given

Exit codes: 0 done and compared, 1 refused or failed, 2 bad input, 3 done with a doubt.")]
pub(crate) struct Change {
    /// A folder that `plan` has written
    #[arg(value_name = "DIR")]
    pub(crate) folder: PathBuf,
    /// Check the cluster and print every write, but make none
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Do not ask first, even on a terminal
    #[arg(long)]
    pub(crate) yes: bool,
    /// Stop after the hop to this release. For a fleet, give the hop's number
    #[arg(long, value_name = "RELEASE")]
    pub(crate) until: Option<String>,
    /// The most writes in a second
    #[arg(long, value_name = "N", default_value_t = Pace::default().rate)]
    pub(crate) rate: NonZeroU32,
    /// Begin although it has named something that would be lost
    #[arg(long)]
    pub(crate) accept_loss: bool,
    /// Begin although this setting, which the plan names, cannot be kept. `alone` moves one of a fleet's clusters by itself
    #[arg(long, value_name = "SETTING")]
    pub(crate) accept: Vec<String>,
    /// [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// For a fleet, a list such as manager=A,east=B [default: the plan's, or else the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

#[derive(Args)]
#[command(after_help = "\
Exit codes: 0 all is converted, 1 something is left for you to convert, 2 bad input, 3 a configuration \
is converted and no manager could check it.")]
pub(crate) struct Convert {
    /// Manifests, a chart's values or the manager's configuration: files, folders, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub(crate) files: Vec<PathBuf>,
    /// The release that is to read them
    #[arg(long, value_name = "RELEASE")]
    pub(crate) to: String,
    /// The release that reads the manager's configuration today [default: the oldest that takes it]
    #[arg(long, value_name = "RELEASE")]
    pub(crate) from: Option<String>,
    /// Edit the files in place [default: print a diff]
    #[arg(long)]
    pub(crate) write: bool,
    /// Convert a configuration although it loses this setting
    #[arg(long, value_name = "SETTING")]
    pub(crate) accept: Vec<String>,
    /// Download nothing [env: QUEUEPROOF_OFFLINE]
    #[arg(long)]
    pub(crate) offline: bool,
}
