//! The one cluster on which histories are judged, the two on which they are compared, or their fleets.

use std::path::Path;

use anyhow::Result;
use futures::{
    StreamExt,
    future::{OptionFuture, join, join_all},
    stream,
};
use queueproof_lab::{Settings, steps::History};

use crate::{
    fleets::Fleets,
    outcome::Outcome,
    rate_limiter::RateLimiter,
    runner::{Purpose, Runner},
    setup::Setup,
    shared_cluster::{Breakdown, SharedCluster, on_new_cluster},
};

pub(crate) enum Clusters<'a> {
    /// The second is for a comparison.
    Shared(&'a SharedCluster<'a>, Option<&'a SharedCluster<'a>>),
    Fleets(Fleets<'a>),
}

/// Starts the clusters of a setup for `plays`. The folder gets their logs.
pub(crate) async fn on_new_clusters<T>(
    (setup, limiter): (&Setup, &RateLimiter),
    (settings, folder): (&Settings, &Path),
    plays: impl AsyncFnOnce(&Clusters) -> T,
) -> Result<T> {
    if !setup.workers.is_empty() {
        let (started, has_doubts) = Default::default();
        return Ok(plays(&Clusters::Fleets(Fleets {
            setup,
            settings,
            folder,
            started,
            has_doubts,
        }))
        .await);
    }
    // If two pairs started at once, each might take the slot that the other's second cluster needs.
    let turn = OptionFuture::from(setup.against.as_ref().map(|_| limiter.pair_starts.lock())).await;
    let with_own = async |own: &SharedCluster| {
        let Some(against) = &setup.against else {
            return Ok(plays(&Clusters::Shared(own, None)).await);
        };
        let with_both = async |other: &SharedCluster| {
            drop(turn);
            plays(&Clusters::Shared(own, Some(other))).await
        };
        let folder = folder.join("against");
        Box::pin(on_new_cluster((against, limiter), (settings, &folder), with_both)).await
    };
    Box::pin(on_new_cluster((setup, limiter), (settings, folder), with_own)).await?
}

impl<'a> Clusters<'a> {
    pub(crate) fn each(&self) -> impl Iterator<Item = &'a SharedCluster<'a>> {
        let shared =
            if let Self::Shared(own, other) = self { [Some(*own), *other] } else { [None; 2] };
        shared.into_iter().flatten()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.each().any(SharedCluster::has_failed)
    }

    /// Whether their logs may explain something.
    pub(crate) fn have_logs_to_keep(&self) -> bool {
        self.has_failed() || matches!(self, Self::Fleets(it) if it.has_doubts.get())
    }

    /// Whether they can play the histories of their setup again.
    pub(crate) fn are_as_set_up(&self) -> bool {
        self.each().all(SharedCluster::is_as_set_up)
    }

    pub(crate) async fn breakdown(&self) -> Option<Breakdown> {
        join_all(self.each().map(SharedCluster::breakdown)).await.into_iter().flatten().next()
    }

    /// Plays a history that has begun on the first cluster, and on the second too.
    pub(crate) async fn play(&self, runner: Runner<'_>, purpose: Purpose) -> Option<Outcome> {
        let (history, Some(other)) = (runner.history, self.each().nth(1)) else {
            return Some(runner.play(purpose, false).await);
        };
        let second = async {
            let slot = other.reserve(1).await.pop()?;
            Some(Runner::ready(other, slot, history, || true).await?.play(purpose, true).await)
        };
        let (own, second) = join(runner.play(purpose, true), second).await;
        Some(own.beside(second?, history))
    }

    /// Plays histories side by side. Those that a cluster fails before have no outcome.
    pub(crate) async fn play_all(
        &self,
        histories: &[History],
        purpose: Purpose,
    ) -> Vec<Option<Outcome>> {
        let own = match self {
            Self::Shared(own, _) => own,
            Self::Fleets(fleets) => {
                // Each is several clusters already, and two at once would starve each other.
                return stream::iter(histories).then(|it| fleets.play(it)).collect().await;
            }
        };
        let _calm = (purpose == Purpose::Proof).then(|| own.limiter.calm());
        let play = async |(slot, history)| {
            self.play(Runner::ready(own, slot, history, || true).await?, purpose).await
        };
        let slots = own.reserve(histories.len()).await;
        join_all(slots.into_iter().zip(histories).map(play)).await
    }
}
