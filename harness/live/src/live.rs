//! The connection to a cluster of the user's.

use std::path::PathBuf;

use anyhow::{Context, Result};
use queueproof_api::{Access, Api, Kind};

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
        let system = api.get(&Kind::core("Namespace"), "", "kube-system").await;
        let system =
            system.with_context(|| format!("cannot read the cluster of context {context:?}"))?;
        Ok(Self { identity: system["metadata"]["uid"].to_string(), api, access })
    }
}
