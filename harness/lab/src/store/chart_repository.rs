//! Pulls a chart from a Helm repository, which is an index and packages behind HTTP.

use std::path::Path;

use anyhow::{Context, Result};
use queueproof_judge::{object::Object, yaml};
use reqwest::{Certificate, Url};
use serde_json::Value;

use super::{
    Mirrors, files,
    mirrors::{docker_login, patiently},
};

/// The last part of the address is the chart's name. Returns the package's digest.
pub(super) async fn pull(
    address: &str,
    version: &str,
    pinned: Option<&String>,
    mirrors: &Mirrors,
    to: &Path,
) -> Result<String> {
    let (base, name) = address.rsplit_once('/').context("the address names no chart")?;
    let authorities = mirrors.authorities()?;
    let authorities = authorities.iter().map(|it| Certificate::from_der(it));
    let client = files::http_client()
        .tls_certs_merge(authorities.collect::<Result<Vec<_>, _>>()?)
        .build()?;
    let index_url = Url::parse(&format!("{base}/index.yaml"))?;
    let login = docker_login(index_url.authority())?;
    let get = async |url: &Url| {
        // An index may name a package on any host, which is not to get the password.
        let request = match login.as_ref().filter(|_| url.origin() == index_url.origin()) {
            Some((user, password)) => client.get(url.clone()).basic_auth(user, Some(password)),
            None => client.get(url.clone()),
        };
        anyhow::Ok(request.send().await?.error_for_status()?)
    };
    let index = patiently(async || Ok(get(&index_url).await?.text().await?)).await?;
    let index: Value =
        yaml::parse(&index).with_context(|| format!("{index_url} is not an index"))?;
    let mut versions = index["entries"][name].as_array().into_iter().flatten();
    let what = format!("{name} {version}");
    let entry = versions
        .find(|it| it["version"] == version)
        .with_context(|| format!("{index_url} has no {what}"))?;
    let digest = format!("sha256:{}", entry.text("digest"));
    files::require_digest(&what, pinned.unwrap_or(&digest), &digest)?;
    let url = index_url
        .join(entry["urls"][0].as_str().with_context(|| format!("{what} has no address"))?)?;
    patiently(async || {
        let package = get(&url).await?;
        let size = package.content_length();
        files::save(&what, (package.bytes_stream(), size), &digest, to).await
    })
    .await?;
    Ok(digest)
}
