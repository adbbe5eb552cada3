//! The steps of a story as data, so that they can be generated, saved and replayed.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{job::Job, kueue::Kueue, lab::Lab};

/// One call of the [`Lab`] method of that name. Objects are named as in reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Step {
    /// Installs a release of Kueue with its chart's defaults, or upgrades to it.
    Install(String),
    Checkpoint {
        name: String,
        release: String,
    },
    Create {
        object: String,
        fields: Value,
    },
    Edit {
        object: String,
        patch: Value,
    },
    Delete(String),
    Submit(Job),
    StartRunning(Job),
    StartWaiting(Job),
    MustStart(Job),
    MustWait(Job),
    MakeOld(Job),
    PassChecks(Job),
    End(Job),
    RestartManager(String),
    Settle,
}

impl Step {
    /// Takes this step, in a list of them or in a story that is written in Rust.
    pub async fn take(&self, lab: &Lab) -> Result<()> {
        match self {
            Self::Install(release) => Kueue::new(release).install(lab).await,
            Self::Checkpoint { name, release } => lab.checkpoint(name, release).await,
            Self::Create { object, fields } => lab.create(object, fields.clone()).await,
            Self::Edit { object, patch } => lab.edit(object, patch.clone()).await,
            Self::Delete(object) => lab.delete(object).await,
            Self::Submit(job) => lab.submit(job.clone()).await.map(drop),
            Self::StartRunning(job) => lab.start_running(job.clone()).await.map(drop),
            Self::StartWaiting(job) => lab.start_waiting(job.clone()).await.map(drop),
            Self::MustStart(job) => lab.must_start(&[job]).await,
            Self::MustWait(job) => lab.must_wait(job).await,
            Self::MakeOld(job) => lab.make_old(job).await,
            Self::PassChecks(job) => lab.pass_checks(job).await,
            Self::End(job) => lab.end(job).await,
            Self::RestartManager(release) => lab.restart_manager(release).await,
            Self::Settle => lab.settle().await,
        }
    }

    /// The release that it needs, if any.
    pub fn release(&self) -> Option<&str> {
        match self {
            Self::Install(release)
            | Self::RestartManager(release)
            | Self::Checkpoint { release, .. } => Some(release),
            _ => None,
        }
    }
}
