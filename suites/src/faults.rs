//! Runbooks with one mistake each. A scenario passes when the checks find just what the mistake does.

use anyhow::{Result, bail};
use queueproof_judge::{Check::*, Expectation};
use queueproof_lab::{Kueue, Lab, Mistake, Needs, Phase, Platform, Scenario};
use serde_json::json;

use crate::{
    hops::*,
    queues::*,
    releases::*,
    settings::{on_external_kueue, tuned_kueue},
};

const COHORTS: &str = "CustomResourceDefinition/cohorts.kueue.x-k8s.io";
const TOPOLOGIES: &str = "CustomResourceDefinition/topologies.kueue.x-k8s.io";
const FLAVOR: &str = "ResourceFlavor/default-flavor";
const WOKEN: &str =
    "spec.topologyName did nothing under Kueue 0.12.2, and takes effect under Kueue 0.18.1";

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    let on_real_kueue = [
        plain_helm_upgrade(),
        leftover_roles(),
        early_pruning(),
        dropped_admission_checks(),
        kept_topology_name(),
        crds_in_release(),
        restore_over_terminating(),
        leftover_conversion(),
        reset_values(),
        downgraded_platform(),
        late_helm_rollback(),
    ];
    [stale_managed_fields(), flattened_cohorts()]
        .into_iter()
        .chain(on_real_kueue.map(|it| it.needs(Needs::RealSubjects)))
}

fn stale_managed_fields() -> Scenario {
    let about = "Without the managedFields clean-up, every object looks fine and admission jams";
    let running = "Workload/analytics/job-nightly-etl-*";
    let stale = "the managedFields entry of * is at v1beta1, which * cannot convert*";
    Scenario::new("fault-stale-managed-fields", about, &[BUNDLED, BRIDGE, TARGET], async |lab| {
        let (platform, tenants) = busy_platform(lab, "5.1").await?;
        let migration = runbook(&platform)?.with(Mistake::KeepManagedFields);

        move_to_external_kueue(lab, &tenants, async |phase| migration.run(&[phase]).await).await?;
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

fn flattened_cohorts() -> Scenario {
    let about = "A restore that forgets Cohort parents cuts queues off from their quota";
    let orphan = |cohort: &str, parent: &str| {
        let message = format!("spec.parentName was \"{parent}\" and is unset");
        Expectation::new(MeaningKept, &format!("Cohort/{cohort}"), &message)
    };
    Scenario::new("fault-flattened-cohorts", about, &[BUNDLED, BRIDGE], async |lab| {
        let (platform, tenants) = busy_platform(lab, "5.1").await?;
        let migration = runbook(&platform)?.with(Mistake::ForgetCohortParents);
        move_to_external_kueue(lab, &tenants, async |phase| migration.run(&[phase]).await).await
    })
    // Kueue refuses a Cohort that has limits and no parent.
    .expects(Expectation::new(RunbookCompletes, "Cohort/research", "the runbook failed: *parent*"))
    .expects(Expectation::new(
        RunbookCompletes,
        "Cohort/production",
        "the runbook failed: *parent*",
    ))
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

/// A platform with one running Job, and with whatever `furnish` adds.
async fn small_platform<'a>(
    lab: &'a Lab,
    version: &str,
    furnish: impl AsyncFn(&Lab) -> Result<()>,
) -> Result<Platform<'a>> {
    let platform = Platform::install(lab, version).await?;
    one_busy_project(lab).await?;
    furnish(lab).await?;
    lab.checkpoint("bundled", BUNDLED).await?;
    Ok(platform)
}

async fn nothing(_: &Lab) -> Result<()> {
    Ok(())
}

/// The move to the external Kueue with one mistake, and with `then` before its checkpoint.
fn mistaken(
    name: &str,
    about: &str,
    mistake: Mistake,
    furnish: impl AsyncFn(&Lab) -> Result<()> + Copy + 'static,
    then: impl AsyncFn(&Lab) -> Result<()> + Copy + 'static,
) -> Scenario {
    Scenario::new(&format!("fault-{name}"), about, &[BUNDLED, BRIDGE], async move |lab| {
        let platform = small_platform(lab, "5.1", furnish).await?;
        lab.carry_on(runbook(&platform)?.with(mistake).run(&MOVE)).await?;
        then(lab).await?;
        lab.checkpoint("external", BRIDGE).await
    })
    .remark(OWN_PLATFORM)
}

fn plain_helm_upgrade() -> Scenario {
    let about = "A plain Helm upgrade from 0.12.2 is refused for two CRDs, and half applied";
    Scenario::new("fault-plain-helm-upgrade", about, &[BUNDLED, BRIDGE], async |lab| {
        Kueue::new(BUNDLED).install_with_crds(lab).await?;
        add_defaults(lab).await?;
        one_busy_project(lab).await?;
        lab.checkpoint("before", BUNDLED).await?;
        lab.step("helm upgrade").await?;
        lab.carry_on(Kueue::new(BRIDGE).install_with_crds(lab)).await?;
        lab.checkpoint("upgraded", BRIDGE).await
    })
    .expects(Expectation::new(
        RunbookCompletes,
        "Step/helm upgrade",
        "*cohorts*status.storedVersions[0]: Invalid value: \"v1alpha1\"*",
    ))
    .expects(Expectation::new(StoredVersions, COHORTS, "*v1alpha1*"))
    .expects(Expectation::new(StoredVersions, TOPOLOGIES, "*v1alpha1*"))
    .expects(Expectation::new(ObjectsKept, COHORTS, "its objects cannot be read: *"))
    .expects(Expectation::new(ObjectsKept, TOPOLOGIES, "its objects cannot be read: *"))
    .expects(Expectation::new(StoredVersions, "Cohort/cluster", "etcd holds it as v1alpha1, *"))
    .expects(Expectation::new(ManagedFields, "Cohort/cluster", "* is at v1alpha1, *"))
    // The new manager may or may not have taken over by then.
    .allows(Expectation::new(ManagerLeads, "*", "*"))
}

fn leftover_roles() -> Scenario {
    let about =
        "ClusterRoles come back while Kueue is uninstalled, and the next install fails on them";
    Scenario::new("fault-leftover-roles", about, &[BUNDLED], async |lab| {
        Kueue::new(BUNDLED).install(lab).await?;
        add_defaults(lab).await?;
        lab.checkpoint("before", BUNDLED).await?;
        // Kubernetes has to win a race against Helm for that, which it does more often than not.
        for _ in 0..10 {
            let came_back = Kueue::uninstall_carelessly(lab).await?;
            lab.step("install Kueue again").await?;
            lab.carry_on(Kueue::new(BUNDLED).install(lab)).await?;
            if came_back {
                return lab.checkpoint("reinstalled", BUNDLED).await;
            }
        }
        bail!("no role came back")
    })
    .expects(Expectation::new(
        RunbookCompletes,
        "Step/install Kueue again",
        "*ClusterRole \"kueue-batch-*-role\"*invalid ownership metadata*",
    ))
    .expects(Expectation::new(ManagerLeads, "Lease", "no manager leads*"))
}

fn early_pruning() -> Scenario {
    let about = "storedVersions says v1beta2 while etcd still holds v1beta1";
    let pruned = "etcd holds it as v1beta1, which was pruned from its CRD's status.storedVersions before the rewrite";
    mistaken("early-pruning", about, Mistake::PruneBeforeRewrite, nothing, nothing)
        .expects(Expectation::new(StoredVersions, "Workload/analytics/job-etl-*", pruned))
        // Which others are left depends on which the new manager happened to rewrite.
        .allows(Expectation::new(StoredVersions, "*", pruned))
}

fn dropped_admission_checks() -> Scenario {
    let about = "A rewrite that drops admission checks lets work in unchecked";
    let unchecked = async |lab: &Lab| lab.probe(&[job("unchecked").queue("invoicing")]).await;
    mistaken(
        "dropped-admission-checks",
        about,
        Mistake::DropAdmissionChecks,
        add_checked_queue,
        unchecked,
    )
    .expects(Expectation::new(
        MeaningKept,
        "ClusterQueue/invoicing",
        "spec.admissionChecksStrategy.admissionChecks[budget] was * and is unset",
    ))
}

fn kept_topology_name() -> Scenario {
    let about =
        "A topologyName that did nothing takes effect, and shuts plain jobs out of its flavor";
    let mixed_queue = async |lab: &Lab| {
        add_flavor(lab, "plain", json!({})).await?;
        add_queue(
            lab,
            "analytics",
            "mixed",
            json!({"resourceGroups": quota(&[("default-flavor", "4"), ("plain", "0")])}),
        )
        .await?;
        lab.probe(&[job("before").queue("mixed")]).await
    };
    let same_job = async |lab: &Lab| lab.probe(&[job("after").queue("mixed")]).await;
    mistaken("kept-topology-name", about, Mistake::KeepTopologyName, mixed_queue, same_job)
        .expects(Expectation::new(MeaningKept, FLAVOR, WOKEN))
        .expects(Expectation::new(
            StartedInTime,
            "Job/analytics/after",
            "*supports only TopologyAwareScheduling*",
        ))
}

fn crds_in_release() -> Scenario {
    let about = "Uninstalling a release that owns the CRDs deletes the queues";
    let cause = ", because its CRD, which Helm release kueue owned, was deleted";
    Scenario::new("fault-crds-in-release", about, &[BRIDGE], async |lab| {
        Kueue::new(BRIDGE).install_with_crds(lab).await?;
        add_defaults(lab).await?;
        add_project(lab, "analytics").await?;
        lab.checkpoint("before", BRIDGE).await?;
        Kueue::uninstall(lab).await?;
        lab.checkpoint("uninstalled", BRIDGE).await
    })
    .expects(Expectation::new(ObjectsKept, "Cohort/cluster", &format!("is gone{cause}")))
    .expects(Expectation::new(
        ObjectsKept,
        "LocalQueue/analytics/other",
        &format!("is gone{cause}"),
    ))
    // Those with a finalizer go only if the manager outlives them.
    .expects(Expectation::new(ObjectsKept, "ClusterQueue/other", &format!("is *{cause}")))
    .expects(Expectation::new(ObjectsKept, FLAVOR, &format!("is *{cause}")))
    .expects(Expectation::new(ObjectsKept, "CustomResourceDefinition/*", "is gone or terminating"))
    .expects(Expectation::new(
        ObjectsKept,
        "CustomResourceDefinition/*",
        "its objects cannot be read: *",
    ))
    .expects(Expectation::new(ManagerLeads, "Lease", "no manager leads*"))
    .allows(Expectation::new(
        QueuesStayActive,
        "ClusterQueue/other",
        "is no longer active: *",
    ))
}

fn restore_over_terminating() -> Scenario {
    let about =
        "A restore over a flavor that is terminating succeeds, and does not stop its deletion";
    mistaken("restore-over-terminating", about, Mistake::RestoreOverTerminating, nothing, nothing)
        .expects(Expectation::new(
            ObjectsKept,
            FLAVOR,
            "is terminating, and goes with its finalizers",
        ))
        .expects(Expectation::new(
            MeaningKept,
            FLAVOR,
            "spec.topologyName was to be dropped, and is *",
        ))
        .expects(Expectation::new(MeaningKept, FLAVOR, WOKEN))
}

fn leftover_conversion() -> Scenario {
    let about =
        "CRDs that are merged keep the old conversion webhook, so that flavors cannot be read";
    let plain_flavor = async |lab: &Lab| add_flavor(lab, "plain", json!({})).await;
    mistaken("leftover-conversion", about, Mistake::MergeCrds, plain_flavor, nothing)
        .expects(Expectation::new(
            StoredVersions,
            "CustomResourceDefinition/*",
            "has a leftover conversion webhook, *",
        ))
        .expects(Expectation::new(
            ObjectsKept,
            "*/resourceflavors.*",
            "its objects cannot be read: conversion webhook *",
        ))
        // The new manager cannot read them either, so the runbook never comes to its restore.
        .expects(Expectation::new(ManagerLeads, "Lease", "no manager leads*"))
        .expects(Expectation::new(
            RunbookCompletes,
            "Step/install-kueue",
            "* for Kueue 0.18.1 to serve*",
        ))
        .expects(Expectation::new(ObjectsKept, "Topology/default", "is gone"))
        .expects(Expectation::new(ObjectsKept, FLAVOR, "is gone"))
        .expects(Expectation::new(ObjectsKept, "Cohort/cluster", "is gone"))
        .expects(Expectation::new(
            SettingsKept,
            "HelmRelease/hopsworks",
            "*kueue.enabled was true and is false",
        ))
}

fn reset_values() -> Scenario {
    let about = "An upgrade from the chart's defaults loses the release's own values";
    let lost = |words| {
        Expectation::new(SettingsKept, "HelmRelease/kueue", &format!("its own value {words}"))
    };
    Scenario::new("fault-reset-values", about, &[BRIDGE, TARGET], async |lab| {
        let platform = on_external_kueue(lab, &tuned_kueue(), json!({})).await?;
        runbook(&platform)?.with(Mistake::ResetValues).run(&[Phase::UpgradeKueue]).await?;
        lab.checkpoint("upgraded", TARGET).await
    })
    .expects(lost("controllerManager.featureGates has lost *PartialAdmission*"))
    .expects(lost("controllerManager.manager.podAnnotations.example.com/owner was * and is unset"))
    .expects(lost("controllerManager.manager.resources.limits.memory was \"1Gi\" and is unset"))
    .expects(lost("managerConfig.*.clientConnection.qps was 75 and is *"))
    .expects(lost("managerConfig.*.waitForPodsReady.timeout was * and is unset"))
    // The rest of the configuration was a copy of the old chart's.
    .expects(lost("managerConfig.*"))
    .remark(OWN_PLATFORM)
}

fn downgraded_platform() -> Scenario {
    let about = "On 5.2.1, enable-platform with the chart that ships the migration is a downgrade";
    Scenario::new("fault-downgraded-platform", about, &[BUNDLED, BRIDGE], async |lab| {
        let platform = small_platform(lab, "5.2.1", nothing).await?;
        runbook(&platform)?.enabling("5.1").run(&MOVE).await?;
        lab.checkpoint("external", BRIDGE).await
    })
    .expects(Expectation::new(
        SettingsKept,
        "HelmRelease/hopsworks",
        "was downgraded from 5.2.1 to 5.1",
    ))
    .remark(OWN_PLATFORM)
}

fn late_helm_rollback() -> Scenario {
    let about =
        "After replace-alpha-crds, helm rollback brings back a Kueue that has lost its Cohorts";
    Scenario::new("fault-late-helm-rollback", about, &[BUNDLED, BRIDGE], async |lab| {
        let platform = small_platform(lab, "5.1", nothing).await?;
        runbook(&platform)?.run(&MOVE[..4]).await?;
        lab.carry_on(platform.roll_back()).await?;
        lab.checkpoint("rolled-back", BUNDLED).await
    })
    .expects(Expectation::new(ObjectsKept, "Cohort/cluster", "is gone"))
    .expects(Expectation::new(ObjectsKept, "Topology/default", "is gone"))
    .expects(Expectation::new(StoredVersions, COHORTS, "* Kueue 0.12.2 *"))
    .expects(Expectation::new(StoredVersions, TOPOLOGIES, "* Kueue 0.12.2 *"))
    .expects(Expectation::new(ObjectsKept, COHORTS, "its objects cannot be read: *"))
    .expects(Expectation::new(ObjectsKept, TOPOLOGIES, "its objects cannot be read: *"))
    // It leads until it gives up waiting for its Cohorts.
    .allows(Expectation::new(ManagerLeads, "*", "*"))
    .remark(OWN_PLATFORM)
}
