//! Moves the ownerReferences that name an object of Kueue's in a version that ends.
//!
//! The garbage collector asks for an owner in the version of the reference. Once that is gone it
//! never collects the dependent, and for a few seconds before it deletes it as an orphan.

use anyhow::Result;
use queueproof_api::{Kind, Method, has_code};
use queueproof_model::{
    object::{GROUP, Object, crd_name},
    release::Api,
};
use serde_json::{Value, json};

use super::crds::api_version;
use crate::cluster::Cluster;

const OWNERS: &str = "metadata.ownerReferences";

pub(crate) async fn move_references(cluster: &Cluster<'_>, api: &Api) -> Result<()> {
    let edit = async |it| cluster.edit(it, |it| patch(it, api)).await;
    cluster.each("owned objects", &dependents(cluster, api).await?, edit).await.map(drop)
}

pub(crate) fn patch(object: &Value, api: &Api) -> Option<Value> {
    let is_ending = |it: &Value| {
        it.group() == GROUP && crd_name(it.kind()).is_some() && !api.reads(it.kind(), it.version())
    };
    object.list(OWNERS).iter().find(|it| is_ending(it))?;
    let mut owners = object.list(OWNERS).to_vec();
    for owner in owners.iter_mut().filter(|it| is_ending(it)) {
        owner["apiVersion"] = json!(api_version(api.stored_version(owner.kind())));
    }
    Some(json!({"metadata": {"ownerReferences": owners}}))
}

/// The objects, of all the kinds that the collector knows, with a reference that `api` cannot follow.
pub(crate) async fn dependents(cluster: &Cluster<'_>, api: &Api) -> Result<Vec<Value>> {
    let of_kind = async |kind: Kind| {
        let is_wanted = |it: &Value| patch(it, api).is_some();
        let read = async || match kind.api_version.starts_with(GROUP) {
            true => cluster.api.cached_metadata(&kind, is_wanted).await,
            false => cluster.api.metadata(&kind, is_wanted).await,
        };
        let list = async || match read().await {
            // Its CRD has gone since discovery.
            Err(error) if has_code(&error, 404) => Ok(Vec::new()),
            listed => listed,
        };
        cluster
            .retry(&format!("list kind {}, to see what Kueue's objects own", kind.name), list)
            .await
    };
    Ok(cluster.each("kinds", collectable_kinds(cluster).await?, of_kind).await?.concat())
}

async fn collectable_kinds(cluster: &Cluster<'_>) -> Result<Vec<Kind>> {
    let read = async |path: &str| {
        let get = async || match cluster.api.call(Method::GET, path, None).await {
            // The collector cannot see an API whose own server is down either.
            Err(error) if path != "/apis" && (has_code(&error, 503) || has_code(&error, 404)) => {
                Ok(Value::Null)
            }
            answer => answer,
        };
        cluster.retry(&format!("read {path}"), get).await
    };
    let mut paths = vec!["/api/v1".to_owned()];
    for group in read("/apis").await?.list("groups") {
        paths.push(format!("/apis/{}", group.text("preferredVersion.groupVersion")));
        let others =
            group.list("versions").iter().map(|it| format!("/apis/{}", it.text("groupVersion")));
        paths.extend(others.filter(|it| !paths.contains(it)).collect::<Vec<_>>());
    }
    let mut lists = cluster
        .each("APIs", paths.iter().enumerate(), async |(at, it)| Ok((at, read(it).await?)))
        .await?;
    lists.sort_by_key(|it| it.0);
    // A kind is taken in the first version that has it, which is the preferred one if that does.
    let mut kinds = std::collections::BTreeMap::new();
    for (_, list) in &lists {
        let version = list.text("groupVersion");
        for resource in list.list("resources") {
            let can = |verb: &&str| resource.list("verbs").contains(&json!(verb));
            let name = resource.kind();
            if ["list", "watch", "delete"].iter().all(can) && name != "Event" {
                let group = version.rsplit_once('/').map_or("", |it| it.0);
                kinds.entry((group, name)).or_insert_with(|| Kind::new(version, name));
            }
        }
    }
    Ok(kinds.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reference_to_a_version_that_ends_is_moved() {
        let api =
            Api { stored: "v1beta2".into(), converts: vec!["v1beta1".into()], ..Api::default() };
        let owned_by = |version: &str| {
            let owners = json!([{"apiVersion": "a/v1alpha1", "kind": "Cohort"}, {"apiVersion": api_version(version), "kind": "Cohort", "uid": "u"}]);
            json!({"metadata": {"ownerReferences": owners}})
        };
        assert_eq!(patch(&owned_by("v1alpha1"), &api), Some(owned_by("v1beta2")));
        assert_eq!(patch(&owned_by("v1beta1"), &api), None);
    }
}
