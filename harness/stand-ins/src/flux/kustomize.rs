//! Applies the files of each Kustomization's folder, and prunes what has left it. It runs no kustomize.

use std::{collections::BTreeMap, io::read_to_string, time::Instant};

use anyhow::{Context, Result, bail};
use kube::{
    Api,
    api::{DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery::{Scope, pinned_kind},
};
use serde_json::{Value, json};

use super::{download, named, repeat, report};
use crate::cluster::{Cluster, is, is_suspended, items, name, namespace, text};
const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";

pub async fn run_kustomize_controller() -> Result<()> {
    let mut applied_at = BTreeMap::<String, Instant>::new();
    repeat(async |cluster| {
        let view = cluster.read(&["OCIRepository", "Kustomization"]).await?;
        for own in view.all("Kustomization").filter(|it| !is_suspended(it)) {
            let source = named(&view, "OCIRepository", own, &own["spec"]["sourceRef"]);
            let Some(source) = source.filter(|it| is(it, "Ready")) else { continue };
            let artifact = &source["status"]["artifact"];
            let has_it = |it: &Value| {
                is(it, "Ready") && it["status"]["lastAppliedRevision"] == artifact["revision"]
            };
            let seconds: f64 = text(&own["spec"]["interval"]).trim_end_matches('s').parse()?;
            let is_old = |applied: &Instant| applied.elapsed().as_secs_f64() > seconds;
            let is_due = !has_it(own) || applied_at.get(name(own)).is_none_or(is_old);
            let is_met = |needed| named(&view, "Kustomization", own, needed).is_some_and(has_it);
            if is_due && items(&own["spec"]["dependsOn"]).all(is_met) {
                report(cluster, own, apply(cluster, own, artifact).await).await?;
                applied_at.insert(name(own).into(), Instant::now());
            }
        }
        Ok(())
    })
    .await
}

async fn objects_in(artifact: &Value, folder: &str) -> Result<Vec<Value>> {
    let (packed, mut objects) = (download(text(&artifact["url"])).await?.1, Vec::<Value>::new());
    for file in tar::Archive::new(flate2::read::GzDecoder::new(&packed[..])).entries()? {
        let file = file?;
        if file.path()?.starts_with(folder.trim_start_matches("./"))
            && file.header().entry_type().is_file()
        {
            // A lab writes each document as one line of JSON.
            for line in read_to_string(file)?.lines().filter(|it| *it != "---") {
                objects.push(serde_json::from_str(line)?);
            }
        }
    }
    objects
        .sort_by_key(|it| !["CustomResourceDefinition", "Namespace"].contains(&text(&it["kind"])));
    Ok(objects)
}

/// As Flux writes it.
fn entry_of(object: &Value) -> Value {
    let version = text(&object["apiVersion"]);
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    json!({"id": format!("{}_{}_{group}_{}", namespace(object), name(object), text(&object["kind"])), "v": version})
}

async fn apply(cluster: &Cluster, own: &Value, artifact: &Value) -> Result<Value> {
    let mut inventory = Vec::new();
    for mut object in objects_in(artifact, text(&own["spec"]["path"])).await? {
        let labels = &mut object["metadata"]["labels"];
        labels["kustomize.toolkit.fluxcd.io/name"] = json!(name(own));
        labels["kustomize.toolkit.fluxcd.io/namespace"] = json!(namespace(own));
        inventory.push(entry_of(&object));
        let (api, name) = locate(cluster, &entry_of(&object)).await?;
        let params = PatchParams::apply("kustomize-controller").force();
        api.patch(&name, &params, &Patch::Apply(&object)).await.with_context(|| name.clone())?;
    }
    let prunes = own["spec"]["prune"] == true;
    let has_left = |old: &Value| inventory.iter().all(|it| it["id"] != old["id"]);
    let is_kept =
        |it: Value| it["annotations"][PRUNE] == "disabled" || it["labels"][PRUNE] == "disabled";
    for old in items(&own["status"]["inventory"]["entries"]).filter(|it| prunes && has_left(it)) {
        let (api, name) = locate(cluster, old).await?;
        if api.get_opt(&name).await?.is_some_and(|it| !is_kept(json!(it.metadata))) {
            api.delete(&name, &Default::default()).await?;
        }
    }
    Ok(json!({"inventory": {"entries": inventory}, "lastAppliedRevision": artifact["revision"]}))
}

async fn locate(cluster: &Cluster, entry: &Value) -> Result<(Api<DynamicObject>, String)> {
    let [namespace, name, group, kind] = Vec::from_iter(text(&entry["id"]).split('_'))[..] else {
        bail!("{entry} is no entry of an inventory");
    };
    let kind = GroupVersionKind::gvk(group, text(&entry["v"]), kind);
    let (resource, about) = pinned_kind(&cluster.client, &kind).await?;
    let api = match about.scope {
        Scope::Cluster => Api::all_with(cluster.client.clone(), &resource),
        Scope::Namespaced => Api::namespaced_with(cluster.client.clone(), namespace, &resource),
    };
    Ok((api, name.into()))
}
