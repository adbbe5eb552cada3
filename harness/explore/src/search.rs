//! Plays batches of generated histories until the time is up.

use std::{
    cell::{Cell, RefCell},
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use queueproof_host::private;
use queueproof_judge::Verdict;
use queueproof_lab::steps::History;
use queueproof_model::BadInput;
use tokio::sync::{Mutex, MutexGuard};
use tracing::Instrument;

use crate::{
    breakdown,
    clusters::{Clusters, on_new_clusters},
    generate::Batch,
    group::Example,
    outcome::Outcome,
    rate_limiter::{self, RateLimiter},
    reached::is_long,
    request::{Exploration, Releases},
    runner::{Purpose, Runner},
    seen::Seen,
    setup::{Setup, ShortCuts},
    symptom::Symptom,
};

const PROGRESS: Duration = Duration::from_secs(15);
/// With less time left, a new cluster would be up only when it is over.
const WORTH_A_CLUSTER: Duration = Duration::from_secs(45);
/// A difference is played again this often before any time is spent on shrinking it.
const REPEATS: usize = 2;

struct Search<'a, 'b> {
    exploration: &'a Exploration,
    releases: Releases,
    limiter: &'a RateLimiter,
    folder: &'a Path,
    deadline: Instant,
    seen: &'a RefCell<Seen<'b>>,
    /// A batch has it until its last history has begun. The next one's cluster then starts beside it.
    lead: Mutex<()>,
}

pub(crate) async fn search(
    exploration: &Exploration,
    folder: &Path,
    limiter: &RateLimiter,
    seen: &RefCell<Seen<'_>>,
) -> Result<()> {
    let (began, releases) = (Instant::now(), exploration.releases().await?);
    let (deadline, lead) = (began + exploration.duration, Mutex::new(()));
    let search = Search { exploration, releases, limiter, folder, deadline, seen, lead };
    private::create_folder(folder)?;
    let numbers = (0..).take_while(|it| *it == 0 || search.has_time());
    let batches = stream::iter(numbers).map(|number| {
        let name = format!("batch-{}", number + 1);
        search.batch(number).instrument(tracing::info_span!("", message = %name))
    });
    let progress = async {
        let mut ticks = tokio::time::interval_at((began + PROGRESS).into(), PROGRESS);
        loop {
            ticks.tick().await;
            let seen = &mut *seen.borrow_mut();
            seen.search_seconds = began.elapsed().as_secs_f64();
            seen.summary(false).save(folder)?;
            tracing::info!(
                "{} of {} s: {} histories judged, {} inconclusive, {} with a known finding, {} findings",
                began.elapsed().as_secs(),
                exploration.duration.as_secs(),
                seen.reached.histories(),
                seen.reached.inconclusive,
                seen.reached.known,
                seen.groups.len()
            );
        }
    };
    let searched = tokio::select! {
        searched = batches.buffer_unordered(rate_limiter::cores() + 1).try_collect() => searched,
        failure = progress => failure,
    };
    seen.borrow_mut().search_seconds = began.elapsed().as_secs_f64();
    searched
}

impl Search<'_, '_> {
    fn has_time(&self) -> bool {
        Instant::now() + WORTH_A_CLUSTER < self.deadline
    }

    async fn batch(&self, number: usize) -> Result<()> {
        let Exploration { given, settings, baseline, .. } = self.exploration;
        let lead = self.lead.lock().await;
        if number > 0 && !self.has_time() {
            return Ok(());
        }
        let Batch { settings: drawn, mut histories, is_plain } =
            self.exploration.recipe().batch(number, &self.seen.borrow().corpus);
        let (setup, rows) =
            (self.releases.setup(given, drawn), Vec::from_iter(&self.releases.rows));
        histories.retain(|history| {
            let hang = baseline.hang_in((history, &setup.settings), &rows);
            hang.inspect(|it| self.seen.borrow_mut().reached.pass_over(&it.name)).is_none()
        });
        let plays = async |clusters: &Clusters| {
            self.play_batch(clusters, &setup, (number, &histories), lead).await?;
            anyhow::Ok(clusters.have_logs_to_keep())
        };
        let folder = self.folder.join("clusters").join(format!("batch-{}", number + 1));
        let quick = setup.with(if is_plain { ShortCuts::Bare } else { ShortCuts::Lean });
        let outcome = on_new_clusters((&quick, self.limiter), (settings, &folder), plays).await;
        let mut seen = self.seen.borrow_mut();
        seen.reached.batches += 1;
        match outcome {
            _ if let Some(refusal) = &seen.refusal => bail!(BadInput(refusal.clone())),
            // What keeps the first cluster from starting would keep them all.
            Err(error) if number == 0 => return Err(error),
            Err(error) => {
                seen.reached.inconclusive += histories.len() as u64;
                seen.reached.doubt(format!("{error:#}"));
            }
            // The logs are kept only where they may explain something.
            Ok(Ok(false)) => fs::remove_dir_all(folder)?,
            Ok(kept) => drop(kept?),
        }
        Ok(())
    }

    async fn play_batch(
        &self,
        clusters: &Clusters<'_>,
        setup: &Setup,
        (number, histories): (usize, &[History]),
        lead: MutexGuard<'_, ()>,
    ) -> Result<()> {
        let Clusters::Shared(own, _) = clusters else {
            drop(lead);
            for outcome in clusters.play_all(histories, Purpose::Search).await.into_iter().flatten()
            {
                self.take(clusters, setup, outcome).await?;
            }
            return Ok(());
        };
        // However short the duration, one history is played.
        let is_wanted = |index| {
            number + index == 0
                || Instant::now() < self.deadline && self.seen.borrow().refusal.is_none()
        };
        let (unbegun, lead) = (Cell::new(histories.len()), RefCell::new(Some(lead)));
        let cut_short = RefCell::new(Vec::new());
        let play = async |(index, (slot, history))| {
            let runner = Runner::ready(own, slot, history, || is_wanted(index)).await;
            unbegun.update(|it| it - 1);
            lead.borrow_mut().take_if(|_| unbegun.get() == 0);
            let Some(runner) = runner else { return Ok(None) };
            let Some(outcome) = clusters.play(runner, Purpose::Search).await else {
                return Ok(None);
            };
            if breakdown::explains(clusters, &outcome).await {
                cut_short.borrow_mut().push(outcome);
                return Ok(None);
            }
            self.take(clusters, setup, outcome).await
        };
        let slots = own.reserve(histories.len()).await;
        let passes = try_join_all(slots.into_iter().zip(histories).enumerate().map(play)).await?;
        if !cut_short.borrow().is_empty()
            && let Some(how) = clusters.breakdown().await
        {
            self.seen.borrow_mut().add_breakdown(setup, how, cut_short.take())?;
        }
        if clusters.each().any(|it| it.demux.borrow().was_starved()) {
            let passes = Vec::from_iter(passes.into_iter().flatten());
            let long = passes.iter().filter(|it| **it).count();
            self.seen.borrow_mut().reached.starved(passes.len() as u64, long as u64);
        }
        Ok(())
    }

    /// If the history has passed, returns whether it was a long one.
    async fn take(
        &self,
        clusters: &Clusters<'_>,
        setup: &Setup,
        outcome: Outcome,
    ) -> Result<Option<bool>> {
        if !self.exploration.given.trees.is_empty() {
            let refusal = &mut self.seen.borrow_mut().refusal;
            *refusal = refusal.take().or(outcome.sides().find_map(|it| it.refused_object.clone()));
        }
        let Some(symptom) = outcome.symptom() else {
            self.seen.borrow_mut().add_quiet(&outcome);
            let has_passed = outcome.verdict_of_no_symptom() == Verdict::Pass;
            return Ok(has_passed.then(|| is_long(&outcome.played, Verdict::Pass)));
        };
        let example = Example::new(setup, symptom, outcome);
        if self.seen.borrow_mut().add_if_known(&example) {
            return Ok(None);
        }
        if matches!(example.symptom, Symptom::Difference(_)) {
            let copies = vec![example.outcome.played.clone(); REPEATS];
            let replays = Option::from_iter(clusters.play_all(&copies, Purpose::Search).await);
            if !replays.is_some_and(|it: Vec<_>| example.is_repeated_by(&it)) {
                tracing::info!("  not repeated: {}", example.about());
                self.seen.borrow_mut().reached.add_unrepeated(&example.outcome);
                return Ok(None);
            }
        }
        self.seen.borrow_mut().add(example).map(|()| None)
    }
}
