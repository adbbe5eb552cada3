//! Makes the commits that an upgrade asks for, under the lab's Flux or Argo CD.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use queueproof_api::manager;
use queueproof_model::{object::Object, release::Program};
use queueproof_store::Build;
use queueproof_upgrade::{Committer, objects_in};
use serde_json::json;

use crate::{argo::Argo, chart::KueueChart, flux::Flux, lab::Lab};

/// Publishes each release that may be committed, and returns whether anything reads the repository.
pub async fn publish(lab: &Lab) -> Result<bool> {
    if Flux::of(lab).is_none() && Argo::of(lab).is_none() {
        return Ok(false);
    }
    let running = manager::leader(&lab.api).await?.unwrap_or_default();
    let is_other =
        |it: &&Build| it.subject.release.program == Program::Kueue && !it.subject.runs_in(&running);
    for build in lab.releases.builds.iter().filter(is_other) {
        let chart = KueueChart::published(lab, &build.subject.wanted)?;
        lab.releases.repository.publish(&chart.folder).await?;
    }
    Ok(true)
}

impl Committer for Lab {
    fn commit(&self, file: PathBuf) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move { commit(self, &fs::read_to_string(file)?).await })
    }
}

/// `text` has Kueue's CRDs, or a merge patch of what installs it.
pub async fn commit(lab: &Lab, text: &str) -> Result<()> {
    let objects = objects_in(text).context("the commit")?;
    let (release, first) =
        (lab.releases.kueue.get(), objects.first().context("the commit is empty")?);
    if let Some(argo) = Argo::of(lab) {
        let mut patch = json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}, "spec": first["spec"]});
        if first.has("spec.source") && !first.has("spec.syncPolicy") {
            patch["spec"]["syncPolicy"] = json!({"automated": {}});
        }
        return lab.api.merge(&argo.application(release).await?, patch).await;
    }
    let flux = Flux::of(lab).context("nothing reads the repository")?;
    match first.kind() {
        "CustomResourceDefinition" => flux.write_crds(objects, true),
        _ => flux.edit_release(release, &first["spec"])?,
    }
    flux.commit().await
}
