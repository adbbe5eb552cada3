//! Settings that must survive `upgrade-kueue`.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{Job, Kueue, Lab, Needs, Phase::UpgradeKueue, Platform, Scenario};
use serde_json::{Value, json};

use crate::{hops::*, queues::*, releases::*};

pub(crate) fn scenarios() -> [Scenario; 5] {
    let own = "The release's own values and configuration are kept";
    let topology = "Topology-aware scheduling stays off, with the gates that depend on it";
    let excluded = "Disk that no queue budgets is left out of quota";
    let ignored = "Under IgnoreUndeclared nothing is excluded, or Kueue would not start";
    let budgeted = "A budget for disk stays in force";
    let releases = &[BRIDGE, TARGET];
    [
        Scenario::new("settings-own-values", own, releases, own_values),
        Scenario::new("settings-topology-off", topology, releases, topology_off),
        Scenario::new("settings-disk-excluded", excluded, releases, disk_excluded),
        Scenario::new("settings-disk-budgeted", budgeted, releases, disk_budgeted)
            .requires(&[HeldBack]),
        Scenario::new("settings-disk-ignored", ignored, releases, disk_ignored),
    ]
    .map(|it| it.needs(Needs::RealSubjects).remark(OWN_PLATFORM))
    .map(|it| it.requires(&[SettingsKept, WorkUndisturbed, StartedInTime]))
}

/// Platform 5.3 on this Kueue, with one running Job. `more_quota` is added to the default Cohort's.
pub(crate) async fn on_external_kueue<'a>(
    lab: &'a Lab,
    kueue: &Kueue,
    more_quota: Value,
) -> Result<Platform<'a>> {
    kueue.install(lab).await?;
    let values = json!({"hw-kueue": {"defaults": {"quota": more_quota}}});
    let platform = Platform::install_with(lab, "5.3", &values).await?;
    one_busy_project(lab).await?;
    lab.checkpoint("external", BRIDGE).await?;
    Ok(platform)
}

async fn upgrade_and_run(lab: &Lab, platform: &Platform<'_>, job: Job) -> Result<()> {
    runbook(platform)?.run(&[UpgradeKueue]).await?;
    lab.probe(&[job]).await?;
    lab.checkpoint("upgraded", TARGET).await
}

pub(crate) fn tuned_kueue() -> Kueue {
    Kueue::new(BRIDGE)
        .value("controllerManager.manager.resources.limits.memory", "1Gi")
        .value("controllerManager.manager.podAnnotations", json!({"example.com/owner": "platform"}))
        .gate("PartialAdmission", false)
        .setting("clientConnection.qps", 75)
        .setting("waitForPodsReady.timeout", "10m")
}

async fn own_values(lab: &Lab) -> Result<()> {
    let platform = on_external_kueue(lab, &tuned_kueue(), json!({})).await?;
    upgrade_and_run(lab, &platform, job("after")).await
}

async fn topology_off(lab: &Lab) -> Result<()> {
    let kueue = Kueue::new(BRIDGE).gate("TopologyAwareScheduling", false);
    let platform = on_external_kueue(lab, &kueue, json!({})).await?;
    // With the feature on, this queue would be inactive for want of its Topology.
    add_flavor(lab, "racks", json!({"nodeLabels": {REGION: "europe"}, "topologyName": "absent"}))
        .await?;
    add_queue(lab, "analytics", "racks", &[("racks", "1")]).await?;
    lab.probe(&[job("before").queue("racks")]).await?;
    lab.checkpoint("before", BRIDGE).await?;
    upgrade_and_run(lab, &platform, job("after").queue("racks")).await
}

async fn disk_excluded(lab: &Lab) -> Result<()> {
    let platform = on_external_kueue(lab, &Kueue::new(BRIDGE), json!({})).await?;
    let waiting = lab.start_waiting(job("before").disk("1Gi")).await?;
    upgrade_and_run(lab, &platform, job("after").disk("1Gi")).await?;
    lab.must_start(&[&waiting]).await
}

async fn disk_budgeted(lab: &Lab) -> Result<()> {
    let platform =
        on_external_kueue(lab, &Kueue::new(BRIDGE), json!({"ephemeral-storage": "10Gi"})).await?;
    lab.must_wait(&lab.start_waiting(job("over-budget").disk("11Gi")).await?).await?;
    upgrade_and_run(lab, &platform, job("within-budget").disk("10Gi")).await
}

async fn disk_ignored(lab: &Lab) -> Result<()> {
    let kueue = Kueue::new(BRIDGE)
        .gate("QuotaCheckStrategy", true)
        .setting("resources.quotaCheckStrategy", "IgnoreUndeclared");
    let platform = on_external_kueue(lab, &kueue, json!({})).await?;
    upgrade_and_run(lab, &platform, job("after").disk("1Gi")).await
}
