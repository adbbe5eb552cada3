//! The files and charts that a script finds at addresses on the internet.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hyper::{Uri, body::Bytes};
use queueproof_store::files::digest_of_bytes;
use serde_json::{Value, json};

use super::hosts::plain;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const BYTES: &str = "application/octet-stream";
const JSON: &str = "application/json";

/// What the sandbox's proxy answers itself, with no network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Served {
    /// By `https` URL.
    pub files: BTreeMap<String, PathBuf>,
    /// Packaged Helm charts, by `host/repository` and then by tag.
    pub charts: BTreeMap<String, BTreeMap<String, PathBuf>>,
}

/// A host and a port, written as in a URL.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Site {
    /// There is none if the address has no host, or a port that is not valid.
    pub(super) fn of(url: &Uri) -> Option<Self> {
        let usual_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
        let names_port = url.authority()?.as_str().rsplit('@').next()? != url.host()?;
        let port = if names_port { url.port_u16()? } else { usual_port };
        Some(Self { host: plain(url.host()?), port })
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.port {
            443 => f.write_str(&self.host),
            port => write!(f, "{}:{port}", self.host),
        }
    }
}

#[derive(Clone)]
pub(super) struct Document {
    pub(super) media_type: &'static str,
    pub(super) digest: String,
    pub(super) bytes: Bytes,
}

impl Document {
    fn new(media_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { media_type, digest: digest_of_bytes(&bytes), bytes }
    }

    fn read(file: &Path) -> Result<Self> {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok(Self::new(BYTES, bytes))
    }

    fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

/// Every answer, by site and path. A registry that is only pulled from is a set of files too.
#[derive(Default)]
pub(super) struct Documents(BTreeMap<Site, BTreeMap<String, Document>>);

impl Documents {
    pub(super) fn read(served: &Served) -> Result<Self> {
        let mut documents = Self::default();
        for (url, file) in &served.files {
            documents.add(url, Document::read(file)?)?;
        }
        for (address, packages) in &served.charts {
            documents.add_chart(address, packages)?;
        }
        Ok(documents)
    }

    fn add(&mut self, url: &str, document: Document) -> Result<()> {
        let parsed: Uri = url.parse().with_context(|| format!("{url:?} is not a URL"))?;
        let site = Site::of(&parsed).filter(|_| parsed.scheme_str() == Some("https"));
        let site = site.with_context(|| format!("{url:?} is not an https URL"))?;
        self.0.entry(site).or_default().insert(parsed.path().into(), document);
        Ok(())
    }

    fn add_chart(&mut self, address: &str, packages: &BTreeMap<String, PathBuf>) -> Result<()> {
        let (host, repository) =
            address.split_once('/').with_context(|| format!("{address:?} has no repository"))?;
        let (base, name) = (format!("https://{host}/v2/{repository}"), address.rsplit('/').next());
        self.add(&format!("https://{host}/v2/"), Document::new(JSON, "{}"))?;
        let tags = json!({"name": repository, "tags": Vec::from_iter(packages.keys())});
        self.add(&format!("{base}/tags/list"), Document::new(JSON, tags.to_string()))?;
        for (tag, package) in packages {
            let config = json!({"apiVersion": "v2", "name": name, "version": tag});
            let (config, layer) =
                (Document::new(BYTES, config.to_string()), Document::read(package)?);
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": config.descriptor(CHART_CONFIG),
                "layers": [layer.descriptor(CHART_LAYER)],
            });
            let manifest = Document::new(MANIFEST, manifest.to_string());
            for reference in [tag, &manifest.digest] {
                self.add(&format!("{base}/manifests/{reference}"), manifest.clone())?;
            }
            for blob in [config, layer] {
                self.add(&format!("{base}/blobs/{}", blob.digest), blob)?;
            }
        }
        Ok(())
    }

    pub(super) fn hosts(&self) -> BTreeSet<String> {
        self.0.keys().map(|it| it.host.clone()).collect()
    }

    pub(super) fn at(&self, site: &Site) -> Option<&BTreeMap<String, Document>> {
        self.0.get(site)
    }
}

/// What a request asks for, in the terms of the script that made it.
pub(super) enum Wanted {
    File(String),
    /// The tags of an `oci://` repository.
    Tags(String),
    /// An `oci://` repository, and `:tag` or `@digest`.
    Chart(String, String),
}

impl Wanted {
    pub(super) fn at(site: &Site, path: &str) -> Self {
        let in_registry = path.strip_prefix("/v2/").unwrap_or_default();
        if let Some(repository) = in_registry.strip_suffix("/tags/list") {
            return Self::Tags(format!("oci://{site}/{repository}"));
        }
        let Some((repository, reference)) = in_registry.rsplit_once("/manifests/") else {
            return Self::File(format!("https://{site}{path}"));
        };
        let mark = if reference.contains(':') { '@' } else { ':' };
        Self::Chart(format!("oci://{site}/{repository}"), format!("{mark}{reference}"))
    }
}

/// The user's own proxy is given the address as it is, so it must mean the port that is allowed here.
#[cfg(test)]
#[rstest::rstest]
#[case("http://user:1@a.example/", Some(80))]
#[case("https://a.example", Some(443))]
#[case("https://[::1]:8443", Some(8443))]
#[case("http://a.example:65558/", None)]
fn a_site_has_the_port_that_its_address_means(#[case] url: &str, #[case] port: Option<u16>) {
    assert_eq!(url.parse().ok().and_then(|url| Site::of(&url)).map(|site| site.port), port);
}
