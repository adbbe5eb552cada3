//! Pulls a release's image and chart from an OCI registry.

use std::{collections::BTreeMap, fs, net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol, current_platform_resolver},
    errors::{DigestError, OciDistributionError},
    manifest::{self, OciDescriptor, OciImageManifest, OciManifest},
    secrets::RegistryAuth,
};
use queueproof_judge::release::{Origin, Pin, Release};

use super::{
    Entry, Store, chart_repository,
    entry::{CHART, MANAGER},
    files::{self, Member},
    layers::layer_path,
};
use crate::BadInput;

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const MANIFESTS: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];

impl Store {
    /// Downloads a release, unless the store holds it intact.
    pub async fn fetch(&self, release: &Release) -> Result<Entry> {
        let name = &release.name;
        let (Some(image), Some(chart)) = (&release.image, &release.chart) else {
            bail!(BadInput(format!("{name} is not published; build it and use `artifacts add`")));
        };
        let _only_download = self.lock("another download", &[format!("fetch-{name}")]).await?;
        let mut locked = BTreeMap::new();
        if let Ok(Some(entry)) = self.entry(release, Origin::Pinned) {
            if entry.verify(release).is_ok() {
                return Ok(entry);
            }
            locked = entry.pulled;
        }
        tracing::info!("fetching {}", release.title());
        let staged = self.stage()?;
        let (content, blob) = (staged.path().join("entry"), staged.path().join("blob"));
        fs::create_dir(&content)?;

        let chart_digest = match chart.repository.contains("://") {
            true => chart_repository::pull(chart, locked.get("chart"), &blob).await?,
            false => Artifact::find(chart, locked.get("chart")).await?.pull_chart(&blob).await?,
        };
        files::unpack_chart(&blob, &content.join(CHART))?;
        self.check_chart(&content.join(CHART), release)?;

        let image = Artifact::find(image, locked.get("image")).await?;
        match release.whole_image {
            Some(_) => image.pull_layers(&content.join(MANAGER)).await?,
            None => image.extract(&release.entry_point, &blob, &content.join(MANAGER)).await?,
        }

        let pulled = [("image".into(), image.digest), ("chart".into(), chart_digest)];
        self.publish(release, Origin::Pinned, None, pulled.into(), &staged)
    }
}

/// An image for this machine, or a chart.
struct Artifact {
    client: Client,
    reference: Reference,
    /// Of what the tag names, which may be an index.
    digest: String,
    manifest: OciImageManifest,
}

impl Artifact {
    /// Asks by tag, so that a tag which has moved is a wrong digest and not a missing artifact.
    async fn find(pin: &Pin, locked: Option<&String>) -> Result<Self> {
        let reference: Reference = format!("{}:{}", pin.repository, pin.tag).parse()?;
        let client = client_for(reference.registry())?;
        let pinned = pin.digest.as_ref().or(locked);
        let (manifest, digest) = pull_manifest(&client, &reference, pinned).await?;
        let manifest = match manifest {
            OciManifest::Image(manifest) => manifest,
            OciManifest::ImageIndex(index) => {
                let ours = current_platform_resolver(&index.manifests)
                    .with_context(|| format!("{reference} has no image for this machine"))?;
                match pull_manifest(
                    &client,
                    &reference.clone_with_digest(ours.clone()),
                    Some(&ours),
                )
                .await?
                {
                    (OciManifest::Image(manifest), _) => manifest,
                    _ => bail!("{reference} is an index of indexes"),
                }
            }
        };
        Ok(Self { client, reference, digest, manifest })
    }

    async fn pull(&self, layer: &OciDescriptor, to: &Path) -> Result<()> {
        let what = format!("a layer of {}", self.reference);
        let blob = self.client.pull_blob_stream(&self.reference, layer).await;
        let blob = blob.map_err(|error| explain(&what, error))?;
        files::save(&what, (blob.stream, blob.content_length), &layer.digest, to).await
    }

    /// Returns the chart's digest.
    async fn pull_chart(self, to: &Path) -> Result<String> {
        let layer = self.manifest.layers.iter().find(|layer| layer.media_type == CHART_LAYER);
        self.pull(layer.with_context(|| format!("{} is not a chart", self.reference))?, to).await?;
        Ok(self.digest)
    }

    async fn pull_layers(&self, to: &Path) -> Result<()> {
        fs::create_dir(to)?;
        for (index, layer) in self.manifest.layers.iter().enumerate() {
            self.pull(layer, &layer_path(to, index)).await?;
        }
        Ok(())
    }

    /// The topmost layer that has a file decides, so those below it are never downloaded.
    async fn extract(&self, file: &str, blob: &Path, to: &Path) -> Result<()> {
        for layer in self.manifest.layers.iter().rev() {
            self.pull(layer, blob).await?;
            match files::extract(blob, file, to)? {
                Member::Extracted => return Ok(()),
                Member::Deleted => break,
                Member::Untouched => {}
            }
        }
        bail!("{} has no {file}", self.reference)
    }
}

async fn pull_manifest(
    client: &Client,
    reference: &Reference,
    pinned: Option<&String>,
) -> Result<(OciManifest, String)> {
    let what = reference.to_string();
    let pulled = client.pull_manifest_raw(reference, &RegistryAuth::Anonymous, &MANIFESTS).await;
    let (bytes, _) = pulled.map_err(|error| explain(&what, error))?;
    let digest = files::digest_of_bytes(&bytes);
    files::require_digest(&what, pinned.unwrap_or(&digest), &digest)?;
    Ok((
        serde_json::from_slice(&bytes).with_context(|| format!("{what} has no valid manifest"))?,
        digest,
    ))
}

/// Keeps a wrong digest apart from a failed download: only the second may fall back.
fn explain(what: &str, error: OciDistributionError) -> anyhow::Error {
    if let OciDistributionError::DigestError(DigestError::VerificationError { expected, actual }) =
        &error
        && let Err(wrong) = files::require_digest(what, expected, actual)
    {
        return wrong.into();
    }
    anyhow::Error::new(error).context(format!("cannot pull {what}"))
}

/// A registry on loopback is spoken to in plain HTTP, as Docker does.
fn client_for(registry: &str) -> Result<Client> {
    crate::use_ring();
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    Ok(Client::try_from(ClientConfig {
        protocol: if is_local { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(Duration::from_secs(10)),
        read_timeout: Some(Duration::from_secs(60)),
        ..ClientConfig::default()
    })?)
}
