//! Speaks to an OCI registry.

use std::{collections::VecDeque, fs, net::IpAddr, path::Path};

use anyhow::{Context, Result, bail, ensure};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{
        Certificate, CertificateEncoding, ClientConfig, ClientProtocol, current_platform_resolver,
    },
    manifest::{self, OciDescriptor, OciImageManifest, OciManifest},
    secrets::RegistryAuth,
};
use queueproof_host::wait;
use reqwest::Response;

use super::{
    Mirrors, files,
    mirrors::docker_login,
    retry::{status_of, with_retries},
    token,
    web::{CONNECT_TIMEOUT, READ_TIMEOUT, Server},
};
use crate::image::Built;

const MANIFESTS: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];
const MOST_INDEXES: usize = 16;

/// One repository and tag of a registry.
pub(super) struct Remote {
    /// For pushing.
    client: Client,
    server: Server,
    login: RegistryAuth,
    pub(super) reference: Reference,
}

impl Remote {
    pub(super) fn new(reference: &str, mirrors: &Mirrors) -> Result<Self> {
        let reference: Reference = reference.parse().with_context(|| format!("{reference:?}"))?;
        let registry = reference.registry();
        let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let (protocol, scheme) = match is_local && mirrors.ca_file.is_none() {
            true => (ClientProtocol::Http, "http"),
            false => (ClientProtocol::Https, "https"),
        };
        let home =
            format!("{scheme}://{}/v2/{}/", reference.resolve_registry(), reference.repository());
        let server = Server::new(&home, mirrors)?;
        let authorities = mirrors.authorities()?.into_iter().map(|it| it.to_vec());
        let der = |data| Certificate { encoding: CertificateEncoding::Der, data };
        let client = Client::try_from(ClientConfig {
            protocol,
            extra_root_certificates: authorities.map(der).collect(),
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            ..ClientConfig::default()
        })?;
        Ok(Self { client, server, login: docker_login(registry)?, reference })
    }

    /// The image for this machine, and the digest of what the tag names, which may be an index. It
    /// asks by tag, so that a tag which has moved is a wrong digest and not a missing artifact.
    pub(super) async fn find(&self, pinned: Option<&String>) -> Result<(OciImageManifest, String)> {
        let name = self.reference.digest().or(self.reference.tag()).unwrap_or("latest");
        let (mut manifest, digest) = self.manifest(name, pinned).await?;
        let mut candidates = VecDeque::new();
        for _ in 0..MOST_INDEXES {
            let mut index = match manifest {
                OciManifest::Image(image) => return Ok((image, digest)),
                OciManifest::ImageIndex(index) => index.manifests,
            };
            index.retain(|it| MANIFESTS.contains(&it.media_type.as_str()));
            // An entry with no platform is for any, as an inner index is.
            let for_any =
                index.iter().filter(|it| it.platform.is_none()).map(|it| it.digest.clone());
            match current_platform_resolver(&index) {
                Some(ours) => candidates.push_front(ours),
                None => candidates.extend(for_any),
            }
            let next = candidates.pop_front();
            let next =
                next.with_context(|| format!("{} has no image for this machine", self.reference))?;
            require_sha256(&format!("an entry of {}", self.reference), &next)?;
            manifest = self.manifest(&next, Some(&next)).await?.0;
        }
        bail!("{} has more than {MOST_INDEXES} indexes", self.reference)
    }

    async fn manifest(&self, name: &str, pinned: Option<&String>) -> Result<(OciManifest, String)> {
        let (what, path) = (self.reference.to_string(), format!("manifests/{name}"));
        let pull =
            async || Ok(self.get(&what, &path, &MANIFESTS.join(", ")).await?.bytes().await?);
        let bytes = with_retries(pull).await?;
        let digest = files::digest_of_bytes(&bytes);
        files::require_digest(&what, pinned.unwrap_or(&digest), &digest)?;
        let manifest = serde_json::from_slice(&bytes);
        Ok((manifest.with_context(|| format!("{what} has no valid manifest"))?, digest))
    }

    pub(super) async fn pull(&self, layer: &OciDescriptor, to: &Path) -> Result<()> {
        let what = format!("a layer of {}", self.reference);
        require_sha256(&what, &layer.digest)?;
        let size = layer.size.try_into().with_context(|| format!("{what} has a negative size"))?;
        with_retries(async || {
            // By digest alone: the other addresses that a layer may name would lead past a mirror.
            let blob = self.get(&what, &format!("blobs/{}", layer.digest), "*/*").await?;
            files::save(&what, Some(size), blob, &layer.digest, to).await
        })
        .await
    }

    async fn get(&self, what: &str, path: &str, accepted: &str) -> Result<Response> {
        let get = async {
            let server = self.server.logged_in_at(&self.server.home, self.token("pull").await?);
            Ok(server.ask(path, accepted).await?.error_for_status()?)
        };
        get.await.map_err(|error| self.explain(&format!("pull {what}"), error))
    }

    async fn token(&self, actions: &str) -> Result<RegistryAuth> {
        let scope = format!("repository:{}:{actions}", self.reference.repository());
        token::get(&self.server, &self.login, &scope).await
    }

    fn explain(&self, what: &str, error: anyhow::Error) -> anyhow::Error {
        let registry = self.reference.registry();
        let advice = match (status_of(&error), &self.login) {
            (Some(401), RegistryAuth::Anonymous) => format!(" without `docker login {registry}`"),
            (Some(401), _) => format!(" with Docker's credentials for {registry}"),
            _ => String::new(),
        };
        error.context(format!("cannot {what}{advice}"))
    }
}

/// A digest becomes part of an address, so it must be nothing but one.
fn require_sha256(what: &str, digest: &str) -> Result<()> {
    let bytes = digest.strip_prefix("sha256:").and_then(|it| hex::decode(it).ok());
    ensure!(bytes.is_some_and(|it| it.len() == 32), "{what} has a digest that is not SHA-256");
    Ok(())
}

impl Mirrors {
    /// Returns the manifest's digest.
    pub async fn push(&self, reference: &str, image: &Built) -> Result<String> {
        let remote = Remote::new(reference, self)?;
        let Remote { client, login, reference, .. } = &remote;
        let manifest = image.manifest()?;
        let pushing = with_retries(async || {
            // The client gets and renews its own, but cannot tell a wrong login from a busy server.
            remote.token("pull,push").await?;
            client.auth(reference, login, RegistryOperation::Push).await?;
            for layer in &image.layers {
                if !client.blob_exists(reference, &layer.digest).await.unwrap_or(false) {
                    client.push_blob(reference, fs::read(&layer.path)?, &layer.digest).await?;
                }
            }
            client.push_blob(reference, image.config.clone(), &image.config_digest()).await?;
            let media_type = manifest::OCI_IMAGE_MEDIA_TYPE.parse()?;
            Ok(client.push_manifest_raw(reference, manifest.clone(), media_type).await?)
        });
        let what = format!("push {reference}");
        wait::with_progress(&what, pushing).await.map_err(|error| remote.explain(&what, error))?;
        Ok(files::digest_of_bytes(manifest.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, OnceLock};

    use rstest::rstest;

    use super::*;
    use queueproof_host::test_server::{Server, reply};

    /// Request 1 is for our token, and 3 for the client's own.
    #[rstest]
    #[tokio::test]
    async fn a_push_outlasts_a_busy_token_server(#[values(1, 3)] busy_turn: usize) {
        let url = Arc::new(OnceLock::<String>::new());
        let own = url.clone();
        let server = Server::start(move |turn, path| match path {
            _ if turn == busy_turn => reply("503 Busy", b""),
            "/v2/" => {
                let realm = format!("{}/token", own.wait());
                reply(&format!("401 No\r\nwww-authenticate: Bearer realm={realm:?}"), b"")
            }
            _ if path.starts_with("/token") => reply("200 OK", br#"{"token": "granted"}"#),
            _ if path.contains("digest=") || path.contains("/manifests/") => {
                reply("201 Created\r\nlocation: /done", b"")
            }
            _ => reply("202 Accepted\r\nlocation: /upload", b""),
        });
        let reference = url.get_or_init(|| server.url.clone()).replace("http://", "") + "/image:v1";
        let image = Built { config: "{}".into(), layers: Vec::new() };
        Mirrors::default().push(&reference, &image).await.unwrap();
        assert!(server.requests()[busy_turn].starts_with("/token"));
    }
}
