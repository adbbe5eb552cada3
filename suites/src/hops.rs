//! The steps that the upgrade paths share.

use anyhow::Result;
use queueproof_judge::Check::{self, *};
use queueproof_lab::{
    Flux, Lab, Migration,
    Phase::{self, *},
    Platform,
};

use crate::{
    queues::{add_defaults, one_busy_project},
    releases::*,
    seed::copies_of_the_seed,
    tenants::Tenants,
};

pub(crate) const OWN_PLATFORM: &str = "The platform chart and the phases are queueproof's own, written from Hopsworks' public runbook.";

/// The phases from the bundled Kueue to the external one.
pub(crate) const MOVE: [Phase; 7] = [
    Preflight,
    Backup,
    RemoveBundled,
    ReplaceAlphaCrds,
    InstallKueue,
    MigrateStorage,
    EnablePlatform,
];

/// The checks that an upgrade under the tenants' jobs must exercise.
#[rustfmt::skip]
pub(crate) fn checks_of_a_busy_upgrade() -> Vec<Check> {
    vec![
        ObjectsKept, MeaningKept, QueuesStayActive, WorkUndisturbed, StoredVersions, ManagedFields,
        ManagerLeads, SettingsKept, RunbookCompletes, AdmittedBeforePods, ChecksBeforeAdmission,
        WithinQuota, RightQueue, RightNodes, HeldBack, ChargeCoversPods, AdmittedInTime,
        StartedInTime, StatusIsTrue, QuotaReturned,
    ]
}

/// A platform with one running Job.
pub(crate) async fn small_platform<'a>(lab: &'a Lab, version: &str) -> Result<Platform<'a>> {
    let platform = Platform::install(lab, version).await?;
    one_busy_project(lab).await?;
    lab.checkpoint("bundled", BUNDLED).await.map(|()| platform)
}

/// A Kueue that is installed gets the default queues and one running Job, and then a checkpoint.
pub(crate) async fn make_busy(lab: &Lab, release: &str) -> Result<()> {
    add_defaults(lab).await?;
    one_busy_project(lab).await?;
    lab.checkpoint("before", release).await
}

pub(crate) async fn busy_platform(lab: &Lab) -> Result<(Platform<'_>, Tenants)> {
    crowded_platform(lab, "5.1", 1).await
}

pub(crate) async fn crowded_platform<'a>(
    lab: &'a Lab,
    version: &str,
    copies: usize,
) -> Result<(Platform<'a>, Tenants)> {
    let platform = Platform::install(lab, version).await?;
    let tenants = Tenants::start_jobs(lab).await?;
    if copies > 1 {
        lab.seed(&copies_of_the_seed(1..copies)?.to_string()).await?;
    }
    lab.checkpoint("bundled", BUNDLED).await?;
    Ok((platform, tenants))
}

pub(crate) fn runbook<'a>(platform: &'a Platform<'a>) -> Result<Migration<'a>> {
    let migration = Migration::new(platform, BRIDGE, TARGET)?.allow_admitted();
    Ok(if Flux::of(platform.lab).is_some() { migration.gitops() } else { migration })
}

/// `run` runs one phase.
pub(crate) async fn move_to_external_kueue(
    lab: &Lab,
    tenants: &Tenants,
    run: impl AsyncFn(Phase) -> Result<()>,
) -> Result<()> {
    for phase in MOVE {
        run(phase).await?;
        if phase == RemoveBundled {
            // No Kueue sees this job end. The next one has to find out, and free its quota.
            lab.end(&tenants.short).await?;
        }
    }
    tenants.submit_new_work(lab, "after-move", |job| job).await?;
    lab.checkpoint("external", BRIDGE).await
}

pub(crate) async fn use_the_upgraded_kueue(lab: &Lab, tenants: &Tenants) -> Result<()> {
    tenants.serve_those_who_wait(lab).await?;
    // No queue covers disk, so these start only if the disk policy was applied.
    tenants.submit_new_work(lab, "after-upgrade", |job| job.disk("1Gi")).await
}
