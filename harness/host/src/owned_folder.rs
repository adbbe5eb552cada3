//! A private temporary folder whose lock shows whether its owner still lives.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "queueproof-";
/// Also marks the folder as ours: no other is ever removed, whatever its name.
const LOCK: &str = "queueproof.lock";

pub struct OwnedFolder {
    folder: TempDir,
    _lock: File,
}

impl OwnedFolder {
    pub fn create(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        // It gets its name only once it is locked, or a sweep could take the folder for abandoned.
        let unnamed = folder.path().join("locking");
        let lock = File::create(&unnamed)?;
        lock.lock()?;
        fs::rename(unnamed, folder.path().join(LOCK))?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// This user's folders in `parent`, owned or abandoned.
    pub fn all(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let user = nix::unistd::getuid().as_raw();
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
            .filter(move |entry| entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user))
            .map(|entry| entry.path())
            .filter(|folder| folder.join(LOCK).is_file())
    }

    pub fn is_owned(folder: &Path) -> bool {
        File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn remove_abandoned(parent: &Path) -> Result<Vec<PathBuf>> {
        let abandoned: Vec<_> =
            Self::all(parent).filter(|folder| !Self::is_owned(folder)).collect();
        for folder in &abandoned {
            // Another sweep may be at it too.
            if let Err(error) = fs::remove_dir_all(folder)
                && error.kind() != std::io::ErrorKind::NotFound
            {
                return Err(error).with_context(|| format!("cannot remove {}", folder.display()));
            }
        }
        Ok(abandoned)
    }
}
