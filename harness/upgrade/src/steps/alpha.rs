//! Converts the kinds that no release converts, Cohort and Topology, to or from v1alpha1.
//!
//! For a moment their CRD has both versions and no schema, so that each object can be patched in
//! place. It then keeps its UID, its finalizers, and all that it owns.

use anyhow::{Result, ensure};
use queueproof_model::{
    convert::Meaning,
    difference::differences,
    object::{Object, put},
};
use serde_json::{Value, json};

use super::{crds, exemption, storage};
use crate::{cluster::Client, run::Run};

pub(crate) async fn convert(run: &Run<'_>, kind: &str, to: usize) -> Result<()> {
    let (cluster, api) = (run.cluster, &run.plan.stops[to].api);
    let (version, live) = (api.stored_version(kind), crds::live(cluster, kind).await?);
    if crds::stored(&live).iter().all(|it| api.reads(kind, it)) {
        return Ok(());
    }
    exemption::add(run).await?;
    crds::apply_one(cluster, &with_both(&live, version)).await?;

    let objects = cluster.list(kind).await?;
    let move_entries = |object: &Value| storage::move_entries(object, |it| it != version, version);
    let convert = |object: &Value| {
        let mut patch = move_entries(object).unwrap_or(json!({}));
        for (from, to) in storage::renames(kind, version).filter(|it| object.has(it.0)) {
            put(&mut patch, to, object.at(from).clone());
            put(&mut patch, from, Value::Null);
        }
        Some(patch)
    };
    storage::patch_all(cluster, kind, &objects, convert).await?;
    read_back(cluster, kind, version, &objects, move_entries).await?;
    crds::prune_stored(cluster, kind, version).await
}

/// The CRD in between. It stores `version`, and takes any object in any version that it has had.
pub(crate) fn with_both(live: &Value, version: &str) -> Value {
    let mut crd = crds::as_manifest(live);
    let others =
        live.list("spec.versions").iter().map(|it| it.text("name")).filter(|it| *it != version);
    let mut versions =
        Vec::from_iter([version].into_iter().chain(others).map(|it| crds::open_version(it, live)));
    versions[0]["storage"] = json!(true);
    crd["spec"]["versions"] = versions.into();
    crd["spec"]["conversion"] = json!({"strategy": "None"});
    crd
}

/// Makes sure that each object means what it did, and hands the renamed fields back to their
/// writers, from whom the patch has taken them.
async fn read_back(
    cluster: &Client<'_>,
    kind: &str,
    version: &str,
    old: &[Value],
    move_entries: impl Fn(&Value) -> Option<Value>,
) -> Result<()> {
    if cluster.is_dry {
        return Ok(());
    }
    let old = std::collections::BTreeMap::from_iter(old.iter().map(|it| (it.uid(), it)));
    let new = cluster.list(kind).await?;
    for object in &new {
        let mut renames = storage::renames(kind, version);
        let is_left = renames.any(|it| object.has(it.0));
        let is_changed = old.get(object.uid()).is_some_and(|it| !means_the_same(it, object));
        ensure!(!is_left && !is_changed, "{} was changed while it was converted", object.id());
    }
    // It is also a second chance for an object that was made during the first pass.
    let hand_back = |object: &Value| {
        Some(old.get(object.uid()).and_then(|it| move_entries(it)).unwrap_or(json!({})))
    };
    storage::patch_all(cluster, kind, &new, hand_back).await
}

/// Either may have the names of either version.
fn means_the_same(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|object| {
        let mut object = object.clone();
        let version = if object.has("spec.parent") { "v1alpha1" } else { "v1beta2" };
        object["apiVersion"] = json!(crds::api_version(version));
        Meaning::of(&object).fields
    });
    differences(&old, &new).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_that_is_lost_in_the_conversion_shows() {
        let cohort = |spec| json!({"kind": "Cohort", "spec": spec});
        let old = cohort(json!({"parent": "a"}));
        assert!(means_the_same(&old, &cohort(json!({"parentName": "a"}))));
        assert!(!means_the_same(&old, &cohort(json!({}))));
    }
}
