//! Starts the cluster of a provider.

use std::path::Path;

use anyhow::Result;
use queueproof_host::private;
use queueproof_store::{Build, Sources, Store, Tools, image::write_archive};

use crate::{
    cluster::Cluster,
    embedded,
    existing::{self, Existing},
    images, kind,
    kind_plan::Plan,
    protocol::{ClusterSpec, Request},
    provider::Provider,
    supervised::Supervised,
};

/// Fails at once, before anything is downloaded, if a provider cannot give a cluster.
pub async fn check(provider: &Provider, sources: &Sources) -> Result<()> {
    match provider {
        Provider::Embedded => Ok(()),
        Provider::Kind(wanted) => Plan::checked(wanted, sources).await.map(drop),
        Provider::Existing(wanted) => existing::check(wanted).await,
    }
}

/// The builds may get other image names. `is_worker` says that it joins a MultiKueue manager that runs.
pub async fn start(
    provider: &Provider,
    (store, tools): (&Store, Tools),
    builds: &mut [Build],
    sources: &Sources,
    (logs, is_worker): (&Path, bool),
) -> Result<Box<dyn Cluster>> {
    private::create_folder(logs)?;
    let images = images::of(builds, sources.defect.as_deref(), &tools)?;
    let mut cluster_spec =
        ClusterSpec { tools, images: images.clone(), logs: logs.into(), kind: None, is_worker };
    match provider {
        Provider::Embedded => {
            embedded::try_sandbox(&cluster_spec.tools).await?;
            let cluster = Supervised::start(store, cluster_spec).await?;
            images::prepare(builds, cluster.folder())?;
            Ok(Box::new(cluster))
        }
        Provider::Kind(wanted) => {
            cluster_spec.kind = Some(Plan::checked(wanted, sources).await?);
            let cluster = Supervised::start(store, cluster_spec).await?;
            tracing::info!("load the images");
            let built = images::build_all(builds, images, cluster.folder()).await?;
            write_archive(&built, &cluster.folder().join(kind::IMAGES))?;
            cluster.ask(Request::LoadImages).await?;
            Ok(Box::new(cluster))
        }
        Provider::Existing(wanted) => {
            Ok(Box::new(Existing::take(wanted, store, builds, images, sources).await?))
        }
    }
}
