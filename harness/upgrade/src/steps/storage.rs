//! Stores Kueue's objects in another version, and moves their managedFields with them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use queueproof_api::now;
use queueproof_model::{
    convert::{RENAMED, TOUCHED},
    object::{Object, put, take},
};
use serde_json::{Value, json};

use super::crds::{self, api_version};
use crate::cluster::Client;

const ENTRIES: &str = "metadata.managedFields";
const MOST_PASSES: usize = 10;

/// The metadata of a kind's objects, which is all that it takes to store them again.
pub async fn metadata(cluster: &Client<'_>, kind: &str) -> Result<Vec<Value>> {
    let list = async || match cluster.api.stored_kind(kind).await? {
        Some(kind) => cluster.api.metadata(&kind, |_| true).await,
        None => Ok(Vec::new()),
    };
    cluster.retry(&format!("list kind {kind}"), list).await
}

/// Whether etcd may hold objects of a kind in another version than this.
pub(crate) async fn is_mixed(cluster: &Client<'_>, kind: &str, version: &str) -> Result<bool> {
    Ok(crds::stored(&*crds::live(cluster, kind).await?) != [version])
}

/// Stores every object of a kind in the version that its CRD now stores, and then says so in that.
pub async fn migrate(cluster: &Client<'_>, kind: &str, version: &str) -> Result<()> {
    if is_mixed(cluster, kind, version).await? {
        // An empty patch is enough: the server writes whatever it would now encode differently.
        patch_all(cluster, kind, &metadata(cluster, kind).await?, |_| Some(json!({}))).await?;
        crds::prune_stored(cluster, kind, version).await?;
    }
    Ok(())
}

pub async fn patch_all(
    cluster: &Client<'_>,
    kind: &str,
    objects: &[Value],
    change: impl Fn(&Value) -> Option<Value>,
) -> Result<()> {
    let edit = async |object| cluster.edit(object, &change).await;
    cluster.each(&format!("objects of kind {kind}"), objects, edit).await.map(drop)
}

/// Writes each object at most once, so that it is stored anew and no entry is at `retired`. It leaves
/// out those whose UIDs are in `written`. Returns whether it has found nothing left to do.
pub(crate) async fn rewrite(
    cluster: &Client<'_>,
    kind: &str,
    (retired, version): (&str, &str),
    written: &BTreeSet<String>,
) -> Result<bool> {
    let (is_mixed, mut objects) =
        (is_mixed(cluster, kind, version).await?, metadata(cluster, kind).await?);
    let moved = |object: &Value| move_entries(object, |it| it == retired, version);
    let is_done = objects.iter().all(|it| written.contains(it.uid()) && moved(it).is_none());
    objects.retain(|it| !written.contains(it.uid()));
    let change = |object: &Value| moved(object).or(is_mixed.then(|| json!({})));
    patch_all(cluster, kind, &objects, change).await.map(|()| is_done)
}

/// Moves the entries at `retired`, also those that others write meanwhile, until none is left.
pub async fn catch_up(
    cluster: &Client<'_>,
    kind: &str,
    retired: &str,
    version: &str,
) -> Result<()> {
    let change = |object: &Value| move_entries(object, |it| it == retired, version);
    for pass in (0..).take_while(|_| !cluster.is_dry) {
        let mut left = metadata(cluster, kind).await?;
        left.retain(|it| change(it).is_some());
        let Some(first) = left.first() else { break };
        ensure!(pass < MOST_PASSES, "something keeps writing {} as {retired}", first.id());
        patch_all(cluster, kind, &left, change).await?;
    }
    Ok(())
}

/// A patch that changes an object, and nothing that it means.
pub(crate) fn touch() -> Value {
    json!({"metadata": {"annotations": {TOUCHED: now()}}})
}

/// The patch that moves managedFields entries to `version`, if `is_retired` picks any. Each writer
/// keeps its fields: were the entries dropped, no eviction could clear a Workload's admission.
pub(crate) fn move_entries(
    object: &Value,
    is_retired: impl Fn(&str) -> bool,
    version: &str,
) -> Option<Value> {
    object.list(ENTRIES).iter().find(|it| is_retired(it.version()))?;
    let mut entries: Vec<Value> = Vec::new();
    for mut entry in object.list(ENTRIES).iter().cloned() {
        if is_retired(entry.version()) {
            rename_fields(object.kind(), &mut entry["fieldsV1"], version);
            entry["apiVersion"] = json!(api_version(version));
        }
        // The server keeps only one of two entries that differ in their fields alone.
        let is_twin = |other: &&mut Value| {
            ["manager", "operation", "apiVersion", "subresource"]
                .iter()
                .all(|it| other[it] == entry[it])
        };
        match entries.iter_mut().find(is_twin) {
            Some(twin) => json_patch::merge(&mut twin["fieldsV1"], &entry["fieldsV1"]),
            None => entries.push(entry),
        }
    }
    Some(json!({"metadata": {"managedFields": entries}}))
}

/// Each path that a kind has in other versions, with the one that it has in this.
pub(crate) fn renames(
    kind: &str,
    version: &str,
) -> impl Iterator<Item = (&'static str, &'static str)> {
    let has_new_names = version == "v1beta2" || (kind, version) == ("Cohort", "v1beta1");
    let own = RENAMED.into_iter().filter(move |it| it.0 == kind);
    own.map(move |(_, old, new)| if has_new_names { (old, new) } else { (new, old) })
}

fn rename_fields(kind: &str, fields: &mut Value, version: &str) {
    let as_keys = |path: &str| format!("f:{}", path.replace('.', ".f:"));
    for (from, to) in renames(kind, version) {
        if let Some(below) = take(fields, &as_keys(from)) {
            put(fields, &as_keys(to), below);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, version: &str, field: &str) -> Value {
        let fields = json!({"f:spec": {field: {}}});
        json!({"manager": manager, "operation": "Update", "apiVersion": api_version(version), "fieldsV1": fields})
    }

    fn moved(entries: &[Value], retired: &str, version: &str) -> Option<Vec<Value>> {
        let queue = json!({"kind": "ClusterQueue", "metadata": {"managedFields": entries}});
        move_entries(&queue, |it| it == retired, version).map(|it| it.list(ENTRIES).to_vec())
    }

    #[test]
    fn a_writer_keeps_a_field_under_its_new_name_in_both_directions() {
        let (old, new) =
            ([entry("a", "v1beta1", "f:cohort")], [entry("a", "v1beta2", "f:cohortName")]);
        assert_eq!(moved(&old, "v1beta1", "v1beta2").unwrap(), new);
        assert_eq!(moved(&new, "v1beta2", "v1beta1").unwrap(), old);
        assert_eq!(moved(&new, "v1beta1", "v1beta2"), None);
    }

    #[test]
    fn a_writer_of_both_versions_ends_with_one_entry_that_has_all_its_fields() {
        let entries = [
            entry("a", "v1beta1", "f:x"),
            entry("b", "v1beta1", "f:y"),
            entry("a", "v1beta2", "f:z"),
        ];
        let entries = moved(&entries, "v1beta1", "v1beta2").unwrap();
        assert_eq!(entries.len(), 2);
        assert_eq!(entries[0]["fieldsV1"], json!({"f:spec": {"f:x": {}, "f:z": {}}}));
    }
}
