//! Pulls a chart from a Helm repository, which is an index and packages behind HTTP.

use std::path::Path;

use anyhow::{Context, Result};
use queueproof_model::{object::Object, yaml};
use reqwest::RequestBuilder;
use serde_json::Value;

use super::{Mirrors, files, mirrors::docker_login, retry::with_retries, web::Server};

/// The last part of the address is the chart's name. Returns the package's digest.
pub(super) async fn pull(
    address: &str,
    version: &str,
    pinned: Option<&String>,
    mirrors: &Mirrors,
    to: &Path,
) -> Result<String> {
    let (base, name) = address.rsplit_once('/').context("the address names no chart")?;
    let server = Server::new(format!("{base}/index.yaml").parse()?, mirrors)?;
    let (index_url, login) = (&server.home, docker_login(server.home.authority())?);
    let log_in = |request: RequestBuilder| match &login {
        Some((user, password)) => request.basic_auth(user, Some(password)),
        None => request,
    };
    let get = async |address: &str| server.get(address, "*/*", log_in).await;
    let index = with_retries(async || Ok(get("").await?.text().await?)).await?;
    let index: Value =
        yaml::parse(&index).with_context(|| format!("{index_url} is not an index"))?;
    let mut versions = index["entries"][name].as_array().into_iter().flatten();
    let what = format!("{name} {version}");
    let entry = versions
        .find(|it| it["version"] == version)
        .with_context(|| format!("{index_url} has no {what}"))?;
    let digest = format!("sha256:{}", entry.text("digest"));
    files::require_digest(&what, pinned.unwrap_or(&digest), &digest)?;
    let url = entry["urls"][0].as_str().with_context(|| format!("{what} has no address"))?;
    with_retries(async || {
        let package = get(url).await?;
        let size = package.content_length();
        files::save(&what, (package.bytes_stream(), size), &digest, to).await
    })
    .await?;
    Ok(digest)
}
