//! Ends the histories of a scenario, and lets its clusters go.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use queueproof_cluster::Cluster;
use queueproof_host::private;
use queueproof_judge::{Verdict, run_folder::read_manifest};
use queueproof_model::{
    history::{Event, Record},
    manifest::{HISTORY, MANIFEST, Manifest, WORKERS},
    masking::Masker,
};
use queueproof_recorder::save_manifest;

use crate::Lab;

/// Each with the folder of its history.
type Clusters = Vec<(Box<dyn Cluster>, PathBuf)>;

/// The clusters go on until they are released, so that none sees another go.
pub(crate) async fn finish(mut lab: Lab, mut story: Result<()>, folder: &Path) -> Result<Clusters> {
    if story.is_ok() && lab.fleet.is_some() {
        story = lab.settle().await;
    }
    let of_worker =
        || story.as_ref().map(drop).map_err(|_| anyhow!("it has stopped on the manager"));
    let workers = std::mem::take(&mut lab.workers).into_iter();
    let workers =
        Vec::from_iter(workers.map(|it| (it.lab, of_worker(), folder.join(WORKERS).join(it.name))));
    let mut clusters = Vec::new();
    for (lab, story, folder) in [(lab, story, folder.into())].into_iter().chain(workers) {
        let session = lab.into_session();
        let masker = session.masker.clone();
        let (cluster, exit_reason) = session.finish(story).await;
        if let Some(exit_reason) = exit_reason {
            let mut manifest = read_manifest(&folder.join(MANIFEST))?;
            manifest.remarks.push(masker.text(&exit_reason));
            save_manifest(&manifest, &folder)?;
        }
        clusters.push((cluster, folder));
    }
    Ok(clusters)
}

pub(crate) async fn release_all(clusters: Clusters, outcome: Verdict, keep: bool) -> Result<()> {
    for (cluster, folder) in clusters.into_iter().filter(|it| it.0.exit_reason().is_none()) {
        release_cluster(cluster, outcome, keep, &folder.join("logs")).await?;
    }
    Ok(())
}

/// The verdict stands, whatever goes wrong here.
async fn release_cluster(
    cluster: Box<dyn Cluster>,
    outcome: Verdict,
    keep: bool,
    logs: &Path,
) -> Result<()> {
    if outcome != Verdict::Pass
        && let Err(error) = cluster.export_logs(logs).await
    {
        tracing::warn!("not all logs could be saved: {error:#}");
    }
    if !keep {
        if let Err(error) = cluster.leave().await {
            tracing::warn!("the cluster still holds some of what the run made: {error:#}");
        }
    } else if let Some(file) = cluster.keep()? {
        let file = file.display();
        tracing::warn!("the cluster is kept until `queueproof clean --kept`: KUBECONFIG={file}");
    }
    Ok(())
}

pub(crate) fn seal_logs(folder: &Path, manifest: &Manifest, masker: &Masker) -> Result<()> {
    let workers = manifest.workers.iter().map(|it| folder.join(WORKERS).join(it));
    for folder in workers.chain([folder.into()]) {
        private::seal_logs(&folder.join("logs"), masker)?;
    }
    Ok(())
}

pub(crate) fn write_aborted_history(folder: &Path, why: String) -> Result<()> {
    let mut history = String::new();
    for (seq, event) in (0..).zip([Event::Aborted(why), Event::End]) {
        history += &(serde_json::to_string(&Record { seq, ms: 0, rev: 0, event })? + "\n");
    }
    Ok(private::write(&folder.join(HISTORY), history)?)
}
