//! What the loader takes and returns.

use std::{fmt, path::Path};

use queueproof_model::packed::Packed;
use serde::Serialize;
use serde_json::Value;

/// Of one input, with all its files.
pub const MOST_BYTES: u64 = 1 << 30;

/// Renders the kustomization in a folder to at most so many bytes, or says why it cannot.
pub type Renderer<'a> = dyn Fn(&Path, u64) -> Result<Vec<u8>, String> + Sync + 'a;

/// An input that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct DumpError {
    /// The file, and the line if there is one.
    pub(super) place: String,
    cause: String,
}

impl DumpError {
    pub(super) fn of(file: impl ToString, cause: impl ToString) -> Self {
        Self { place: file.to_string(), cause: cause.to_string() }
    }

    pub(super) fn at(file: impl fmt::Display, (line, cause): (usize, String)) -> Self {
        Self { place: format!("{file}:{line}"), cause }
    }
}

/// What an input holds.
#[derive(Debug)]
pub struct Loaded<T> {
    /// In the order of their ids.
    pub objects: Vec<T>,
    /// Those that no check reads, in the same order. A manager may yet queue one of a kind of job, so
    /// that is whole. Of any other, only its name and its queue are kept.
    pub others: Vec<T>,
    pub passed_over: Vec<PassedOver>,
}

impl Loaded<Packed> {
    pub fn open(self) -> Loaded<Value> {
        let [objects, others] =
            [self.objects, self.others].map(|it| it.into_iter().map(|it| it.open()).collect());
        Loaded { objects, others, passed_over: self.passed_over }
    }
}

/// An entry of a folder that was not used, although a user might think so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PassedOver {
    pub path: String,
    /// With the path, it makes a sentence.
    pub reason: &'static str,
}

impl PassedOver {
    pub(super) fn new(path: impl AsRef<Path>, reason: &'static str) -> Self {
        Self { path: path.as_ref().display().to_string(), reason }
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.reason)
    }
}
