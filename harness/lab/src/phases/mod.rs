//! The phases that move a platform from its bundled Kueue to an external one, and upgrade that.

mod backup;
mod crds;
mod external;
mod hyperpod;
mod interruptions;
mod preflight;
mod upgrade;
pub(crate) mod values;
mod verify;

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result};
pub(crate) use external::from_alpha;
pub use hyperpod::migrate_as_hyperpod_does;
pub use interruptions::Blow;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Lab, Platform,
    kueue::KUEUE,
    platform::{BUNDLED, KUEUE_ON},
};

/// One step of the runbook. Each can be run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// Checks the release, and refuses what the migration cannot handle.
    Preflight,
    /// Saves every Kueue object, the CRDs and the release's values.
    Backup,
    /// Upgrades the platform with Kueue off. CRDs and objects stay.
    RemoveBundled,
    /// Saves Cohorts, Topologies and ResourceFlavors, and replaces the two alpha CRDs.
    ReplaceAlphaCrds,
    /// Installs the external Kueue, and restores what was replaced.
    InstallKueue,
    /// Rewrites every object at the stored version, then prunes `status.storedVersions`.
    MigrateStorage,
    /// Upgrades the platform with Kueue on and external.
    EnablePlatform,
    /// Checks the end state as the runbook does. The verdict does not rest on it.
    Verify,
    /// Writes the cluster-scoped queue objects as manifests.
    ExportQueues,
    /// Upgrades the external Kueue to the target release.
    UpgradeKueue,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An error made on purpose, to prove that the checks find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mistake {
    /// `upgrade-kueue` leaves the old `managedFields` entries.
    KeepManagedFields,
    /// `install-kueue` restores Cohorts without their parents, and goes on when Kueue refuses one
    /// for that, as `kubectl apply` does.
    ForgetCohortParents,
    /// `install-kueue` leaves `topologyName` on the flavors.
    KeepTopologyName,
    /// `install-kueue` deletes flavors without removing their finalizers, and restores over them.
    RestoreOverTerminating,
    /// `install-kueue` applies the CRDs server-side, so that fields of the old ones stay.
    MergeCrds,
    /// `migrate-storage` prunes `status.storedVersions` and rewrites nothing.
    PruneBeforeRewrite,
    /// `migrate-storage` rewrites ClusterQueues without their admission checks.
    DropAdmissionChecks,
    /// `upgrade-kueue` starts from the chart's defaults, and not from the release's own values.
    ResetValues,
}

/// A phase will not go on, and has changed nothing.
#[derive(Debug, thiserror::Error)]
#[error("refused: {0}")]
pub(crate) struct Refusal(pub(crate) String);

/// The runbook, applied to one platform.
pub struct Migration<'a> {
    lab: &'a Lab,
    platform: &'a Platform<'a>,
    /// The release that serves both the old API and the new.
    bridge: String,
    target: String,
    allow_admitted: bool,
    mistake: Option<Mistake>,
    next_platform: Option<String>,
    /// What `install-kueue` gives the external Kueue.
    pub(crate) carried_values: Value,
    /// Whether the flavors' topologies were in effect already, and so must stay.
    pub(crate) keeps_topologies: bool,
    /// For a Kueue with no platform: whether `upgrade-kueue` is to turn the Spark integration on. It
    /// then changes no other setting.
    pub(crate) alone_with_spark: Option<bool>,
    /// Holds objects unmasked, so it is not in the run folder.
    backup: PathBuf,
}

impl<'a> Migration<'a> {
    /// `install-kueue` installs release `bridge`, and `upgrade-kueue` moves on to `target`.
    pub fn new(platform: &'a Platform<'a>, bridge: &str, target: &str) -> Result<Self> {
        let (lab, bridge, target) = (platform.lab, bridge.into(), target.into());
        Ok(Self {
            lab,
            platform,
            bridge,
            target,
            allow_admitted: false,
            mistake: None,
            next_platform: None,
            carried_values: json!({}),
            keeps_topologies: false,
            alone_with_spark: None,
            backup: lab.scratch_folder()?,
        })
    }

    /// Lets `preflight` pass while admitted work runs.
    pub fn allow_admitted(self) -> Self {
        Self { allow_admitted: true, ..self }
    }

    /// Makes `enable-platform` move to this version of the platform.
    pub fn enabling(self, platform: &str) -> Self {
        Self { next_platform: Some(platform.into()), ..self }
    }

    /// Makes a mistake on purpose.
    pub fn with(self, mistake: Mistake) -> Self {
        Self { mistake: Some(mistake), ..self }
    }

    /// Runs phases in order, and stops at the first that fails or refuses.
    pub async fn run(&self, phases: &[Phase]) -> Result<()> {
        for phase in phases {
            self.lab.step(&phase.to_string()).await?;
            self.run_phase(*phase).await?;
        }
        Ok(())
    }

    fn makes(&self, mistake: Mistake) -> bool {
        self.mistake == Some(mistake)
    }

    async fn run_phase(&self, phase: Phase) -> Result<()> {
        match phase {
            Phase::Preflight => self.preflight().await,
            Phase::Backup => self.back_up().await,
            Phase::RemoveBundled => self.remove_bundled().await,
            Phase::ReplaceAlphaCrds => self.replace_alpha_crds().await,
            Phase::InstallKueue => self.install_kueue().await,
            Phase::MigrateStorage => self.migrate_storage().await,
            Phase::EnablePlatform => self.enable_platform().await,
            Phase::Verify => self.verify().await,
            Phase::ExportQueues => self.export_queues().await,
            Phase::UpgradeKueue => self.upgrade_kueue().await,
        }
    }

    async fn enable_platform(&self) -> Result<()> {
        let version = match &self.next_platform {
            Some(next) => next.clone(),
            None => self.platform.version().await?,
        };
        self.platform.apply(&version, &[(KUEUE_ON, json!(true)), (BUNDLED, json!(false))]).await
    }

    /// The version at which the bridge, and every release after it, stores objects.
    fn new_version(&self) -> Result<&str> {
        Ok(&self.lab.build(&self.bridge).context("the bridge")?.subject.release.api.stored)
    }
}
