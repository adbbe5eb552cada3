//! `backup` and `export-queues`, and the files that the phases leave for each other.

use std::{fs, io::Write};

use anyhow::{Context, Result};
use queueproof_judge::{
    object::{Object, pick},
    yaml,
};
use serde_json::{Value, json};

use super::Migration;
use crate::{api::kueue_kinds, platform::PLATFORM};

pub(super) const OBJECTS: &str = "objects.json";
const EXPORT: &str = "kueue-queues.yaml";

impl Migration<'_> {
    pub(super) async fn back_up(&self) -> Result<()> {
        let api = &self.lab.api;
        let crds =
            futures::future::try_join_all(kueue_kinds().map(|kind| api.crd_of(kind))).await?;
        self.save_once("crds.json", &json!(crds)).await?;
        self.save_once("values.json", &self.lab.helm.own_values(PLATFORM).await?).await?;
        self.save_once(OBJECTS, &json!(api.list_kinds(kueue_kinds()).await?)).await
    }

    pub(super) async fn export_queues(&self) -> Result<()> {
        let cluster_scoped =
            kueue_kinds().filter(|kind| !["LocalQueue", "Workload"].contains(kind));
        let mut text = String::new();
        for object in self.lab.api.list_kinds(cluster_scoped).await? {
            text += &format!("---\n{}", yaml::print(&as_manifest(&object))?);
        }
        self.save(EXPORT, &text).await
    }

    /// Applies the manifests that `export-queues` wrote.
    pub async fn import_queues(&self) -> Result<()> {
        self.lab.step("apply the exported queues").await?;
        let text =
            fs::read_to_string(self.backup.join(EXPORT)).context("export-queues has not run")?;
        self.lab.create_all(&yaml::parse_all(&text)?).await
    }

    /// A phase that runs again must not replace a good copy with one of a half-migrated cluster.
    pub(super) async fn save_once(&self, name: &str, content: &Value) -> Result<()> {
        if self.is_saved(name) { Ok(()) } else { self.save(name, &content.to_string()).await }
    }

    async fn save(&self, name: &str, content: &str) -> Result<()> {
        let write = async {
            let mut file = tempfile::NamedTempFile::new_in(&self.backup)?;
            file.write_all(content.as_bytes())?;
            Ok(file.persist(self.backup.join(name)).map(drop)?)
        };
        self.lab.api.tripwire.write(&format!("saving {name}"), write).await
    }

    pub(super) fn is_saved(&self, name: &str) -> bool {
        self.backup.join(name).exists()
    }

    pub(super) fn saved(&self, name: &str) -> Result<Vec<Value>> {
        let bytes = fs::read(self.backup.join(name))
            .with_context(|| format!("no earlier phase has saved {name}"))?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// An object without what the server and the controllers set.
pub(super) fn as_manifest(object: &Value) -> Value {
    let own = [
        "metadata.name",
        "metadata.labels",
        "metadata.annotations",
        "spec",
        "value",
        "description",
    ];
    let mut manifest = pick(object, &own);
    (manifest["apiVersion"], manifest["kind"]) =
        (json!(object.text("apiVersion")), json!(object.kind()));
    if let Some(Value::Object(annotations)) = manifest.pointer_mut("/metadata/annotations") {
        // It describes the object at its old version.
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_has_only_what_the_user_wrote() {
        let written = json!({
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Cohort",
            "metadata": {"name": "a", "labels": {"team": "b"}, "annotations": {"note": "c"}},
            "spec": {"parentName": "d"},
        });
        let mut live = written.clone();
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
        let metadata = json!({"uid": "e", "resourceVersion": "1", "finalizers": ["f"], "annotations": annotations});
        json_patch::merge(&mut live, &json!({"metadata": metadata, "status": {"fairSharing": {}}}));
        assert_eq!(as_manifest(&live), written);
    }
}
