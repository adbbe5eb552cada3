//! The checks. Each reads a [`Moment`] and writes to the [`Tally`].

pub(crate) mod deadlines;
pub(crate) mod disturbance;
pub(crate) mod duties;
pub(crate) mod manager;
pub(crate) mod pods;
pub(crate) mod preservation;
pub(crate) mod reservation;
pub(crate) mod storage;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    Check, Finding, Severity,
    history::Intent,
    object::{Object, ObjectId},
    release::Deviation,
    world::World,
};

/// The cluster at one point of the history.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub(crate) world: &'a World,
    pub(crate) intents: &'a Intents,
    pub(crate) ms: u64,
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
        };
    }

    /// An excuse lasts for one hop, so that it cannot cover a later fault.
    pub(crate) fn end_hop(&mut self) {
        self.dropped.clear();
        self.deleted.clear();
        self.replaced.clear();
        self.excluded.clear();
    }

    pub(crate) fn deletes(&self, object: &Value) -> bool {
        let owner =
            |it: &Value| ObjectId::new(it.text("kind"), object.namespace(), it.text("name"));
        self.deleted.contains(&object.id())
            || object.controller().is_some_and(|it| self.deleted.contains(&owner(it)))
    }
}

/// What the checks have found so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) findings: Vec<Finding>,
    pub(crate) exercised: BTreeMap<Check, u64>,
    pub(crate) doubts: Vec<String>,
    pub(crate) revision: i64,
    pub(crate) step: String,
    /// Those of the release that last led.
    pub(crate) known_deviations: Vec<Deviation>,
    said: BTreeSet<(Check, String, String)>,
}

impl Tally {
    pub(crate) fn exercise(&mut self, check: Check) {
        *self.exercised.entry(check).or_default() += 1;
    }

    pub(crate) fn violation(&mut self, check: Check, object: impl ToString, message: String) {
        self.add(Severity::Violation, check, object.to_string(), message);
    }

    pub(crate) fn note(&mut self, check: Check, object: impl ToString, message: String) {
        self.add(Severity::Note, check, object.to_string(), message);
    }

    fn add(&mut self, severity: Severity, check: Check, object: String, message: String) {
        if !self.said.insert((check, object.clone(), message.clone())) {
            return;
        }
        let mut finding = Finding {
            family: check.family(),
            check,
            severity,
            object,
            message,
            revision: self.revision,
            step: self.step.clone(),
            deviation: None,
            expected: false,
        };
        let mut known = self.known_deviations.iter().filter(|_| severity == Severity::Violation);
        if let Some(known) = known.find(|it| finding.matches(it.check, &it.object, &it.message)) {
            finding.severity = Severity::Deviation;
            finding.deviation = Some(known.id.clone());
            finding.message += &format!(" (known as {}: {})", known.id, known.reference);
        }
        self.findings.push(finding);
    }
}
