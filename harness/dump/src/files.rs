//! From the paths that a user gives to the bytes that are compared.

use std::path::{Path, PathBuf};

use super::{
    kustomization,
    outcome::{DumpError, PassedOver, Renderer},
    overlays,
    reader::{Origin, Reader, STANDARD_INPUT, Source, real},
    walk::Walk,
};

pub(super) fn read_all(
    paths: &[PathBuf],
    render: &Renderer,
) -> Result<(Vec<Source>, Vec<PassedOver>), DumpError> {
    let (mut walk, mut reader, mut sources) = (Walk::default(), Reader::default(), Vec::new());
    let mut folders = Vec::new();
    for path in paths {
        if let Some(folder) = kustomization::folder_of(path) {
            folders.push(folder);
        } else if path != Path::new(STANDARD_INPUT) && path.is_dir() {
            folders.push(path);
        } else if walk.is_new(path) {
            sources.push(reader.read(path, Origin::Named)?);
        }
    }
    folders.iter().try_for_each(|it| walk.add(it))?;
    // A link from outside a kustomization's folder may lead to its raw files.
    let rendered = Vec::from_iter(walk.kustomizations.iter().map(|it| real(it)));
    for file in &walk.manifests {
        if !rendered.iter().any(|it| real(file).starts_with(it)) {
            sources.push(reader.read(file, Origin::InFolder)?);
        }
    }
    let Walk { kustomizations, mut passed_over, .. } = walk;
    sources.extend(overlays::render_all(
        &kustomizations,
        &folders,
        render,
        &mut reader,
        &mut passed_over,
    )?);
    Ok((sources, passed_over))
}
