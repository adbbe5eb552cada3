//! What a scenario needs of its cluster, whichever provider gave it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use queueproof_api::{Access, Api};
use queueproof_host::process;
use queueproof_recorder::Source;
use serde_json::Value;

use crate::protocol::Request;

/// A cluster that runs the images of a run's subjects. One of our own goes when it is dropped.
#[async_trait(?Send)]
pub trait Cluster {
    /// Private to the user, and removed with the cluster.
    fn folder(&self) -> &Path;

    fn access(&self) -> Access;

    async fn connect(&self) -> Result<Api> {
        Api::connect(&self.access()).await
    }

    /// How it is recorded.
    fn source(&self) -> Result<Source>;

    fn owns_control_plane(&self) -> bool {
        true
    }

    async fn ask(&self, _: Request) -> Result<()> {
        bail!("it stops the control plane, which the existing provider cannot do")
    }

    /// Gives a subject's image each other name under which a pod asks for it.
    async fn tag_images(&self) -> Result<()> {
        Ok(())
    }

    /// Whether job pods are containers, which need a role to read their own controls.
    fn has_kubelets(&self) -> bool {
        true
    }

    /// The names under which the nodes know the images of jobs, where those are other names.
    fn renamed_images(&self) -> Option<&BTreeMap<String, String>> {
        None
    }

    /// Makes sure that a namespace which a scenario is about to make holds nothing of others.
    async fn clear_namespace(&self, _: &Value) -> Result<()> {
        Ok(())
    }

    async fn pod_log_tail(&self, api: &Api, namespace: &str, name: &str) -> String {
        log_tail_from_api(api, namespace, name).await
    }

    /// Why the cluster is gone, if it is.
    fn exit_reason(&self) -> Option<String> {
        None
    }

    /// Saves the logs that are not in the run folder yet.
    async fn export_logs(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    /// Leaves the cluster as it is, and returns the kubeconfig of one that is ours.
    fn keep(self: Box<Self>) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    /// Takes the cluster down, or takes out of it what the run has put in.
    async fn leave(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub(crate) async fn log_tail_from_api(api: &Api, namespace: &str, name: &str) -> String {
    match api.last_log(namespace, name).await {
        Ok(log) => process::last_lines(&log),
        Err(error) => format!("(cannot read it: {error:#})"),
    }
}
