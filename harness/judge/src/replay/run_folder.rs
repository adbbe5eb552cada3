//! The run folder: its files, and reading it back.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use itertools::Itertools;
use queueproof_model::{
    format_1,
    manifest::{FORMAT, HISTORY, INDEX, Index, MANIFEST, Manifest, Policy, WORKERS},
    release::Program,
    versioned,
};
use rayon::prelude::*;

pub use super::reading::MOST_LINE_BYTES;
use super::{
    fleet::Fleet,
    judge::Judge,
    reading::{self, Line},
};
use crate::{report::Report, view::Object};

const PACKED_HISTORY: &str = "history.jsonl.gz";
/// How far the reading of one history of a fleet may be ahead of the others.
const LINES_AHEAD: usize = 256;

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
    check_with(folder, policy, Judge::new)
}

/// Judges a run folder, and puts the behaviour of each history in its report.
pub fn check_noting_behaviour(folder: &Path) -> Result<Vec<Report>, FolderError> {
    check_with(folder, &Policy::default(), |manifest| Judge::new(manifest).noting_behaviour())
}

type NewJudge = fn(Manifest) -> Judge;

fn check_with(folder: &Path, policy: &Policy, new: NewJudge) -> Result<Vec<Report>, FolderError> {
    let check_scenario =
        |folder: &Path| Ok(judge_with(read_manifest(&folder.join(MANIFEST))?, folder, policy, new));
    fs::read_dir(folder).map_err(|error| unusable(folder, error))?;
    if folder.join(MANIFEST).exists() {
        return Ok(vec![check_scenario(folder)?]);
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
            return check_scenario(&folder.join(name));
        }
        let mut judge = new(Manifest { scenario: name.clone(), ..Manifest::default() });
        judge.stop_judging(format!("the scenario left no {MANIFEST}"));
        Ok(judge.conclude(policy))
    };
    let reports: Vec<_> = index.scenarios.par_iter().map(judge).collect();
    reports.into_iter().collect()
}

/// Judges the folder of one scenario.
pub fn check_scenario(folder: &Path, policy: &Policy) -> Result<Report, FolderError> {
    let manifest = read_manifest(&folder.join(MANIFEST))?;
    Ok(judge_history(manifest, folder, policy))
}

/// Judges a scenario's history by this manifest, whose `format` must be that of the history.
pub fn judge_history(manifest: Manifest, folder: &Path, policy: &Policy) -> Report {
    judge_with(manifest, folder, policy, Judge::new)
}

fn judge_with(manifest: Manifest, folder: &Path, policy: &Policy, new: NewJudge) -> Report {
    if !manifest.workers.is_empty() {
        return judge_fleet(manifest, folder, policy);
    }
    let has_apache =
        manifest.subjects.iter().any(|it| it.release.program == Program::ApacheOperator);
    let owners = || {
        let mut owners = BTreeMap::new();
        // The replay that is judged reports any damage.
        let _ = replay(folder, |line| {
            if let Line::Put(_, Object::Workload(it)) | Line::Found(_, Object::Workload(it)) = line
            {
                owners.extend(
                    it.owners().iter().map(|it| (it.kind.to_string(), it.id("").group.into())),
                );
            }
        });
        owners
    };
    let mut groups = (manifest.format == 1)
        .then(|| format_1::Groups::new(has_apache && !manifest.is_watched(), owners));
    let mut judge = new(manifest);
    let observe = |mut line: Line| {
        match (&mut groups, &mut line) {
            (Some(groups), Line::Other(record)) => groups.migrate(&mut record.event),
            (Some(groups), Line::Put(_, object) | Line::Found(_, object)) => {
                groups.note(&object.id)
            }
            (None, _) => {}
        }
        judge.observe_line(line);
    };
    if let Err(cause) = replay(folder, observe) {
        judge.stop_judging(cause);
    }
    judge.conclude(policy)
}

fn judge_fleet(manifest: Manifest, folder: &Path, policy: &Policy) -> Report {
    let mut folders = vec![folder.to_owned()];
    let mut read_worker = |name: &String| {
        let own = folder.join(WORKERS).join(name);
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(unusable(&own, "that is not the name of a worker"));
        }
        folders.push(own.clone());
        read_manifest(&own.join(MANIFEST))
    };
    let mut fleet = match manifest.workers.iter().map(&mut read_worker).collect() {
        Ok(workers) => Fleet::new(manifest, workers),
        Err(error) => {
            // The manager's history may say why, as when the set-up has failed.
            let mut judge = Judge::new(manifest);
            let damage = replay(folder, |line| judge.observe_line(line)).err();
            judge.stop_judging(
                damage.unwrap_or(format!("a worker cannot be judged: {}", error.cause)),
            );
            return judge.conclude(policy);
        }
    };
    thread::scope(|threads| {
        let histories = folders.iter().enumerate().map(|(cluster, folder)| {
            let (sender, lines) = mpsc::sync_channel(LINES_AHEAD);
            threads.spawn(move || {
                let damage = replay(folder, |line| drop(sender.send(Ok(line)))).err();
                damage.map(|it| sender.send(Err(it)));
            });
            lines.into_iter().map(move |line| (cluster, line))
        });
        let ms = |line: &Result<Line, String>| line.as_ref().map_or(0, Line::ms);
        for (cluster, line) in
            histories.kmerge_by(|left, right| (ms(&left.1), left.0) < (ms(&right.1), right.0))
        {
            match line {
                Ok(line) => fleet.observe_line(cluster, line),
                Err(cause) => fleet.judge_of(cluster).stop_judging(cause),
            }
        }
    });
    fleet.conclude(policy)
}

fn replay(folder: &Path, observe: impl FnMut(Line)) -> Result<(), String> {
    reading::read(open_history(folder).map_err(|e| format!("cannot open {HISTORY}: {e}"))?, observe)
}

fn open_history(folder: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    match File::open(folder.join(HISTORY)) {
        Ok(plain) => Ok(Box::new(BufReader::with_capacity(1 << 18, plain))),
        Err(error) => {
            let packed = File::open(folder.join(PACKED_HISTORY)).map_err(|_| error)?;
            Ok(Box::new(BufReader::new(flate2::read::GzDecoder::new(packed))))
        }
    }
}

pub fn read_manifest(path: &Path) -> Result<Manifest, FolderError> {
    versioned::read(path, FORMAT, format_1::migrate_manifest).map_err(|it| unusable(path, it))
}
