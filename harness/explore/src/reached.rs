//! What an exploration has reached: its histories, acts, checks and the decisions that Kueue made.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_judge::{Check, Severity, Verdict};
use queueproof_lab::steps::History;
use serde::Serialize;

use crate::runner::{LONG, Outcome};

#[derive(Debug, Default, Serialize)]
pub struct Reached {
    pub batches: u64,
    pub starved_batches: u64,
    pub passed: u64,
    pub failed: u64,
    pub inconclusive: u64,
    /// Those that passed or failed, after 20 acts or more.
    pub long: u64,
    /// Only those that changed something.
    pub acts: BTreeMap<String, u64>,
    pub refused_acts: u64,
    pub checks: BTreeMap<Check, u64>,
    pub decisions: BTreeMap<String, u64>,
    /// In how many histories each showed, with what the release table says of it.
    pub known_deviations: BTreeMap<String, (u64, String)>,
    /// The first few reasons for which a history or a batch was inconclusive.
    pub doubts: Vec<String>,
    /// What really ran.
    pub subjects: BTreeSet<String>,
}

impl Reached {
    pub fn histories(&self) -> u64 {
        self.passed + self.failed + self.inconclusive
    }

    pub(crate) fn doubt(&mut self, doubt: String) {
        if self.doubts.len() < 10 && !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    pub(crate) fn add(&mut self, Outcome { played, refused, report, decisions, .. }: &Outcome) {
        match report.verdict {
            Verdict::Pass => self.passed += 1,
            Verdict::Fail => self.failed += 1,
            Verdict::Inconclusive => {
                self.inconclusive += 1;
                report.doubts.iter().take(1).for_each(|it| self.doubt(it.clone()));
            }
        }
        self.long += u64::from(is_long(played, report.verdict));
        played.acts().for_each(|it| *self.acts.entry(it.verb()).or_default() += 1);
        self.refused_acts += refused.len() as u64;
        for check in &report.checks {
            *self.checks.entry(check.check).or_default() += check.exercised;
        }
        for (name, count) in &decisions.counts {
            *self.decisions.entry(name.clone()).or_default() += count;
        }
        let known = report.findings.iter().filter(|it| it.severity == Severity::Deviation);
        let known = known.filter_map(|it| it.deviation.clone().zip(it.known_as.clone()));
        for (id, about) in BTreeMap::from_iter(known) {
            self.known_deviations.entry(id).or_insert((0, about)).0 += 1;
        }
        self.subjects.extend(report.subjects.iter().cloned());
    }

    /// What a starved cluster did not do in time, it may have done wrong later. So its passes, of
    /// which so many were long, count for nothing.
    pub(crate) fn starved(&mut self, passed: u64, long: u64) {
        self.starved_batches += 1;
        (self.passed, self.long) = (self.passed - passed, self.long - long);
        self.inconclusive += passed;
        self.doubt("a batch was starved of CPU".into());
    }
}

pub(crate) fn is_long(played: &History, verdict: Verdict) -> bool {
    verdict != Verdict::Inconclusive && played.acts().count() >= LONG
}
