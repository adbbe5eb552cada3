//! Pulls a chart from a Helm repository, which is an index and packages behind HTTP.

use std::path::Path;

use anyhow::{Context, Result};
use queueproof_judge::{object::Object, release::Pin, yaml};
use reqwest::Url;
use serde_json::Value;

use super::files;

/// The last part of the pin's address is the chart's name. Returns the package's digest.
pub(super) async fn pull(pin: &Pin, locked: Option<&String>, to: &Path) -> Result<String> {
    let (base, name) = pin.repository.rsplit_once('/').context("the address names no chart")?;
    let (client, index_url) = (files::http_client()?, Url::parse(&format!("{base}/index.yaml"))?);
    let index = client.get(index_url.clone()).send().await?.error_for_status()?.text().await?;
    let index: Value =
        yaml::parse(&index).with_context(|| format!("{index_url} is not an index"))?;
    let mut versions = index["entries"][name].as_array().into_iter().flatten();
    let what = format!("{name} {}", pin.tag);
    let entry = versions
        .find(|it| it["version"] == *pin.tag)
        .with_context(|| format!("{index_url} has no {what}"))?;
    let digest = format!("sha256:{}", entry.text("digest"));
    files::require_digest(&what, pin.digest.as_ref().or(locked).unwrap_or(&digest), &digest)?;
    let url = index_url
        .join(entry["urls"][0].as_str().with_context(|| format!("{what} has no address"))?)?;
    let package = client.get(url).send().await?.error_for_status()?;
    let size = package.content_length();
    files::save(&what, (package.bytes_stream(), size), &digest, to).await?;
    Ok(digest)
}
