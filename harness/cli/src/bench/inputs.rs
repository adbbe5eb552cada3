//! Large inputs, made by repeating parts of a recording of `upgrade-5.1` on real Kueue.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result};
use queueproof_model::{
    history::{Event, Record},
    manifest::{HISTORY, MANIFEST},
    object::{Object, take},
};
use queueproof_suites::bench::renamed;
use serde_json::{Value, json};

pub(super) const RECORDED_MANIFEST: &[u8] = include_bytes!("recording/scenario.json");
const RECORDED_HISTORY: &[u8] = include_bytes!("recording/history.jsonl.gz");
/// What the two jobs are called that run from start to end in the step which is repeated.
const JOBS: &str = "after-upgrade";
/// For how many rounds the jobs that have ended stay in the cluster.
const KEPT_ROUNDS: usize = 500;

pub(super) fn recording() -> Result<Vec<Record>> {
    let text = io::read_to_string(flate2::read::GzDecoder::new(RECORDED_HISTORY))?;
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

pub(super) struct History {
    pub(super) file: BufWriter<File>,
    count: usize,
    pub(super) ms: u64,
}

impl History {
    pub(super) fn create(folder: &Path, manifest: &[u8]) -> io::Result<Self> {
        fs::create_dir(folder)?;
        fs::write(folder.join(MANIFEST), manifest)?;
        Ok(Self { file: BufWriter::new(File::create(folder.join(HISTORY))?), count: 0, ms: 0 })
    }

    pub(super) fn add(&mut self, after_ms: u64, event: &str) -> io::Result<()> {
        let seq = self.count;
        (self.count, self.ms) = (seq + 1, self.ms + after_ms);
        writeln!(self.file, r#"{{"seq":{seq},"ms":{},"rev":{seq},"event":{event}}}"#, self.ms)
    }
}

/// Returns how many events it has, which is a little more than was asked for.
pub(super) fn write_long_run(folder: &Path, events: usize) -> Result<usize> {
    let records = recording()?;
    let is_step =
        |it: &Record, name: &str| matches!(&it.event, Event::Step(own) if own.starts_with(name));
    let start =
        1 + records.iter().rposition(|it| is_step(it, "run new jobs")).context("no step")?;
    let end = start + records[start..].iter().position(|it| is_step(it, "")).context("no end")?;
    let (mut lines, mut ms, mut made) = (Vec::new(), 0, BTreeMap::new());
    for record in &records {
        lines.push((
            record.ms - std::mem::replace(&mut ms, record.ms),
            json!(record.event).to_string(),
        ));
        if let Event::Put(object) = &record.event
            && object.name().contains(JOBS)
        {
            made.insert(object.id(), object.uid());
        }
    }
    let in_round = |text: &str, round: usize| {
        let own =
            |text: String, uid: &&str| text.replace(uid, &format!("{round:08x}{}", &uid[8..]));
        made.values().fold(text.replace(JOBS, &format!("job-{round}")), own)
    };
    let deletions =
        Vec::from_iter(made.keys().map(|it| json!(Event::Delete(it.clone())).to_string()));

    let mut history = History::create(folder, RECORDED_MANIFEST)?;
    lines[..start].iter().try_for_each(|(ms, it)| history.add(*ms, it))?;
    let rounds = events.div_ceil(end - start + deletions.len());
    let kept = KEPT_ROUNDS.min(rounds);
    for round in 0..rounds + kept {
        for (ms, event) in lines[start..end].iter().filter(|_| round < rounds) {
            history.add(*ms, &in_round(event, round))?;
        }
        if let Some(old) = round.checked_sub(kept) {
            deletions.iter().try_for_each(|it| history.add(0, &in_round(it, old)))?;
        }
    }
    lines[start..].iter().try_for_each(|(ms, it)| history.add(*ms, it))?;
    history.file.flush()?;
    Ok(history.count)
}

/// The queue objects on 0.12.2 and on 0.18.1.
pub(super) fn write_dumps(files: [&Path; 2], objects: usize) -> Result<()> {
    // The upgrade changes the others on purpose.
    let is_plain = |it: &Value| it.kind() != "ResourceFlavor" && it.controller().is_none();
    (0..)
        .zip(files)
        .try_for_each(|(checkpoint, file)| write_copies(file, checkpoint, is_plain, objects))
}

/// Workloads on 0.12.2.
pub(super) fn write_workloads(file: &Path, count: usize) -> Result<()> {
    write_copies(file, 0, |it| it.kind() == "Workload", count)
}

/// Copies of some objects of a checkpoint, as `kubectl get --output json` writes them.
fn write_copies(
    file: &Path,
    checkpoint: usize,
    is_wanted: fn(&Value) -> bool,
    count: usize,
) -> Result<()> {
    let records = recording()?;
    let mut checkpoints = records.iter().filter_map(|it| match &it.event {
        Event::Checkpoint(checkpoint) => Some(&checkpoint.objects),
        _ => None,
    });
    let all = checkpoints.nth(checkpoint).context("no checkpoint")?;
    let wanted = Vec::from_iter(all.iter().map(|it| &**it).filter(|it| is_wanted(it)));
    let names = BTreeSet::from_iter(wanted.iter().flat_map(|it| [it.name(), it.uid()]));
    let copy = |index: usize| {
        let mut object =
            renamed(wanted[index % wanted.len()].clone(), &names, index / wanted.len());
        take(&mut object, "metadata.managedFields");
        object
    };
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = (0..count).map(copy).collect();
    let mut file = BufWriter::new(File::create(file)?);
    serde_json::to_writer_pretty(&mut file, &list)?;
    // Otherwise the kernel would write the file out while it is being timed.
    Ok(file.into_inner()?.sync_all()?)
}
