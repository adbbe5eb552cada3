//! Points each HelmChart and OCIRepository at its file in the repository. It takes exact versions only.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{download, named, repeat, report};
use crate::cluster::{View, items, text};

pub async fn run_source_controller() -> Result<()> {
    repeat(async |cluster| {
        for source in cluster.read(&["OCIRepository"]).await?.0 {
            report(cluster, &source, layer(&source).await).await?;
        }
        let view = cluster.read(&["HelmRepository", "HelmChart"]).await?;
        for chart in view.all("HelmChart") {
            report(cluster, chart, package(chart, &view).await).await?;
        }
        Ok(())
    })
    .await
}

fn artifact(object: &Value, url: &str, revision: &str, digest: &str) -> Value {
    let made = &object["metadata"]["creationTimestamp"];
    json!({"artifact": {"url": url, "path": url, "revision": revision, "digest": digest, "lastUpdateTime": made}})
}

async fn layer(source: &Value) -> Result<Value> {
    let address = text(&source["spec"]["url"]).trim_start_matches("oci://");
    let (host, path) = address.split_once('/').context("the address has no path")?;
    let tag = text(&source["spec"]["ref"]["tag"]);
    let (headers, manifest) = download(&format!("http://{host}/v2/{path}/manifests/{tag}")).await?;
    let revision =
        headers.get("docker-content-digest").context("the manifest has no digest")?.to_str()?;
    let manifest: Value = serde_json::from_slice(&manifest)?;
    let digest = text(&manifest["layers"][0]["digest"]);
    let url = format!("http://{host}/v2/{path}/blobs/{digest}");
    Ok(artifact(source, &url, &format!("{tag}@{revision}"), digest))
}

async fn package(chart: &Value, view: &View) -> Result<Value> {
    let (name, version) = (text(&chart["spec"]["chart"]), text(&chart["spec"]["version"]));
    let repository = named(view, "HelmRepository", chart, &chart["spec"]["sourceRef"])
        .context("its HelmRepository is missing")?;
    let index = download(&format!("{}/index.yaml", text(&repository["spec"]["url"]))).await?.1;
    let index: Value = serde_json::from_slice(&index)?;
    let entry = items(&index["entries"][name]).find(|it| it["version"] == version);
    let entry = entry.with_context(|| format!("the repository has no {name} {version}"))?;
    let digest = format!("sha256:{}", text(&entry["digest"]));
    Ok(artifact(chart, text(&entry["urls"][0]), version, &digest))
}
