//! Finds the manifests and the kustomizations in a folder.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{
    kustomization,
    outcome::{DumpError, PassedOver},
    reader::real,
};

const EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "jsonl", "ndjson"];
const DANGLING: &str = "is a link that leads nowhere";

/// What the folders of one input hold. Each thing is there once, however many links lead to it.
#[derive(Default)]
pub(super) struct Walk {
    pub(super) manifests: Vec<PathBuf>,
    /// Folders, into which the walk does not go.
    pub(super) kustomizations: Vec<PathBuf>,
    pub(super) passed_over: Vec<PassedOver>,
    seen: BTreeSet<PathBuf>,
    enters_kustomizations: bool,
}

impl Walk {
    pub(super) fn of_raw_files() -> Self {
        Self { enters_kustomizations: true, ..Self::default() }
    }

    /// Whether this is the first way to it.
    pub(super) fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(real(path))
    }

    pub(super) fn add(&mut self, folder: &Path) -> Result<(), DumpError> {
        let mut entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    self.on_error(&error, folder)?;
                    continue;
                }
            };
            let (path, is_shown) = (entry.path(), entry.depth() == 0 || !is_hidden(entry.path()));
            if path.is_dir() {
                if !is_shown || !self.enter(path) {
                    entries.skip_current_dir();
                }
            } else if is_shown && is_manifest(path) && self.is_new(path) {
                // Reading a pipe that nobody writes to would never end.
                match entry.file_type().is_file() {
                    true => self.manifests.push(path.into()),
                    false => self.passed_over.push(PassedOver::new(path, "is not a regular file")),
                }
            }
        }
        Ok(())
    }

    /// Whether the walk goes into it.
    fn enter(&mut self, folder: &Path) -> bool {
        if !self.is_new(folder) {
            return false;
        }
        let is_kustomization =
            !self.enters_kustomizations && kustomization::file_in(folder).is_some();
        self.kustomizations.extend(is_kustomization.then(|| folder.into()));
        !is_kustomization
    }

    /// Whatever may hide a manifest is an error, or at least is named.
    fn on_error(&mut self, error: &walkdir::Error, folder: &Path) -> Result<(), DumpError> {
        let Some(path) = error.path() else { return Err(DumpError::of(folder.display(), error)) };
        let reason = match error.io_error() {
            _ if error.depth() > 0 && is_hidden(path) => return Ok(()),
            // The other errors are circles. Within the input, such a link hides nothing.
            None if self.seen.contains(&real(path)) => return Ok(()),
            None => "is a link to a folder that holds the input itself",
            Some(cause) if !path.is_symlink() || path.exists() => {
                return Err(DumpError::of(path.display(), cause));
            }
            Some(_) if is_manifest(path) => {
                return Err(DumpError::of(path.display(), format!("it {DANGLING}")));
            }
            Some(_) => DANGLING,
        };
        self.passed_over.push(PassedOver::new(path, reason));
        Ok(())
    }
}

/// Those that are in the folder itself or below it, behind no link.
pub(super) fn manifests_below(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let shown = entries.filter_entry(|it| !is_hidden(it.path())).flatten();
    shown.map(walkdir::DirEntry::into_path).filter(|it| is_manifest(it) && !it.is_dir())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))
}
