//! Builds the images of a run from the store's files, with no Docker and no base image.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use oci_spec::image::ConfigBuilder;
use queueproof_host::wait;
use queueproof_store::{
    Build,
    image::{Built, Layer},
    layers::layers_in,
    libraries_of,
};
use walkdir::WalkDir;

use super::{HARNESS, Image};
use crate::{job_pod, role};

/// The charts demand a user other than root.
pub(super) const USER: u32 = 65532;
/// What the scripts of `spark-submit` call.
const SHELL_TOOLS: [&str; 4] = ["sh", "bash", "env", "dirname"];

/// The files of a layer: by their path in the image, where they are on this machine.
#[derive(Default)]
struct Files(BTreeMap<PathBuf, PathBuf>);

impl Files {
    fn add_program(&mut self, source: &Path, target: impl Into<PathBuf>) -> Result<()> {
        self.0.insert(target.into(), source.into());
        self.add_libraries(source)
    }

    fn add_libraries(&mut self, program: &Path) -> Result<()> {
        self.0.extend(libraries_of(program)?.into_iter().map(|it| (it.clone(), it)));
        Ok(())
    }

    fn add_tree(&mut self, source: &Path, target: &Path) -> Result<()> {
        // A distribution's Java has links to packages that may not be installed.
        let entries = WalkDir::new(source).follow_links(true).into_iter().flatten();
        for file in entries.filter(|it| it.file_type().is_file()) {
            let inside = target.iter().chain(file.path().strip_prefix(source)?);
            self.0.insert(inside.collect(), file.path().into());
            if file.file_name() == "java" || file.file_name() == "libjvm.so" {
                self.add_libraries(file.path())?;
            }
        }
        Ok(())
    }

    /// Equal files give an equal layer, which a node or a registry then holds only once.
    fn pack(&self, folder: &Path) -> Result<Layer> {
        let (file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        let mut archive = tar::Builder::new(BufWriter::new(file));
        let header = |kind, mode, size| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(size);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header
        };
        let mut temporary = header(tar::EntryType::Directory, 0o1777, 0);
        archive.append_data(&mut temporary, "tmp", io::empty())?;
        for (target, source) in &self.0 {
            let file = File::open(source).with_context(|| source.display().to_string())?;
            let mut header = header(tar::EntryType::Regular, 0o755, file.metadata()?.len());
            archive.append_data(&mut header, without_dots(target), file)?;
        }
        archive.into_inner()?.into_inner()?;
        Layer::of(path)
    }
}

/// Relative to the root. A loader may name a library by way of `..`.
fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            std::path::Component::Normal(name) => plain.push(name),
            std::path::Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
        plain
    })
}

/// The subjects' images and those of jobs, by name. Their layers are files in `folder`.
pub(crate) async fn build_all(
    builds: &[Build],
    mut images: BTreeMap<String, Image>,
    folder: &Path,
) -> Result<BTreeMap<String, Built>> {
    super::prepare(builds, folder)?;
    let job = Image::of_harness(role::JOB)?;
    images.extend(job_pod::IMAGES.map(|name| (name.into(), job.clone())));
    let folder = folder.to_owned();
    let building = tokio::task::spawn_blocking(move || {
        let mut harness = Files::default();
        harness.add_program(&job.program, HARNESS)?;
        let harness = harness.pack(&folder)?;
        let named = |(name, image): (String, Image)| {
            let built =
                build(&image, &harness, &folder).with_context(|| format!("image {name}"))?;
            Ok((name, built))
        };
        images.into_iter().map(named).collect()
    });
    wait::with_progress("building the images", building).await?
}

fn build(image: &Image, harness: &Layer, folder: &Path) -> Result<Built> {
    let whole = Some(&image.program).filter(|it| it.is_dir());
    let stored = whole.or(image.base.as_ref()).into_iter().flat_map(|it| layers_in(it));
    let mut layers = stored.map(Layer::of).collect::<Result<Vec<_>>>()?;
    let (mut own, entry_point) = (Files::default(), image.entry_point.as_str());
    if image.program == std::env::current_exe()? {
        layers.push(harness.clone());
        if entry_point != HARNESS {
            own.0.insert(entry_point.into(), image.program.clone());
        }
    } else if image.base.is_some() {
        own.0.insert(entry_point.into(), image.program.clone());
    } else if whole.is_none() {
        own.add_program(&image.program, entry_point)?;
    }
    if !image.mounts.is_empty() {
        layers.push(harness.clone());
        for (source, target) in &image.mounts {
            own.add_tree(&folder.join(source), target)?;
        }
        for (name, tool) in SHELL_TOOLS.iter().filter_map(|it| Some((it, which::which(it).ok()?))) {
            own.add_program(&tool, format!("/bin/{name}"))?;
            own.0.insert(format!("/usr/bin/{name}").into(), tool);
        }
    }
    if !own.0.is_empty() {
        layers.push(own.pack(folder)?);
    }
    let mut environment = BTreeMap::from([("PATH".to_owned(), "/usr/bin:/bin".to_owned())]);
    environment.extend(image.environment.clone());
    let config = ConfigBuilder::default()
        .user(format!("{}:0", image.user.unwrap_or(USER)))
        .entrypoint([entry_point.into()])
        .working_dir(image.working_folder.as_deref().unwrap_or("/"))
        .env(Vec::from_iter(environment.iter().map(|(name, value)| format!("{name}={value}"))));
    Built::new(config.build()?, layers)
}
