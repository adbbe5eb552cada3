//! A built image in the forms of the OCI image specification, and an archive that a node can load.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::Result;
use oci_spec::image::{
    Config, Descriptor, Digest, ImageConfigurationBuilder, ImageManifestBuilder, MediaType, Os,
    RootFsBuilder, SCHEMA_VERSION,
};
use serde_json::json;

use crate::files;

#[derive(Clone)]
pub struct Layer {
    pub path: PathBuf,
    pub digest: String,
    /// The digest of its unpacked bytes.
    diff_id: String,
    media_type: MediaType,
    size: u64,
}

impl Layer {
    pub fn of(path: PathBuf) -> Result<Self> {
        let digest = files::digest_of(&path)?;
        let (media_type, plain) = files::unpacked(&path)?;
        let diff_id = match media_type {
            MediaType::ImageLayer => digest.clone(),
            _ => files::digest_of_stream(plain)?,
        };
        Ok(Self { size: path.metadata()?.len(), path, digest, diff_id, media_type })
    }
}

pub struct Built {
    pub config: String,
    pub layers: Vec<Layer>,
}

impl Built {
    pub fn new(config: Config, layers: Vec<Layer>) -> Result<Self> {
        let diff_ids = Vec::from_iter(layers.iter().map(|it| it.diff_id.clone()));
        let config = ImageConfigurationBuilder::default()
            .os(Os::Linux)
            .architecture(files::architecture())
            .config(config)
            .rootfs(RootFsBuilder::default().typ("layers").diff_ids(diff_ids).build()?)
            .build()?;
        // Through a `Value`, whose keys are in order, so that the digest is always the same.
        Ok(Self { config: json!(config).to_string(), layers })
    }

    pub fn config_digest(&self) -> String {
        files::digest_of_bytes(self.config.as_bytes())
    }

    pub fn manifest(&self) -> Result<String> {
        let describe = |media_type, size, digest: &str| {
            anyhow::Ok(Descriptor::new(media_type, size, digest.parse::<Digest>()?))
        };
        let layers =
            self.layers.iter().map(|it| describe(it.media_type.clone(), it.size, &it.digest));
        let size = self.config.len() as u64;
        let manifest = ImageManifestBuilder::default()
            .schema_version(SCHEMA_VERSION)
            .media_type(MediaType::ImageManifest)
            .config(describe(MediaType::ImageConfig, size, &self.config_digest())?)
            .layers(layers.collect::<Result<Vec<_>>>()?);
        Ok(manifest.build()?.to_string()?)
    }
}

/// In the form that `docker save` writes.
pub fn write_archive(images: &BTreeMap<String, Built>, to: &Path) -> Result<()> {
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
