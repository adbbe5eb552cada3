//! Under Flux, where each change to a release is a commit.

use std::time::Duration;

use anyhow::{Result, ensure};
use queueproof_api::Kind;
use queueproof_judge::{CauseCode::*, Check::RefusalsHold, Expectation};
use queueproof_lab::{
    Flux, Kueue, Lab, Migration, Operator,
    Phase::{self, *},
    Platform, Scenario,
    chart::KueueChart,
    helm::KUEUE,
    upgrade::prepare_for,
};
use queueproof_model::object::Object;
use serde_json::json;

use crate::{
    expected::failure,
    hops::*,
    installs::{CHECKS, end_with_spark_jobs, kueue, platform_with_projects},
    queues::*,
    releases::*,
    upgrades::{platform_upgrade, upgrade_platform},
};

const CRDS: &str = "CustomResourceDefinition/*";
const COMMIT: &str = "Step/commit the new version";
const IMPATIENCE: Duration = Duration::from_secs(1);

pub(super) fn scenarios() -> [Scenario; 8] {
    [
        upgrade("5.1"),
        upgrade("5.2.1"),
        fresh_install(),
        by_hand(),
        crds_only_skipped(),
        crds_pruned(),
        too_early(),
        rolled_back(),
    ]
}

fn scenario(
    name: &str,
    about: &str,
    releases: &[&str],
    story: impl AsyncFn(&Lab, &Flux) -> Result<()> + 'static,
) -> Scenario {
    Scenario::new(name, about, &[releases, &Flux::RELEASES].concat(), async move |lab| {
        story(lab, &Flux::install(lab).await?).await
    })
}

/// A phase that needs a commit gives up before that comes, and is run again after it.
async fn with_a_late_commit(
    lab: &Lab,
    flux: &Flux<'_>,
    migration: &Migration<'_>,
    phase: Phase,
) -> Result<()> {
    if ![RemoveBundled, InstallKueue, EnablePlatform, UpgradeKueue].contains(&phase) {
        return migration.run(&[phase]).await;
    }
    flux.leave_commits_to_others(Some(IMPATIENCE));
    let outcome = migration.run(&[phase]).await.err().map(|it| format!("{it:#}"));
    ensure!(
        outcome.as_ref().is_some_and(|it| it.contains("Flux to deploy")),
        "{phase} did not wait for its commit: {outcome:?}"
    );
    lab.session.fault(format!("{phase} gave up waiting for its commit")).await?;
    flux.commit().await?;
    flux.leave_commits_to_others(None);
    migration.run(&[phase]).await
}

fn upgrade(version: &'static str) -> Scenario {
    let is_late = version != "5.1";
    let how = if is_late { ", each of which comes after its phase has given up" } else { "" };
    let about = format!(
        "Under Flux, platform {version} moves from its bundled Kueue to 0.20 by commits{how}"
    );
    let name = format!("upgrade-{version}-flux");
    platform_upgrade(&name, &about, &Flux::RELEASES, async move |lab| {
        let flux = Flux::install(lab).await?;
        upgrade_platform(lab, version, 1, async |migration, phase| match is_late {
            true => with_a_late_commit(lab, &flux, migration, phase).await,
            false => migration.run(&[phase]).await,
        })
        .await
    })
}

fn fresh_install() -> Scenario {
    let about =
        "Flux installs Kueue 0.20 and then platform 5.3. Taking Kueue out of Git keeps the queues";
    scenario("fresh-install-flux", about, &[TARGET, KUBEFLOW], async |lab, flux| {
        let operator = Operator::install(lab, KUBEFLOW).await?;
        kueue().install(lab).await?;
        let platform = platform_with_projects(lab).await?;
        let by_helm = Migration::new(&platform, TARGET, TARGET)?;
        for phase in [Preflight, RemoveBundled, InstallKueue, EnablePlatform, UpgradeKueue] {
            lab.refuses("Flux manages the release*", by_helm.run(&[phase])).await?;
        }

        lab.step("take Kueue and its CRDs out of Git").await?;
        // Its namespace stays, as Helm's records are in it.
        flux.write("cluster/kueue.yaml", vec![Kind::core("Namespace").named("", KUEUE.namespace)]);
        flux.write_crds(Vec::new(), false);
        flux.commit().await?;
        lab.releases.until_gone(KUEUE.namespace).await?;
        let is_gone = async || Ok(lab.releases.helm.find(KUEUE).await?.is_none());
        lab.session
            .until_true("Flux to uninstall Kueue", "its release is still there", is_gone)
            .await?;
        lab.releases.remove_leftover_roles().await?;
        kueue().install(lab).await?;
        lab.checkpoint("reinstalled", TARGET).await?;

        end_with_spark_jobs(&operator).await
    })
    .requires(CHECKS)
    .requires(&[RefusalsHold])
    .remark(OWN_PLATFORM)
}

/// Waits until Flux has put Kueue back to a release, with which this field of Helm's list then ends.
async fn until_reverted(lab: &Lab, what: &str, field: &str, release: &str) -> Result<()> {
    let is_reverted = async || {
        let found = lab.releases.helm.find(KUEUE).await?.unwrap_or_default();
        Ok(found.text(field).ends_with(release) && found["status"] == "deployed")
    };
    lab.session.until_true(what, "it has not", is_reverted).await
}

fn by_hand() -> Scenario {
    let about = "Flux reverts a helm upgrade that is made by hand";
    scenario("fault-flux-helm-by-hand", about, &[BRIDGE, TARGET], async |lab, _| {
        Kueue::new(BRIDGE).install(lab).await?;
        make_busy(lab, BRIDGE).await?;
        prepare_for(lab, TARGET).await?;
        lab.step("helm upgrade by hand").await?;
        let chart = KueueChart::of(lab, TARGET, KUEUE).await?;
        lab.releases.helm.upgrade(KUEUE, &chart.folder, &json!({}), &[]).await?;
        until_reverted(lab, "Flux to act", "chart", BRIDGE).await?;
        lab.releases.until_serving(KUEUE.namespace, BRIDGE).await?;
        lab.checkpoint("upgraded", TARGET).await
    })
    .expects(Expectation::of(Downgraded, "HelmRelease/kueue").with("to", "v0.18.1"))
    .expects(Expectation::of(WrongLeader, "Pod/kueue-system/*").with("image", "*0.18.1*"))
    .expects(Expectation::of(ServedVersionUnknown, CRDS).with("version", "v1beta1"))
}

fn crds_only_skipped() -> Scenario {
    let about = "With crds: Skip and no post-render patch, Helm trips over the CRDs among the chart's templates";
    scenario("fault-flux-crds-only-skipped", about, &[BRIDGE, TARGET], async |lab, flux| {
        Kueue::new(BRIDGE).install(lab).await?;
        make_busy(lab, BRIDGE).await?;
        prepare_for(lab, TARGET).await?;
        lab.step("commit the new version").await?;
        let (chart, only_skips) =
            (KueueChart::published(lab, TARGET)?, json!({"upgrade": {"crds": "Skip"}}));
        lab.carry_on(flux.release(KUEUE, &chart.folder, &json!({}), &only_skips)).await?;
        lab.checkpoint("upgraded", TARGET).await
    })
    .expects(failure(COMMIT, "*CustomResourceDefinition*invalid ownership metadata*"))
    .expects(Expectation::of(WrongLeader, "Pod/kueue-system/*").with("image", "*0.18.1*"))
    .expects(Expectation::of(ServedVersionUnknown, CRDS).with("version", "v1beta1"))
}

fn crds_pruned() -> Scenario {
    let about =
        "A Kustomization prunes the CRDs when their file leaves Git, and the queues go with them";
    scenario("fault-flux-crds-pruned", about, &[TARGET], async |lab, flux| {
        Kueue::new(TARGET).install(lab).await?;
        flux.write_crds(KueueChart::of(lab, TARGET, KUEUE).await?.crds()?, true);
        flux.commit().await?;
        add_defaults(lab).await?;
        add_project(lab, "analytics").await?;
        lab.checkpoint("before", TARGET).await?;
        lab.step("take the CRDs' file out of Git").await?;
        flux.write_crds(Vec::new(), true);
        flux.commit().await?;
        lab.outlast_stale_views().await?;
        lab.checkpoint("pruned", TARGET).await
    })
    .expects(Expectation::of(Gone, "Cohort/cluster"))
    .expects(Expectation::of(Gone, "LocalQueue/analytics/other"))
    // Those with a finalizer go only if the manager still lets them.
    .expects(Expectation::of(Gone, "ClusterQueue/other").or(Terminating))
    .expects(Expectation::of(Gone, "ResourceFlavor/default-flavor").or(Terminating))
    .expects(Expectation::of(CrdGone, CRDS))
    .expects(Expectation::of(Unreadable, CRDS))
    .allows(Expectation::of(QueueInactive, "ClusterQueue/other"))
}

fn too_early() -> Scenario {
    let about = "Kueue's HelmRelease is committed before its phase asks for it, while the bundled Kueue still runs";
    scenario("fault-flux-too-early", about, &[BUNDLED, BRIDGE], async |lab, flux| {
        small_platform(lab, "5.1").await?;
        lab.step("commit kueue.yaml").await?;
        let chart = KueueChart::of(lab, BRIDGE, KUEUE).await?;
        lab.carry_on(flux.release(KUEUE, &chart.folder, &json!({}), &json!({}))).await?;
        lab.checkpoint("committed", BUNDLED).await
    })
    .expects(failure("Step/commit kueue.yaml", "*ClusterRole*invalid ownership metadata*"))
    .remark(OWN_PLATFORM)
}

fn rolled_back() -> Scenario {
    let about =
        "A remediation rolls a failed upgrade back to 0.12.2, after the CRDs have been replaced";
    scenario("fault-flux-rollback", about, &[BUNDLED, BRIDGE], async |lab, flux| {
        let old = KueueChart::of(lab, BUNDLED, KUEUE).await?;
        lab.objects.apply_crds(&old.crds()?).await?;
        flux.release(KUEUE, &old.folder, &json!({}), &json!({})).await?;
        lab.releases.until_serving(KUEUE.namespace, BUNDLED).await?;
        make_busy(lab, BUNDLED).await?;

        lab.step("stop the manager by a commit").await?;
        flux.edit_release(KUEUE, &json!({"values": {"controllerManager": {"replicas": 0}}}))?;
        flux.commit_release(KUEUE).await?;
        lab.releases.until_gone(KUEUE.namespace).await?;
        let new = KueueChart::of(lab, BRIDGE, KUEUE).await?;
        Migration::new(&Platform { lab }, BRIDGE, BRIDGE)?.run(&[ReplaceAlphaCrds]).await?;
        lab.step("commit the new version").await?;
        lab.objects.apply_crds(&new.crds()?).await?;
        // As if its image took too long to pull.
        let slow = json!({"controllerManager": {"nodeSelector": {"image": "pulled"}}});
        let remediation =
            json!({"retries": 0, "remediateLastFailure": true, "strategy": "rollback"});
        let more =
            json!({"upgrade": {"disableWait": false, "timeout": "5s", "remediation": remediation}});
        lab.carry_on(flux.release(KUEUE, &new.folder, &slow, &more)).await?;
        until_reverted(lab, "Flux to roll back", "app_version", BUNDLED).await?;
        lab.checkpoint("rolled-back", BRIDGE).await
    })
    .expects(failure(COMMIT, "*Helm upgrade failed*"))
    .expects(Expectation::of(Downgraded, "HelmRelease/kueue").with("to", "v0.12.2"))
    .expects(Expectation::of(NoLeader, "Lease"))
    .expects(Expectation::of(Unreadable, CRDS).with("error", "conversion webhook*"))
    // It would have been restored once the new manager ran.
    .expects(Expectation::of(Gone, "Cohort/cluster"))
}
