//! Shrinks the findings of a search on real clusters, and counts how often each then shows.

use std::{
    cell::RefCell,
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use queueproof_judge::Finding;
use queueproof_lab::Settings;
use queueproof_model::manifest::Bounds;
use serde_json::{Map, Value, json};
use tracing::Instrument;

use crate::{
    causes::{first_violation, sort_of},
    history::{Fault, History},
    pace::Pace,
    player::{Outcome, play_all},
    setup::Setup,
    shrinker::Shrinker,
    stage::{Stage, on_new_cluster},
};

pub(crate) const REPLAYS: usize = 5;
/// For candidates. What is kept is judged by the full bound.
const SHORT_BOUND: Duration = Duration::from_secs(8);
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
}

impl Example {
    pub(crate) fn finding(&self) -> &Finding {
        first_violation(&self.outcome.report).expect("an example has failed")
    }
}

impl Group {
    fn is_shown_by(&self, outcome: &Outcome) -> bool {
        first_violation(&outcome.report).is_some_and(|it| sort_of(&it.cause) == self.sort)
    }

    /// From the plainest circumstances to those in which it was found.
    fn attempts(&self) -> Vec<Attempt> {
        let Example { setup, outcome: Outcome { played, .. } } = &self.example;
        let upgrade = setup.upgrade.clone().filter(|_| played.fault() == Some(Fault::Upgrade));
        let release = upgrade.as_ref().map_or(&setup.release, |it| &it.to).clone();
        let own = Setup { release, upgrade: None, settings: setup.settings.clone() };
        let mut all = vec![
            (Setup { settings: json!({}), ..own.clone() }, played.without_faults()),
            (own, played.without_faults()),
            (Setup { upgrade, ..setup.clone() }, played.clone()),
        ];
        all.dedup();
        let attempt = |(setup, history)| Attempt { setup, history, shrinker: None };
        all.into_iter().rev().map(attempt).collect()
    }
}

struct Attempt {
    setup: Setup,
    history: History,
    /// Once the history has shown the failure there.
    shrinker: Option<Shrinker>,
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
            let mut clusters = Vec::<((Setup, Option<Fault>), Vec<_>)>::new();
            for work in &open {
                let key =
                    work.borrow().attempts.last().map(|it| (it.setup.clone(), it.history.fault()));
                match (clusters.iter_mut().find(|it| Some(&it.0) == key.as_ref()), key) {
                    (Some(same), _) => same.1.push(work),
                    (None, key) => clusters.extend(key.map(|it| (it, vec![work]))),
                }
            }
            let runs = clusters.iter().map(|((setup, _), all)| {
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
            let each = all
                .iter()
                .map(async |work| while stage.is_as_set_up() && self.round(stage, work).await {});
            join_all(each).await;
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

    /// Returns whether there is more to play on this setup.
    async fn round(&self, stage: &Stage<'_>, work: &RefCell<Work<'_>>) -> bool {
        let Some(mut attempt) = work.borrow_mut().attempts.pop() else { return false };
        let mut bounds = stage.manifest.bounds;
        let candidates = match &mut attempt.shrinker {
            None => vec![attempt.history.clone(); 2],
            Some(_) if Instant::now() > self.deadline => Vec::new(),
            Some(shrinker) => shrinker.candidates(),
        };
        if let Some(shrinker) = attempt.shrinker.as_ref().filter(|_| candidates.is_empty()) {
            let copies = vec![shrinker.best.clone(); REPLAYS];
            let outcomes = play_all(stage, &copies, bounds).await;
            work.borrow_mut().confirm(attempt.setup, outcomes.into_iter().flatten().collect());
            return false;
        }
        // A manager that has just started needs the whole bound.
        if attempt.history.fault().is_none() {
            bounds = Bounds { act_ms: bounds.act_ms.min(SHORT_BOUND.as_millis() as u64), ..bounds };
        }
        let outcomes = play_all(stage, &candidates, bounds).await;
        let Work { group, attempts } = &mut *work.borrow_mut();
        let mut showed = outcomes.into_iter().map(|it| it.filter(|it| group.is_shown_by(it)));
        match &mut attempt.shrinker {
            Some(shrinker) => shrinker.learn(showed.map(|it| it.is_some())),
            None => match showed.find_map(|it| it) {
                Some(outcome) => attempt.shrinker = Some(Shrinker::new(outcome.played)),
                None => {
                    group.shown = attempts.is_empty().then_some((0, candidates.len()));
                    return false;
                }
            },
        }
        attempts.push(attempt);
        true
    }
}

impl Work<'_> {
    /// If the shrunk history does not show it, the one that was found stays.
    fn confirm(&mut self, setup: Setup, mut outcomes: Vec<Outcome>) {
        let played = outcomes.len();
        outcomes.retain(|it| self.group.is_shown_by(it));
        self.attempts.clear();
        let shown = outcomes.len();
        if let Some(outcome) = outcomes.into_iter().next() {
            tracing::info!(
                "  {}: {} steps",
                self.group.sort["code"].as_str().unwrap_or_default(),
                outcome.played.steps.len()
            );
            (self.group.example, self.group.shown) =
                (Example { setup, outcome }, Some((shown, played)));
        }
    }
}
