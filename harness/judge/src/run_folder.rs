//! The run folder: its files, and reading it back.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use queueproof_model::{
    format_1,
    history::Record,
    manifest::{FORMAT, HISTORY, INDEX, Index, MANIFEST, Manifest, Policy},
    release::Program,
    versioned,
};

use crate::{judge::Judge, report::Report};

const PACKED_HISTORY: &str = "history.jsonl.gz";
/// Of one line of a history, with its end. A checkpoint is one line, of about 1.1 kB for each object.
pub const MOST_LINE_BYTES: usize = 256 << 20;
/// How far the reading of a history may be ahead of its judging.
const BATCHES_AHEAD: usize = 4;
const BATCH_BYTES: usize = 256 << 10;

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
    let index: Index = versioned::read(&path, FORMAT, |_| {}).map_err(|it| unusable(&path, it))?;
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
        judge.stop_judging(format!("the scenario left no {MANIFEST}"));
        Ok(judge.conclude(policy))
    };
    index.scenarios.iter().map(judge).collect()
}

/// Judges the folder of one scenario.
pub fn check_scenario(folder: &Path, policy: &Policy) -> Result<Report, FolderError> {
    let manifest = read_manifest(&folder.join(MANIFEST))?;
    Ok(judge_history(manifest, folder, policy))
}

/// Judges a scenario's history by this manifest, whose `format` must be that of the history.
pub fn judge_history(manifest: Manifest, folder: &Path, policy: &Policy) -> Report {
    let has_apache =
        manifest.subjects.iter().any(|it| it.release.program == Program::ApacheOperator);
    let owners = || {
        let mut owners = BTreeMap::new();
        // The replay that is judged reports any damage.
        let _ = replay(folder, |it| owners.extend(format_1::owners(&it.event)));
        owners
    };
    let mut groups = (manifest.format == 1)
        .then(|| format_1::Groups::new(has_apache && !manifest.is_watched(), owners));
    let mut judge = Judge::new(manifest);
    let observe = |mut record: Record| {
        groups.iter_mut().for_each(|it| it.migrate(&mut record.event));
        judge.observe(&record);
    };
    if let Err(cause) = replay(folder, observe) {
        judge.stop_judging(cause);
    }
    judge.conclude(policy)
}

/// Reading costs as much as judging, so a second thread does it.
fn replay(folder: &Path, observe: impl FnMut(Record)) -> Result<(), String> {
    let history = open_history(folder).map_err(|e| format!("cannot open {HISTORY}: {e}"))?;
    let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
    thread::scope(|threads| {
        let reader = threads.spawn(move || read_records(history, |it| drop(sender.send(it))));
        batches.into_iter().flatten().for_each(observe);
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

pub fn read_manifest(path: &Path) -> Result<Manifest, FolderError> {
    versioned::read(path, FORMAT, format_1::migrate_manifest).map_err(|it| unusable(path, it))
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
