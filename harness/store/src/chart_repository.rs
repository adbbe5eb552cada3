//! Pulls a chart from a Helm repository, which is an index and packages behind HTTP.

use std::path::Path;

use anyhow::{Context, Result};
use queueproof_model::{object::Object, yaml};
use serde_json::Value;

use super::{Mirrors, files, mirrors::docker_login, web::Server};

/// The last part of the address is the chart's name. Returns the package's digest.
pub(super) async fn pull(
    address: &str,
    version: &str,
    pinned: Option<&String>,
    mirrors: &Mirrors,
    to: &Path,
) -> Result<String> {
    let (base, name) = address.rsplit_once('/').context("the address names no chart")?;
    let server = Server::new(&format!("{base}/index.yaml"), mirrors)?;
    let index_url = &server.home;
    let server = server.logged_in_at(index_url, docker_login(index_url.authority())?);
    let index: Value = yaml::parse(&server.text("").await?)
        .with_context(|| format!("{index_url} is not an index"))?;
    let mut versions = index["entries"][name].as_array().into_iter().flatten();
    let what = format!("{name} {version}");
    let entry = versions.find(|it| it["version"] == version);
    let entry = entry.with_context(|| format!("{index_url} has no {what}"))?;
    let digest = format!("sha256:{}", entry.text("digest"));
    files::require_digest(&what, pinned.unwrap_or(&digest), &digest)?;
    let url = entry["urls"][0].as_str().with_context(|| format!("{what} has no address"))?;
    server.save(url, &what, &digest, to).await?;
    Ok(digest)
}
