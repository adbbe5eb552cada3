//! The run folder: its files, and reading it back.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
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
/// Of one line of a history, with its end. A checkpoint is one line, of about 1.1 kB for each object.
pub const MOST_LINE_BYTES: usize = 256 << 20;
/// Of a file that [`read_versioned`] reads.
const MOST_FILE_BYTES: usize = 16 << 20;
/// How far the reading of a history may be ahead of its judging.
const BATCHES_AHEAD: usize = 4;
const BATCH_BYTES: usize = 256 << 10;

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
    let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
    thread::scope(|threads| {
        let reader = threads.spawn(move || read_records(history, |it| drop(sender.send(it))));
        batches.into_iter().flatten().for_each(|record| judge.observe(&record));
        reader.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
    })
}

/// Sends all that comes before the first damaged line, and reads no further.
fn read_records(
    mut history: impl BufRead,
    mut send: impl FnMut(Vec<Record>),
) -> Result<(), String> {
    let (mut batch, mut bytes, mut number) = (Vec::new(), 0, 1);
    let outcome = loop {
        match read_record(&mut history) {
            Ok(Some((record, size))) => {
                batch.push(record);
                (bytes, number) = (bytes + size, number + 1);
            }
            Ok(None) => break Ok(()),
            Err(cause) => break Err(format!("{HISTORY} is damaged at line {number}: {cause}")),
        }
        if bytes >= BATCH_BYTES {
            send(std::mem::take(&mut batch));
            // A large batch takes up as many places in the channel as its size is worth.
            let places = (std::mem::take(&mut bytes) / BATCH_BYTES).min(BATCHES_AHEAD + 2);
            (1..places).for_each(|_| send(Vec::new()));
        }
    };
    send(batch);
    outcome
}

/// With the length of its line.
fn read_record(history: &mut impl BufRead) -> Result<Option<(Record, usize)>, String> {
    let mut line = Vec::with_capacity(4096);
    let read = history.take(MOST_LINE_BYTES as u64).read_until(b'\n', &mut line);
    match read.map_err(|error| error.to_string())? {
        0 => Ok(None),
        MOST_LINE_BYTES if !line.ends_with(b"\n") => {
            Err(format!("it is longer than the limit of {} MiB", MOST_LINE_BYTES >> 20))
        }
        size => {
            let text = str::from_utf8(&line).map_err(|_| "it is not UTF-8")?;
            match serde_json::from_str(text.trim_end()) {
                Ok(record) => Ok(Some((record, size))),
                // Such an error quotes the value.
                Err(error) if error.is_data() => {
                    Err(format!("it is not a record, from column {}", error.column()))
                }
                Err(error) => Err(error.to_string()),
            }
        }
    }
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
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|it| it.take(MOST_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(path, error))?;
    if bytes.len() > MOST_FILE_BYTES {
        let cause = format!("is larger than the limit of {} MiB", MOST_FILE_BYTES >> 20);
        return Err(unusable(path, cause));
    }
    let Versioned { format } = serde_json::from_slice(&bytes).map_err(|e| unusable(path, e))?;
    if format != FORMAT {
        let cause = format!("has format {format}, and this queueproof reads format {FORMAT}");
        return Err(unusable(path, cause));
    }
    serde_json::from_slice(&bytes).map_err(|error| unusable(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lines_are_not_read_far_ahead() {
        let step = "x".repeat(BATCH_BYTES * (BATCHES_AHEAD + 2));
        let line = format!(r#"{{"seq":0,"ms":0,"rev":0,"event":{{"step":"{step}"}}}}"#) + "\n";
        let mut sizes = Vec::new();
        read_records(line.repeat(3).as_bytes(), |batch| sizes.push(batch.len())).unwrap();
        assert_eq!(sizes.iter().sum::<usize>(), 3);
        assert!(sizes.windows(BATCHES_AHEAD + 2).all(|it| it.iter().sum::<usize>() <= 1));
    }
}
