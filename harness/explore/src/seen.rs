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

pub(crate) struct Seen<'a> {
    exploration: &'a Exploration,
    folder: &'a Path,
    pub(crate) reached: Reached,
    pub(crate) groups: Vec<Group>,
    pub(crate) corpus: Corpus,
    pub(crate) search_seconds: f64,
    /// The first of the user's objects that Kueue refused.
    pub(crate) refusal: Option<String>,
    breakdown: Option<Breakdown>,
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
            breakdown: None,
        }
    }

    /// Takes a history that shows nothing.
    pub(crate) fn add_quiet(&mut self, outcome: &Outcome) {
        self.reached.add(outcome, outcome.verdict_of_no_symptom());
        if outcome.report.verdict == Verdict::Pass {
            self.corpus.offer(&outcome.played, outcome.was_bare, &outcome.decisions.states);
        }
    }

    /// Counts the example's history. Returns whether the baseline knows its symptom.
    pub(crate) fn add_if_known(&mut self, example: &Example) -> bool {
        let Some(known) = example.known_in(&self.exploration.baseline) else { return false };
        self.reached.add_known(&example.outcome, &known.name);
        true
    }

    pub(crate) fn add(&mut self, example: Example) -> Result<()> {
        self.join(Group::of(example))
    }

    /// Of the histories that a breakdown ended, the first with a symptom stands for it.
    pub(crate) fn add_breakdown(
        &mut self,
        setup: &Setup,
        how: Breakdown,
        outcomes: Vec<Outcome>,
    ) -> Result<()> {
        let suspects: Vec<History> = outcomes.iter().map(|it| it.played.clone()).collect();
        self.breakdown = Some(how);
        let mut suspects = Some(suspects);
        for outcome in outcomes {
            let Some(symptom) = suspects.as_ref().and_then(|_| outcome.symptom()) else {
                self.reached.add(&outcome, Verdict::Inconclusive);
                continue;
            };
            let group = Group::of(how.shown_by(Example::new(setup, symptom, outcome)));
            self.join(Group { breakdown: suspects.take().map(|it| (how, it)), ..group })?;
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
            } else if group.example.outcome.report.verdict != Verdict::Inconclusive {
                self.reached.recount_as_unrepeated(group.histories);
            }
            dropped.push(group.name);
        }
        // The summary never lists a finding that has no files.
        self.summary(false).save(self.folder)?;
        Ok(dropped.iter().try_for_each(|name| findings::remove(self.folder, name))?)
    }

    fn why_incomplete(&self, has_ended: bool) -> Option<&'static str> {
        let is_mostly_open = 2 * self.reached.inconclusive >= self.reached.histories();
        match self.breakdown {
            _ if !has_ended => Some("the search was interrupted, or has not ended yet"),
            Some(Breakdown::Hang) => Some("a manager has hung"),
            Some(Breakdown::Crash) => Some("a manager has crashed"),
            None => is_mostly_open.then_some("half of the histories or more came to no verdict"),
        }
    }

    pub(crate) fn summary(&self, has_ended: bool) -> Summary {
        let those = |are_findings| {
            Vec::from_iter(
                self.groups.iter().filter(|it| it.is_finding() == are_findings).map(NewFinding::of),
            )
        };
        let (findings, suspects, reached) = (those(true), those(false), self.reached.clone());
        let incomplete = self.why_incomplete(has_ended).map(String::from);
        let is_in_doubt = incomplete.is_some() || !suspects.is_empty();
        let otherwise = if is_in_doubt { Verdict::Inconclusive } else { Verdict::Pass };
        Summary {
            format: FORMAT,
            outcome: if findings.is_empty() { otherwise } else { Verdict::Fail },
            seed: self.exploration.seed,
            further_seeds: Vec::new(),
            search_seconds: self.search_seconds,
            incomplete,
            reached,
            findings,
            suspects,
        }
    }
}
