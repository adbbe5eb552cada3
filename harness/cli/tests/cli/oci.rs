//! Makes images and charts, and publishes them.

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    secrets::RegistryAuth,
};
use queueproof_host::test_server::{path_of, reply, serve};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::user::{User, block_on};

pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub(crate) const CHART: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn packed(fill: impl FnOnce(&mut tar::Builder<GzEncoder<Vec<u8>>>)) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    fill(&mut archive);
    archive.into_inner().unwrap().finish().unwrap()
}

pub(crate) fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    packed(|archive| {
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, *content).unwrap();
        }
    })
}

/// An archive of one entry, with a path that the `tar` crate would refuse to write.
pub(crate) fn raw_entry(kind: tar::EntryType, path: &str, target: &str) -> Vec<u8> {
    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_cksum();
    packed(|archive| archive.append(&header, std::io::empty()).unwrap())
}

pub(crate) fn kueue_chart() -> Vec<u8> {
    archive(&[("kueue/Chart.yaml", b"appVersion: v0.12.2"), ("kueue/templates/crd/a.yaml", b"")])
}

pub(crate) fn descriptor(media_type: &str, blob: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest(blob), "size": blob.len()})
}

pub(crate) fn image_manifest(layers: Vec<Value>) -> Value {
    json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": descriptor("application/vnd.oci.image.config.v1+json", b"{}"),
        "layers": layers,
    })
}

/// The release table's row for a 0.12.2 whose image and chart are in this registry.
pub(crate) fn row_at(registry: &str) -> Value {
    json!({
        "name": "0.12.2", "version": "0.12.2", "app_version": "v0.12.2", "entry_point": "/manager",
        "api": {"stored": "v1beta1", "config": "v1beta1"}, "stand_in": 1,
        "image": {"repository": format!("{registry}/image"), "tag": "v1"},
        "chart": {"repository": format!("{registry}/chart"), "tag": "v1"},
    })
}

pub(crate) fn write_releases(user: &User, rows: &[Value]) {
    user.write("store/releases.yaml", json!({"format": 1, "releases": rows}).to_string());
}

pub(crate) struct Publisher {
    pub(crate) address: String,
    pub(crate) config: Box<dyn Fn() -> ClientConfig>,
    pub(crate) login: RegistryAuth,
}

impl Publisher {
    pub(crate) fn plain(address: &str) -> Self {
        let config = || ClientConfig { protocol: ClientProtocol::Http, ..Default::default() };
        Self { address: address.into(), config: Box::new(config), login: RegistryAuth::Anonymous }
    }

    pub(crate) fn push(&self, name: &str, media_type: &str, layers: &[Vec<u8>]) -> Value {
        let manifest = image_manifest(layers.iter().map(|it| descriptor(media_type, it)).collect());
        self.tag(name, &manifest, &[layers, &[b"{}".to_vec()]].concat())
    }

    /// Pushes blobs and a manifest, and returns the manifest's descriptor.
    pub(crate) fn tag(&self, name: &str, manifest: &Value, blobs: &[Vec<u8>]) -> Value {
        queueproof_host::use_ring();
        let client = Client::new(ClientConfig { use_monolithic_push: true, ..(self.config)() });
        let reference: Reference = format!("{}/{name}", self.address).parse().unwrap();
        let (bytes, media_type) =
            (manifest.to_string().into_bytes(), manifest["mediaType"].as_str().unwrap());
        block_on(async {
            client.auth(&reference, &self.login, RegistryOperation::Push).await.unwrap();
            for blob in blobs {
                client.push_blob(&reference, blob.clone(), &digest(blob)).await.unwrap();
            }
            let header = media_type.parse().unwrap();
            client.push_manifest_raw(&reference, bytes.clone(), header).await.unwrap();
        });
        descriptor(media_type, &bytes)
    }
}

/// Serves a Helm repository that holds one chart, and returns its address.
pub(crate) fn chart_repository(
    name: &str,
    version: &str,
    package: Vec<u8>,
    listed_digest: &str,
) -> String {
    let entry = json!({"version": version, "urls": ["chart.tgz"], "digest": listed_digest.replace("sha256:", "")});
    let index = json!({"entries": {name: [entry]}}).to_string().into_bytes();
    let answer = move |head: &str| {
        reply("200 OK", if path_of(head) == "/charts/index.yaml" { &index } else { &package })
    };
    format!("http://{}/charts", serve(None, answer))
}

/// As `docker login` does. `login` is `user:password`.
pub(crate) fn log_in(user: &User, registry: &str, login: &str) {
    let config = json!({"auths": {registry: {"auth": STANDARD.encode(login)}}});
    user.write("home/.docker/config.json", config.to_string());
}
