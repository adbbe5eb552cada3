//! Applies the files of each Kustomization's folder, and prunes what has left it. It runs no kustomize.

use std::{
    collections::BTreeMap,
    io::read_to_string,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kube::{
    Api,
    api::{DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery::{Scope, pinned_kind},
};
use serde_json::{Value, json};

use super::{Flux, OCI_REPOSITORY, download, named};
use crate::cluster::{is, items, name, namespace, text};

const KUSTOMIZATION: [&str; 4] =
    ["kustomize.toolkit.fluxcd.io", "v1", "Kustomization", "kustomizations"];
const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";

pub async fn run_kustomize_controller() -> Result<()> {
    let mut applied_at = BTreeMap::<String, Instant>::new();
    Flux::run(async |flux| {
        let (sources, all) = (flux.list(OCI_REPOSITORY).await?, flux.list(KUSTOMIZATION).await?);
        for own in all.iter().filter(|it| it["spec"]["suspend"] != true) {
            let Some(source) =
                named(&sources, own, &own["spec"]["sourceRef"]).filter(|it| is(it, "Ready"))
            else {
                continue;
            };
            let artifact = &source["status"]["artifact"];
            let has_it = |it: &Value| {
                is(it, "Ready") && it["status"]["lastAppliedRevision"] == artifact["revision"]
            };
            let interval =
                Duration::from_secs(text(&own["spec"]["interval"]).trim_end_matches('s').parse()?);
            let is_due =
                !has_it(own) || applied_at.get(name(own)).is_none_or(|it| it.elapsed() > interval);
            if is_due
                && items(&own["spec"]["dependsOn"])
                    .all(|it| named(&all, own, it).is_some_and(has_it))
            {
                flux.report(KUSTOMIZATION, own, flux.reconcile(own, artifact).await).await?;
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

impl Flux {
    async fn reconcile(&self, own: &Value, artifact: &Value) -> Result<Value> {
        let mut inventory = Vec::new();
        for mut object in objects_in(artifact, text(&own["spec"]["path"])).await? {
            object["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] = json!(name(own));
            object["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/namespace"] =
                json!(namespace(own));
            inventory.push(entry_of(&object));
            let (api, name) = self.locate(&entry_of(&object)).await?;
            let params = PatchParams::apply("kustomize-controller").force();
            api.patch(&name, &params, &Patch::Apply(&object))
                .await
                .with_context(|| name.clone())?;
        }
        let has_left = |old: &&Value| inventory.iter().all(|it| it["id"] != old["id"]);
        for old in items(&own["status"]["inventory"]["entries"])
            .filter(has_left)
            .filter(|_| own["spec"]["prune"] == true)
        {
            let (api, name) = self.locate(old).await?;
            let found = api.get_opt(&name).await?.map(|it| json!(it.metadata));
            if found.is_some_and(|it| {
                ["annotations", "labels"].iter().all(|map| it[map][PRUNE] != "disabled")
            }) {
                api.delete(&name, &Default::default()).await?;
            }
        }
        Ok(
            json!({"inventory": {"entries": inventory}, "lastAppliedRevision": artifact["revision"]}),
        )
    }

    async fn locate(&self, entry: &Value) -> Result<(Api<DynamicObject>, String)> {
        let parts = Vec::from_iter(text(&entry["id"]).split('_'));
        ensure!(parts.len() == 4, "{entry} is no entry of an inventory");
        let (resource, about) =
            pinned_kind(&self.0, &GroupVersionKind::gvk(parts[2], text(&entry["v"]), parts[3]))
                .await?;
        let api = match about.scope {
            Scope::Cluster => Api::all_with(self.0.clone(), &resource),
            Scope::Namespaced => Api::namespaced_with(self.0.clone(), parts[0], &resource),
        };
        Ok((api, parts[1].into()))
    }
}
