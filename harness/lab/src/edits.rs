//! Makes, edits and deletes objects for a story. They are named as in reports: `ClusterQueue/main`,
//! or `LocalQueue/team/main`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use queueproof_api::Kind;
use queueproof_model::{
    history::Intent,
    object::{GROUP, Object, crd_name, kueue_kinds, put, take},
    yaml,
};
use serde_json::{Value, json};

use crate::{lab::Lab, objects::from_alpha};

const ALPHA: &str = "v1alpha1";

impl Lab {
    /// The least that names an object: Kueue's at the version that is stored, or a core one.
    async fn manifest_of(&self, name: &str) -> Result<Value> {
        let (kind, namespace, name) = match name.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, "", name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => bail!("{name:?} is neither Kind/name nor Kind/namespace/name"),
        };
        if crd_name(kind).is_none() {
            return Ok(Kind::core(kind).named(namespace, name));
        }
        let stored = self.api.stored_kind(kind).await?;
        Ok(stored.with_context(|| format!("{kind} has no CRD"))?.named(namespace, name))
    }

    /// Creates an object with these fields. A ClusterQueue names its Cohort in `spec.cohortName` on
    /// every release.
    pub async fn create(&self, name: &str, fields: Value) -> Result<()> {
        let mut object = self.manifest_of(name).await?;
        json_patch::merge(&mut object, &fields);
        if object.version() == "v1beta1"
            && let Some(cohort) = take(&mut object, "spec.cohortName")
        {
            put(&mut object, "spec.cohort", cohort);
        }
        self.session.intend(Intent::Adds(object.id())).await?;
        self.objects.create_all(&[object]).await
    }

    /// Asks once, with no wait, whether the API server would take an object. It stores nothing.
    pub async fn propose(&self, name: &str, fields: Value) -> Result<()> {
        let mut object = self.manifest_of(name).await?;
        json_patch::merge(&mut object, &fields);
        self.api.dry_run(&object).await.map(drop)
    }

    /// Merges a patch into an object. Its `status` is written in place of the controller that owns it.
    pub async fn edit(&self, name: &str, mut patch: Value) -> Result<()> {
        let (object, status) = (self.manifest_of(name).await?, take(&mut patch, "status"));
        let edit = async || {
            self.api.get_again(&object).await?;
            self.api.merge(&object, patch.clone()).await?;
            let Some(status) = &status else { return Ok(()) };
            self.api.merge_status(&object, status.clone()).await
        };
        self.session.until(&format!("{name} to be edited"), edit).await
    }

    /// Deletes an object, and does not wait for its finalizers.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let object = self.manifest_of(name).await?;
        self.session.intend(Intent::Deletes(object.id())).await?;
        self.api.delete_with(&object, json!({})).await
    }

    /// Deletes an object past its finalizers, and waits until it is gone. If the last checkpoint
    /// had it, it must be back by the next.
    pub async fn lose(&self, name: &str) -> Result<()> {
        let object = self.manifest_of(name).await?;
        self.session.intend(Intent::Replaces(object.id())).await?;
        self.api.delete_with(&object, json!({})).await?;
        self.objects.until_stripped(&object).await
    }

    /// Leaves a cluster whose Kueue is uninstalled as if it had never had one: with no object and
    /// no CRD. Only the LocalQueues and Workloads are meant to stay away.
    pub async fn erase_kueue(&self) -> Result<()> {
        self.step("delete every queue object and CRD").await?;
        for kind in kueue_kinds() {
            for object in self.api.list_stored(kind).await? {
                let intent =
                    if object.namespace().is_empty() { Intent::Replaces } else { Intent::Deletes };
                self.session.intend(intent(object.id())).await?;
                self.api.delete(&object).await?;
                self.objects.until_stripped(&object).await?;
            }
            let crd = self.api.crd_of(kind).await?.context("a CRD is gone")?;
            self.api.delete(&crd).await?;
        }
        let are_gone = async || {
            for kind in kueue_kinds() {
                ensure!(self.api.crd_of(kind).await?.is_none(), "that of {kind} is still there");
            }
            Ok(())
        };
        self.session.until("the CRDs to go", are_gone).await
    }

    /// Creates the items of a YAML `List`, each kind after those that it can refer to. An item's
    /// `status` is written too, in place of the controller that would own it. Alpha Cohorts and
    /// Topologies are converted where the release no longer has them.
    pub async fn seed(&self, list: &str) -> Result<()> {
        let mut objects = yaml::parse::<Value>(list)?.list("items").to_vec();
        let cohorts = self.api.stored_kind("Cohort").await?;
        let version = cohorts.as_ref().and_then(|it| it.api_version.rsplit('/').next());
        if let Some(version) = version.filter(|it| *it != ALPHA) {
            for object in objects.iter_mut().filter(|it| it.version() == ALPHA) {
                *object = from_alpha(object.take(), version);
            }
        }
        ensure!(!objects.is_empty(), "the seed has no items");
        let queue_objects = objects.iter().filter(|it| it.text("apiVersion").starts_with(GROUP));
        self.step(&format!("seed {} queue objects", queue_objects.count())).await?;
        self.objects.create_all(&objects).await?;
        self.until_queues_have_a_status().await
    }

    /// Listing thousands takes the server from the manager, so one that lags is asked for first.
    async fn until_queues_have_a_status(&self) -> Result<()> {
        let lags = |queue: &Value| queue.condition("Active").is_none();
        let mut laggard: Option<Value> = None;
        let none_lags = async || {
            if let Some(it) = laggard.take() {
                laggard = self.api.find_again(&it).await?.filter(lags);
            }
            if laggard.is_none() {
                let queues = self.api.list_kinds(["ClusterQueue", "LocalQueue"]).await?;
                laggard = queues.into_iter().rfind(lags);
            }
            laggard.as_ref().map_or(Ok(()), |it| Err(anyhow!("{} has no status", it.id())))
        };
        self.session.until("the queues to be active", none_lags).await
    }
}
