//! One run of `explore`: search, shrink, and write down what was found.

use std::{cell::RefCell, path::Path, time::Instant};

use anyhow::Result;

use crate::{
    clusters::{Clusters, on_new_clusters},
    findings,
    generate::{Batch, Corpus},
    group::Group,
    rate_limiter::RateLimiter,
    reached::Reached,
    reduction::Reduction,
    request::Exploration,
    runner::Purpose,
    search::search,
    seen::Seen,
    summary::Summary,
};

impl Exploration {
    /// Fills a folder. If `stop` comes first, that gets what has been found by then.
    pub async fn run(&self, folder: &Path, stop: impl Future<Output = ()>) -> Result<Summary> {
        let (seen, limiter) = (RefCell::new(Seen::new(self, folder)), RateLimiter::default());
        let limiter = if self.against.is_some() { limiter.comparing() } else { limiter };
        let mut stop = std::pin::pin!(stop);
        let has_ended = tokio::select! {
            () = &mut stop => false,
            searched = search(self, folder, &limiter, &seen) => searched.map(|()| true)?,
        };
        let mut seen = seen.into_inner();
        if has_ended {
            seen.summary(false).save(folder)?;
            tokio::select! {
                () = stop => {}
                shrunk = self.shrink(folder, &limiter, &mut seen) => shrunk?,
            }
        }
        seen.drop_what_is_not_new()?;
        let summary = seen.summary(has_ended);
        summary.save(folder).map(|()| summary)
    }

    /// Each round may split the histories of another fault off a group, for the next round.
    async fn shrink(
        &self,
        folder: &Path,
        limiter: &RateLimiter,
        seen: &mut Seen<'_>,
    ) -> Result<()> {
        let deadlines = [self.shrinking, self.shrinking * 4 / 3].map(|it| Instant::now() + it);
        let keeps_settings = self.given.later_settings.is_some() || !self.workers.is_empty();
        let reduction = Reduction {
            settings: &self.settings,
            limiter,
            folder,
            deadlines,
            keeps_settings,
            clusters: 0.into(),
        };
        let mut done = 0;
        while done < seen.groups.len() {
            reduction.run(&mut seen.groups[done..]).await;
            let split =
                Vec::from_iter(seen.groups[done..].iter_mut().filter_map(Group::split_off_others));
            done = seen.groups.len();
            for mut group in split {
                seen.name(&mut group);
                findings::save(folder, &group)?;
                seen.groups.push(group);
            }
            seen.summary(false).save(folder)?;
        }
        Ok(())
    }

    /// Only searches, for `bench`.
    pub async fn reach(&self, folder: &Path) -> Result<Reached> {
        let seen = RefCell::new(Seen::new(self, folder));
        search(self, folder, &RateLimiter::default(), &seen)
            .await
            .map(|()| seen.into_inner().reached)
    }

    /// Only searches too, with a cluster for each history, one after the other.
    pub async fn reach_one_by_one(&self, folder: &Path) -> Result<Reached> {
        let (mut reached, deadline) = (Reached::default(), Instant::now() + self.duration);
        let releases = self.releases().await?;
        for number in (0..).take_while(|_| Instant::now() < deadline) {
            let Batch { settings, histories, .. } =
                self.recipe().batch(number * 4, &Corpus::default());
            let setup = releases.setup(&self.given, settings);
            let plays = async |clusters: &Clusters| {
                clusters.play_all(&histories[..1], Purpose::Search).await
            };
            let place = (&self.settings, &*folder.join(format!("alone-{number}")));
            let outcomes = on_new_clusters((&setup, &RateLimiter::default()), place, plays).await?;
            outcomes.iter().flatten().for_each(|it| reached.add(it, it.report.verdict));
        }
        Ok(reached)
    }
}
