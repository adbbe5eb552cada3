//! The store: subjects and tools, kept once for every run on the machine.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use queueproof_host::{owned_folder::OwnedFolder, wait};
use queueproof_model::BadInput;

use crate::table::Table;

/// The user's part of the release table.
pub(super) const USER_TABLE: &str = "releases.yaml";

pub struct Store {
    pub(super) home: PathBuf,
    pub table: Table,
}

impl Store {
    /// Opens `QUEUEPROOF_HOME`, or else `queueproof` in the user's cache folder.
    pub fn open() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let home = variable("QUEUEPROOF_HOME")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("queueproof")))
            .or_else(|| Some(env::home_dir()?.join(".cache/queueproof")))
            .ok_or_else(|| BadInput("there is no home folder; set QUEUEPROOF_HOME".into()))?;
        Self::at(home)
    }

    pub fn at(home: PathBuf) -> Result<Self> {
        let home = std::path::absolute(home)?;
        if let Some(file) = home.ancestors().find(|it| it.exists()).filter(|it| !it.is_dir()) {
            let (home, file) = (home.display(), file.display());
            bail!(BadInput(format!("the store {home} is not a folder, because {file} is a file")));
        }
        Ok(Self { table: Table::load(&home.join(USER_TABLE))?, home })
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Writes to each folder, because permissions say nothing about root, mounts or free space.
    pub fn check_writable(&self) -> Result<()> {
        let write_in = |folder: &Path| -> io::Result<()> {
            let mut file = tempfile::tempfile_in(folder)?;
            file.write_all(&vec![1; 1 << 20])?;
            file.sync_all()
        };
        for name in ["locks", "staging", "subjects", "tools"] {
            let folder = self.home.join(name);
            // One that is missing would be made in the nearest that is there.
            let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok());
            let nearest = nearest.unwrap_or(&folder);
            write_in(nearest).with_context(|| format!("cannot write in {}", nearest.display()))?;
        }
        Ok(())
    }

    pub(super) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.home.join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(folder)
    }

    /// A folder in which to build an entry. One rename then puts it in the store whole.
    pub(super) fn stage(&self) -> Result<OwnedFolder> {
        self.clean()?;
        OwnedFolder::create(&self.folder("staging")?)
    }

    /// Removes what killed downloads left, and returns the folders.
    pub fn clean(&self) -> Result<Vec<PathBuf>> {
        OwnedFolder::remove_abandoned(&self.home.join("staging"))
    }

    /// Takes the first free one of these locks, across processes, until the file is dropped.
    pub async fn lock(&self, what: &str, names: &[String]) -> Result<File> {
        self.lock_among(what, || names).await
    }

    /// Takes the first free lock among names that may change during the wait.
    pub async fn lock_among<'a>(
        &self,
        what: &str,
        mut names: impl FnMut() -> &'a [String],
    ) -> Result<File> {
        let folder = self.folder("locks")?;
        let permanent = |error: io::Error| wait::Permanent(error.to_string());
        wait::until(what, Duration::from_secs(3600), async || {
            for name in names() {
                let file = File::create(folder.join(name)).map_err(permanent)?;
                match file.try_lock() {
                    Ok(()) => return Ok(file),
                    Err(TryLockError::WouldBlock) => {}
                    Err(TryLockError::Error(error)) => return Err(permanent(error).into()),
                }
            }
            Err(anyhow!("held by another run"))
        })
        .await
    }
}
