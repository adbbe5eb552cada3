//! Which cluster to speak to, and as whom.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use queueproof_model::BadInput;

use super::{Api, client, proxy::Proxy, retry};
use crate::{retry::DEADLINE, write_hook::WriteHook};

/// The file in the folder of a cluster of our own.
pub const KUBECONFIG: &str = "kubeconfig";

#[derive(Clone)]
pub struct Access {
    pub kubeconfig: PathBuf,
    /// A user's file has one. One of our own has only its current context.
    pub context: Option<String>,
}

impl Access {
    pub fn own(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig, context: None }
    }

    /// A kubeconfig that has this context and no other, for a script that may switch between them.
    pub fn alone(&self) -> Result<String> {
        let mut file = read(&self.kubeconfig)?;
        file.current_context = self.context.clone().or(file.current_context);
        file.contexts.retain(|it| Some(&it.name) == file.current_context.as_ref());
        let context = file.contexts.first().and_then(|it| it.context.clone()).unwrap_or_default();
        file.clusters.retain(|it| it.name == context.cluster);
        file.auth_infos.retain(|it| Some(&it.name) == context.user.as_ref());
        Ok(serde_json::to_string(&file)?)
    }

    /// What kubectl would use. The context is settled now, so that it cannot change under a run.
    pub fn as_kubectl(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Self> {
        let named = || env::var_os("KUBECONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
        let kubeconfig =
            kubeconfig.or_else(named).or_else(|| Some(env::home_dir()?.join(".kube/config")));
        let kubeconfig = kubeconfig.ok_or_else(|| BadInput("give --kubeconfig".into()))?;
        let context = context.or(read(&kubeconfig)?.current_context.filter(|it| !it.is_empty()));
        let none =
            || BadInput(format!("{} has no current context; give --context", kubeconfig.display()));
        Ok(Self { context: Some(context.ok_or_else(none)?), kubeconfig })
    }
}

/// Several files may be joined by colons, as in `KUBECONFIG`.
fn read(path: &Path) -> Result<Kubeconfig, BadInput> {
    let parts = Vec::from_iter(env::split_paths(path).filter(|it| it.exists()));
    let parts = if path.exists() || parts.is_empty() { vec![path.into()] } else { parts };
    parts.iter().try_fold(Kubeconfig::default(), |merged, file| {
        // The parser's own message quotes the file, which holds credentials.
        Kubeconfig::read_from(file).and_then(|it| merged.merge(it)).map_err(|_| {
            let unread = std::fs::read(file).err();
            let cause = unread.map_or("not a valid kubeconfig".into(), |it| it.to_string());
            BadInput(format!("{}: {cause}", file.display()))
        })
    })
}

/// The configuration with no proxy, and the `proxy-url` of its cluster.
async fn configuration(
    mut file: Kubeconfig,
    context: Option<String>,
) -> Result<(Config, Option<String>), KubeconfigError> {
    let name = context.as_ref().or(file.current_context.as_ref());
    let chosen = file.contexts.iter().find(|it| Some(&it.name) == name);
    let name = chosen.and_then(|it| it.context.as_ref()).map(|it| &it.cluster);
    let cluster = file.clusters.iter_mut().find(|it| Some(&it.name) == name);
    // Without one kube reads `HTTPS_PROXY`, and fails on a bad value even where it does not apply.
    let stated = cluster.and_then(|it| it.cluster.as_mut()?.proxy_url.replace("unused".into()));
    let options = KubeConfigOptions { context, ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    config.proxy_url = None;
    if let Some(told) = config.auth_info.exec.as_mut().and_then(|it| it.cluster.as_mut()) {
        told.proxy_url.clone_from(&stated);
    }
    Ok((config, stated))
}

impl Api {
    /// Reads this kubeconfig and no other.
    pub async fn connect(Access { kubeconfig, context }: &Access) -> Result<Self> {
        let bad = |cause: String| BadInput(format!("{}: {cause}", kubeconfig.display()));
        let file = read(kubeconfig)?;
        let known = Vec::from_iter(file.contexts.iter().map(|it| it.name.as_str()));
        if let Some(context) = context.as_ref().filter(|it| !known.contains(&it.as_str())) {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(bad(format!("there is no context {context:?}; it has {known}")).into());
        }
        let loaded = configuration(file, context.clone()).await;
        let (config, proxy_url) = loaded.map_err(|error| bad(error.to_string()))?;
        if context.is_none() {
            return Self::of_own_cluster(config);
        }
        let proxy = Proxy::choose(&config.cluster_url, proxy_url, |name| env::var(name).ok())?;
        let client = retry::when_busy(client::build(config, proxy)?);
        Ok(Self::with(client, DEADLINE + retry::LONGEST_WAIT))
    }

    /// As the service account of the pod that this program runs in.
    pub fn inside_pod() -> Result<Self> {
        Self::of_own_cluster(Config::incluster()?)
    }

    /// With no proxy, and no retry that could hide an outage which a scenario has caused.
    fn of_own_cluster(mut config: Config) -> Result<Self> {
        queueproof_host::use_ring();
        config.default_retry = false;
        Ok(Self::with(Client::try_from(config)?, DEADLINE))
    }

    fn with(client: Client, deadline: Duration) -> Self {
        Self {
            client,
            deadline,
            write_hook: WriteHook::default(),
            labels_its_own: false,
            crds: Arc::default(),
            resources: Arc::default(),
        }
    }
}
