//! Shrinks the findings of a search on real clusters, and counts how often each then shows.

use std::{cell::RefCell, path::Path, time::Instant};

use futures::{StreamExt, future::join_all, stream};
use queueproof_judge::{Finding, Verdict};
use queueproof_lab::Settings;
use serde_json::{Map, Value, json};
use tracing::Instrument;

use crate::{
    causes::{Clues, sort_of},
    history::{Fault, History},
    pace::Pace,
    player::{Outcome, Purpose, play_all},
    setup::Setup,
    shrinker::Shrinker,
    stage::{Stage, on_new_cluster},
};

pub(crate) const REPLAYS: usize = 5;
const COPIES_IN_A_RACE: usize = 3;
const CLUSTERS: usize = 3;

/// All the histories that failed in one way.
pub(crate) struct Group {
    pub(crate) sort: Map<String, Value>,
    pub(crate) trigger: Option<String>,
    pub(crate) histories: u64,
    /// The smallest of them, and later the smallest that it was shrunk to.
    pub(crate) example: Example,
    /// In how many replays it showed, of how many, if any was played.
    pub(crate) shown: Option<(usize, usize)>,
}

pub(crate) struct Example {
    pub(crate) setup: Setup,
    pub(crate) outcome: Outcome,
    pub(crate) finding: Finding,
}

impl Example {
    pub(crate) fn of(setup: &Setup, outcome: Outcome) -> Option<Self> {
        Some(Self { setup: setup.clone(), finding: outcome.suspect()?, outcome })
    }

    fn clues(&self) -> Clues {
        Clues::of(&self.finding, &self.outcome.played, &self.outcome.recording.1)
    }

    /// If not, only a lack of CPU stood between it and a violation.
    pub(crate) fn has_failed(&self) -> bool {
        self.outcome.report.verdict == Verdict::Fail
    }
}

impl Group {
    fn is_shown_by(&self, outcome: &Outcome) -> bool {
        outcome.suspect().is_some_and(|it| sort_of(&it.cause) == self.sort)
    }

    /// From the plainest circumstances to those in which it was found.
    fn attempts(&self) -> Vec<Attempt> {
        let Example { setup, outcome: Outcome { played, .. }, .. } = &self.example;
        let upgrade = setup.upgrade.clone().filter(|_| played.fault() == Some(Fault::Upgrade));
        let release = upgrade.as_ref().map_or(&setup.release, |it| &it.to).clone();
        let own = Setup { release, upgrade: None, settings: setup.settings.clone() };
        let mut all = vec![
            (Setup { settings: json!({}), ..own.clone() }, played.without_faults()),
            (own, played.without_faults()),
            (Setup { upgrade, ..setup.clone() }, played.clone()),
        ];
        all.dedup();
        let attempt = |(setup, history): (_, History)| Attempt {
            setup,
            fault: history.fault(),
            has_nodes: history.has_nodes(),
            shrinker: Shrinker::new(history, self.example.clues()),
            copies: 1,
        };
        all.into_iter().rev().map(attempt).collect()
    }
}

struct Attempt {
    setup: Setup,
    fault: Option<Fault>,
    has_nodes: bool,
    shrinker: Shrinker,
    /// Of each candidate. One may lose a race that another wins.
    copies: usize,
}

struct Work<'a> {
    group: &'a mut Group,
    /// The last is next.
    attempts: Vec<Attempt>,
}

pub(crate) struct Reduction<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) pace: &'a Pace,
    /// For the clusters' logs.
    pub(crate) folder: &'a Path,
    /// No round of candidates begins after it.
    pub(crate) deadline: Instant,
}

impl Reduction<'_> {
    pub(crate) async fn run(&self, groups: &mut [Group]) {
        // A crash would end the cluster for all the others.
        let groups = groups.iter_mut().filter(|it| it.sort["code"] != "manager-crashes");
        let mut open = Vec::from_iter(
            groups.map(|group| RefCell::new(Work { attempts: group.attempts(), group })),
        );
        let mut number = 0;
        while !open.is_empty() {
            let mut clusters = Vec::<((Setup, Option<Fault>, bool), Vec<_>)>::new();
            for work in &open {
                let key = work
                    .borrow()
                    .attempts
                    .last()
                    .map(|it| (it.setup.clone(), it.fault, it.has_nodes));
                match (clusters.iter_mut().find(|it| Some(&it.0) == key.as_ref()), key) {
                    (Some(same), _) => same.1.push(work),
                    (None, key) => clusters.extend(key.map(|it| (it, vec![work]))),
                }
            }
            let runs = clusters.iter().map(|((setup, ..), all)| {
                number += 1;
                let name = format!("shrink-{number}");
                let span = tracing::info_span!("", message = %name);
                self.on_cluster(setup, all, name).instrument(span)
            });
            stream::iter(runs).buffer_unordered(CLUSTERS).collect::<()>().await;
            open.retain(|it| !it.borrow().attempts.is_empty());
        }
    }

    async fn on_cluster(&self, setup: &Setup, all: &[&RefCell<Work<'_>>], name: String) {
        tracing::info!("shrink {} findings", all.len());
        let plays = async |stage: &Stage| {
            let mut open = all.to_vec();
            while stage.is_as_set_up() && !open.is_empty() {
                let shrunk = join_all(open.iter().map(|it| self.shrink(stage, it))).await;
                open = open
                    .into_iter()
                    .zip(shrunk)
                    .filter_map(|(work, is_shrunk)| is_shrunk.then_some(work))
                    .collect();
                if stage.is_as_set_up() {
                    join_all(open.iter().map(|it| self.prove(stage, it))).await;
                }
                open.retain(|it| !it.borrow().attempts.is_empty());
            }
            stage.has_failed()
        };
        let outcome =
            on_new_cluster((setup, self.pace), (self.settings, &self.folder.join(name)), plays)
                .await;
        if !matches!(outcome, Ok(false)) {
            tracing::warn!("  the cluster failed, so its findings stay as they were found");
            all.iter().for_each(|it| it.borrow_mut().attempts.clear());
        }
    }

    /// Returns whether it has come to an end on this setup, with a history that shows the failure.
    async fn shrink(&self, stage: &Stage<'_>, work: &RefCell<Work<'_>>) -> bool {
        while stage.is_as_set_up() {
            let Some(mut attempt) = work.borrow_mut().attempts.pop() else { break };
            let goes_on = Instant::now() < self.deadline || attempt.shrinker.best.is_none();
            let candidates = if goes_on { attempt.shrinker.candidates() } else { Vec::new() };
            if candidates.is_empty() && attempt.shrinker.best.is_some() {
                work.borrow_mut().attempts.push(attempt);
                return true;
            }
            let histories =
                Vec::from_iter(candidates.into_iter().flat_map(|it| vec![it; attempt.copies]));
            let outcomes = play_all(stage, &histories, Purpose::Candidate).await;
            let Work { group, attempts } = &mut *work.borrow_mut();
            let shows = |copies: &[Option<Outcome>]| {
                copies.iter().flatten().any(|it| group.is_shown_by(it))
            };
            if !attempt.shrinker.learn(outcomes.chunks(attempt.copies).map(shows)) {
                group.shown = attempts.is_empty().then_some((0, histories.len()));
                break;
            }
            attempts.push(attempt);
        }
        false
    }

    async fn prove(&self, stage: &Stage<'_>, work: &RefCell<Work<'_>>) {
        let attempt = std::mem::take(&mut work.borrow_mut().attempts).pop();
        let Some((best, attempt)) = attempt.and_then(|it| Some((it.shrinker.best.clone()?, it)))
        else {
            return;
        };
        let outcomes = play_all(stage, &vec![best.clone(); REPLAYS], Purpose::Proof).await;
        let work = &mut *work.borrow_mut();
        let is_a_race = work.confirm(&attempt.setup, outcomes.into_iter().flatten().collect());
        // Some of its cuts may have been given up only by bad luck.
        if is_a_race && attempt.copies == 1 && Instant::now() < self.deadline {
            let mut shrinker = Shrinker::new(best.clone(), work.group.example.clues());
            shrinker.best = Some(best);
            work.attempts.push(Attempt { shrinker, copies: COPIES_IN_A_RACE, ..attempt });
        }
    }
}

impl Work<'_> {
    /// If the shrunk history does not fail, the earlier one stays. Returns whether it did in only some.
    fn confirm(&mut self, setup: &Setup, mut outcomes: Vec<Outcome>) -> bool {
        outcomes.retain(|it| it.report.verdict != Verdict::Inconclusive);
        let judged = outcomes.len();
        outcomes.retain(|it| self.group.is_shown_by(it));
        let shown = outcomes.len();
        if let Some(example) = outcomes.into_iter().find_map(|it| Example::of(setup, it)) {
            tracing::info!(
                "  {}: {} steps",
                example.finding.cause.code(),
                example.outcome.played.steps.len()
            );
            (self.group.example, self.group.shown) = (example, Some((shown, judged)));
        }
        (1..judged).contains(&shown)
    }
}
