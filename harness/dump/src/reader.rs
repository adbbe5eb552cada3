//! Reads the files of an input, within the limit on its size.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use queueproof_model::yaml::aliases::Expansion;

use super::{
    documents,
    outcome::{DumpError, MOST_BYTES},
    text,
};

pub(super) const STANDARD_INPUT: &str = "-";

pub(super) struct Source {
    pub(super) name: String,
    pub(super) bytes: Vec<u8>,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The user gave its name, and so takes it to hold objects.
    Named,
    InFolder,
    Rendered,
}

/// With no links in it. A shell's `<(…)` has no such path.
pub(super) fn real(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

pub(super) fn name_of(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Reads the files of one input, and keeps count.
#[derive(Default)]
pub(super) struct Reader {
    bytes_read: u64,
    /// The files that kustomizations use, and what their aliases expand to.
    used: BTreeSet<PathBuf>,
    expansion: Expansion,
}

impl Reader {
    pub(super) fn bytes_left(&self) -> u64 {
        MOST_BYTES.saturating_sub(self.bytes_read)
    }

    pub(super) fn count(&mut self, name: &str, bytes: usize) -> Result<(), DumpError> {
        self.bytes_read += bytes as u64;
        if self.bytes_read > MOST_BYTES { Err(too_large(name)) } else { Ok(()) }
    }

    pub(super) fn read(&mut self, path: &Path, origin: Origin) -> Result<Source, DumpError> {
        let (name, bytes) = (name_of(path), self.bytes_of(path)?);
        self.count(&name, bytes.len())?;
        Ok(Source { name, bytes, origin })
    }

    /// A file that kustomize will read. Its size counts as a part of the output.
    pub(super) fn read_used(&mut self, path: &Path) -> Result<Vec<u8>, DumpError> {
        let bytes = self.bytes_of(path)?;
        if self.used.insert(real(path))
            && let Ok(text) = text::decode(&bytes)
        {
            self.measure_aliases(&text).map_err(|it| DumpError::at(path.display(), it))?;
        }
        Ok(bytes)
    }

    pub(super) fn measure_aliases(&mut self, text: &str) -> Result<(), (usize, String)> {
        documents::measure_aliases(text, &mut self.expansion)
    }

    fn bytes_of(&self, path: &Path) -> Result<Vec<u8>, DumpError> {
        let (left, mut bytes) = (self.bytes_left(), Vec::new());
        let size = fs::metadata(path).map_or(0, |it| it.len());
        let read = if path == Path::new(STANDARD_INPUT) {
            io::stdin().take(left + 1).read_to_end(&mut bytes)
        } else if size > left {
            return Err(too_large(&name_of(path)));
        } else {
            // A buffer that grows is held twice while it moves.
            bytes.reserve_exact(size as usize + 1);
            File::open(path).and_then(|it| it.take(left + 1).read_to_end(&mut bytes))
        };
        read.map(|_| bytes).map_err(|error| DumpError::of(name_of(path), error))
    }
}

fn too_large(name: &str) -> DumpError {
    DumpError::of(name, format!("the input is larger than the limit of {} GiB", MOST_BYTES >> 30))
}
