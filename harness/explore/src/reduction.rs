//! Shrinks the findings of a search on real clusters, and counts how often each then shows.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    time::Instant,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use queueproof_judge::{Finding, Verdict};
use queueproof_lab::{Settings, Step, steps::History};
use serde_json::{Map, Value, json};
use tokio::sync::Notify;
use tracing::Instrument;

use crate::{
    breakdown::{self, play_unbroken},
    causes::{Clues, sort_of, trigger},
    rate_limiter::RateLimiter,
    runner::{Outcome, Purpose, play_all},
    setup::Setup,
    shared_cluster::{Breakdown, SharedCluster, on_new_cluster},
    shrinker::Shrinker,
};

const REPLAYS: usize = 5;
const COPIES_IN_A_RACE: usize = 3;
const MOST_PROOFS: usize = 2;
const CLUSTERS: usize = 4;

/// All the histories that failed in one way.
pub(crate) struct Group {
    pub(crate) sort: Map<String, Value>,
    pub(crate) trigger: Option<String>,
    pub(crate) histories: u64,
    /// The smallest of them, and later the smallest that it was shrunk to.
    pub(crate) example: Example,
    /// In how many replays it showed, of how many, if any was played.
    pub(crate) shown: Option<(usize, usize)>,
    /// Whether replays were judged, and none failed. That counts only if it never has.
    pub(crate) is_cleared: bool,
    /// If the manager broke down, the histories that were under way. The example is one of them.
    pub(crate) breakdown: Option<(Breakdown, Vec<History>)>,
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

    pub(crate) fn clues(&self) -> Clues {
        Clues::of(&self.finding, &self.outcome.played, &self.outcome.recording.1)
    }

    /// If not, only a lack of CPU stood between it and a violation.
    pub(crate) fn has_failed(&self) -> bool {
        self.outcome.report.verdict == Verdict::Fail
    }
}

impl Group {
    pub(crate) fn of(example: Example) -> Self {
        let Example { finding, outcome, .. } = &example;
        let (sort, trigger) = (sort_of(&finding.cause), trigger(finding, &outcome.played));
        Self {
            sort,
            trigger,
            histories: 1,
            example,
            shown: None,
            is_cleared: false,
            breakdown: None,
        }
    }

    pub(crate) fn broke_by(&self) -> Option<Breakdown> {
        self.breakdown.as_ref().map(|it| it.0)
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        match (self.broke_by(), other.broke_by()) {
            (None, None) => self.sort == other.sort && self.trigger == other.trigger,
            (own, other) => own == other,
        }
    }

    pub(crate) fn about(&self) -> String {
        let Finding { object, message, .. } = &self.example.finding;
        let hang =
            if self.broke_by() == Some(Breakdown::Hang) { "The manager hangs: " } else { "" };
        format!("{hang}{object} {message}")
    }

    fn is_shown_by(&self, outcome: &Outcome) -> bool {
        outcome.suspect().is_some_and(|it| sort_of(&it.cause) == self.sort)
    }

    /// From the plainest circumstances to those in which it was found.
    fn attempts(&self) -> Vec<Attempt> {
        let Example { setup, outcome: Outcome { played, .. }, .. } = &self.example;
        let upgrade = setup.upgrade.clone().filter(|_| played.has_upgrade());
        let release = upgrade.as_ref().map_or(&setup.release, |it| &it.to).clone();
        let own = Setup { release, upgrade: None, settings: setup.settings.clone() };
        let mut all = vec![
            (Setup { settings: json!({}), ..own.clone() }, played.without_disruptions()),
            (own, played.without_disruptions()),
            (Setup { upgrade, ..setup.clone() }, played.clone()),
        ];
        all.dedup();
        let attempt = |(setup, history): (_, History)| Attempt {
            setup,
            disruption: history.disruption().cloned(),
            has_nodes: history.has_nodes(),
            shrinker: Shrinker::new(history, self.example.clues()),
            copies: 1,
            proofs: 0,
        };
        all.into_iter().rev().map(attempt).collect()
    }
}

struct Attempt {
    setup: Setup,
    disruption: Option<Step>,
    has_nodes: bool,
    shrinker: Shrinker,
    /// Of each candidate. One may lose a race that another wins.
    copies: usize,
    proofs: usize,
}

struct Work<'a> {
    group: &'a mut Group,
    /// The last is next.
    attempts: Vec<Attempt>,
}

pub(crate) struct Reduction<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) limiter: &'a RateLimiter,
    /// For the clusters' logs.
    pub(crate) folder: &'a Path,
    /// After the first, no history that shows its failure is made smaller. After the second, none
    /// is looked for.
    pub(crate) deadlines: [Instant; 2],
}

/// The findings whose next attempt has no cluster yet.
#[derive(Default)]
struct Backlog<'a, 'b> {
    all: RefCell<Vec<&'a RefCell<Work<'b>>>>,
    grown: Notify,
}

impl<'a, 'b> Backlog<'a, 'b> {
    fn add(&self, work: &'a RefCell<Work<'b>>) {
        if !work.borrow().attempts.is_empty() {
            self.all.borrow_mut().push(work);
            self.grown.notify_one();
        }
    }

    /// The first, and all that can share its cluster.
    fn take(&self) -> Option<(Setup, Vec<&'a RefCell<Work<'b>>>)> {
        let needs = |work: &RefCell<Work>| {
            let of = |it: &Attempt| (it.setup.clone(), it.disruption.clone(), it.has_nodes);
            work.borrow().attempts.last().map(of)
        };
        let all = &mut *self.all.borrow_mut();
        let first = needs(all.first()?)?;
        let alike = all.extract_if(.., |it| needs(it).as_ref() == Some(&first)).collect();
        Some((first.0, alike))
    }
}

impl Reduction<'_> {
    pub(crate) async fn run(&self, groups: &mut [Group]) {
        let (broken, others): (Vec<_>, _) =
            groups.iter_mut().partition(|it| it.breakdown.is_some());
        let blames = broken.into_iter().enumerate().map(|(number, it)| self.blame(number + 1, it));
        tokio::join!(join_all(blames), self.shrink_all(others));
    }

    /// The culprit is not shrunk, as each candidate would need a cluster of its own.
    async fn blame(&self, number: usize, group: &mut Group) {
        let Some((_, suspects)) = &group.breakdown else { return };
        let (setup, clusters) = (&group.example.setup, Cell::new(0));
        let breaks = async |part: &[History]| {
            clusters.update(|it| it + 1);
            let name = format!("breakdown-{number}-{}", clusters.get());
            let plays = async |cluster: &SharedCluster| {
                let outcomes = play_all(cluster, part, Purpose::Search).await;
                cluster.breakdown().await.map(|_| outcomes)
            };
            let place = (self.settings, &*self.folder.join(&name));
            let played = on_new_cluster((setup, self.limiter), place, plays);
            played.instrument(tracing::info_span!("", message = %name)).await.ok().flatten()
        };
        let outcomes = breakdown::culprit(suspects, breaks).await;
        if let Some(example) = outcomes.and_then(|mut it| Example::of(setup, it.pop()??)) {
            let (histories, breakdown) = (group.histories, group.breakdown.take());
            *group = Group { histories, breakdown, shown: Some((1, 1)), ..Group::of(example) };
        }
    }

    async fn shrink_all(&self, groups: Vec<&mut Group>) {
        let works = groups.into_iter().map(|group| Work { attempts: group.attempts(), group });
        let all = Vec::from_iter(works.map(RefCell::new));
        let (backlog, mut number) = (Backlog::default(), 0);
        all.iter().for_each(|it| backlog.add(it));
        let mut clusters = FuturesUnordered::new();
        loop {
            while clusters.len() < CLUSTERS
                && let Some((setup, mut open)) = backlog.take()
            {
                open.retain(|it| self.is_in_time(it.borrow().attempts.last()));
                if !open.is_empty() {
                    number += 1;
                    let name = format!("shrink-{number}");
                    let span = tracing::info_span!("", message = %name);
                    clusters.push(self.on_cluster(setup, open, &backlog, name).instrument(span));
                }
            }
            if clusters.is_empty() {
                return;
            }
            tokio::select! {
                _ = clusters.next() => {}
                () = backlog.grown.notified() => {}
            }
        }
    }

    fn is_in_time(&self, attempt: Option<&Attempt>) -> bool {
        attempt.is_some_and(|it| it.shrinker.best.is_some() || Instant::now() < self.deadlines[1])
    }

    async fn on_cluster<'a, 'b>(
        &self,
        setup: Setup,
        mut open: Vec<&'a RefCell<Work<'b>>>,
        backlog: &Backlog<'a, 'b>,
        name: String,
    ) {
        tracing::info!("shrink {} findings", open.len());
        let plays = async |cluster: &SharedCluster| {
            let shrink = async |work: &'a RefCell<Work<'b>>| {
                let is_shrunk = self.shrink(cluster, work).await;
                if !is_shrunk && !cluster.has_failed() {
                    backlog.add(work);
                }
                is_shrunk.then_some(work)
            };
            while cluster.is_as_set_up() && !open.is_empty() {
                open = join_all(open.drain(..).map(&shrink)).await.into_iter().flatten().collect();
                if cluster.is_as_set_up() {
                    join_all(open.iter().map(|it| self.prove(cluster, it))).await;
                }
                open.retain(|it| !it.borrow().attempts.is_empty());
            }
            cluster.has_failed()
        };
        let place = (self.settings, &*self.folder.join(name));
        match on_new_cluster((&setup, self.limiter), place, plays).await {
            Ok(false) => open.into_iter().for_each(|it| backlog.add(it)),
            _ => tracing::warn!("  the cluster failed, so its findings stay as they were found"),
        }
    }

    /// Returns whether it has come to an end on this setup, with a history that shows the failure.
    async fn shrink(&self, cluster: &SharedCluster<'_>, work: &RefCell<Work<'_>>) -> bool {
        while cluster.is_as_set_up() && self.is_in_time(work.borrow().attempts.last()) {
            let Some(mut attempt) = work.borrow_mut().attempts.pop() else { break };
            let goes_on = Instant::now() < self.deadlines[0] || attempt.shrinker.best.is_none();
            let candidates = if goes_on { attempt.shrinker.candidates() } else { Vec::new() };
            if candidates.is_empty() && attempt.shrinker.best.is_some() {
                work.borrow_mut().attempts.push(attempt);
                return true;
            }
            let histories =
                Vec::from_iter(candidates.into_iter().flat_map(|it| vec![it; attempt.copies]));
            let outcomes = play_unbroken(cluster, &histories, Purpose::Candidate).await;
            if cluster.has_failed() {
                break;
            }
            let Work { group, attempts } = &mut *work.borrow_mut();
            let shows = |copies: &[Option<Outcome>]| {
                copies.iter().flatten().any(|it| group.is_shown_by(it))
            };
            if !attempt.shrinker.learn(outcomes.chunks(attempt.copies).map(shows)) {
                group.shown = attempts.is_empty().then_some((0, histories.len()));
                group.is_cleared = attempts.is_empty();
                break;
            }
            attempts.push(attempt);
        }
        false
    }

    async fn prove(&self, cluster: &SharedCluster<'_>, work: &RefCell<Work<'_>>) {
        let Some(mut attempt) = std::mem::take(&mut work.borrow_mut().attempts).pop() else {
            return;
        };
        let Some(best) = attempt.shrinker.best.clone() else { return };
        let outcomes = play_unbroken(cluster, &vec![best.clone(); REPLAYS], Purpose::Proof).await;
        let work = &mut *work.borrow_mut();
        let (shown, judged) =
            work.confirm(&attempt.setup, outcomes.into_iter().flatten().collect());
        let (code, steps) = (work.group.example.finding.cause.code(), best.steps.len());
        tracing::info!("  {code}: {steps} steps show it in {shown} of {judged} replays");
        attempt.proofs += 1;
        if shown == 0 {
            // With the other proofs over, the cluster is calmer.
            let may_retry = attempt.proofs < MOST_PROOFS && work.group.shown.is_none();
            if may_retry && (judged == 0 || attempt.shrinker.retreat()) {
                work.attempts.push(attempt);
            }
        } else if shown < judged && attempt.copies == 1 && Instant::now() < self.deadlines[0] {
            // Some of its cuts may have been given up only by bad luck.
            let mut shrinker = Shrinker::new(best.clone(), work.group.example.clues());
            shrinker.best = Some(best);
            work.attempts.push(Attempt { shrinker, copies: COPIES_IN_A_RACE, ..attempt });
        }
    }
}

impl Work<'_> {
    /// If the shrunk history does not fail, the earlier one stays. Returns in how many
    /// replays it did, and how many had a verdict.
    fn confirm(&mut self, setup: &Setup, mut outcomes: Vec<Outcome>) -> (usize, usize) {
        outcomes.retain(|it| it.report.verdict != Verdict::Inconclusive);
        let judged = outcomes.len();
        outcomes.retain(|it| self.group.is_shown_by(it));
        let shown = outcomes.len();
        self.group.is_cleared = judged > 0 && shown == 0;
        if let Some(example) = outcomes.into_iter().find_map(|it| Example::of(setup, it)) {
            (self.group.example, self.group.shown) = (example, Some((shown, judged)));
        }
        (shown, judged)
    }
}
