//! What the phases and the platform's chart must refuse. Each refusal must give its reason, and
//! change nothing.

use anyhow::{Result, ensure};
use queueproof_judge::Check::RefusalsHold;
use queueproof_lab::{
    Kueue, Lab, Migration, Needs,
    Phase::{self, *},
    Platform, Scenario,
    owed_writes::until_topologies_are_held,
};
use serde_json::json;

use crate::{hops::*, queues::*, releases::*, settings::on_external_kueue};

const SETTINGS: &str = "ConfigMap/hopsworks/platform-settings";

pub(crate) fn scenarios() -> [Scenario; 5] {
    let all = &[BUNDLED, BRIDGE, TARGET];
    let (to_bridge, from_bridge) = (&all[..2], &all[1..]);
    let unfinished = "upgrade-kueue refuses a migration that is not finished";
    let unsafe_start =
        "upgrade-kueue refuses a failed release, an old configuration and a downgrade";
    let uncovered = "upgrade-kueue refuses a disk budget that some queues do not cover";
    let render = "When platform 5.3 refuses to render";
    [
        Scenario::new("refuse-preflight", "What preflight refuses", to_bridge, preflight),
        Scenario::new("refuse-platform-chart", render, to_bridge, platform_chart),
        Scenario::new("refuse-upgrade-too-early", unfinished, all, too_early),
        Scenario::new("refuse-upgrade-kueue", unsafe_start, from_bridge, upgrade_kueue),
        Scenario::new("refuse-disk-policy", uncovered, from_bridge, disk_policy),
    ]
    .map(|it| it.needs(Needs::RealSubjects).requires(&[RefusalsHold]).remark(OWN_PLATFORM))
}

async fn refuses(lab: &Lab, migration: &Migration<'_>, phase: Phase, words: &str) -> Result<()> {
    lab.refuses(words, migration.run(&[phase])).await
}

/// Leaves the platform's release in the state `failed`.
async fn fail_an_upgrade(platform: &Platform<'_>, version: &str) -> Result<()> {
    let outcome = platform.set(version, "labels", json!({"not a key": ""})).await;
    ensure!(outcome.is_err(), "the upgrade did not fail");
    Ok(())
}

async fn preflight(lab: &Lab) -> Result<()> {
    let platform = small_platform(lab, "5.1").await?;
    let strict = Migration::new(&platform, BRIDGE, TARGET)?;
    let words = "admitted work has not finished: Workload/analytics/job-etl-*";
    refuses(lab, &strict, Preflight, words).await?;

    let migration = runbook(&platform)?;
    for (tool, map, key) in [
        ("Argo CD", "annotations", "argocd.argoproj.io/tracking-id"),
        ("Flux", "labels", "helm.toolkit.fluxcd.io/name"),
    ] {
        lab.edit(SETTINGS, json!({"metadata": {map: {key: "hopsworks"}}})).await?;
        refuses(lab, &migration, Preflight, &format!("{tool} manages the release*")).await?;
        lab.edit(SETTINGS, json!({"metadata": {map: {key: null}}})).await?;
    }
    migration.run(&[Preflight]).await?;
    refuses(lab, &migration, ReplaceAlphaCrds, "the bundled Kueue still runs").await?;

    fail_an_upgrade(&platform, "5.1").await?;
    refuses(lab, &migration, Preflight, "release hopsworks is failed, not deployed").await?;
    lab.checkpoint("end", BUNDLED).await
}

async fn platform_chart(lab: &Lab) -> Result<()> {
    lab.refuses("no Kueue serves kueue.x-k8s.io/v1beta2*", Platform::install(lab, "5.3")).await?;
    let platform = small_platform(lab, "5.1").await?;
    lab.refuses("the bundled Kueue still runs*", platform.upgrade("5.3")).await?;

    let migration = runbook(&platform)?.enabling("5.3");
    migration.run(&MOVE[..3]).await?;
    refuses(lab, &migration, EnablePlatform, "Cohorts are still stored as v1alpha1*").await?;
    migration.run(&[ReplaceAlphaCrds]).await?;
    refuses(lab, &migration, EnablePlatform, "no Kueue serves kueue.x-k8s.io/v1beta2*").await?;
    migration.run(&MOVE[4..]).await?;
    until_topologies_are_held(&lab.session).await?;
    lab.checkpoint("external", BRIDGE).await?;
    let bundle = platform.set("5.3", "hw-kueue.kueue.enabled", true);
    lab.refuses("this version bundles no Kueue*", bundle).await
}

async fn too_early(lab: &Lab) -> Result<()> {
    let platform = small_platform(lab, "5.1").await?;
    let migration = runbook(&platform)?.enabling("5.3");
    refuses(lab, &migration, UpgradeKueue, "platform 5.1 still bundles Kueue 0.12.2*").await?;

    migration.run(&MOVE[..5]).await?;
    until_topologies_are_held(&lab.session).await?;
    // The new manager's first status for a queue also moves it to v1beta2. That must not fall into an attempt.
    lab.start_running(job("report")).await?;
    platform.upgrade("5.3").await?;
    refuses(lab, &migration, UpgradeKueue, "the platform does not use the external Kueue").await?;
    migration.run(&[EnablePlatform]).await?;
    lab.checkpoint("not-migrated", BRIDGE).await?;
    refuses(lab, &migration, UpgradeKueue, "* stores *v1beta1*, and must store only v1beta2").await
}

async fn upgrade_kueue(lab: &Lab) -> Result<()> {
    let old_config = "apiVersion: config.kueue.x-k8s.io/v1beta1\nkind: Configuration\nintegrations: {frameworks: [batch/job]}\nleaderElection: {leaderElect: true}";
    let kueue = Kueue::new(BRIDGE).value("managerConfig.controllerManagerConfigYaml", old_config);
    let platform = on_external_kueue(lab, &kueue, json!({})).await?;
    until_topologies_are_held(&lab.session).await?;
    let migration = runbook(&platform)?;
    let words = "the manager's configuration is *v1beta1*, and must be v1beta2";
    refuses(lab, &migration, UpgradeKueue, words).await?;

    Kueue::new(BRIDGE).replacing_config().install(lab).await?;
    fail_an_upgrade(&platform, "5.3").await?;
    refuses(lab, &migration, UpgradeKueue, "release hopsworks is failed, not deployed").await?;

    platform.upgrade("5.3").await?;
    migration.run(&[UpgradeKueue]).await?;
    lab.checkpoint("upgraded", TARGET).await?;
    let back = Migration::new(&platform, BRIDGE, BRIDGE)?;
    refuses(lab, &back, UpgradeKueue, "Kueue 0.20.* runs, so 0.18.1 would be a downgrade").await
}

async fn disk_policy(lab: &Lab) -> Result<()> {
    let platform =
        on_external_kueue(lab, &Kueue::new(BRIDGE), json!({"ephemeral-storage": "100Gi"})).await?;
    for name in ["first", "second"] {
        add_queue(lab, "analytics", name, &[("default-flavor", "1")]).await?;
    }
    until_topologies_are_held(&lab.session).await?;
    lab.checkpoint("mixed", BRIDGE).await?;
    let words =
        "ephemeral-storage has a budget, and these ClusterQueues do not cover it: first, second";
    refuses(lab, &runbook(&platform)?, UpgradeKueue, words).await
}
