//! The checks. Each reads a [`Moment`] and writes to the [`Tally`].

pub(crate) mod accounts;
pub(crate) mod behaviour;
pub(crate) mod deadlines;
pub(crate) mod disturbance;
pub(crate) mod duties;
pub(crate) mod grace;
pub(crate) mod helm;
mod leak;
pub(crate) mod manager;
pub(crate) mod nodes;
pub(crate) mod old_work;
mod ordinary;
mod overlap;
pub(crate) mod pods;
pub(crate) mod preservation;
pub(crate) mod release;
pub(crate) mod reservation;
pub(crate) mod rules;
pub(crate) mod runbook;
pub(crate) mod settings;
pub(crate) mod spark_charge;
mod status;
pub(crate) mod storage;
mod timeline;
mod topology;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    Check, Conversion, Family, Finding, Milestone, RootCause, Severity,
    diff::Difference,
    history::Intent,
    object::{Object, ObjectId},
    release::{Deviation, SparkArithmetic},
    root_cause::{Failure, RootCauses},
    world::World,
};

/// The cluster at one point of the history.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub(crate) world: &'a World,
    pub(crate) intents: &'a Intents,
    pub(crate) ms: u64,
    /// That of the release that last led.
    pub(crate) spark_arithmetic: Option<SparkArithmetic>,
    /// Whether the manager that last led queues Kubeflow's applications.
    pub(crate) queues_spark: bool,
    /// Whether a controller may be acting on what was true before recording began.
    pub(crate) is_early: bool,
    /// When the manager that last led took over from another.
    pub(crate) takeover_ms: Option<u64>,
}

/// One write. The world of its moment already holds `new`.
#[derive(Clone, Copy)]
pub(crate) struct Write<'a> {
    pub(crate) id: &'a ObjectId,
    pub(crate) old: Option<&'a Value>,
    pub(crate) new: Option<&'a Value>,
}

/// What the scenario has declared and is still in force.
#[derive(Default)]
pub(crate) struct Intents {
    /// Kinds and fields.
    pub(crate) dropped: BTreeSet<(String, String)>,
    pub(crate) deleted: BTreeSet<ObjectId>,
    pub(crate) replaced: BTreeSet<ObjectId>,
    pub(crate) excluded: BTreeSet<String>,
    pub(crate) must_start: BTreeSet<ObjectId>,
    pub(crate) must_wait: BTreeSet<ObjectId>,
    pub(crate) stopped: BTreeSet<ObjectId>,
    pub(crate) bypassing: BTreeSet<ObjectId>,
    pub(crate) added: BTreeSet<ObjectId>,
    /// Helm releases, and paths in their values.
    pub(crate) set: BTreeSet<(String, String)>,
    pub(crate) has_rolled_back: bool,
    pub(crate) presumes_old_work: bool,
    /// Jobs that a rehearsal tries, and then clears away in any order.
    pub(crate) tried: BTreeSet<ObjectId>,
    /// Whether no scenario declares what is done on purpose, so that ordinary life is no fault.
    pub(crate) are_unscripted: bool,
    /// Whether the cluster is a borrowed one, in which others have work too.
    pub(crate) are_a_guests: bool,
    /// Whether there is no history, but only two dumps.
    pub(crate) are_dumps: bool,
}

impl Intents {
    pub(crate) fn declare(&mut self, intent: &Intent) {
        match intent.clone() {
            Intent::Drops { kind, field } => self.dropped.insert((kind, field)),
            Intent::Deletes(object) => self.deleted.insert(object),
            Intent::Replaces(object) => self.replaced.insert(object),
            Intent::Excludes(resource) => self.excluded.insert(resource),
            Intent::MustStart(job) => self.must_start.insert(job),
            Intent::MustWait(job) => self.must_wait.insert(job),
            Intent::Stops(job) => self.stopped.insert(job),
            Intent::Bypasses(job) => self.bypassing.insert(job),
            Intent::Adds(object) => self.added.insert(object),
            Intent::Tries(job) => self.tried.insert(job),
            Intent::Sets { release, path } => self.set.insert((release, path)),
            Intent::PresumesOldWork => std::mem::replace(&mut self.presumes_old_work, true),
            Intent::RollsBack => {
                self.end_hop();
                std::mem::replace(&mut self.has_rolled_back, true)
            }
            Intent::Attempts
            | Intent::Attempted { .. }
            | Intent::Rule { .. }
            | Intent::Claims(_)
            | Intent::RuleEnds => false,
        };
    }

    /// An excuse lasts for one hop, so that it cannot cover a later fault.
    pub(crate) fn end_hop(&mut self) {
        self.dropped.clear();
        self.deleted.clear();
        self.replaced.clear();
        self.excluded.clear();
        self.stopped.clear();
        self.added.clear();
        self.set.clear();
        self.has_rolled_back = false;
    }

    pub(crate) fn deletes(&self, object: &Value) -> bool {
        covers(&self.deleted, object)
    }

    pub(crate) fn stops(&self, object: &Value) -> bool {
        covers(&self.stopped, object)
    }
}

/// Whether an object, or its controller, is among these.
fn covers(named: &BTreeSet<ObjectId>, object: &Value) -> bool {
    let owner = |it: &Value| ObjectId::new(it.text("kind"), object.namespace(), it.text("name"));
    named.contains(&object.id()) || object.controller().is_some_and(|it| named.contains(&owner(it)))
}

const SPARK_RESTART: &str = "spark-restart-when-queued";

/// What the checks have found so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) findings: Vec<Finding>,
    pub(crate) exercised: BTreeMap<Check, u64>,
    pub(crate) doubts: Vec<String>,
    pub(crate) conversions: Vec<Conversion>,
    pub(crate) revision: i64,
    pub(crate) ms: u64,
    pub(crate) step: String,
    /// Those of the release that last led, and of the operators.
    pub(crate) known_deviations: Vec<Deviation>,
    /// What has happened to each Workload, its job and its pods since it last got quota.
    pub(crate) timelines: BTreeMap<String, Vec<Milestone>>,
    /// Why objects have gone since the last checkpoint, where the history shows it.
    pub(crate) causes: BTreeMap<ObjectId, String>,
    /// Whether the question is what an upgrade does to a user's cluster, and not whether Kueue
    /// behaves as known.
    pub(crate) judges_upgrade: bool,
    /// By reason, the ClusterQueues of which `admitted-in-time` demanded nothing for some Workload.
    pub(crate) unmodelled: BTreeMap<&'static str, BTreeSet<String>>,
    pub(crate) root_causes: RootCauses,
    said: BTreeSet<(Check, String, String)>,
}

impl Tally {
    pub(crate) fn new(judges_upgrade: bool) -> Self {
        Self { judges_upgrade, ..Self::default() }
    }

    /// The violation that was just found may be the cause of many others.
    pub(crate) fn root_cause(&mut self, failure: Failure, summary: String, log: &str) {
        if let Some(last) = self.findings.len().checked_sub(1).filter(|_| self.judges_upgrade) {
            let log = log.lines().map(Into::into).collect();
            self.root_causes.offer(failure, last, RootCause { summary, log });
        }
    }

    /// An application that Kueue starts over, which no history shows.
    pub(crate) fn spark_restart(&mut self, object: impl ToString, message: String) {
        let index = self.open_violation(Check::WorkUndisturbed, object, message);
        let about = "Kueue stops a running application that has no Workload, or not the one that it would make.";
        let finding = &mut self.findings[index];
        (finding.deviation, finding.known_as) = (Some(SPARK_RESTART.into()), Some(about.into()));
    }

    pub(crate) fn exercise(&mut self, check: Check) {
        *self.exercised.entry(check).or_default() += 1;
    }

    /// Says a thing once, however many writes show it.
    pub(crate) fn violation(&mut self, check: Check, object: impl ToString, message: String) {
        if self.said.insert((check, object.to_string(), message.clone())) {
            self.open_violation(check, object, message);
        }
    }

    pub(crate) fn difference(
        &mut self,
        check: Check,
        object: impl ToString,
        change: Difference,
        excuse: Option<&str>,
    ) {
        let (known, message) = (self.findings.len(), change.to_string());
        match excuse {
            Some(excuse) => self.note(check, object, format!("{message}, {excuse}")),
            None => self.violation(check, object, message),
        }
        if let Some(new) = self.findings.get_mut(known) {
            (new.field, new.before, new.after) =
                (Some(change.path), Some(change.before), Some(change.after));
        }
    }

    pub(crate) fn note(&mut self, check: Check, object: impl ToString, message: String) {
        if self.said.insert((check, object.to_string(), message.clone())) {
            self.open_note(check, object, message);
        }
    }

    /// Returns the finding's index, by which its size and later events can be added.
    fn open_violation(&mut self, check: Check, object: impl ToString, message: String) -> usize {
        let index = self.open_note(check, object, message);
        let finding = &mut self.findings[index];
        finding.severity = Severity::Violation;
        let mut known = self.known_deviations.iter();
        if let Some(known) = known.find(|it| finding.matches(it.check, &it.object, &it.message)) {
            if !(known.harms_upgrade && self.judges_upgrade) {
                finding.severity = Severity::Deviation;
            }
            finding.deviation = Some(known.id.clone());
            finding.known_as =
                Some(format!("{} See {}.", known.about, known.reference).trim().into());
        }
        index
    }

    fn open_note(&mut self, check: Check, object: impl ToString, message: String) -> usize {
        let object = object.to_string();
        let events = self.timelines.get(&object).filter(|_| check.family() == Family::Release);
        self.findings.push(Finding {
            family: check.family(),
            check,
            severity: Severity::Note,
            events: events.cloned().unwrap_or_default(),
            object,
            message,
            field: None,
            before: None,
            after: None,
            ms: self.ms,
            revision: self.revision,
            step: self.step.clone(),
            deviation: None,
            known_as: None,
            expected: false,
            consequence: false,
        });
        self.findings.len() - 1
    }
}
