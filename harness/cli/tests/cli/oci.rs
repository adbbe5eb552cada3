//! Makes images and charts, publishes them, and serves small answers on loopback.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    secrets::RegistryAuth,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::user::User;

pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub(crate) const CHART: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn packed(
    fill: impl FnOnce(&mut tar::Builder<flate2::write::GzEncoder<Vec<u8>>>),
) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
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
        let describe = |media_type: &str, blob: &[u8]| json!({"mediaType": media_type, "digest": digest(blob), "size": blob.len()});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": describe("application/vnd.oci.image.config.v1+json", b"{}"),
            "layers": layers.iter().map(|layer| describe(media_type, layer)).collect::<Value>(),
        });
        self.tag(name, &manifest, &[layers, &[b"{}".to_vec()]].concat())
    }

    /// Pushes blobs and a manifest, and returns the manifest's descriptor.
    pub(crate) fn tag(&self, name: &str, manifest: &Value, blobs: &[Vec<u8>]) -> Value {
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::new(ClientConfig { use_monolithic_push: true, ..(self.config)() });
        let reference: Reference = format!("{}/{name}", self.address).parse().unwrap();
        let (bytes, media_type) =
            (manifest.to_string().into_bytes(), manifest["mediaType"].as_str().unwrap());
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            client.auth(&reference, &self.login, RegistryOperation::Push).await.unwrap();
            for blob in blobs {
                client.push_blob(&reference, blob.clone(), &digest(blob)).await.unwrap();
            }
            client
                .push_manifest_raw(&reference, bytes.clone(), media_type.parse().unwrap())
                .await
                .unwrap();
        });
        json!({"mediaType": media_type, "digest": digest(&bytes), "size": bytes.len()})
    }
}

/// Answers each request by its head, and returns the server's address.
pub(crate) fn serve(mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut head, mut lines) = (String::new(), BufReader::new(&client));
            while !head.ends_with("\r\n\r\n") && lines.read_line(&mut head).is_ok_and(|it| it > 0) {
            }
            if head.ends_with("\r\n\r\n") {
                let _ = client.write_all(&answer(&head));
            }
        }
    });
    address
}

/// `status` may go on with headers.
pub(crate) fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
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
        reply("200 OK", if head.starts_with("GET /charts/index.yaml ") { &index } else { &package })
    };
    format!("http://{}/charts", serve(answer))
}

/// As `docker login` does. `login` is `user:password`.
pub(crate) fn log_in(user: &User, registry: &str, login: &str) {
    let config = json!({"auths": {registry: {"auth": STANDARD.encode(login)}}});
    user.write("home/.docker/config.json", config.to_string());
}
