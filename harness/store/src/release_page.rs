//! Downloads Kueue's plain manifests from the page of its release.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use queueproof_model::release::Release;

use crate::{
    Entry, Mirrors, Store,
    entry::{MANIFESTS, RECORD},
    files,
    plain_manifests::{MOST_BYTES, RELEASE_PAGES, UPSTREAM_CHART, check},
    retry::with_retries,
    web::Server,
};

/// A fork has no page of upstream's, and a mirror of charts means that upstream is not to be asked.
pub(crate) fn address_of(release: &Release, mirrors: &Mirrors) -> Option<String> {
    let is_upstreams = release.chart.as_ref().is_some_and(|it| it.repository == UPSTREAM_CHART);
    (is_upstreams && mirrors.charts.is_none())
        .then(|| format!("{RELEASE_PAGES}/v{}/{MANIFESTS}", release.version))
}

/// One file of a release's page.
pub async fn download(url: &str, mirrors: &Mirrors) -> Result<Vec<u8>> {
    let server = Server::new(url, mirrors)?;
    with_retries(async || {
        let (mut answer, mut bytes) = (server.get(url).await?, Vec::new());
        while let Some(chunk) = answer.chunk().await? {
            bytes.extend_from_slice(&chunk);
            ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than 64 MiB");
        }
        Ok(bytes)
    })
    .await
}

impl Store {
    /// Downloads the manifests of a fetched entry that lacks them. A run can do without.
    pub(crate) async fn with_manifests(
        &self,
        mut entry: Entry,
        release: &Release,
        mirrors: &Mirrors,
    ) -> Entry {
        if let Some(url) = address_of(release, mirrors).filter(|_| entry.manifests().is_none())
            && let Err(error) = self.download_manifests(&url, &mut entry, release, mirrors).await
        {
            tracing::warn!("going on without {url}: {error:#}");
        }
        entry
    }

    pub(crate) async fn download_manifests(
        &self,
        url: &str,
        entry: &mut Entry,
        release: &Release,
        mirrors: &Mirrors,
    ) -> Result<()> {
        let bytes = download(url, mirrors).await?;
        check(&bytes, release)?;
        let staged = self.stage()?;
        let place = |name: &str, bytes: &[u8], folder: &Path| {
            fs::write(staged.path().join(name), bytes)?;
            fs::rename(staged.path().join(name), folder.join(name))
        };
        // Runs may be reading the entry. They ignore the file until the record names it.
        place(MANIFESTS, &bytes, &entry.folder)?;
        entry.digests.insert(MANIFESTS.into(), files::digest_of_bytes(&bytes));
        Ok(place(RECORD, &serde_json::to_vec_pretty(entry)?, &entry.folder)?)
    }
}
