//! What came of playing one history, on one release or on two.

use queueproof_judge::{
    Finding, Report, Verdict,
    behaviour::{self, Difference},
    judge::Judge,
};
use queueproof_lab::steps::History;
use queueproof_model::{
    history::{Event, Record},
    manifest::Manifest,
    release::Release,
};

use crate::{causes::first_violation, decisions::Decisions, symptom::Symptom};

pub(crate) type Recording = (Manifest, Vec<Record>);

pub(crate) struct Outcome {
    /// With the steps that were taken and changed something, on either release.
    pub(crate) played: History,
    /// For each step of the whole history that it came to, whether that is among them.
    pub(crate) has_acted: Vec<bool>,
    /// How many steps the API server refused.
    pub(crate) refused: u64,
    /// The object whose refusal ended the history, in words.
    pub(crate) refused_object: Option<String>,
    pub(crate) report: Report,
    pub(crate) decisions: Decisions,
    pub(crate) recording: Recording,
    /// The records of each worker that its manifest names.
    pub(crate) workers: Vec<Recording>,
    /// Whether bare Workloads stood for its Jobs.
    pub(crate) was_bare: bool,
    /// The outcome of this history on the newer of two releases.
    pub(crate) other: Option<Box<Outcome>>,
}

impl Outcome {
    /// Joins it with the outcome of the same history on a newer release.
    pub(crate) fn beside(mut self, other: Self, history: &History) -> Self {
        self.has_acted =
            self.has_acted.iter().zip(&other.has_acted).map(|(own, it)| own | it).collect();
        let acted = history.steps.iter().zip(&self.has_acted).filter(|it| *it.1);
        self.played.steps = acted.map(|it| it.0.clone()).collect();
        Self { other: Some(other.into()), ..self }
    }

    pub(crate) fn sides(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.other.as_deref())
    }

    /// The releases that have led on its own cluster.
    pub(crate) fn releases(&self) -> Vec<&Release> {
        let count = if self.played.has_upgrade() { usize::MAX } else { 1 };
        self.recording.0.subjects.iter().take(count).map(|it| &it.release).collect()
    }

    /// The main difference if two releases played it, and else the first violation.
    pub(crate) fn symptom(&self) -> Option<Symptom> {
        let Some(other) = &self.other else {
            return Some(Symptom::Violation(self.suspect()?.into()));
        };
        let runs = self.report.behaviour.as_ref().zip(other.report.behaviour.as_ref());
        let runs = runs.filter(|_| self.verdict_of_no_symptom() == Verdict::Pass)?;
        behaviour::compare(runs.into()).main_difference().cloned().map(Symptom::Difference)
    }

    /// Two releases that break one rule in the same way do not differ.
    pub(crate) fn verdict_of_no_symptom(&self) -> Verdict {
        let is_in_doubt = self.sides().any(|it| it.report.verdict == Verdict::Inconclusive);
        if is_in_doubt { Verdict::Inconclusive } else { Verdict::Pass }
    }

    /// How many of the steps that were played come before a difference.
    pub(crate) fn steps_until(&self, difference: &Difference) -> usize {
        let is_step = |it: &&Record| matches!(it.event, Event::Step(_));
        // The steps that set the cluster up come before the history first waits for rest.
        let is_shared =
            |it: &&Record| !matches!(&it.event, Event::Step(it) if it == behaviour::AT_REST);
        let setting_up = self.recording.1.iter().take_while(is_shared).filter(is_step).count();
        self.has_acted
            .iter()
            .take(difference.step.saturating_sub(setting_up))
            .filter(|it| **it)
            .count()
    }

    /// Its first violation, or else the first that it would have if its cluster had lost no time. That
    /// one proves nothing, and is worth a replay.
    fn suspect(&self) -> Option<Finding> {
        if self.report.verdict != Verdict::Inconclusive {
            return first_violation(&self.report).cloned();
        }
        let (manifest, records) = &self.recording;
        let mut judge = Judge::new(manifest.clone());
        let unhurried = records.iter().filter(|it| !matches!(it.event, Event::CpuWait(_)));
        (0..).zip(unhurried).for_each(|(seq, it)| judge.observe(&Record { seq, ..it.clone() }));
        first_violation(&judge.conclude(&Default::default())).cloned()
    }
}
