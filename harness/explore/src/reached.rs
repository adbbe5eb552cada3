//! What an exploration has reached: its histories, acts, checks and the decisions that Kueue made.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_judge::{Check, Severity, Verdict};
use queueproof_lab::steps::History;
use serde::{Deserialize, Serialize};

use crate::{causes::first_violation, outcome::Outcome, runner::LONG};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reached {
    pub batches: u64,
    pub starved_batches: u64,
    pub passed: u64,
    /// The histories that showed something new, and those that showed a finding of the baseline.
    pub failed: u64,
    pub known: u64,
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
    /// In how many histories each finding of the baseline showed.
    pub known_findings: BTreeMap<String, u64>,
    /// How many histories were not played, as they would bring about a known hang.
    pub avoided: BTreeMap<String, u64>,
    /// Where two releases are compared: how many histories ended early at a violation of each cause.
    pub ended_early: BTreeMap<String, u64>,
    /// The first few reasons for which a history or a batch was inconclusive.
    pub doubts: Vec<String>,
    /// What really ran.
    pub subjects: BTreeSet<String>,
}

impl Reached {
    pub fn histories(&self) -> u64 {
        self.passed + self.failed + self.known + self.inconclusive
    }

    pub(crate) fn doubt(&mut self, doubt: String) {
        if self.doubts.len() < 10 && !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    pub(crate) fn add(&mut self, outcome: &Outcome, verdict: Verdict) {
        match verdict {
            Verdict::Pass => self.passed += 1,
            Verdict::Fail => self.failed += 1,
            Verdict::Inconclusive => {
                self.inconclusive += 1;
                let doubts = outcome.sides().flat_map(|it| &it.report.doubts);
                doubts.take(1).for_each(|it| self.doubt(it.clone()));
            }
        }
        self.long += u64::from(is_long(&outcome.played, verdict));
        let violation = outcome.sides().find_map(|it| first_violation(&it.report));
        if let Some(violation) = violation.filter(|_| outcome.other.is_some()) {
            *self.ended_early.entry(violation.cause.code().to_string()).or_default() += 1;
        }
        self.subjects.extend(outcome.sides().flat_map(|it| it.report.subjects.clone()));
        self.add_work(outcome);
    }

    /// A history that would have shown it but for a lack of CPU stays inconclusive.
    pub(crate) fn add_known(&mut self, outcome: &Outcome, name: &str) {
        if outcome.report.verdict == Verdict::Inconclusive {
            return self.add(outcome, Verdict::Inconclusive);
        }
        self.add(outcome, Verdict::Fail);
        self.recount_as_known(name, 1);
    }

    pub(crate) fn recount_as_known(&mut self, name: &str, histories: u64) {
        let histories = histories.min(self.failed);
        (self.failed, self.known) = (self.failed - histories, self.known + histories);
        *self.known_findings.entry(name.into()).or_default() += histories;
    }

    pub(crate) fn pass_over(&mut self, name: &str) {
        *self.avoided.entry(name.into()).or_default() += 1;
    }

    pub(crate) fn add_unrepeated(&mut self, outcome: &Outcome) {
        self.add(outcome, Verdict::Fail);
        self.long -= u64::from(is_long(&outcome.played, Verdict::Fail));
        self.recount_as_unrepeated(1);
    }

    /// What came after the symptom was not judged.
    pub(crate) fn recount_as_unrepeated(&mut self, histories: u64) {
        let histories = histories.min(self.failed);
        (self.failed, self.inconclusive) = (self.failed - histories, self.inconclusive + histories);
        self.doubt("the replays of a history did not repeat what it had shown".into());
    }

    /// Adds what another shard has reached.
    pub(crate) fn absorb(&mut self, other: &Self) {
        fn add_up<K: Ord + Clone>(own: &mut BTreeMap<K, u64>, other: &BTreeMap<K, u64>) {
            other.iter().for_each(|(key, count)| *own.entry(key.clone()).or_default() += count);
        }
        self.batches += other.batches;
        self.starved_batches += other.starved_batches;
        self.passed += other.passed;
        self.failed += other.failed;
        self.known += other.known;
        self.inconclusive += other.inconclusive;
        self.long += other.long;
        self.refused_acts += other.refused_acts;
        add_up(&mut self.acts, &other.acts);
        add_up(&mut self.checks, &other.checks);
        add_up(&mut self.decisions, &other.decisions);
        add_up(&mut self.known_findings, &other.known_findings);
        add_up(&mut self.avoided, &other.avoided);
        add_up(&mut self.ended_early, &other.ended_early);
        for (id, (count, about)) in &other.known_deviations {
            self.known_deviations.entry(id.clone()).or_insert((0, about.clone())).0 += count;
        }
        other.doubts.iter().for_each(|it| self.doubt(it.clone()));
        self.subjects.extend(other.subjects.iter().cloned());
    }

    fn add_work(&mut self, Outcome { played, refused, report, decisions, .. }: &Outcome) {
        played.acts().for_each(|it| *self.acts.entry(it.verb()).or_default() += 1);
        self.refused_acts += refused;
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
