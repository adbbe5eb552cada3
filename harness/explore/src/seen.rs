//! What an exploration has seen so far. Its folder is kept in step with that.

use std::path::Path;

use anyhow::Result;
use queueproof_judge::Verdict;
use queueproof_lab::steps::History;

use crate::{
    findings::{self, NewFinding},
    generate::Corpus,
    group::{Example, Group},
    outcome::Outcome,
    reached::Reached,
    request::Exploration,
    setup::Setup,
    shared_cluster::Breakdown,
    summary::{FORMAT, Summary},
    symptom::Symptom,
};

pub(crate) const UNFINISHED: &str = "it was interrupted, or has not ended yet";

pub(crate) struct Seen<'a> {
    exploration: &'a Exploration,
    folder: &'a Path,
    pub(crate) reached: Reached,
    pub(crate) groups: Vec<Group>,
    pub(crate) corpus: Corpus,
    pub(crate) search_seconds: f64,
    /// The first of the user's objects that Kueue refused.
    pub(crate) refusal: Option<String>,
    has_broken_down: bool,
}

impl<'a> Seen<'a> {
    pub(crate) fn new(exploration: &'a Exploration, folder: &'a Path) -> Self {
        Self {
            exploration,
            folder,
            reached: Reached::default(),
            groups: Vec::new(),
            corpus: Corpus::default(),
            search_seconds: 0.0,
            refusal: None,
            has_broken_down: false,
        }
    }

    /// Takes a history that shows nothing.
    pub(crate) fn add_quiet(&mut self, outcome: &Outcome) {
        self.reached.add(outcome, outcome.verdict_of_no_symptom());
        if outcome.report.verdict == Verdict::Pass {
            self.corpus.offer(&outcome.played, &outcome.decisions.states);
        }
    }

    /// Counts the example's history. Returns whether the baseline knows its symptom.
    pub(crate) fn add_if_known(&mut self, example: &Example) -> bool {
        let Some(known) = example.known_in(&self.exploration.baseline) else { return false };
        match example.outcome.report.verdict {
            Verdict::Inconclusive => self.reached.add(&example.outcome, Verdict::Inconclusive),
            _ => self.reached.add_known(&example.outcome, &known.name),
        }
        true
    }

    pub(crate) fn add(&mut self, example: Example) -> Result<()> {
        self.join(Group::of(example))
    }

    /// Of the histories that a breakdown ended, the first that failed stands for it. Where two
    /// releases are compared, none does.
    pub(crate) fn add_breakdown(
        &mut self,
        setup: &Setup,
        how: Breakdown,
        outcomes: Vec<Outcome>,
    ) -> Result<()> {
        let suspects: Vec<History> = outcomes.iter().map(|it| it.played.clone()).collect();
        self.has_broken_down = true;
        self.reached.doubt(format!(
            "a manager has {}",
            if how == Breakdown::Hang { "hung" } else { "crashed" }
        ));
        let mut is_wanted = setup.against.is_none();
        for outcome in outcomes {
            if !is_wanted || outcome.symptom().is_none() {
                self.reached.add(&outcome, Verdict::Inconclusive);
            } else if let Some(example) = Example::of(setup, outcome) {
                is_wanted = false;
                let group = Group::of(how.shown_by(example));
                self.join(Group { breakdown: Some((how, suspects.clone())), ..group })?;
            }
        }
        Ok(())
    }

    fn join(&mut self, mut new: Group) -> Result<()> {
        let verdict = match new.example.symptom {
            Symptom::Difference(_) => Verdict::Fail,
            _ => new.example.outcome.report.verdict,
        };
        self.reached.add(&new.example.outcome, verdict);
        if let Some(group) = self.groups.iter_mut().find(|it| it.is_like(&new)) {
            return if group.absorb(new) { findings::save(self.folder, group) } else { Ok(()) };
        }
        self.name(&mut new);
        findings::save(self.folder, &new)?;
        let state = if new.is_finding() { "found" } else { "to be replayed" };
        let line = format!("{state}: {}: {}", new.name, new.example.about());
        self.groups.push(new);
        self.summary(false).save(self.folder)?;
        tracing::info!("{line}");
        Ok(())
    }

    pub(crate) fn name(&self, group: &mut Group) {
        let is_taken = |name: &str| self.groups.iter().any(|it| it.name == name);
        group.name = findings::new_name(&group.example.symptom.stem(), is_taken);
    }

    /// Drops the groups that shrinking has cleared, or has shown to be known or to be one with another.
    pub(crate) fn drop_what_is_not_new(&mut self) -> Result<()> {
        let mut all = std::mem::take(&mut self.groups);
        all.sort_by_key(|it| {
            (!it.is_proved(), !it.is_finding(), it.example.outcome.played.steps.len())
        });
        let mut dropped = Vec::new();
        for group in all {
            let entry = group.as_known();
            if let Some(known) = group.example.known_in(&self.exploration.baseline) {
                self.reached.recount_as_known(&known.name, group.histories);
            } else if let Some(same) =
                self.groups.iter_mut().find(|it| it.as_known().is_like(&entry))
            {
                same.histories += group.histories;
            } else if group.is_finding() || !group.is_cleared {
                findings::save(self.folder, &group)?;
                self.groups.push(group);
                continue;
            } else if matches!(group.example.symptom, Symptom::Difference(_)) {
                self.reached.recount_as_unrepeated(group.histories);
            }
            dropped.push(group.name);
        }
        // The summary never lists a finding that has no files.
        self.summary(false).save(self.folder)?;
        Ok(dropped.iter().try_for_each(|name| findings::remove(self.folder, name))?)
    }

    pub(crate) fn summary(&self, has_ended: bool) -> Summary {
        let those = |are_findings| {
            Vec::from_iter(
                self.groups.iter().filter(|it| it.is_finding() == are_findings).map(NewFinding::of),
            )
        };
        let (findings, suspects, mut reached) = (those(true), those(false), self.reached.clone());
        if !has_ended {
            reached.doubts.insert(0, UNFINISHED.into());
        }
        let is_in_doubt = !has_ended
            || self.has_broken_down
            || reached.passed + reached.known <= reached.inconclusive
            || !suspects.is_empty();
        let otherwise = if is_in_doubt { Verdict::Inconclusive } else { Verdict::Pass };
        Summary {
            format: FORMAT,
            outcome: if findings.is_empty() { otherwise } else { Verdict::Fail },
            seed: self.exploration.seed,
            further_seeds: Vec::new(),
            search_seconds: self.search_seconds,
            reached,
            findings,
            suspects,
        }
    }
}
