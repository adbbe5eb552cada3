//! Kueue under the user's reconciler, and the commits that a script asks for.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use queueproof_lab::{Argo, Flux, Lab, chart::KueueChart, commits};
use queueproof_model::{
    gitops::{RESOURCES_FINALIZER, without_crds},
    installation::{Installation, InstalledBy},
};
use queueproof_store::files::make_executable;
use serde_json::{Value, json};
use tokio::time::interval;

const PACE: Duration = Duration::from_millis(250);
/// It returns once the commit is made, as `git push` would.
const HOOK: &str = "#!/bin/sh\ncp \"$1\" \"$0.part\" && mv \"$0.part\" \"$0.asked\"\nwhile [ -e \"$0.asked\" ]; do sleep 0.1; done\n";

/// The rows of the release table that an installer needs.
pub(super) fn releases_of(installer: InstalledBy) -> &'static [&'static str] {
    match installer {
        InstalledBy::Flux => &Flux::RELEASES,
        InstalledBy::ArgoCd => &Argo::RELEASES,
        _ => &[],
    }
}

pub(super) async fn install(
    lab: &Lab,
    own: &Installation,
    from: &str,
    values: &Value,
) -> Result<()> {
    let (release, chart) = (lab.releases.kueue.get(), KueueChart::published(lab, from)?);
    let reconciled = own.reconciled.as_ref().context("nothing says what manages Kueue")?;
    if own.installed_by == InstalledBy::ArgoCd {
        let finalizers =
            Vec::from_iter(reconciled.has_resources_finalizer.then_some(RESOURCES_FINALIZER));
        let argo = Argo::install(lab).await?;
        argo.sync(release, &chart.folder, values, &json!({"metadata": {"finalizers": finalizers}}))
            .await?;
        // Where the user syncs by hand, each commit is synced once.
        let setting = |name: &str| reconciled.automated.as_ref().is_some_and(|it| it[name] == true);
        let automated = json!({"prune": setting("prune"), "selfHeal": setting("selfHeal")});
        let patch = json!({"spec": {"syncPolicy": {"automated": automated}}});
        return lab.api.merge(&argo.application(release).await?, patch).await;
    }
    let (flux, mut more) = (Flux::install(lab).await?, json!({"upgrade": {"disableWait": false}}));
    if reconciled.rolls_back {
        more["upgrade"]["remediation"] = json!({"retries": 1});
    }
    if reconciled.corrects_drift {
        more["driftDetection"] = json!({"mode": "enabled"});
    }
    if !own.splits_crds {
        return flux.release(release, &chart.folder, values, &more).await;
    }
    let split = KueueChart::of(lab, from, release).await?;
    match own.has_crds_in_git {
        true => flux.write_crds(split.crds()?, false),
        false => lab.objects.apply_crds(&split.crds()?).await?,
    }
    if reconciled.has_post_renderers {
        more["postRenderers"] = without_crds();
    }
    // With no post-renderer, the user's chart is one that has no CRDs.
    let chart = if reconciled.has_post_renderers { chart } else { split };
    flux.release(release, &chart.folder, values, &more).await
}

/// Publishes each release that a script may commit, and returns the variables by which it does.
pub(super) async fn open(lab: &Lab, home: &Path) -> Result<Vec<(String, PathBuf)>> {
    if !commits::publish(lab).await? {
        return Ok(Vec::new());
    }
    let hook = home.join("commit");
    fs::write(&hook, HOOK)?;
    make_executable(&hook)?;
    Ok(vec![("KUEUE_COMMIT".into(), hook), ("KUEUE_COMMITS".into(), home.into())])
}

/// Makes each commit that is asked for. It ends only if it cannot.
pub(super) async fn serve(lab: &Lab, home: &Path) -> Result<()> {
    let (asked, mut pace) = (home.join("commit.asked"), interval(PACE));
    loop {
        pace.tick().await;
        if let Ok(text) = fs::read_to_string(&asked) {
            commits::commit(lab, &text).await?;
            fs::remove_file(&asked)?;
        }
    }
}
