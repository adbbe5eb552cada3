//! Turns etcd's changes into the lines of a history.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use queueproof_judge::judge::Judge;
use queueproof_model::{
    history::{Event, Intent, Record},
    masking::Masker,
    object::{Object, ObjectId},
};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    cpu::CpuMeter,
    etcd::Change,
    redact::{is_recorded, mask_quotations, redact},
    touches::ChangedKeys,
};
use crate::api_probe::ApiProbe;

/// The recorder takes its pulse far more often than this.
const STALL: Duration = Duration::from_secs(2);
/// A live run waits this much past a bound, so that the judge of the folder is sure to see it pass.
const MARGIN_MS: u64 = 1000;

pub(super) struct HistoryWriter {
    file: BufWriter<File>,
    masker: Masker,
    cpu: CpuMeter,
    /// Follows the history as it is written, to tell what the controllers still owe.
    pub(super) judge: Judge,
    followers: Vec<UnboundedSender<Record>>,
    /// Whether records still go to the file and the judge.
    keeps: bool,
    recorded: HashMap<String, ObjectId>,
    touches: ChangedKeys,
    is_in_attempt: bool,
    start: Instant,
    pulse: Instant,
    /// Since when the API server owes an answer.
    api_asked: Option<Instant>,
    /// When what is being written was seen, if that is earlier than now.
    pub(super) seen_at: Option<Instant>,
    last_ms: u64,
    seq: u64,
    pub(super) revision: i64,
}

impl HistoryWriter {
    pub(super) fn new(
        file: File,
        start: Instant,
        judge: Judge,
        masker: Masker,
        cpu: CpuMeter,
    ) -> Self {
        // An empty etcd is at revision 1.
        Self {
            file: BufWriter::new(file),
            masker,
            cpu,
            judge,
            followers: Vec::new(),
            keeps: true,
            recorded: HashMap::new(),
            touches: ChangedKeys::default(),
            is_in_attempt: false,
            start,
            pulse: Instant::now(),
            api_asked: None,
            seen_at: None,
            last_ms: 0,
            seq: 0,
            revision: 1,
        }
    }

    /// Returns the number of records that came before.
    pub(super) fn add_follower(&mut self, follower: UnboundedSender<Record>, keeps: bool) -> u64 {
        self.followers.push(follower);
        self.keeps = keeps;
        self.seq
    }

    pub(super) fn ms(&self) -> u64 {
        let now = self.seen_at.unwrap_or_else(Instant::now);
        (now.saturating_duration_since(self.start).as_millis() as u64).max(self.last_ms)
    }

    /// Every revision changes some key, so one that is skipped proves a gap.
    pub(super) fn change(&mut self, Change { is_delete, pair }: Change) -> Result<()> {
        ensure!(
            [self.revision, self.revision + 1].contains(&pair.revision),
            "etcd went from revision {} to {}",
            self.revision,
            pair.revision
        );
        self.revision = pair.revision;
        let object =
            (is_recorded(&pair.key) && !is_delete).then(|| serde_json::from_slice(&pair.value));
        let object = object.transpose().with_context(|| format!("{} is not JSON", pair.key))?;
        self.put(pair.key, (!is_delete).then_some(pair.value), object)
    }

    /// A write to a key, or with no bytes its deletion. `object` is there if it is to be recorded.
    pub(super) fn put(
        &mut self,
        key: String,
        bytes: Option<Vec<u8>>,
        object: Option<Value>,
    ) -> Result<()> {
        if self.touches.follow(&key, bytes, self.is_in_attempt) {
            self.append(Event::Touch(key.clone()))?;
        }
        match object.and_then(|it| redact(&self.masker, it)) {
            Some(object) => {
                self.recorded.insert(key, object.id());
                self.append(Event::Put(object.into()))
            }
            None => self.recorded.remove(&key).map_or(Ok(()), |id| self.append(Event::Delete(id))),
        }
    }

    /// What a key held when recording began.
    pub(super) fn find(&mut self, key: String, bytes: Vec<u8>, object: Value) -> Result<()> {
        self.touches.follow(&key, Some(bytes), false);
        let Some(object) = redact(&self.masker, object) else { return Ok(()) };
        self.recorded.insert(key, object.id());
        self.write(Event::Found(object.into()))
    }

    pub(super) fn follow_api(&mut self, probe: &ApiProbe) {
        self.api_asked = probe.asked.get();
        probe.answered_in.take().into_iter().for_each(|it| self.cpu.api_answered_in(it));
    }

    /// Notes that the recorder runs, and for how long it did not or the API server kept it waiting.
    pub(super) fn heartbeat(&mut self) -> Result<()> {
        let silence = std::mem::replace(&mut self.pulse, Instant::now()).elapsed();
        if silence > STALL || self.api_asked.is_some_and(|it| it.elapsed() > STALL) {
            self.write(Event::Stall(silence.as_millis() as u64))?;
        }
        self.cpu.read().map_or(Ok(()), |it| self.write(Event::CpuWait(it)))
    }

    pub(super) fn append(&mut self, mut event: Event) -> Result<()> {
        mask_quotations(&self.masker, &mut event);
        if let Event::Intent(intent @ (Intent::Attempts | Intent::Attempted { .. })) = &event {
            self.is_in_attempt = matches!(intent, Intent::Attempts);
        }
        self.heartbeat()?;
        self.write(event)
    }

    fn write(&mut self, event: Event) -> Result<()> {
        let record = Record { seq: self.seq, ms: self.ms(), rev: self.revision, event };
        (self.seq, self.last_ms) = (self.seq + 1, record.ms);
        // One that has gone wants no more.
        self.followers.retain(|it| it.send(record.clone()).is_ok());
        if !self.keeps {
            return Ok(());
        }
        self.judge.observe(&record);
        serde_json::to_writer(&mut self.file, &record)?;
        self.file.write_all(b"\n")?;
        self.file.flush().context("cannot write the history")
    }

    pub(super) fn may_be_stale(&self) -> bool {
        self.judge.may_be_stale(self.ms())
    }

    pub(super) fn undecided(&mut self) -> Vec<String> {
        self.judge.undecided(self.ms().saturating_sub(MARGIN_MS))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::etcd::KeyValue, *};

    fn writer() -> HistoryWriter {
        let (file, judge) = (tempfile::tempfile().unwrap(), Judge::new(Default::default()));
        HistoryWriter::new(
            file,
            Instant::now(),
            judge,
            Masker::new([1; 32]),
            CpuMeter::new(Vec::new()),
        )
    }

    fn put(key: &str, revision: i64, value: &str) -> Change {
        let pair = KeyValue { key: key.into(), revision, value: value.into() };
        Change { is_delete: false, pair }
    }

    #[test]
    fn a_skipped_revision_is_an_error() {
        let mut writer = writer();
        writer.change(put("/other", 2, "")).unwrap();
        let error = writer.change(put("/other", 4, "")).unwrap_err();
        assert_eq!(error.to_string(), "etcd went from revision 2 to 4");
    }

    #[test]
    fn an_unreadable_object_is_an_error() {
        let error = writer().change(put("/registry/pods/a/b", 2, "k8s\0")).unwrap_err();
        assert_eq!(error.to_string(), "/registry/pods/a/b is not JSON");
    }
}
