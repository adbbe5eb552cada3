//! Speaks to an OCI registry.

use std::{fs, net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{
        Certificate, CertificateEncoding, ClientConfig, ClientProtocol, current_platform_resolver,
    },
    errors::{DigestError, OciDistributionError as Refusal, OciErrorCode},
    manifest::{self, OciDescriptor, OciImageManifest, OciManifest},
    secrets::RegistryAuth,
};

use super::{
    Mirrors, files,
    mirrors::{docker_login, patiently},
};
use crate::{images::Built, wait};

const MANIFESTS: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];
const DEEPEST_INDEX: usize = 4;

/// One repository and tag of a registry.
pub(super) struct Remote {
    client: Client,
    login: RegistryAuth,
    pub(super) reference: Reference,
}

impl Remote {
    pub(super) fn new(reference: &str, mirrors: &Mirrors) -> Result<Self> {
        crate::use_ring();
        let reference: Reference = reference.parse().with_context(|| format!("{reference:?}"))?;
        let registry = reference.registry();
        let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let authority =
            |it: &[u8]| Certificate { encoding: CertificateEncoding::Der, data: it.into() };
        let client = Client::try_from(ClientConfig {
            protocol: match is_local && mirrors.ca_file.is_none() {
                true => ClientProtocol::Http,
                false => ClientProtocol::Https,
            },
            extra_root_certificates: mirrors
                .authorities()?
                .iter()
                .map(|it| authority(it))
                .collect(),
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout: Some(Duration::from_secs(60)),
            ..ClientConfig::default()
        })?;
        let login = docker_login(registry)?;
        let login = login.map_or(RegistryAuth::Anonymous, |(user, password)| {
            RegistryAuth::Basic(user, password)
        });
        Ok(Self { client, login, reference })
    }

    /// The image for this machine, and the digest of what the tag names, which may be an index. It
    /// asks by tag, so that a tag which has moved is a wrong digest and not a missing artifact.
    pub(super) async fn find(&self, pinned: Option<&String>) -> Result<(OciImageManifest, String)> {
        let (mut manifest, digest) = self.manifest(&self.reference, pinned).await?;
        for _ in 0..DEEPEST_INDEX {
            let index = match manifest {
                OciManifest::Image(image) => return Ok((image, digest)),
                OciManifest::ImageIndex(index) => index.manifests,
            };
            // An entry with no platform is for any, as an inner index is.
            let for_any =
                || index.iter().find(|it| it.platform.is_none()).map(|it| it.digest.clone());
            let ours = current_platform_resolver(&index).or_else(for_any);
            let ours =
                ours.with_context(|| format!("{} has no image for this machine", self.reference))?;
            manifest = self
                .manifest(&self.reference.clone_with_digest(ours.clone()), Some(&ours))
                .await?
                .0;
        }
        bail!("the indexes of {} are nested too deeply", self.reference)
    }

    async fn manifest(
        &self,
        reference: &Reference,
        pinned: Option<&String>,
    ) -> Result<(OciManifest, String)> {
        let what = reference.to_string();
        let pull = async || {
            let pulled = self.client.pull_manifest_raw(reference, &self.login, &MANIFESTS).await;
            pulled.map_err(|error| self.explain(&format!("pull {what}"), error))
        };
        let (bytes, _) = patiently(pull).await?;
        let digest = files::digest_of_bytes(&bytes);
        files::require_digest(&what, pinned.unwrap_or(&digest), &digest)?;
        let manifest = serde_json::from_slice(&bytes);
        Ok((manifest.with_context(|| format!("{what} has no valid manifest"))?, digest))
    }

    pub(super) async fn pull(&self, layer: &OciDescriptor, to: &Path) -> Result<()> {
        let what = format!("a layer of {}", self.reference);
        ensure!(layer.digest.starts_with("sha256:"), "{what} has a digest that is not SHA-256");
        patiently(async || {
            // By digest alone: the other addresses that a layer may name would lead past a mirror.
            let blob = self.client.pull_blob_stream(&self.reference, layer.digest.as_str()).await;
            let blob = blob.map_err(|error| self.explain(&format!("pull {what}"), error))?;
            files::save(&what, (blob.stream, layer.size.try_into().ok()), &layer.digest, to).await
        })
        .await
    }

    /// Keeps a wrong digest apart from a failed download: only the second may fall back.
    fn explain(&self, what: &str, error: Refusal) -> anyhow::Error {
        if let Refusal::DigestError(DigestError::VerificationError { expected, actual }) = &error
            && let Err(wrong) =
                files::require_digest(what.trim_start_matches("pull "), expected, actual)
        {
            return wrong.into();
        }
        let registry = self.reference.registry();
        let advice = match (&error, &self.login) {
            (Refusal::UnauthorizedError { .. }, RegistryAuth::Anonymous) => {
                format!(" without `docker login {registry}`")
            }
            (Refusal::UnauthorizedError { .. }, _) => {
                format!(" with Docker's credentials for {registry}")
            }
            _ => String::new(),
        };
        anyhow::Error::new(error).context(format!("cannot {what}{advice}"))
    }
}

/// The HTTP status with which a registry refused, as far as the client lets it be known.
pub(super) fn status_of(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref::<Refusal>()? {
        Refusal::ServerError { code, .. } => Some(*code),
        Refusal::UnauthorizedError { .. } => Some(401),
        Refusal::RegistryError { envelope, .. } => Some(match envelope.errors.first()?.code {
            OciErrorCode::Toomanyrequests => 429,
            _ => 404,
        }),
        _ => None,
    }
}

impl Mirrors {
    /// Returns the manifest's digest.
    pub(crate) async fn push(&self, reference: &str, image: &Built) -> Result<String> {
        let remote = Remote::new(reference, self)?;
        let Remote { client, login, reference } = &remote;
        let manifest = image.manifest().to_string();
        let pushing = async {
            client.auth(reference, login, RegistryOperation::Push).await?;
            for layer in &image.layers {
                if !client.blob_exists(reference, &layer.digest).await.unwrap_or(false) {
                    client.push_blob(reference, fs::read(&layer.path)?, &layer.digest).await?;
                }
            }
            client
                .push_blob(reference, image.config.clone().into_bytes(), &image.config_digest())
                .await?;
            let media_type =
                hyper::header::HeaderValue::from_static(manifest::OCI_IMAGE_MEDIA_TYPE);
            client.push_manifest_raw(reference, manifest.clone().into_bytes(), media_type).await
        };
        let what = format!("push {reference}");
        wait::with_progress(&what, pushing).await.map_err(|error| remote.explain(&what, error))?;
        Ok(files::digest_of_bytes(manifest.as_bytes()))
    }
}
