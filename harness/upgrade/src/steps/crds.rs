//! Changes to Kueue's CRDs. None deletes one, which would take its objects with it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use queueproof_api::{Method, has_code};
use queueproof_model::{
    convert::LAST_APPLIED,
    object::{GROUP, MADE, Object, kueue_kinds, pick, put, take},
    release::Api,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    cluster::{Client, Write},
    edits::is_within,
};

/// Upstream tells its users to apply CRDs as this field manager, and their next apply must not conflict.
const APPLIER: &str = "kubectl";
const VERSIONS: &str = "spec.versions";
const STRATEGY: &str = "spec.conversion.strategy";
const CLIENT: &str = "spec.conversion.webhook.clientConfig";

pub async fn live(cluster: &Client<'_>, kind: &str) -> Result<Arc<Value>> {
    let read = async || cluster.api.crd_of(kind).await;
    let crd = cluster.retry(&format!("read the CRD of {kind}"), read).await?;
    crd.with_context(|| format!("{kind} has no CRD"))
}

pub(crate) fn version<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    crd.list(VERSIONS).iter().find(|it| it["name"] == name)
}

pub(crate) fn storage(crd: &Value) -> &str {
    crd.list(VERSIONS).iter().find(|it| it["storage"] == true).map_or("", |it| it.text("name"))
}

/// The versions in which etcd may hold objects.
pub(crate) fn stored(crd: &Value) -> Vec<&str> {
    crd.list("status.storedVersions").iter().filter_map(Value::as_str).collect()
}

pub(crate) fn has_webhook(crd: &Value) -> bool {
    crd.text(STRATEGY) == "Webhook"
}

/// Whether a release's manager can work with the CRDs that the cluster has.
pub(crate) async fn suit(cluster: &Client<'_>, api: &Api) -> Result<bool> {
    for kind in kueue_kinds() {
        let crd = live(cluster, kind).await?;
        let is_served =
            version(&crd, api.stored_version(kind)).is_some_and(|it| it["served"] == true);
        if !is_served || !stored(&crd).iter().all(|it| api.reads(kind, it)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A live CRD as it can be applied. The certificate is left to the manager that writes it.
pub(crate) fn as_manifest(crd: &Value) -> Value {
    let own =
        ["apiVersion", "kind", "metadata.name", "metadata.labels", "metadata.annotations", "spec"];
    let mut crd = pick(crd, &own);
    take(&mut crd, &format!("{CLIENT}.caBundle"));
    if let Some(Value::Object(annotations)) = crd.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    crd
}

/// A version that keeps whatever an object holds.
pub(crate) fn open_version(name: &str, like: &Value) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut version = pick(&like.list(VERSIONS)[0], &["subresources"]);
    let own = json!({"name": name, "served": true, "storage": false, "schema": {"openAPIV3Schema": schema}});
    json_patch::merge(&mut version, &own);
    version
}

pub(crate) fn versions_mut(crd: &mut Value) -> impl Iterator<Item = &mut Value> {
    crd["spec"]["versions"].as_array_mut().into_iter().flatten()
}

/// Makes the cluster's CRDs these, and waits until the API server serves them.
pub async fn apply(cluster: &Client<'_>, crds: &[Value]) -> Result<()> {
    cluster.each("CRDs", crds, async |crd| apply_one(cluster, crd).await).await.map(drop)
}

/// What is to be applied, with the labels and annotations that others have given the live one.
pub(crate) fn over(live: Option<&Value>, wanted: &Value) -> Value {
    let mut crd = live.map_or(json!({}), |it| pick(&as_manifest(it), &["metadata"]));
    json_patch::merge(&mut crd, &pick(wanted, &["apiVersion", "kind", "metadata"]));
    crd["spec"] = wanted["spec"].clone();
    crd
}

pub(crate) async fn apply_one(cluster: &Client<'_>, wanted: &Value) -> Result<()> {
    let read = async || cluster.api.crd(wanted.name()).await;
    let live = cluster.retry(&format!("read {}", wanted.id()), read).await?;
    let mut crd = over(live.as_deref(), wanted);
    match live {
        Some(live) => {
            // A merge would keep a conversion webhook that the new release does not have.
            if has_webhook(&live) && !has_webhook(wanted) {
                // The server refuses every write that leaves a stored version out of the spec, so the
                // versions must come first if someone has put a new one into storedVersions by hand.
                if stored(&live).iter().any(|name| version(&live, name).is_none()) {
                    let mut with_webhook = crd.clone();
                    with_webhook["spec"]["conversion"] =
                        as_manifest(&live)["spec"]["conversion"].take();
                    cluster.write(Write::Apply(APPLIER), &with_webhook).await?;
                }
                let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
                cluster.write(Write::Patch(&patch), wanted).await?;
            } else if is_within(&crd, &live) && has_same_schemas(&crd, &live) {
                return Ok(());
            }
        }
        None if cluster.api.labels_its_own => crd["metadata"]["labels"][MADE] = json!("true"),
        None => {}
    }
    cluster.write(Write::Apply(APPLIER), &crd).await?;
    until_served(cluster, wanted).await
}

/// A schema that lacks a field, or a rule, is not the same, although all of it is in the other.
fn has_same_schemas(left: &Value, right: &Value) -> bool {
    let mut pairs = left.list(VERSIONS).iter().zip(right.list(VERSIONS));
    pairs.all(|(left, right)| is_within(&right["schema"], &left["schema"]))
}

/// Discovery follows the handler that stores objects, and names that one's version by a hash.
async fn until_served(cluster: &Client<'_>, crd: &Value) -> Result<()> {
    let (group, kind) = (crd.text("spec.group"), crd.text("spec.names.kind"));
    let hash =
        BASE64_STANDARD.encode(&Sha256::digest(format!("{group}/{}/{kind}", storage(crd)))[..8]);
    let is_served = async || {
        for own in crd.list(VERSIONS) {
            let listed = listed(cluster, group, own.text("name"), crd).await?;
            let wanted = Some(hash.as_str()).filter(|_| own["served"] == true);
            ensure!(listed.as_deref() == wanted, "discovery has {} as it was", own["name"]);
        }
        Ok(())
    };
    cluster.until(&format!("the API server to take up {}", crd.id()), is_served).await
}

/// The hash of the storage version, if discovery has a CRD's kind in this version.
async fn listed(
    cluster: &Client<'_>,
    group: &str,
    version: &str,
    crd: &Value,
) -> Result<Option<String>> {
    let all = match cluster.api.call(Method::GET, &format!("/apis/{group}/{version}"), None).await {
        Err(error) if has_code(&error, 404) => return Ok(None),
        all => all?,
    };
    let own = all.list("resources").iter().find(|it| it["name"] == *crd.at("spec.names.plural"));
    Ok(own.map(|it| it.text("storageVersionHash").into()))
}

/// Applies a change to the CRD that the cluster has.
pub(crate) async fn change(
    cluster: &Client<'_>,
    kind: &str,
    change: impl FnOnce(&mut Value),
) -> Result<()> {
    let mut crd = as_manifest(&*live(cluster, kind).await?);
    change(&mut crd);
    apply_one(cluster, &crd).await
}

/// Turns a version on or off. One that the CRD lacks is added, and converts nothing.
pub(crate) async fn serve(
    cluster: &Client<'_>,
    kind: &str,
    name: &str,
    is_served: bool,
) -> Result<()> {
    change(cluster, kind, |crd| {
        if version(crd, name).is_none() {
            let added = open_version(name, crd);
            put(crd, VERSIONS, [crd.list(VERSIONS), &[added]].concat().into());
        }
        versions_mut(crd)
            .filter(|it| it["name"] == name)
            .for_each(|it| it["served"] = json!(is_served));
    })
    .await
}

pub(crate) async fn store_as(cluster: &Client<'_>, kind: &str, name: &str) -> Result<()> {
    change(cluster, kind, |crd| {
        versions_mut(crd).for_each(|it| it["storage"] = json!(it["name"] == name));
    })
    .await
}

/// Declares that etcd holds a kind in this version alone, which lets the others leave its CRD.
pub async fn prune_stored(cluster: &Client<'_>, kind: &str, version: &str) -> Result<()> {
    let patch = |crd: &Value| {
        (stored(crd) != [version]).then(|| json!({"status": {"storedVersions": [version]}}))
    };
    cluster.edit_at("status", &*live(cluster, kind).await?, patch).await
}

pub(crate) fn api_version(version: &str) -> String {
    format!("{GROUP}/{version}")
}
