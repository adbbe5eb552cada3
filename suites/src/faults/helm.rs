//! Mistakes in the use of Helm.

use anyhow::bail;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{Kueue, Mistake, Needs, Phase, Scenario};
use serde_json::json;

use super::FLAVOR;
use crate::{
    expected::failure,
    hops::*,
    queues::*,
    releases::*,
    settings::{on_external_kueue, tuned_kueue},
};

const COHORTS: &str = "CustomResourceDefinition/cohorts.kueue.x-k8s.io";
const TOPOLOGIES: &str = "CustomResourceDefinition/topologies.kueue.x-k8s.io";

pub(super) fn scenarios() -> [Scenario; 6] {
    [
        plain_helm_upgrade(),
        leftover_roles(),
        crds_in_release(),
        reset_values(),
        downgraded_platform(),
        late_helm_rollback(),
    ]
    .map(|it| it.needs(Needs::RealSubjects))
}

fn plain_helm_upgrade() -> Scenario {
    let about = "A plain Helm upgrade from 0.12.2 is refused for two CRDs, and half applied";
    let scenario =
        Scenario::new("fault-plain-helm-upgrade", about, &[BUNDLED, BRIDGE], async |lab| {
            Kueue::new(BUNDLED).install_with_crds(lab).await?;
            make_busy(lab, BUNDLED).await?;
            lab.step("helm upgrade").await?;
            lab.carry_on(Kueue::new(BRIDGE).install_with_crds(lab)).await?;
            lab.checkpoint("upgraded", BRIDGE).await
        });
    with_alpha_crds_refused(scenario, "Step/helm upgrade")
}

/// What follows when a step applies the chart of 0.18.1 over that of 0.12.2.
pub(crate) fn with_alpha_crds_refused(scenario: Scenario, step: &str) -> Scenario {
    let alpha = |cause, object| Expectation::of(cause, object).with("version", "v1alpha1");
    scenario
        .expects(failure(step, "*cohorts*status.storedVersions[0]: Invalid value: \"v1alpha1\"*"))
        .expects(alpha(WrongStorageVersion, COHORTS))
        .expects(alpha(StoredVersionUnknown, COHORTS))
        .expects(alpha(ServedVersionUnknown, COHORTS))
        .expects(alpha(WrongStorageVersion, TOPOLOGIES))
        .expects(alpha(StoredVersionUnknown, TOPOLOGIES))
        .expects(alpha(ServedVersionUnknown, TOPOLOGIES))
        .expects(Expectation::of(Unreadable, COHORTS))
        .expects(Expectation::of(Unreadable, TOPOLOGIES))
        .expects(alpha(StoredAtUnknownVersion, "Cohort/cluster"))
        .expects(alpha(StaleManagedFields, "Cohort/cluster"))
        // The new manager may or may not have taken over by then.
        .allows(Expectation::of(NoLeader, "Lease"))
        .allows(Expectation::of(WrongLeader, "Pod/kueue-system/*").with("image", "*0.12.2*"))
        .allows(Expectation::of(LeaderNotReady, "Pod/kueue-system/*"))
}

fn leftover_roles() -> Scenario {
    let about =
        "ClusterRoles come back while Kueue is uninstalled, and the next install fails on them";
    let error = "*ClusterRole \"kueue-batch-*-role\"*invalid ownership metadata*";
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
    .expects(failure("Step/install Kueue again", error))
    .expects(Expectation::of(HelmReleaseGone, "HelmRelease/kueue"))
    .expects(Expectation::of(NoLeader, "Lease"))
}

fn crds_in_release() -> Scenario {
    let about = "Uninstalling a release that owns the CRDs deletes the queues";
    let with_crd = |cause, object| Expectation::of(cause, object).with("crd.helm_release", "kueue");
    Scenario::new("fault-crds-in-release", about, &[BRIDGE], async |lab| {
        Kueue::new(BRIDGE).install_with_crds(lab).await?;
        add_defaults(lab).await?;
        add_project(lab, "analytics").await?;
        lab.checkpoint("before", BRIDGE).await?;
        Kueue::uninstall(lab).await?;
        lab.checkpoint("uninstalled", BRIDGE).await
    })
    .expects(with_crd(Gone, "Cohort/cluster"))
    .expects(with_crd(Gone, "LocalQueue/analytics/other"))
    // Those with a finalizer go only if the manager outlives them.
    .expects(with_crd(Gone, "ClusterQueue/other").or(Terminating))
    .expects(with_crd(Gone, FLAVOR).or(Terminating))
    .expects(Expectation::of(CrdGone, "CustomResourceDefinition/*"))
    .expects(Expectation::of(Unreadable, "CustomResourceDefinition/*"))
    .expects(Expectation::of(HelmReleaseGone, "HelmRelease/kueue"))
    .expects(Expectation::of(NoLeader, "Lease"))
    .allows(Expectation::of(QueueInactive, "ClusterQueue/other"))
}

fn reset_values() -> Scenario {
    let about = "An upgrade from the chart's defaults loses the release's own values";
    let lost =
        |cause, field: &str| Expectation::of(cause, "HelmRelease/kueue").with("field", field);
    let unset = |field| lost(HelmValueChanged, field).with("after", ());
    let dropped = |field: &str| {
        Expectation::of(SettingChanged, "Configuration").with("field", field).with("after", ())
    };
    Scenario::new("fault-reset-values", about, &[BRIDGE, TARGET], async |lab| {
        let platform = on_external_kueue(lab, &tuned_kueue(), json!({})).await?;
        runbook(&platform)?.with(Mistake::ResetValues).run(&[Phase::UpgradeKueue]).await?;
        lab.checkpoint("upgraded", TARGET).await
    })
    .expects(
        lost(HelmItemLost, "controllerManager.featureGates").with("item.name", "PartialAdmission"),
    )
    .expects(unset("controllerManager.manager.podAnnotations.example.com/owner"))
    .expects(unset("controllerManager.manager.resources.limits.memory").with("before", "1Gi"))
    .expects(lost(HelmValueChanged, "managerConfig.*.clientConnection.qps").with("before", 75))
    .expects(unset("managerConfig.*.waitForPodsReady.timeout"))
    .expects(dropped("featureGates.PartialAdmission").with("before", false))
    .expects(dropped("waitForPodsReady.timeout").with("before", "10m"))
    // The rest of the configuration was a copy of the old chart's.
    .expects(lost(HelmValueChanged, "managerConfig.*.clientConnection.burst"))
    .expects(lost(HelmValueChanged, "managerConfig.*.controller.groupKindConcurrency.*"))
    .expects(lost(HelmItemLost, "managerConfig.*.integrations.frameworks"))
    .remark(OWN_PLATFORM)
}

fn downgraded_platform() -> Scenario {
    let about = "On 5.2.1, enable-platform with the chart that ships the migration is a downgrade";
    Scenario::new("fault-downgraded-platform", about, &[BUNDLED, BRIDGE], async |lab| {
        let platform = small_platform(lab, "5.2.1").await?;
        runbook(&platform)?.enabling("5.1").run(&MOVE).await?;
        lab.checkpoint("external", BRIDGE).await
    })
    .expects(
        Expectation::of(Downgraded, "HelmRelease/hopsworks")
            .with("from", "5.2.1")
            .with("to", "5.1"),
    )
    .remark(OWN_PLATFORM)
}

fn late_helm_rollback() -> Scenario {
    let about =
        "After replace-alpha-crds, helm rollback brings back a Kueue that has lost its Cohorts";
    Scenario::new("fault-late-helm-rollback", about, &[BUNDLED, BRIDGE], async |lab| {
        let platform = small_platform(lab, "5.1").await?;
        runbook(&platform)?.run(&MOVE[..4]).await?;
        lab.carry_on(platform.roll_back()).await?;
        lab.checkpoint("rolled-back", BUNDLED).await
    })
    .expects(Expectation::of(Gone, "Cohort/cluster"))
    .expects(Expectation::of(Gone, "Topology/default"))
    .expects(Expectation::of(WrongStorageVersion, COHORTS).with("version", "v1beta2"))
    .expects(Expectation::of(StoredVersionUnknown, COHORTS).with("version", "v1beta2"))
    .expects(Expectation::of(WrongStorageVersion, TOPOLOGIES).with("version", "v1beta2"))
    .expects(Expectation::of(StoredVersionUnknown, TOPOLOGIES).with("version", "v1beta2"))
    .expects(Expectation::of(ServedVersionUnknown, COHORTS).with("release", "Kueue 0.12.2"))
    .expects(Expectation::of(Unreadable, COHORTS))
    .expects(Expectation::of(Unreadable, TOPOLOGIES))
    // It leads until it gives up waiting for its Cohorts.
    .allows(Expectation::of(NoLeader, "Lease"))
    .allows(Expectation::of(LeaderNotReady, "Pod/hopsworks/*"))
    .allows(Expectation::of(LeaderCrashes, "Pod/hopsworks/*"))
    .remark(OWN_PLATFORM)
}
