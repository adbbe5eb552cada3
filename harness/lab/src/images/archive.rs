//! A built image in the forms of the OCI image specification, and an archive that a node can load.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::store::files::{self, Packing};

#[derive(Clone)]
pub(crate) struct Layer {
    pub(crate) path: PathBuf,
    pub(crate) digest: String,
    /// The digest of its unpacked bytes.
    diff_id: String,
    packing: Packing,
    size: u64,
}

impl Layer {
    pub(super) fn of(path: PathBuf) -> Result<Self> {
        let (digest, (packing, plain)) = (files::digest_of(&path)?, files::unpacked(&path)?);
        let diff_id = match packing {
            Packing::Plain => digest.clone(),
            _ => files::digest_of_stream(plain)?,
        };
        Ok(Self { size: path.metadata()?.len(), path, digest, diff_id, packing })
    }
}

pub(crate) struct Built {
    pub(crate) config: String,
    pub(crate) layers: Vec<Layer>,
}

impl Built {
    pub(super) fn new(settings: Value, layers: Vec<Layer>) -> Self {
        let diff_ids = Vec::from_iter(layers.iter().map(|it| &it.diff_id));
        let config = json!({
            "os": "linux",
            "architecture": crate::store::architecture(),
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        Self { config: config.to_string(), layers }
    }

    pub(crate) fn config_digest(&self) -> String {
        files::digest_of_bytes(self.config.as_bytes())
    }

    pub(crate) fn manifest(&self) -> Value {
        let describe = |layer: &Layer| {
            let suffix = match layer.packing {
                Packing::Plain => "",
                Packing::Gzip => "+gzip",
                Packing::Zstd => "+zstd",
            };
            let media_type = format!("application/vnd.oci.image.layer.v1.tar{suffix}");
            json!({"mediaType": media_type, "digest": layer.digest, "size": layer.size})
        };
        json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": {
                "mediaType": "application/vnd.oci.image.config.v1+json",
                "digest": self.config_digest(),
                "size": self.config.len(),
            },
            "layers": self.layers.iter().map(describe).collect::<Value>(),
        })
    }
}

/// In the form that `docker save` writes.
pub(crate) fn write_archive(images: &BTreeMap<String, Built>, to: &Path) -> Result<()> {
    let mut archive = tar::Builder::new(BufWriter::new(File::create(to)?));
    let (mut written, mut index) = (BTreeSet::new(), Vec::new());
    let member = |digest: &str| digest.replace(':', "-");
    for (name, image) in images {
        for layer in image.layers.iter().filter(|it| written.insert(it.digest.clone())) {
            archive.append_path_with_name(&layer.path, member(&layer.digest))?;
        }
        let config = member(&image.config_digest());
        if written.insert(image.config_digest()) {
            files::append_bytes(&mut archive, &config, image.config.as_bytes())?;
        }
        let layers = Vec::from_iter(image.layers.iter().map(|it| member(&it.digest)));
        index.push(json!({"Config": config, "RepoTags": [name], "Layers": layers}));
    }
    files::append_bytes(&mut archive, "manifest.json", &serde_json::to_vec(&index)?)?;
    Ok(archive.into_inner()?.into_inner().map(drop)?)
}
