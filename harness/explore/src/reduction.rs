//! Shrinks the findings of a search on real clusters, and counts how often each then shows.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    time::Instant,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use queueproof_judge::Verdict;
use queueproof_lab::{Settings, Step, steps::History};
use tokio::sync::Notify;
use tracing::Instrument;

use crate::{
    breakdown::{self, play_unbroken},
    clusters::{Clusters, on_new_clusters},
    findings,
    group::{Example, Group},
    outcome::Outcome,
    rate_limiter::RateLimiter,
    runner::Purpose,
    setup::Setup,
    shrinker::Shrinker,
    symptom::Symptom,
};

const REPLAYS: usize = 5;
const COPIES_IN_A_RACE: usize = 3;
const MOST_PROOFS: usize = 2;
const CLUSTERS: usize = 4;

/// From the plainest circumstances to those in which it was found. The last is tried first.
fn attempts(example: &Example, keeps_settings: bool) -> Vec<Attempt> {
    let (setup, played) = (&example.setup, &example.outcome.played);
    // What shows right after a fault needs that fault.
    let least = usize::from(played.acts().last().is_some_and(Step::is_disruption));
    let with = |history: History| {
        let upgrade = setup.upgrade.clone().filter(|_| played.has_upgrade());
        let release =
            upgrade.as_ref().filter(|_| !history.has_upgrade()).map_or(&setup.release, |it| &it.to);
        let (release, upgrade) = (release.clone(), upgrade.filter(|_| history.has_upgrade()));
        (Setup { release, upgrade, ..setup.clone() }, history)
    };
    let (own, history) = with(played.keeping_disruptions(least));
    let plain = (!keeps_settings).then(|| (own.without_settings(), history.clone()));
    let mut all = Vec::from_iter(plain.into_iter().chain([(own, history), with(played.clone())]));
    all.dedup();
    let attempt = |(setup, history): (_, History)| Attempt {
        setup,
        disruptions: history.disruptions(),
        has_nodes: history.has_nodes(),
        shrinker: Shrinker::new(history, example.clues()),
        copies: 1,
        proofs: 0,
    };
    all.into_iter().rev().map(attempt).collect()
}

struct Attempt {
    setup: Setup,
    disruptions: Vec<Step>,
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
    /// The exploration's folder.
    pub(crate) folder: &'a Path,
    /// After the first, no history that shows its failure is made smaller. After the second, none
    /// is looked for.
    pub(crate) deadlines: [Instant; 2],
    /// Whether the settings are the question, so that those of the chart are not tried.
    pub(crate) keeps_settings: bool,
    /// How many it has started.
    pub(crate) clusters: Cell<usize>,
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
            let of = |it: &Attempt| (it.setup.clone(), it.disruptions.clone(), it.has_nodes);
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
        let blames = broken.into_iter().map(|it| self.blame(it));
        tokio::join!(join_all(blames), self.shrink_all(others));
    }

    async fn on_new_clusters<T>(
        &self,
        (purpose, setup): (&str, &Setup),
        plays: impl AsyncFnOnce(&Clusters) -> T,
    ) -> anyhow::Result<T> {
        self.clusters.update(|it| it + 1);
        let name = format!("{purpose}-{}", self.clusters.get());
        let place = (self.settings, &*self.folder.join("clusters").join(&name));
        let played = on_new_clusters((setup, self.limiter), place, plays);
        played.instrument(tracing::info_span!("", message = %name)).await
    }

    /// The culprit is not shrunk, as each candidate would need a cluster of its own.
    async fn blame(&self, group: &mut Group) {
        let Some((how, suspects)) = &group.breakdown else { return };
        let setup = &group.example.setup;
        let breaks = async |part: &[History]| {
            let plays = async |clusters: &Clusters| {
                let outcomes = clusters.play_all(part, Purpose::Search).await;
                clusters.breakdown().await.map(|_| outcomes)
            };
            self.on_new_clusters(("breakdown", setup), plays).await.ok().flatten()
        };
        let outcomes = breakdown::culprit(suspects, breaks).await;
        if let Some(example) = outcomes.and_then(|mut it| Example::of(setup, it.pop()??)) {
            (group.example, group.shown) = (how.shown_by(example), Some((1, 1)));
        }
    }

    async fn shrink_all(&self, groups: Vec<&mut Group>) {
        let works = groups
            .into_iter()
            .map(|group| Work { attempts: attempts(&group.example, self.keeps_settings), group });
        let (all, backlog) = (Vec::from_iter(works.map(RefCell::new)), Backlog::default());
        all.iter().for_each(|it| backlog.add(it));
        let mut clusters = FuturesUnordered::new();
        loop {
            while clusters.len() < CLUSTERS
                && let Some((setup, mut open)) = backlog.take()
            {
                open.retain(|it| self.is_in_time(it.borrow().attempts.last()));
                if !open.is_empty() {
                    clusters.push(self.on_cluster(setup, open, &backlog));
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
    ) {
        let plays = async |clusters: &Clusters| {
            tracing::info!("shrink {} findings", open.len());
            let shrink = async |work: &'a RefCell<Work<'b>>| {
                let is_shrunk = self.shrink(clusters, work).await;
                if !is_shrunk && !clusters.has_failed() {
                    backlog.add(work);
                }
                is_shrunk.then_some(work)
            };
            while clusters.are_as_set_up() && !open.is_empty() {
                open = join_all(open.drain(..).map(&shrink)).await.into_iter().flatten().collect();
                if clusters.are_as_set_up() {
                    join_all(open.iter().map(|it| self.prove(clusters, it))).await;
                }
                open.retain(|it| !it.borrow().attempts.is_empty());
            }
            clusters.has_failed()
        };
        match self.on_new_clusters(("shrink", &setup), plays).await {
            Ok(false) => open.into_iter().for_each(|it| backlog.add(it)),
            _ => tracing::warn!("  the cluster failed, so its findings stay as they were found"),
        }
    }

    /// Returns whether it has come to an end on this setup, with a history that shows the failure.
    async fn shrink(&self, clusters: &Clusters<'_>, work: &RefCell<Work<'_>>) -> bool {
        while clusters.are_as_set_up() && self.is_in_time(work.borrow().attempts.last()) {
            let Some(mut attempt) = work.borrow_mut().attempts.pop() else { break };
            let goes_on = Instant::now() < self.deadlines[0] || attempt.shrinker.best.is_none();
            let candidates = if goes_on { attempt.shrinker.candidates() } else { Vec::new() };
            if candidates.is_empty() && attempt.shrinker.best.is_some() {
                work.borrow_mut().attempts.push(attempt);
                return true;
            }
            let histories =
                Vec::from_iter(candidates.into_iter().flat_map(|it| vec![it; attempt.copies]));
            let outcomes = play_unbroken(clusters, &histories, Purpose::Candidate).await;
            if clusters.has_failed() {
                break;
            }
            let Work { group, attempts } = &mut *work.borrow_mut();
            let shows = |copies: &[Option<Outcome>]| {
                copies.iter().flatten().any(|it| group.example.is_shown_by(it))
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

    async fn prove(&self, clusters: &Clusters<'_>, work: &RefCell<Work<'_>>) {
        let Some(mut attempt) = std::mem::take(&mut work.borrow_mut().attempts).pop() else {
            return;
        };
        let Some(best) = attempt.shrinker.best.clone() else { return };
        let outcomes = play_unbroken(clusters, &vec![best.clone(); REPLAYS], Purpose::Proof).await;
        let work = &mut *work.borrow_mut();
        let (shown, judged) =
            work.confirm(&attempt.setup, outcomes.into_iter().flatten().collect());
        if let Err(error) = findings::save(self.folder, work.group) {
            tracing::warn!("  it will be saved again at the end: {error:#}");
        }
        let (name, steps) = (&work.group.name, best.steps.len());
        tracing::info!("  {name}: {steps} steps show it in {shown} of {judged} replays");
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
        outcomes.retain(|it| it.verdict_of_no_symptom() != Verdict::Inconclusive);
        let (example, mut judged) = (&self.group.example, outcomes.len());
        if !matches!(example.symptom, Symptom::Difference(_)) {
            outcomes.retain(|it| example.is_shown_by(it));
        } else if !example.is_repeated_by(&outcomes) {
            outcomes.clear();
        } else if judged < REPLAYS - 1 {
            // So few could repeat a race by chance.
            (outcomes, judged) = (Vec::new(), 0);
        }
        let shown = outcomes.len();
        self.group.is_cleared = judged > 0 && shown == 0;
        if let Some(example) = outcomes.into_iter().find_map(|it| Example::of(setup, it)) {
            (self.group.example, self.group.shown) = (example, Some((shown, judged)));
        }
        (shown, judged)
    }
}
