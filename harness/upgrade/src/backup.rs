//! A copy of Kueue on the user's disk, for the day that the cluster itself is lost.

use std::path::PathBuf;

use anyhow::{Context, Result};
use queueproof_host::private;
use queueproof_model::{
    convert::LAST_APPLIED,
    object::{GROUP, Object, kueue_kinds, take},
};
use serde_json::{Value, json};

use crate::{
    prepared::Prepared,
    run::{Manager, Run},
};

const SET_BY_THE_SERVER: [&str; 5] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

pub(crate) async fn write(run: &Run<'_>, manager: &Manager, release: &Prepared) -> Result<PathBuf> {
    let (mut queues, mut workloads, parent) = (Vec::new(), Vec::new(), &run.options.backup);
    for kind in kueue_kinds() {
        let objects = run.cluster.list(kind).await?;
        match kind {
            "Workload" => workloads = objects,
            _ => queues.extend(objects.iter().filter(|it| !it.is_terminating()).map(as_manifest)),
        }
    }
    let list = |items: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": items});
    let files = [
        ("crds.json", list(&release.crds)),
        ("queues.json", list(&queues)),
        ("workloads.json", list(&workloads)),
        ("manager.json", list(&[manager.deployment.clone(), manager.config_map.clone()])),
        ("values.json", release.values.clone()),
    ];
    let write = || {
        let folder = tempfile::Builder::new().prefix("kueue-backup-").tempdir_in(parent)?;
        private::create_folder(folder.path())?;
        for (name, content) in files.iter().filter(|it| !it.1.is_null()) {
            private::write(&folder.path().join(name), content.to_string())?;
        }
        std::io::Result::Ok(folder.keep())
    };
    write().with_context(|| format!("cannot write a backup in {}", parent.display()))
}

/// An object as it can be created again: without what the server and Kueue set, and without the
/// owners that would then have other UIDs, for whose sake it would be collected at once.
pub fn as_manifest(object: &Value) -> Value {
    let mut manifest = object.clone();
    for set in SET_BY_THE_SERVER.into_iter().chain(["ownerReferences"]) {
        take(&mut manifest["metadata"], set);
    }
    take(&mut manifest, "status");
    if let Some(Value::Object(annotations)) = manifest.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    take(&mut manifest, "metadata.finalizers");
    let mut finalizers = object.list("metadata.finalizers").to_vec();
    finalizers.retain(|it| !it.as_str().is_some_and(|it| it.starts_with(GROUP)));
    if !finalizers.is_empty() {
        manifest["metadata"]["finalizers"] = finalizers.into();
    }
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_has_only_what_its_users_wrote() {
        let metadata = json!({"name": "a", "annotations": {"note": "c"}, "finalizers": ["example.com/billing"]});
        let written = json!({"kind": "Cohort", "metadata": metadata, "spec": {"parentName": "d"}});
        let mut live = written.clone();
        let metadata = json!({
            "uid": "e", "resourceVersion": "1", "annotations": {LAST_APPLIED: "{}"}, "ownerReferences": [{"uid": "f"}],
            "finalizers": ["kueue.x-k8s.io/resource-in-use", "example.com/billing"],
        });
        json_patch::merge(&mut live, &json!({"metadata": metadata, "status": {"fairSharing": {}}}));
        assert_eq!(as_manifest(&live), written);
    }
}
