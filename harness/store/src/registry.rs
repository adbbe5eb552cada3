//! Downloads a release's image and chart into the store.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};
use queueproof_model::{
    BadInput,
    release::{Origin, Pin, Release},
};

use super::{
    Entry, Mirrors, Store, chart_repository,
    entry::{CHART, Digests, IMAGE, MANAGER, PACKAGE, matches_pin, parts_of},
    files::{self, Member},
    layers::{layer_path, refuse_escapes},
    mirrors::ChartSource,
    oci::Remote,
    retry::status_of,
};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const UNVERIFIED: &str =
    "the published image, with a mirror's chart that no pinned digest vouches for";

impl Store {
    /// Downloads a release, unless the store holds it intact.
    pub async fn fetch(&self, release: &Release, mirrors: &Mirrors) -> Result<Entry> {
        let name = &release.name;
        let chart = release.chart.as_ref();
        let is_whole = chart.is_some() || !parts_of(release).contains(&CHART);
        let Some(image) = release.image.as_ref().filter(|_| is_whole) else {
            bail!(BadInput(format!("{name} is not published; build it and use `artifacts add`")));
        };
        mirrors.check()?;
        let _only_download = self.lock("another download", &[format!("fetch-{name}")]).await?;
        let mut locked = Digests::new();
        if let Ok(Some(entry)) = self.entry(release, Origin::Pinned) {
            if entry.origin == Origin::Pinned && entry.verify(release).is_ok() {
                return Ok(self.with_manifests(entry, release, mirrors).await);
            }
            locked = entry.pulled;
        }
        tracing::info!("fetching {}", release.title());
        let staged = self.stage()?;
        let (content, blob) = (staged.path().join("entry"), staged.path().join("blob"));
        fs::create_dir(&content)?;

        let mut pulled = Digests::new();
        if let Some(chart) = chart {
            pulled = pull_chart(chart, &locked, mirrors, &blob).await?;
            files::unpack_chart(&blob, &content.join(CHART))?;
            self.check_chart(&content.join(CHART), release)?;
        }
        let digest =
            pull_image(release, image, &locked, mirrors, (&blob, &content.join(MANAGER))).await?;
        pulled.insert(IMAGE.into(), digest);
        let (origin, label) = match chart.is_none_or(|it| matches_pin(it, &pulled)) {
            true => (Origin::Pinned, None),
            false => (Origin::Local, Some(UNVERIFIED.into())),
        };
        let entry = Entry::new(origin, label, pulled);
        let entry = self.publish(release, Origin::Pinned, entry, staged.path())?;
        Ok(self.with_manifests(entry, release, mirrors).await)
    }
}

async fn pull_chart(pin: &Pin, locked: &Digests, mirrors: &Mirrors, to: &Path) -> Result<Digests> {
    let first = pin.digest.as_ref().or(locked.get(CHART));
    // Where upstream is a Helm repository, the digest that the table pins is the package's.
    let is_web = pin.repository.contains("://");
    let known_package =
        pin.package_digest.as_ref().or(first.filter(|_| is_web)).or(locked.get(PACKAGE));
    let (manifest, package) = match mirrors.chart(&pin.repository) {
        ChartSource::Repository(address) => {
            (None, chart_repository::pull(&address, &pin.tag, known_package, mirrors, to).await?)
        }
        ChartSource::Registry(repositories) => {
            // `helm push` writes a new manifest around the same package.
            let pinned = first.filter(|_| !is_web && pin.package_digest.is_none());
            let mut outcome = Err(anyhow::anyhow!("the chart has no repository"));
            for repository in repositories {
                let remote = Remote::new(&format!("{repository}:{}", pin.tag), mirrors)?;
                outcome = remote.find(pinned).await.map(|found| (remote, found));
                if !matches!(outcome.as_ref().err().and_then(status_of), Some(401 | 403 | 404)) {
                    break;
                }
            }
            let (remote, (manifest, digest)) = outcome?;
            let layer = manifest.layers.iter().find(|layer| layer.media_type == CHART_LAYER);
            let layer = layer.with_context(|| format!("{} is not a chart", remote.reference))?;
            let what = format!("the package of {}", remote.reference);
            files::require_digest(&what, known_package.unwrap_or(&layer.digest), &layer.digest)?;
            remote.pull(layer, to).await?;
            (Some(digest), layer.digest.clone())
        }
    };
    let first = if is_web { Some(package.clone()) } else { manifest };
    Ok(first.map(|it| (CHART.into(), it)).into_iter().chain([(PACKAGE.into(), package)]).collect())
}

/// Returns the digest of what the tag names.
async fn pull_image(
    release: &Release,
    pin: &Pin,
    locked: &Digests,
    mirrors: &Mirrors,
    (blob, to): (&Path, &Path),
) -> Result<String> {
    let remote = Remote::new(&mirrors.image(&format!("{}:{}", pin.repository, pin.tag)), mirrors)?;
    let (manifest, digest) = remote.find(pin.digest.as_ref().or(locked.get(IMAGE))).await?;
    let pull = async |layer, to: &Path| {
        remote.pull(layer, to).await?;
        refuse_escapes(to).with_context(|| format!("a layer of {}", remote.reference))
    };
    if release.whole_image.is_some() {
        fs::create_dir(to)?;
        for (index, layer) in manifest.layers.iter().enumerate() {
            pull(layer, &layer_path(to, index)).await?;
        }
        return Ok(digest);
    }
    // The topmost layer that has a file decides, so those below it are never downloaded.
    for layer in manifest.layers.iter().rev() {
        pull(layer, blob).await?;
        match files::extract(blob, &release.entry_point, to)? {
            Member::Extracted => return Ok(digest),
            Member::Deleted => break,
            Member::Untouched => {}
        }
    }
    bail!("{} has no {}", remote.reference, release.entry_point)
}
