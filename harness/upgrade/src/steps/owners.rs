//! Moves the ownerReferences that name an object of Kueue's in a version that ends.
//!
//! The garbage collector asks for an owner in the version of the reference. Once that is gone it
//! never collects the dependent, and for a few seconds before it deletes it as an orphan.

use anyhow::Result;
use queueproof_api::{Kind, Method, has_code};
use queueproof_model::{
    object::{GROUP, Object, crd_name, pick},
    release::Api,
};
use serde_json::{Value, json};

use super::crds::api_version;
use crate::cluster::Client;

pub(crate) const OWNERS: &str = "metadata.ownerReferences";

/// An object's references to owners of Kueue's.
pub(crate) fn of_kueue(object: &Value) -> impl Iterator<Item = &Value> {
    object.list(OWNERS).iter().filter(|it| is_of_kueue(it))
}

fn is_of_kueue(owner: &Value) -> bool {
    owner.group() == GROUP && crd_name(owner.kind()).is_some()
}

pub(crate) fn with_owners(owners: impl IntoIterator<Item = Value>) -> Value {
    json!({"metadata": {"ownerReferences": Value::from_iter(owners)}})
}

/// Leaves one reference to each owner of Kueue's, in a version that `api` can follow.
pub(crate) fn patch(object: &Value, api: &Api) -> Option<Value> {
    let mut owners: Vec<Value> = Vec::new();
    for mut owner in object.list(OWNERS).iter().cloned() {
        if is_of_kueue(&owner) && owners.iter().any(|it| it["uid"] == owner["uid"]) {
            continue;
        }
        if is_of_kueue(&owner) && !api.reads(owner.kind(), owner.version()) {
            owner["apiVersion"] = json!(api_version(api.stored_version(owner.kind())));
        }
        owners.push(owner);
    }
    (owners != object.list(OWNERS)).then(|| with_owners(owners))
}

/// The collector no longer knows what an owner owns once it has dropped that. It takes a second
/// reference to the same owner for a new one, so the object is never without its owner.
pub(crate) async fn link_again(
    cluster: &Client<'_>,
    dependents: &[Value],
    api: &Api,
) -> Result<()> {
    let twice = |object: &Value| {
        let once = patch(object, api).unwrap_or_else(|| object.clone());
        // The server drops a reference that equals another.
        let seconds = of_kueue(&once).map(|first| {
            let mut second = pick(first, &["apiVersion", "kind", "name", "uid"]);
            if second == *first {
                second["controller"] = json!(false);
            }
            second
        });
        Some(with_owners(once.list(OWNERS).iter().cloned().chain(seconds)))
    };
    let link = async |object| {
        cluster.edit(object, twice).await?;
        let Some(live) = cluster.find(object).await? else { return Ok(()) };
        cluster.edit(&live, |it| patch(it, api)).await
    };
    cluster.each("owned objects", dependents, link).await.map(drop)
}

/// The objects, of all the kinds that the collector knows, that one of Kueue's owns.
pub(crate) async fn dependents(cluster: &Client<'_>) -> Result<Vec<Value>> {
    let of_kind = async |kind: Kind| {
        let is_wanted = |it: &Value| of_kueue(it).next().is_some();
        let read = async || {
            // A run that was killed may have left a preferred version that nothing converts.
            let stored = match kind.api_version.starts_with(GROUP) && crd_name(&kind.name).is_some()
            {
                true => cluster.api.stored_kind(&kind.name).await?,
                false => None,
            };
            match stored {
                Some(kind) => {
                    cluster.api.cached_metadata(&kind, is_wanted).await.map(|it| it.items)
                }
                None => cluster.api.metadata(&kind, is_wanted).await,
            }
        };
        let list = async || match read().await {
            // Its CRD has gone since discovery.
            Err(error) if has_code(&error, 404) => Ok(Vec::new()),
            listed => listed,
        };
        let what = format!("list kind {}, to see what Kueue's objects own", kind.name);
        cluster.retry(&what, list).await
    };
    Ok(cluster.each("kinds", collectable_kinds(cluster).await?, of_kind).await?.concat())
}

async fn collectable_kinds(cluster: &Client<'_>) -> Result<Vec<Kind>> {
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
    let numbered = async |(at, path): (usize, &String)| Ok((at, read(path).await?));
    let mut lists = cluster.each("APIs", paths.iter().enumerate(), numbered).await?;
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
    fn only_a_reference_to_a_version_that_ends_is_moved_and_a_second_one_goes() {
        let api =
            Api { stored: "v1beta2".into(), converts: vec!["v1beta1".into()], ..Api::default() };
        let owned_by = |version: &str| {
            let owners = json!([{"apiVersion": "a/v1alpha1", "kind": "Cohort"}, {"apiVersion": api_version(version), "kind": "Cohort", "uid": "u"}]);
            json!({"metadata": {"ownerReferences": owners}})
        };
        assert_eq!(patch(&owned_by("v1alpha1"), &api), Some(owned_by("v1beta2")));
        assert_eq!(patch(&owned_by("v1beta1"), &api), None);
        let mut twice = owned_by("v1beta1");
        let second = json!({"apiVersion": api_version("v1beta1"), "kind": "Cohort", "uid": "u", "controller": false});
        queueproof_model::object::add_item(&mut twice, OWNERS, second);
        assert_eq!(patch(&twice, &api), Some(owned_by("v1beta1")));
    }
}
