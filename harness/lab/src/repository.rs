//! The repository inside a cluster: charts, and the files that a team would keep in Git. A commit is
//! a new OCI artifact of those.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs,
    path::Path,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use queueproof_cluster::REPOSITORY_IMAGE;
use queueproof_model::{
    installation::InstalledBy,
    object::{Object, add_item},
    yaml,
};
use queueproof_stand_ins::repository::{BODY, PORT, name_of};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    servers::{self, Server},
    session::Session,
};

const HOME: &str = "repository";
pub(crate) const ADDRESS: &str = "repository.repository.svc:8000";
pub(crate) const ARTIFACT: &str = "config";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Repository {
    session: Rc<Session>,
    /// What reads it, once something does.
    pub(crate) reader: Cell<Option<InstalledBy>>,
    index: RefCell<Value>,
    /// By path, with what is not committed yet.
    pub(crate) files: RefCell<BTreeMap<String, Vec<Value>>>,
    /// How long a step waits for a commit that it does not make itself, if it makes none.
    pub(crate) patience: Cell<Option<Duration>>,
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn archive(
    fill: impl FnOnce(&mut tar::Builder<GzEncoder<Vec<u8>>>) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    fill(&mut archive)?;
    Ok(archive.into_inner()?.finish()?)
}

/// Packs a chart's folder as Helm does.
pub(crate) fn package(name: &str, chart: &Path) -> Result<Vec<u8>> {
    archive(|it| Ok(it.append_dir_all(name, chart)?))
}

impl Repository {
    pub(crate) fn new(session: Rc<Session>) -> Self {
        let index = json!({"apiVersion": "v1", "entries": {}}).into();
        Self {
            session,
            index,
            reader: Cell::default(),
            files: RefCell::default(),
            patience: Cell::default(),
        }
    }

    pub(crate) async fn start(&self, reader: InstalledBy) -> Result<()> {
        self.reader.set(Some(reader));
        let server =
            Server { name: HOME, image: REPOSITORY_IMAGE, port: Some(PORT), ..Server::default() };
        servers::start(&self.session, HOME, &[], &[server]).await?;
        self.serve("/v2/", "application/json", b"{}").await
    }

    async fn serve(&self, path: &str, media_type: &str, body: &[u8]) -> Result<()> {
        let file = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": HOME, "name": name_of(path)},
            "data": {"content-type": media_type, "docker-content-digest": digest_of(body)},
            "binaryData": {BODY: BASE64_STANDARD.encode(body)},
        });
        servers::apply(&self.session, &[file]).await
    }

    /// Returns the chart's name and version. It takes the place of one that has the same.
    pub async fn publish(&self, chart: &Path) -> Result<(String, String)> {
        let about: Value = yaml::parse(&fs::read_to_string(chart.join("Chart.yaml"))?)?;
        let (name, version) = (about.text("name"), about.text("version"));
        let (path, package) = (format!("/{name}-{version}.tgz"), package(name, chart)?);
        self.serve(&path, "application/gzip", &package).await?;
        let digest = hex::encode(Sha256::digest(package));
        let entry = json!({"apiVersion": "v2", "name": name, "version": version, "digest": digest, "urls": [format!("http://{ADDRESS}{path}")]});
        let mut index = self.index.borrow().clone();
        if let Some(known) = index["entries"][name].as_array_mut() {
            known.retain(|it| it["version"] != version);
        }
        add_item(&mut index["entries"], name, entry);
        self.index.replace(index.clone());
        self.serve("/index.yaml", "application/json", index.to_string().as_bytes()).await?;
        Ok((name.into(), version.into()))
    }

    /// Returns the digest of the new revision.
    pub(crate) async fn commit(&self) -> Result<String> {
        let layer = archive(|archive| {
            for (path, objects) in &*self.files.borrow() {
                let text = String::from_iter(objects.iter().map(|it| format!("---\n{it}\n")));
                let mut header = tar::Header::new_gnu();
                header.set_size(text.len().try_into()?);
                header.set_mode(0o644);
                archive.append_data(&mut header, path, text.as_bytes())?;
            }
            Ok(())
        })?;
        let mut parts = Vec::new();
        for (kind, blob) in [("config.v1+json", &b"{}"[..]), ("content.v1.tar+gzip", &layer)] {
            let (media_type, digest) =
                (format!("application/vnd.cncf.flux.{kind}"), digest_of(blob));
            self.serve(&format!("/v2/{ARTIFACT}/blobs/{digest}"), &media_type, blob).await?;
            parts.push(json!({"mediaType": media_type, "digest": digest, "size": blob.len()}));
        }
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": parts[0], "layers": [parts[1]]}).to_string();
        let digest = digest_of(manifest.as_bytes());
        for name in [&digest, "latest"] {
            let path = format!("/v2/{ARTIFACT}/manifests/{name}");
            self.serve(&path, MANIFEST_TYPE, manifest.as_bytes()).await?;
        }
        Ok(digest)
    }
}
