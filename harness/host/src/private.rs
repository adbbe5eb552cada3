//! Folders and files that only their user can read. A file is written whole or not at all.

use std::{
    fs::{self, DirBuilder, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use queueproof_model::masking::Masker;
use tempfile::NamedTempFile;

const FOLDER: u32 = 0o700;
const FILE: u32 = 0o600;

/// One that is there already is closed to others, if it is the user's to close.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(FOLDER).create(path)?;
    match fs::set_permissions(path, Permissions::from_mode(FOLDER)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

/// For a file that grows as a run goes on.
pub fn append_to(path: &Path) -> io::Result<fs::File> {
    OpenOptions::new().create(true).append(true).mode(FILE).open(path)
}

/// The content of `path`, beside it, until it is persisted or dropped.
pub fn draft(path: &Path, content: impl AsRef<[u8]>) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    let mut draft = NamedTempFile::new_in(folder.unwrap_or(".".as_ref()))?;
    draft.write_all(content.as_ref())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    Ok(draft(path, content)?.persist(path).map(drop)?)
}

/// Closes what other programs have written, and masks the user's values in it.
pub fn seal_logs(logs: &Path, masker: &Masker) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(logs).into_iter().flatten() {
        let (path, kind) = (entry.path(), entry.file_type());
        if !kind.is_symlink() {
            let mode = if kind.is_dir() { FOLDER } else { FILE };
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        let is_log = kind.is_file() && path.extension().is_some_and(|it| it == "log");
        if is_log && masker.knows_secrets() {
            let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
            let masked = masker.log(&text);
            if masked != text {
                // In place, since a cluster that is kept goes on writing to it.
                fs::write(path, masked)?;
            }
        }
    }
    Ok(())
}
