//! The one boundary between a scenario and its provider: give me a cluster.

mod limit;
mod provider;
mod slots;
mod supervised;
mod supervisor;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
pub use limit::{cluster_limit, embedded_limit};
pub(crate) use provider::variable;
pub use provider::{ExistingCluster, KindCluster, Provider};
pub(crate) use supervised::{Order, Request, Socket, Supervised, next_request};
pub use supervised::{kept, remove_abandoned, stop};
pub(crate) use supervisor::supervise;

use crate::{
    Settings,
    api::{Access, Api},
    embedded,
    existing::{self, Borrowed},
    images, kind, process,
    recorder::{EtcdAddress, Source},
    store::{Build, Store, Tools},
};
pub use crate::{embedded::try_sandbox, kind::docker};

/// A cluster that runs the images of a run's subjects. One of our own goes when it is dropped.
pub(crate) enum Cluster {
    Embedded(Supervised),
    Kind(Supervised),
    Existing(Box<Borrowed>),
}

impl Provider {
    /// Fails at once, before anything is downloaded, if this provider cannot give a cluster.
    #[doc(hidden)]
    pub async fn check(&self, settings: &Settings) -> Result<()> {
        match self {
            Self::Embedded => Ok(()),
            Self::Kind(wanted) => kind::Plan::checked(wanted, settings).await.map(drop),
            Self::Existing(wanted) => existing::check(wanted).await,
        }
    }
}

impl Cluster {
    /// The builds may get other image names.
    pub(crate) async fn start(
        provider: &Provider,
        (store, tools): (&Store, Tools),
        builds: &mut [Build],
        settings: &Settings,
        logs: &Path,
    ) -> Result<Self> {
        crate::private::create_folder(logs)?;
        let images = images::of(builds, settings.defect)?;
        let mut order = Order { tools, images: images.clone(), logs: logs.into(), kind: None };
        match provider {
            Provider::Embedded => {
                try_sandbox(&order.tools).await?;
                let cluster = Supervised::start(store, order).await?;
                images::prepare(builds, cluster.folder())?;
                Ok(Self::Embedded(cluster))
            }
            Provider::Kind(wanted) => {
                order.kind = Some(kind::Plan::checked(wanted, settings).await?);
                let cluster = Supervised::start(store, order).await?;
                tracing::info!("load the images");
                let built = images::build_all(builds, images, cluster.folder()).await?;
                images::write_archive(&built, &cluster.folder().join(kind::IMAGES))?;
                cluster.ask(Request::LoadImages).await?;
                Ok(Self::Kind(cluster))
            }
            Provider::Existing(wanted) => {
                let borrowed = Borrowed::take(wanted, store, builds, images, settings).await?;
                Ok(Self::Existing(borrowed.into()))
            }
        }
    }

    fn own(&self) -> Option<&Supervised> {
        match self {
            Self::Embedded(own) | Self::Kind(own) => Some(own),
            Self::Existing(_) => None,
        }
    }

    /// Private to the user, and removed with the cluster.
    pub(crate) fn folder(&self) -> &Path {
        match self {
            Self::Embedded(own) | Self::Kind(own) => own.folder(),
            Self::Existing(borrowed) => borrowed.folder.path(),
        }
    }

    pub(crate) fn access(&self) -> Access {
        match self {
            Self::Embedded(own) | Self::Kind(own) => own.access(),
            Self::Existing(borrowed) => borrowed.access.clone(),
        }
    }

    pub(crate) async fn connect(&self) -> Result<Api> {
        match self {
            Self::Existing(borrowed) => Ok(borrowed.api.clone()),
            _ => Api::connect(&self.access()).await,
        }
    }

    /// That of a cluster which is not ours is out of reach.
    pub(crate) fn etcd(&self) -> Result<Option<EtcdAddress>> {
        Ok(match self {
            Self::Embedded(own) => {
                Some(EtcdAddress::Socket(Socket::new(own.folder(), embedded::ETCD_SOCKET)?))
            }
            Self::Kind(own) => Some(kind::etcd_address(own.folder())?),
            Self::Existing(_) => None,
        })
    }

    pub(crate) fn source(&self) -> Result<Source> {
        let processes = match self {
            Self::Embedded(own) => own.process().into_iter().collect(),
            Self::Kind(own) => kind::processes(own.folder())?,
            Self::Existing(_) => Vec::new(),
        };
        Ok(Source { etcd: self.etcd()?, access: self.access(), processes })
    }

    pub(crate) fn owns_control_plane(&self) -> bool {
        self.own().is_some()
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<()> {
        match self.own() {
            Some(own) => own.ask(request).await,
            None => bail!("it stops the control plane, which the existing provider cannot do"),
        }
    }

    /// Whether job pods are containers, which need leave to read their own controls.
    pub(crate) fn has_kubelets(&self) -> bool {
        !matches!(self, Self::Embedded(_))
    }

    /// The names under which the nodes know the images of jobs, where those are other names.
    pub(crate) fn renamed_images(&self) -> Option<&BTreeMap<String, String>> {
        match self {
            Self::Existing(borrowed) => Some(&borrowed.renamed),
            _ => None,
        }
    }

    /// Makes sure that a namespace which a scenario is about to make holds nothing of others.
    pub(crate) async fn clear_namespace(&self, wanted: &serde_json::Value) -> Result<()> {
        match self {
            Self::Existing(borrowed) => borrowed.clear_namespace(wanted).await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn pod_log_tail(&self, api: &Api, namespace: &str, name: &str) -> String {
        match self {
            Self::Embedded(own) => {
                process::log_tail(&embedded::pod_log(&own.logs, namespace, name))
            }
            _ => match api.last_log(namespace, name).await {
                Ok(log) => process::last_lines(&log),
                Err(error) => format!("(cannot read it: {error:#})"),
            },
        }
    }

    /// Why the cluster is gone, if it is.
    pub(crate) fn obituary(&self) -> Option<String> {
        self.own()?.obituary()
    }

    /// Saves the logs that are not in the run folder yet.
    pub(crate) async fn export_logs(&self, logs: &Path) -> Result<()> {
        match self {
            Self::Embedded(_) => Ok(()),
            Self::Kind(own) => own.ask(Request::ExportLogs).await,
            Self::Existing(borrowed) => borrowed.export_logs(logs).await,
        }
    }

    /// Leaves the cluster as it is, and returns the kubeconfig of one that is ours.
    pub(crate) fn keep(self) -> Result<Option<PathBuf>> {
        match self {
            Self::Embedded(own) | Self::Kind(own) => own.keep().map(Some),
            Self::Existing(_) => Ok(None),
        }
    }

    /// Takes the cluster down, or takes out of it what the run has put in.
    pub(crate) async fn leave(self) -> Result<()> {
        match self {
            Self::Existing(borrowed) => borrowed.give_back().await,
            _ => Ok(()),
        }
    }
}
