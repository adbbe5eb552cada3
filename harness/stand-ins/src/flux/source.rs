//! Points each HelmChart and OCIRepository at its file in the repository. It takes exact versions only.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Flux, OCI_REPOSITORY, download, named};
use crate::cluster::{items, text};

const HELM_REPOSITORY: [&str; 4] =
    ["source.toolkit.fluxcd.io", "v1", "HelmRepository", "helmrepositories"];
const HELM_CHART: [&str; 4] = ["source.toolkit.fluxcd.io", "v1", "HelmChart", "helmcharts"];

pub async fn run_source_controller() -> Result<()> {
    Flux::run(async |flux| {
        for source in flux.list(OCI_REPOSITORY).await? {
            flux.report(OCI_REPOSITORY, &source, layer(&source).await).await?;
        }
        let repositories = flux.list(HELM_REPOSITORY).await?;
        for chart in flux.list(HELM_CHART).await? {
            flux.report(HELM_CHART, &chart, package(&chart, &repositories).await).await?;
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
    Ok(artifact(
        source,
        &format!("http://{host}/v2/{path}/blobs/{digest}"),
        &format!("{tag}@{revision}"),
        digest,
    ))
}

async fn package(chart: &Value, repositories: &[Value]) -> Result<Value> {
    let (name, version) = (text(&chart["spec"]["chart"]), text(&chart["spec"]["version"]));
    let repository = named(repositories, chart, &chart["spec"]["sourceRef"])
        .context("its HelmRepository is missing")?;
    let index = download(&format!("{}/index.yaml", text(&repository["spec"]["url"]))).await?.1;
    let index: Value = serde_json::from_slice(&index)?;
    let entry = items(&index["entries"][name]).find(|it| it["version"] == version);
    let entry = entry.with_context(|| format!("the repository has no {name} {version}"))?;
    Ok(artifact(
        chart,
        text(&entry["urls"][0]),
        version,
        &format!("sha256:{}", text(&entry["digest"])),
    ))
}
