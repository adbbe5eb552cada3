//! What a judge has made of a whole history, and the report of that.

use std::collections::BTreeSet;

use queueproof_model::{
    check::Check,
    manifest::{Manifest, Policy},
    trial::{LeftOut, Trial},
};

use super::verdict;
use crate::{
    behaviour::Behaviour,
    report::{Report, findings::Findings, snapshot::Snapshots, timeline::Timeline},
};

/// The fields that a [`Report`] has too are described there.
pub(super) struct Closed {
    pub(super) out: Findings,
    pub(super) manifest: Manifest,
    pub(super) relevant: BTreeSet<Check>,
    pub(super) planned: Vec<String>,
    pub(super) subjects: Vec<String>,
    pub(super) faults: Vec<String>,
    pub(super) trials: Vec<Trial>,
    pub(super) left_out: Vec<LeftOut>,
    pub(super) timeline: Timeline,
    pub(super) ms: u64,
    pub(super) snapshots: Snapshots,
    pub(super) behaviour: Option<Behaviour>,
}

impl Closed {
    pub(super) fn add_worker(&mut self, name: &str, worker: Self) {
        self.out.take_in_worker(name, worker.out);
        self.subjects.extend(worker.subjects.iter().map(|it| format!("{it}, on worker {name}")));
        self.faults.extend(worker.faults.iter().map(|it| format!("on {name}, {it}")));
        self.timeline.add_worker(name, worker.timeline);
        self.ms = self.ms.max(worker.ms);
    }

    pub(super) fn report(self, policy: &Policy) -> Report {
        let mut report = verdict::conclude(self.out, self.manifest, policy);
        report.checks.iter_mut().for_each(|it| it.relevant = self.relevant.contains(&it.check));
        Report {
            release_changes: self.planned,
            subjects: self.subjects,
            faults: self.faults,
            trials: self.trials,
            left_out: self.left_out,
            timeline: self.timeline,
            seconds: self.ms as f64 / 1000.0,
            snapshots: self.snapshots,
            behaviour: self.behaviour,
            ..report
        }
    }
}
