//! Runbooks with one mistake each. A scenario passes when the checks find just what the mistake does.

use queueproof_judge::{Check::*, Expectation};
use queueproof_lab::{Migration, Mistake, Phase, Scenario};

use crate::{releases::*, upgrades::*};

pub(crate) fn stale_managed_fields() -> Scenario {
    let about = "Without the managedFields clean-up, every object looks fine and admission jams";
    let running = "Workload/analytics/job-nightly-etl-*";
    let stale = "the managedFields entry of * is at v1beta1, which * cannot convert*";
    Scenario::new("fault-stale-managed-fields", about, &[BUNDLED, BRIDGE, TARGET], async |lab| {
        let (platform, tenants) = busy_platform(lab, "5.1").await?;
        let migration = Migration::new(&platform, BRIDGE, TARGET)?
            .allow_admitted()
            .with(Mistake::KeepManagedFields);

        move_to_external_kueue(lab, &migration, &tenants).await?;
        platform.upgrade("5.3").await?;
        migration.run(&[Phase::UpgradeKueue]).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        migration.run(&[Phase::Verify]).await?;
        tenants.hand_over_quota(lab).await
    })
    // Which other objects keep such an entry depends on which the managers happened to rewrite.
    .expects(Expectation::new(ManagedFields, "*", stale))
    .expects(Expectation::new(ManagedFields, running, stale))
    .expects(Expectation::new(QuotaReturned, running, "*Job nightly-etl has ended*"))
    .expects(Expectation::new(
        StartedInTime,
        "Job/analytics/report",
        "*must be admitted and start*",
    ))
    .remark(OWN_PLATFORM)
}

pub(crate) fn flattened_cohorts() -> Scenario {
    let about = "A restore that forgets Cohort parents cuts queues off from their quota";
    let orphan = |cohort: &str, parent: &str| {
        let message = format!("spec.parentName was \"{parent}\" and is unset");
        Expectation::new(MeaningKept, &format!("Cohort/{cohort}"), &message)
    };
    Scenario::new("fault-flattened-cohorts", about, &[BUNDLED, BRIDGE], async |lab| {
        let (platform, tenants) = busy_platform(lab, "5.1").await?;
        let migration = Migration::new(&platform, BRIDGE, TARGET)?
            .allow_admitted()
            .with(Mistake::ForgetCohortParents);
        move_to_external_kueue(lab, &migration, &tenants).await
    })
    // Kueue refuses a Cohort that has limits and no parent.
    .expects(Expectation::new(ObjectsKept, "Cohort/research", "is gone"))
    .expects(Expectation::new(ObjectsKept, "Cohort/production", "is gone"))
    .expects(orphan("perception", "research"))
    .expects(orphan("language", "research"))
    .expects(orphan("reporting", "production"))
    .expects(Expectation::new(
        StartedInTime,
        "Job/search/after-move",
        "*must be admitted and start*",
    ))
    .remark(OWN_PLATFORM)
}
