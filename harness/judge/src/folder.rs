//! The run folder: its files, and reading it back.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    iter,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Check, Expectation, Policy, Report, history::Record, intended::Intended, judge::Judge,
    release::Subject,
};

/// The version of everything in a run folder.
pub const FORMAT: u32 = 1;
pub const INDEX: &str = "index.json";
pub const MANIFEST: &str = "scenario.json";
pub const HISTORY: &str = "history.jsonl";
/// In place of a provider, for a cluster that was only watched.
pub const WATCHED: &str = "watched";
const PACKED_HISTORY: &str = "history.jsonl.gz";

/// Lists a run's scenarios before they start, so that one which left nothing is missed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Index {
    pub format: u32,
    pub scenarios: Vec<String>,
}

/// What a scenario ran on, and what it demands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub scenario: String,
    pub provider: String,
    /// Whether the history comes from watches of the API, which do not show the stored bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub through_api: bool,
    pub subjects: Vec<Subject>,
    pub tools: BTreeMap<String, String>,
    pub remarks: Vec<String>,
    pub bounds: Bounds,
    pub policy: Policy,
    /// Checks that the scenario exists for.
    pub requires: Vec<Check>,
    pub expects: Vec<Expectation>,
    /// What may follow from the expected violations. Without any of those it excuses nothing.
    #[serde(default)]
    pub allows: Vec<Expectation>,
    /// Whether people, or their script, may do things that the history does not declare.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unscripted: bool,
    /// The changes that the user has declared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intended: Vec<Intended>,
}

/// How long a controller may take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    /// To do what it owes: admit, start, release, report.
    pub act_ms: u64,
    /// To notice a change. Until then it may act on what was true before.
    pub stale_ms: u64,
}

impl Bounds {
    /// Time spent waiting for a CPU is added to a bound, up to this many times its length.
    pub const MOST_STRETCH: u32 = 3;
}

impl Default for Bounds {
    fn default() -> Self {
        // After a rolling upgrade, Kueue's new leader may take a whole lease of 15 s to read the
        // Cohorts, and admits nothing from their quota until then.
        Self { act_ms: 30_000, stale_ms: 5_000 }
    }
}

/// A folder that cannot be judged at all.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FolderError {
    path: PathBuf,
    cause: String,
}

fn unusable(path: &Path, cause: impl ToString) -> FolderError {
    FolderError { path: path.into(), cause: cause.to_string() }
}

/// Judges a run folder, or the folder of one scenario in it. `policy` adds to that of the run.
///
/// A history that is damaged or cut short is no error: its report is inconclusive.
pub fn check(folder: &Path, policy: &Policy) -> Result<Vec<Report>, FolderError> {
    fs::read_dir(folder).map_err(|error| unusable(folder, error))?;
    if folder.join(MANIFEST).exists() {
        return Ok(vec![check_scenario(folder, policy)?]);
    }
    let path = folder.join(INDEX);
    if !path.exists() {
        return Err(unusable(folder, format!("not a run folder: no {INDEX} or {MANIFEST}")));
    }
    let index: Index = read_versioned(&path)?;
    if index.scenarios.is_empty() {
        return Err(unusable(&path, "lists no scenario"));
    }
    let judge = |name: &String| {
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(unusable(&path, format!("{name:?} is not the name of a scenario")));
        }
        if folder.join(name).join(MANIFEST).exists() {
            return check_scenario(&folder.join(name), policy);
        }
        let mut judge = Judge::new(Manifest { scenario: name.clone(), ..Manifest::default() });
        judge.distrust(format!("the scenario left no {MANIFEST}"));
        Ok(judge.conclude(policy))
    };
    index.scenarios.iter().map(judge).collect()
}

/// Judges the folder of one scenario.
pub fn check_scenario(folder: &Path, policy: &Policy) -> Result<Report, FolderError> {
    let mut judge = Judge::new(read_versioned(&folder.join(MANIFEST))?);
    if let Err(cause) = replay(folder, &mut judge) {
        judge.distrust(cause);
    }
    Ok(judge.conclude(policy))
}

/// Reading costs as much as judging, so a second thread does it.
fn replay(folder: &Path, judge: &mut Judge) -> Result<(), String> {
    let history = open_history(folder).map_err(|e| format!("cannot open {HISTORY}: {e}"))?;
    let mut records = (1..).zip(history.lines()).map(|(number, line)| {
        let damaged = |cause: String| format!("{HISTORY} is damaged at line {number}: {cause}");
        let line = line.map_err(|error| damaged(error.to_string()))?;
        serde_json::from_str::<Record>(&line).map_err(|error| damaged(error.to_string()))
    });
    let (sender, batches) = mpsc::sync_channel(4);
    thread::scope(|threads| {
        threads.spawn(move || {
            let next =
                || Some(Vec::from_iter(records.by_ref().take(256))).filter(|it| !it.is_empty());
            iter::from_fn(next).try_for_each(|batch| sender.send(batch))
        });
        batches.into_iter().flatten().try_for_each(|record| record.map(|it| judge.observe(&it)))
    })
}

fn open_history(folder: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    match File::open(folder.join(HISTORY)) {
        Ok(plain) => Ok(Box::new(BufReader::new(plain))),
        Err(error) => {
            let packed = File::open(folder.join(PACKED_HISTORY)).map_err(|_| error)?;
            Ok(Box::new(BufReader::new(flate2::read::GzDecoder::new(packed))))
        }
    }
}

/// Reads a JSON file whose `format` says whether the rest can be understood.
pub fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T, FolderError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let bytes = fs::read(path).map_err(|error| unusable(path, error))?;
    let Versioned { format } = serde_json::from_slice(&bytes).map_err(|e| unusable(path, e))?;
    if format != FORMAT {
        let cause = format!("has format {format}, and this queueproof reads format {FORMAT}");
        return Err(unusable(path, cause));
    }
    serde_json::from_slice(&bytes).map_err(|error| unusable(path, error))
}
