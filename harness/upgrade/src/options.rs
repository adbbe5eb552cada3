//! What a run is asked to do, and with what.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::Result;
use futures::future::LocalBoxFuture;
use queueproof_api::Access;
use tokio::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// On to the stop with this index.
    Upgrade(usize),
    /// Back to it.
    RollBack(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// For how long something may fail, or be waited for, with no progress.
    pub patience: Duration,
    /// The most writes in a second.
    pub rate: NonZeroU32,
    /// For how long the lock outlives a run that is killed.
    pub lock: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            patience: Duration::from_secs(600),
            rate: const { NonZeroU32::new(500).unwrap() },
            lock: Duration::from_secs(10),
        }
    }
}

pub trait Committer {
    /// Makes the commit that a file holds.
    fn commit(&self, file: PathBuf) -> LocalBoxFuture<'_, Result<()>>;
}

pub struct Options<'a> {
    pub goal: Goal,
    pub access: Access,
    /// The UID of the namespace `default` in the cluster that `watch` records, if that runs this.
    pub watched: Option<String>,
    /// Helm, set up for the cluster.
    pub helm: Box<dyn Fn() -> Command + 'a>,
    /// A folder with each release's chart or manifests, if they are not to be downloaded.
    pub files: Option<PathBuf>,
    /// Where the backup's folder is made.
    pub backup: PathBuf,
    /// Where the files to commit are written.
    pub commits: PathBuf,
    /// Without one, a person is asked.
    pub committer: Option<&'a dyn Committer>,
    pub restarts_spark: bool,
    /// Whether to begin although something would be lost that cannot be kept.
    pub accepts_loss: bool,
    /// The settings whose loss the user has accepted, by their paths.
    pub accepted: Vec<String>,
}
