//! A whole image, kept as a folder of its layers: archives whose names put the lowest first.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::files::{below_root, hidden_by, open_archive};

pub(super) fn layer_path(layers: &Path, index: usize) -> PathBuf {
    layers.join(format!("{index:04}"))
}

pub fn layers_in(layers: &Path) -> impl Iterator<Item = PathBuf> {
    (0..).map(|index| layer_path(layers, index)).take_while(|it| it.exists())
}

/// No honest layer names a place outside its image, though nothing would be written there.
pub(super) fn refuse_escapes(layer: &Path) -> Result<()> {
    for entry in open_archive(layer)?.entries()? {
        let entry = entry?;
        let path = entry.path()?;
        ensure!(below_root(&path).is_some(), "{path:?} leaves the image's root");
        ensure!(!path.ends_with(".wh."), "{path:?} is a whiteout of nothing");
        let is_hard_link = entry.header().entry_type().is_hard_link();
        let target = entry.link_name()?.filter(|it| is_hard_link && below_root(it).is_none());
        if let Some(target) = target {
            bail!("{path:?} is a link to {target:?}, which leaves the image's root");
        }
    }
    Ok(())
}

/// Makes a folder the only layer. Links stay links, as they may point at the image's own root.
/// Owners and modes stay too, as a container may not run as root.
pub fn pack_folder(folder: &Path, layers: &Path) -> Result<()> {
    fs::create_dir(layers)?;
    let mut archive = tar::Builder::new(File::create(layer_path(layers, 0))?);
    archive.follow_symlinks(false);
    archive.append_dir_all("", folder)?;
    Ok(archive.finish()?)
}

/// Nothing is written or removed outside `root`, wherever a layer's paths and links point.
pub fn unpack_layers(layers: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(root)?;
    let root = root.canonicalize()?;
    for layer in layers_in(layers) {
        // Whiteouts act only on the layers below, wherever they stand in their own.
        for entry in open_archive(&layer)?.entries()? {
            if let Some(hidden) = below_root(&entry?.path()?).and_then(|it| hidden_by(&it)) {
                remove_within(&root, &hidden)?;
            }
        }
        for entry in open_archive(&layer)?.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            let kind = entry.header().entry_type();
            let is_whiteout = hidden_by(&path).is_some();
            // Only a folder is merged with what is there.
            let is_folder =
                |it: &Path| root.join(it).symlink_metadata().is_ok_and(|it| it.is_dir());
            if let Some(place) = below_root(&path).filter(|it| !(kind.is_dir() && is_folder(it))) {
                remove_within(&root, &place)?;
            }
            if kind.is_dir() {
                // A folder stays writable, or later files could not go in it.
                entry.unpack_in(&root)?;
                let folder = root.join(below_root(&path).unwrap_or_default());
                if folder.canonicalize().is_ok_and(|it| it.starts_with(&root)) {
                    super::files::make_executable(&folder)?;
                }
            } else if !is_whiteout && (kind.is_file() || kind.is_symlink() || kind.is_hard_link()) {
                entry.unpack_in(&root).with_context(|| format!("cannot unpack {path:?}"))?;
            }
        }
    }
    Ok(())
}

fn remove_within(root: &Path, hidden: &Path) -> Result<()> {
    let path = root.join(hidden);
    if path == root {
        fs::remove_dir_all(root)?;
        return Ok(fs::create_dir(root)?);
    }
    let is_inside =
        path.parent().and_then(|it| it.canonicalize().ok()).is_some_and(|it| it.starts_with(root));
    match path.symlink_metadata().ok().filter(|_| is_inside) {
        Some(found) if found.is_dir() => fs::remove_dir_all(path)?,
        Some(_) => fs::remove_file(path)?,
        None => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// Each layer is a list of files, and of links as `name -> target`.
    fn unpack(layers: &[&[&str]], home: &Path) -> Result<()> {
        for (index, members) in layers.iter().enumerate() {
            let mut archive = tar::Builder::new(File::create(layer_path(home, index))?);
            for member in *members {
                let mut header = tar::Header::new_gnu();
                header.set_size(0);
                header.set_mode(0o644);
                match member.split_once(" -> ") {
                    Some((name, target)) => {
                        header.set_entry_type(tar::EntryType::Symlink);
                        archive.append_link(&mut header, name, target)?;
                    }
                    None => archive.append_data(&mut header, member, std::io::empty())?,
                }
            }
            archive.finish()?;
        }
        unpack_layers(home, &home.join("root"))
    }

    #[rstest]
    #[case::whiteouts(&[&["kept", "gone", "d/old"][..], &[".wh.gone", "d/new", "d/.wh..wh..opq"]], "kept d/new", "gone d/old .wh.gone")]
    #[case::opaque_root_and_another_type(&[&["old"][..], &["lib/a", "usr/b", ".wh..wh..opq"], &["lib -> usr"]], "lib/b", "old lib/a")]
    fn layers_add_and_take(#[case] layers: &[&[&str]], #[case] there: &str, #[case] gone: &str) {
        let home = tempfile::tempdir().unwrap();
        unpack(layers, home.path()).unwrap();
        let exists = |file| home.path().join("root").join(file).exists();
        assert!(there.split(' ').all(exists) && !gone.split(' ').any(exists));
    }

    #[test]
    fn a_link_leads_no_write_or_whiteout_out_of_the_root() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("mine"), "").unwrap();
        let error =
            unpack(&[&["up -> .."], &["up/.wh.mine", "up/planted"]], home.path()).unwrap_err();
        assert!(error.to_string().contains("up/planted"), "{error}");
        assert!(home.path().join("mine").exists() && !home.path().join("planted").exists());
    }
}
