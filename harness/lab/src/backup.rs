//! The files that the steps of an upgrade leave for each other.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use queueproof_api::Api;
use queueproof_model::object::{Object, pick};
use serde_json::{Value, json};

use crate::session::Session;

/// It holds objects unmasked, so it is not in the run folder.
pub(crate) struct Backup {
    folder: PathBuf,
    api: Api,
}

impl Backup {
    pub(crate) fn new(session: &Session) -> Result<Self> {
        Ok(Self { folder: session.scratch_folder()?, api: session.api.clone() })
    }

    /// A phase that runs again must not replace a good copy with one of a half-migrated cluster.
    pub(crate) async fn save_once(&self, name: &str, content: &Value) -> Result<()> {
        if self.is_saved(name) { Ok(()) } else { self.save(name, &content.to_string()).await }
    }

    pub(crate) async fn save(&self, name: &str, content: &str) -> Result<()> {
        let write = async {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(content.as_bytes())?;
            Ok(file.persist(self.folder.join(name)).map(drop)?)
        };
        self.api.write_hook.write(&format!("saving {name}"), write).await
    }

    pub(crate) fn is_saved(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    pub(crate) fn text(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.folder.join(name))
            .with_context(|| format!("no earlier phase has saved {name}"))
    }

    pub(crate) fn saved(&self, name: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.text(name)?)?)
    }
}

/// An object without what the server and the controllers set.
pub(crate) fn as_manifest(object: &Value) -> Value {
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
