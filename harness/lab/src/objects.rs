//! What a user does to single objects, which are named as in reports: `ClusterQueue/main`, or
//! `LocalQueue/team/main`.

use anyhow::{Context, Result, bail, ensure};
use queueproof_judge::{
    history::Intent,
    object::{Object, crd_name, put, take},
};
use serde_json::{Value, json};

use crate::{
    Lab,
    api::{Kind, kueue_kinds},
    wait,
};

impl Lab {
    /// The least that names an object: Kueue's at the version that is stored, or a core one.
    async fn manifest_of(&self, name: &str) -> Result<Value> {
        let (kind, namespace, name) = match name.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, "", name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => bail!("{name:?} is neither Kind/name nor Kind/namespace/name"),
        };
        let kind = match crd_name(kind) {
            Some(_) => {
                self.api.stored_kind(kind).await?.with_context(|| format!("{kind} has no CRD"))?
            }
            None => Kind::core(kind),
        };
        Ok(
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"namespace": namespace, "name": name}}),
        )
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
        self.intend(Intent::Adds(object.id())).await?;
        self.create_all(&[object]).await
    }

    /// Asks once, with no wait, whether the API server would take an object. It stores nothing.
    pub async fn propose(&self, name: &str, fields: Value) -> Result<()> {
        let mut object = self.manifest_of(name).await?;
        json_patch::merge(&mut object, &fields);
        self.api.dry_run(&object).await
    }

    /// Merges a patch into an object. Its `status` is written in place of the controller that owns it.
    pub async fn edit(&self, name: &str, mut patch: Value) -> Result<()> {
        let (object, status) = (self.manifest_of(name).await?, take(&mut patch, "status"));
        self.until(&format!("{name} to be edited"), async || {
            self.api.get(&Kind::of(&object), object.namespace(), object.name()).await?;
            self.api.merge(&object, patch.clone()).await?;
            match &status {
                Some(status) => self.api.merge_status(&object, status.clone()).await,
                None => Ok(()),
            }
        })
        .await
    }

    /// Deletes an object, and does not wait for its finalizers.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let object = self.manifest_of(name).await?;
        self.intend(Intent::Deletes(object.id())).await?;
        self.api.delete_with(&object, json!({})).await
    }

    /// Deletes an object past its finalizers, and waits until it is gone. If the last checkpoint
    /// had it, it must be back by the next.
    pub async fn lose(&self, name: &str) -> Result<()> {
        let object = self.manifest_of(name).await?;
        self.intend(Intent::Replaces(object.id())).await?;
        self.api.delete_with(&object, json!({})).await?;
        self.until_stripped(&object).await
    }

    pub(crate) async fn until_stripped(&self, object: &Value) -> Result<()> {
        self.until(&format!("{} to go", object.id()), async || {
            self.api.merge(object, json!({"metadata": {"finalizers": null}})).await?;
            let found = self.api.find(&Kind::of(object), object.namespace(), object.name()).await?;
            ensure!(found.is_none(), "it is terminating");
            Ok(())
        })
        .await
    }

    /// Leaves a cluster whose Kueue is uninstalled as if it had never had one: with no object and
    /// no CRD. Only the LocalQueues and Workloads are meant to stay away.
    pub async fn erase_kueue(&self) -> Result<()> {
        self.step("delete every queue object and CRD").await?;
        for kind in kueue_kinds() {
            for object in self.api.list_stored(kind).await? {
                let id = object.id();
                self.intend(if id.namespace.is_empty() {
                    Intent::Replaces(id)
                } else {
                    Intent::Deletes(id)
                })
                .await?;
                self.api.delete(&object).await?;
                self.until_stripped(&object).await?;
            }
            let crd = self.api.crd_of(kind).await?.context("a CRD is gone")?;
            self.api.delete(&crd).await?;
        }
        self.until("the CRDs to go", async || {
            for kind in kueue_kinds() {
                ensure!(self.api.crd_of(kind).await?.is_none(), "that of {kind} is still there");
            }
            Ok(())
        })
        .await
    }

    /// Waits until no controller has the excuse of not having seen the last change to the queues.
    pub async fn outlast_stale_views(&self) -> Result<()> {
        wait::until("the last change to be old", self.bound + self.stale_view, async || {
            ensure!(!self.recorder.may_be_stale().await?, "a controller may not have seen it");
            Ok(())
        })
        .await
    }
}
