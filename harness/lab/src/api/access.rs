//! Which cluster to speak to, and as whom.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::Api;
use crate::{BadInput, tripwire::Tripwire};

/// The file in the folder of a cluster of our own.
pub(crate) const KUBECONFIG: &str = "kubeconfig";

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) kubeconfig: PathBuf,
    /// A user's file has one. One of our own has only its current context.
    pub(crate) context: Option<String>,
}

impl Access {
    pub(crate) fn own(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig, context: None }
    }
}

impl Api {
    /// Reads this kubeconfig and no other.
    pub(crate) async fn connect(Access { kubeconfig, context }: &Access) -> Result<Self> {
        let bad = |cause: String| BadInput(format!("{}: {cause}", kubeconfig.display()));
        // The parser's own message quotes the file, which holds credentials.
        let file =
            Kubeconfig::read_from(kubeconfig).map_err(|_| match std::fs::read(kubeconfig) {
                Ok(_) => bad("not a valid kubeconfig".into()),
                Err(error) => bad(error.to_string()),
            })?;
        let known = Vec::from_iter(file.contexts.iter().map(|it| it.name.as_str()));
        if let Some(context) = context.as_ref().filter(|it| !known.contains(&it.as_str())) {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(bad(format!("there is no context {context:?}; it has {known}")).into());
        }
        let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
        let config = Config::from_custom_kubeconfig(file, &options).await;
        Self::with(config.map_err(|error| bad(error.to_string()))?)
    }

    /// As the service account of the pod that this program runs in.
    pub(crate) fn inside_pod() -> Result<Self> {
        Self::with(Config::incluster()?)
    }

    fn with(mut config: Config) -> Result<Self> {
        crate::use_ring();
        config.proxy_url = None;
        config.default_retry = false;
        Ok(Self {
            client: Client::try_from(config)?,
            tripwire: Tripwire::default(),
            labels_its_own: false,
            crds: Arc::default(),
        })
    }
}
