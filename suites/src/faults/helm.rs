//! Mistakes in the use of Helm.

use anyhow::bail;
use queueproof_judge::{Check::*, Expectation};
use queueproof_lab::{Kueue, Mistake, Needs, Phase, Scenario};
use serde_json::json;

use super::{FLAVOR, nothing, small_platform};
use crate::{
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
    .expects(Expectation::new(SettingsKept, "HelmRelease/kueue", "is gone"))
    .expects(Expectation::new(ManagerLeads, "Lease", "no manager leads*"))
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
    .expects(Expectation::new(SettingsKept, "HelmRelease/kueue", "is gone"))
    .expects(Expectation::new(ManagerLeads, "Lease", "no manager leads*"))
    .allows(Expectation::new(
        QueuesStayActive,
        "ClusterQueue/other",
        "is no longer active: *",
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
    .expects(Expectation::new(
        SettingsKept,
        "Configuration",
        "featureGates.PartialAdmission was false and is unset",
    ))
    .expects(Expectation::new(
        SettingsKept,
        "Configuration",
        "waitForPodsReady.timeout was \"10m\" and is unset",
    ))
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
