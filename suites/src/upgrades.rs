//! The upgrade paths, and the hops that they share.

use anyhow::Result;
use queueproof_judge::Check;
use queueproof_lab::{Lab, Migration, Operator, Phase::*, Platform, Scenario};

use crate::{releases::*, spark_users::SparkUsers, tenants::Tenants};

pub(crate) const OWN_PLATFORM: &str = "The platform chart and the phases are queueproof's own, written from Hopsworks' public runbook.";

pub(crate) fn from_5_1() -> Scenario {
    let about = "Platform 5.1 moves from its bundled Kueue to 0.20, under live queues and jobs";
    let mut checks = Check::ALL.to_vec();
    // These are for the scenarios that hold pods in termination, and for those of the rules.
    checks.retain(|it| {
        ![Check::ReleasedAfterPods, Check::AdmissionRules, Check::ReleaseRules].contains(it)
    });
    Scenario::new("upgrade-5.1", about, &[BUNDLED, BRIDGE, TARGET, KUBEFLOW], async |lab| {
        let operator = Operator::install(lab, KUBEFLOW).await?;
        let (platform, tenants) = busy_platform(lab, "5.1").await?;
        operator.until_serving().await?;
        let spark = SparkUsers::move_in(lab).await?;
        spark.run_unqueued(lab, "bundled").await?;
        let migration = Migration::new(&platform, BRIDGE, TARGET)?.allow_admitted();

        move_to_external_kueue(lab, &migration, &tenants).await?;
        // After the checkpoint, so that a loss is judged and does not merely stop the story.
        migration.run(&[Verify, ExportQueues]).await?;
        spark.run_unqueued(lab, "external").await?;
        platform.upgrade("5.3").await?;
        let restarted = spark.start_between_the_steps(lab).await?;
        migration.run(&[UpgradeKueue]).await?;
        lab.must_start(&[&restarted]).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        migration.run(&[Verify]).await?;

        tenants.hand_over_quota(lab).await?;
        lab.pass_checks(&tenants.gated).await?;
        lab.must_start(&[&tenants.gated]).await?;
        // No queue covers disk, so these start only if the disk policy was applied.
        tenants.submit_new_work(lab, "after-upgrade", |job| job.disk("1Gi")).await?;
        spark.run_all_queued(lab).await?;
        lab.checkpoint("end", TARGET).await
    })
    .requires(&checks)
    .remark(OWN_PLATFORM)
}

pub(crate) async fn busy_platform<'a>(
    lab: &'a Lab,
    version: &str,
) -> Result<(Platform<'a>, Tenants)> {
    let platform = Platform::install(lab, version).await?;
    let tenants = Tenants::move_in(lab).await?;
    lab.checkpoint("bundled", BUNDLED).await?;
    Ok((platform, tenants))
}

pub(crate) async fn move_to_external_kueue(
    lab: &Lab,
    migration: &Migration<'_>,
    tenants: &Tenants,
) -> Result<()> {
    migration.run(&[Preflight, Backup, RemoveBundled]).await?;
    // No Kueue sees this job end. The next one has to find out, and free its quota.
    lab.end(&tenants.short).await?;
    migration.run(&[ReplaceAlphaCrds, InstallKueue, MigrateStorage, EnablePlatform]).await?;
    tenants.submit_new_work(lab, "after-move", |job| job).await?;
    lab.checkpoint("external", BRIDGE).await
}
