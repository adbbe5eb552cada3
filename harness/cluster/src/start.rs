//! Starts the cluster of a provider, and makes those of our own a [`Cluster`].

use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use queueproof_api::{Access, Api};
use queueproof_host::{private, process, socket::Socket};
use queueproof_recorder::{EtcdAddress, Source};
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

/// The builds may get other image names.
pub async fn start(
    provider: &Provider,
    (store, tools): (&Store, Tools),
    builds: &mut [Build],
    sources: &Sources,
    logs: &Path,
) -> Result<Box<dyn Cluster>> {
    private::create_folder(logs)?;
    let images = images::of(builds, sources.defect.as_deref(), &tools)?;
    let mut cluster_spec =
        ClusterSpec { tools, images: images.clone(), logs: logs.into(), kind: None };
    match provider {
        Provider::Embedded => {
            embedded::try_sandbox(&cluster_spec.tools).await?;
            let cluster = Supervised::start(store, cluster_spec).await?;
            images::prepare(builds, cluster.folder())?;
            Ok(Box::new(Embedded(cluster)))
        }
        Provider::Kind(wanted) => {
            cluster_spec.kind = Some(Plan::checked(wanted, sources).await?);
            let cluster = Supervised::start(store, cluster_spec).await?;
            tracing::info!("load the images");
            let built = images::build_all(builds, images, cluster.folder()).await?;
            write_archive(&built, &cluster.folder().join(kind::IMAGES))?;
            cluster.ask(Request::LoadImages).await?;
            Ok(Box::new(OnKind(cluster)))
        }
        Provider::Existing(wanted) => {
            Ok(Box::new(Existing::take(wanted, store, builds, images, sources).await?))
        }
    }
}

struct Embedded(Supervised);

#[async_trait(?Send)]
impl Cluster for Embedded {
    fn folder(&self) -> &Path {
        self.0.folder()
    }

    fn access(&self) -> Access {
        self.0.access()
    }

    async fn ask(&self, request: Request) -> Result<()> {
        self.0.ask(request).await
    }

    fn exit_reason(&self) -> Option<String> {
        self.0.exit_reason()
    }

    fn keep(self: Box<Self>) -> Result<Option<PathBuf>> {
        self.0.keep().map(Some)
    }

    fn source(&self) -> Result<Source> {
        let etcd = EtcdAddress::Socket(Socket::new(self.folder(), embedded::ETCD_SOCKET)?);
        Ok(Source {
            etcd: Some(etcd),
            access: self.access(),
            processes: self.0.process().into_iter().collect(),
        })
    }

    fn has_kubelets(&self) -> bool {
        false
    }

    async fn pod_log_tail(&self, _: &Api, namespace: &str, name: &str) -> String {
        process::log_tail(&embedded::pod_log(&self.0.logs, namespace, name))
    }
}

struct OnKind(Supervised);

#[async_trait(?Send)]
impl Cluster for OnKind {
    fn folder(&self) -> &Path {
        self.0.folder()
    }

    fn access(&self) -> Access {
        self.0.access()
    }

    async fn ask(&self, request: Request) -> Result<()> {
        self.0.ask(request).await
    }

    fn exit_reason(&self) -> Option<String> {
        self.0.exit_reason()
    }

    fn keep(self: Box<Self>) -> Result<Option<PathBuf>> {
        self.0.keep().map(Some)
    }

    fn source(&self) -> Result<Source> {
        let (etcd, processes) =
            (kind::etcd_address(self.folder())?, kind::processes(self.folder())?);
        Ok(Source { etcd: Some(etcd), access: self.access(), processes })
    }

    async fn tag_images(&self) -> Result<()> {
        self.ask(Request::TagImages).await
    }

    async fn export_logs(&self, _: &Path) -> Result<()> {
        self.ask(Request::ExportLogs).await
    }
}
