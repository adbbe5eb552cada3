//! One run of `explore`: search, shrink, and write down what was found.

use std::{
    cell::RefCell,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use queueproof_host::private;
use queueproof_judge::Verdict;
use queueproof_lab::{Settings, steps::install::bridge};
use queueproof_model::BadInput;
use queueproof_store::Store;
use serde::Serialize;
use tokio::sync::Mutex;
use tracing::Instrument;

use crate::{
    breakdown,
    findings::{self, NewFinding},
    generate::{self, Batch},
    given::Given,
    rate_limiter::{self, RateLimiter},
    reached::{Reached, is_long},
    reduction::{Example, Group, Reduction},
    runner::{Outcome, Purpose, Runner, play_all},
    setup::{Setup, Upgrade},
    shared_cluster::{Breakdown, SharedCluster, on_new_cluster},
};

const PROGRESS: Duration = Duration::from_secs(15);
/// With less time left, a new cluster would be up only when it is over.
const WORTH_A_CLUSTER: Duration = Duration::from_secs(45);
/// Shrinking may take as long as the search, within these limits.
const SHRINKING: (Duration, Duration) = (Duration::from_secs(300), Duration::from_secs(600));

pub struct Exploration {
    pub release: String,
    pub to: Option<String>,
    pub seed: u64,
    /// No history begins after it.
    pub duration: Duration,
    pub given: Given,
    pub settings: Settings,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub format: u32,
    pub outcome: Verdict,
    pub seed: u64,
    /// Until the last generated history was judged.
    pub search_seconds: f64,
    #[serde(flatten)]
    pub reached: Reached,
    pub findings: Vec<NewFinding>,
    /// What would be findings but for a lack of CPU, and on which no replay came to a verdict.
    pub suspects: Vec<NewFinding>,
}

/// What has been seen so far.
#[derive(Default)]
struct Seen {
    reached: Reached,
    groups: Vec<Group>,
    /// The first of the user's objects that Kueue refused.
    refusal: Option<String>,
    has_broken_down: bool,
}

impl Seen {
    fn add(&mut self, setup: &Setup, outcome: Outcome) {
        self.reached.add(&outcome);
        Example::of(setup, outcome).into_iter().for_each(|it| self.join(Group::of(it)));
    }

    /// Of the histories that a breakdown ended, the first that failed stands for it.
    fn add_breakdown(&mut self, setup: &Setup, how: Breakdown, outcomes: Vec<Outcome>) {
        let suspects = Vec::from_iter(outcomes.iter().map(|it| it.played.clone()));
        let mut first = None;
        for mut outcome in outcomes {
            if first.is_none() && outcome.suspect().is_some() {
                self.reached.add(&outcome);
                first = Example::of(setup, outcome);
            } else {
                outcome.report.verdict = Verdict::Inconclusive;
                self.reached.add(&outcome);
            }
        }
        self.has_broken_down = true;
        if let Some(example) = first {
            self.join(Group { breakdown: Some((how, suspects)), ..Group::of(example) });
        }
    }

    fn join(&mut self, new: Group) {
        let rank = |it: &Example| (!it.has_failed(), it.outcome.played.steps.len());
        match self.groups.iter_mut().find(|it| it.is_like(&new)) {
            Some(group) => {
                let histories = group.histories + 1;
                if rank(&new.example) < rank(&group.example) {
                    *group = new;
                }
                group.histories = histories;
            }
            None => {
                let state = if new.example.has_failed() { "found" } else { "to be replayed" };
                tracing::info!("{state}: {}", new.about());
                self.groups.push(new);
            }
        }
    }
}

struct Search<'a> {
    exploration: &'a Exploration,
    upgrade: Option<Upgrade>,
    limiter: &'a RateLimiter,
    clusters: PathBuf,
    deadline: Instant,
    seen: &'a RefCell<Seen>,
    /// A batch has it until its last history has begun. The next one's cluster then starts beside it.
    lead: Mutex<()>,
}

impl Exploration {
    /// Fills a folder. If `stop` comes first, that gets what has been found by then.
    pub async fn run(&self, folder: &Path, stop: impl Future<Output = ()>) -> Result<Summary> {
        let (seen, limiter, began) = (RefCell::default(), RateLimiter::default(), Instant::now());
        let mut stop = std::pin::pin!(stop);
        let is_stopped = tokio::select! {
            () = &mut stop => true,
            searched = self.search(folder, &limiter, &seen) => searched.map(|()| false)?,
        };
        let (search_seconds, Seen { mut reached, mut groups, has_broken_down, .. }) =
            (began.elapsed().as_secs_f64(), seen.take());
        if is_stopped {
            reached.doubts.insert(0, "it was interrupted".into());
        } else {
            let time = self.duration.clamp(SHRINKING.0, SHRINKING.1);
            let deadlines = [time, time * 4 / 3].map(|it| Instant::now() + it);
            let (settings, folder) = (&self.settings, &folder.join("clusters"));
            let reduction = Reduction { settings, limiter: &limiter, folder, deadlines };
            tokio::select! {
                () = stop => {}
                () = reduction.run(&mut groups) => {}
            }
        }
        groups.retain(|it| it.example.has_failed() || !it.is_cleared);
        let (failed, undecided) = groups.into_iter().partition(|it| it.example.has_failed());
        let findings = findings::write(&folder.join("findings"), failed)?;
        let suspects = findings::write(&folder.join("suspects"), undecided)?;
        let is_in_doubt = is_stopped
            || has_broken_down
            || reached.passed <= reached.inconclusive
            || !suspects.is_empty();
        let otherwise = if is_in_doubt { Verdict::Inconclusive } else { Verdict::Pass };
        let outcome = if findings.is_empty() { otherwise } else { Verdict::Fail };
        let seed = self.seed;
        let summary =
            Summary { format: 1, outcome, seed, search_seconds, reached, findings, suspects };
        private::write(&folder.join("summary.json"), serde_json::to_vec_pretty(&summary)?)?;
        Ok(summary)
    }

    /// Only searches, for `bench`.
    pub async fn reach(&self, folder: &Path) -> Result<Reached> {
        let seen = RefCell::default();
        self.search(folder, &RateLimiter::default(), &seen).await.map(|()| seen.take().reached)
    }

    /// The same with a cluster for each history, one after the other.
    pub async fn reach_one_by_one(&self, folder: &Path) -> Result<Reached> {
        let (mut reached, deadline) = (Reached::default(), Instant::now() + self.duration);
        for number in (0..).take_while(|_| Instant::now() < deadline) {
            let Batch { settings, histories } =
                generate::batch(self.seed, number * 4, &self.given, None);
            let setup = Setup { release: self.release.clone(), upgrade: None, settings };
            let plays = async |cluster: &SharedCluster| {
                play_all(cluster, &histories[..1], Purpose::Search).await
            };
            let place = (&self.settings, &*folder.join(format!("alone-{number}")));
            let outcomes = on_new_cluster((&setup, &RateLimiter::default()), place, plays).await?;
            outcomes.iter().flatten().for_each(|it| reached.add(it));
        }
        Ok(reached)
    }

    /// Refuses what cannot be explored, before anything is made.
    pub async fn check(&self) -> Result<()> {
        self.upgrade().await.map(drop)
    }

    async fn upgrade(&self) -> Result<Option<Upgrade>> {
        Store::open()?.table.kueue(&self.release)?;
        let Some(to) = &self.to else { return Ok(None) };
        let bridge = bridge(&self.release, to, &self.settings.sources()).await?;
        Ok(Some(Upgrade { to: to.clone(), bridge }))
    }

    async fn search(
        &self,
        folder: &Path,
        limiter: &RateLimiter,
        seen: &RefCell<Seen>,
    ) -> Result<()> {
        let (began, upgrade) = (Instant::now(), self.upgrade().await?);
        let (clusters, deadline) = (folder.join("clusters"), began + self.duration);
        let lead = Mutex::new(());
        let search = Search { exploration: self, upgrade, limiter, clusters, deadline, seen, lead };
        let numbers = (0..).take_while(|it| *it == 0 || search.has_time());
        let batches = stream::iter(numbers).map(|number| {
            let name = format!("batch-{}", number + 1);
            search.batch(number).instrument(tracing::info_span!("", message = %name))
        });
        let progress = async {
            let mut ticks = tokio::time::interval_at((began + PROGRESS).into(), PROGRESS);
            loop {
                ticks.tick().await;
                let Seen { reached, groups, .. } = &*seen.borrow();
                tracing::info!(
                    "{} of {} s: {} histories judged, {} inconclusive, {} findings",
                    began.elapsed().as_secs(),
                    self.duration.as_secs(),
                    reached.histories(),
                    reached.inconclusive,
                    groups.len()
                );
            }
        };
        tokio::select! {
            searched = batches.buffer_unordered(rate_limiter::cores() + 1).try_collect() => searched,
            never = progress => never,
        }
    }
}

impl Search<'_> {
    fn has_time(&self) -> bool {
        Instant::now() + WORTH_A_CLUSTER < self.deadline
    }

    async fn batch(&self, number: usize) -> Result<()> {
        let Exploration { release, seed, given, settings, .. } = self.exploration;
        let lead = self.lead.lock().await;
        if number > 0 && !self.has_time() {
            return Ok(());
        }
        let batch = generate::batch(*seed, number, given, self.exploration.to.as_deref());
        let upgrade = self.upgrade.clone();
        let setup = Setup { release: release.clone(), upgrade, settings: batch.settings };
        let plays = async |cluster: &SharedCluster| {
            // However short the duration, one history is played.
            let is_wanted = |index| {
                number + index == 0
                    || Instant::now() < self.deadline && self.seen.borrow().refusal.is_none()
            };
            let unbegun = RefCell::new((batch.histories.len(), Some(lead)));
            let cut_short = RefCell::new(Vec::new());
            let play = async |(index, (slot, history))| {
                let runner = Runner::ready(cluster, slot, history, || is_wanted(index)).await;
                {
                    let (count, lead) = &mut *unbegun.borrow_mut();
                    *count -= 1;
                    lead.take_if(|_| *count == 0);
                }
                let outcome = runner?.play(Purpose::Search).await;
                if breakdown::explains(cluster, &outcome).await {
                    cut_short.borrow_mut().push(outcome);
                    return None;
                }
                let passed = (outcome.report.verdict == Verdict::Pass)
                    .then(|| is_long(&outcome.played, Verdict::Pass));
                let mut seen = self.seen.borrow_mut();
                if seen.refusal.is_none() && !given.trees.is_empty() {
                    seen.refusal = outcome.refused_object.clone();
                }
                seen.add(&setup, outcome);
                passed
            };
            let slots = cluster.reserve(batch.histories.len()).await;
            let passes =
                join_all(slots.into_iter().zip(&batch.histories).enumerate().map(play)).await;
            if !cut_short.borrow().is_empty()
                && let Some(how) = cluster.breakdown().await
            {
                self.seen.borrow_mut().add_breakdown(&setup, how, cut_short.take());
            }
            let (demux, passes) =
                (cluster.demux.borrow(), Vec::from_iter(passes.into_iter().flatten()));
            if demux.starved_ms > demux.ms / 4 {
                let long = passes.iter().filter(|it| **it).count();
                self.seen.borrow_mut().reached.starved(passes.len() as u64, long as u64);
            }
            cluster.has_failed()
        };
        let folder = self.clusters.join(format!("batch-{}", number + 1));
        let outcome = on_new_cluster((&setup, self.limiter), (settings, &folder), plays).await;
        let mut seen = self.seen.borrow_mut();
        seen.reached.batches += 1;
        match outcome {
            _ if let Some(refusal) = &seen.refusal => {
                bail!(BadInput(format!("Kueue {release} refuses {refusal}")))
            }
            // What keeps the first cluster from starting would keep them all.
            Err(error) if number == 0 => return Err(error),
            Err(error) => {
                seen.reached.inconclusive += batch.histories.len() as u64;
                seen.reached.doubt(format!("{error:#}"));
            }
            // The logs are kept only where they may explain something.
            Ok(false) => fs::remove_dir_all(folder)?,
            Ok(true) => {}
        }
        Ok(())
    }
}
