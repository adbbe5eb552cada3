//! The connection to a cluster of the user's.

use std::path::PathBuf;

use anyhow::{Context, Result};
use queueproof_api::{Access, Api, Kind};
use queueproof_model::object::Object;

/// A cluster that is in use.
pub struct Live {
    pub(super) api: Api,
    pub(super) access: Access,
    /// The same for as long as the cluster lives.
    pub(super) identity: String,
}

impl Live {
    /// What is not given is chosen as kubectl would.
    pub async fn connect(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Self> {
        let access = Access::as_kubectl(kubeconfig, context)?;
        let (api, context) =
            (Api::connect(&access).await?, access.context.clone().unwrap_or_default());
        tracing::info!("reading the cluster of context {context:?}");
        Self::of(api, access)
            .await
            .with_context(|| format!("cannot read the cluster of context {context:?}"))
    }

    pub async fn of(api: Api, access: Access) -> Result<Self> {
        let system = api.get(&Kind::core("Namespace"), "", "kube-system").await?;
        Ok(Self { identity: system["metadata"]["uid"].to_string(), api, access })
    }

    /// The UID of the namespace `default`, by which a plan knows its cluster.
    pub async fn cluster(&self) -> Result<String> {
        Ok(self.api.get(&Kind::core("Namespace"), "", "default").await?.uid().into())
    }
}
