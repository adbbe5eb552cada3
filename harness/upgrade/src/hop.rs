//! Takes the cluster from one release to its neighbour, from wherever between the two it is.

use std::{cell::Cell, collections::BTreeSet};

use anyhow::{Context, Result};
use queueproof_model::object::{Object, kueue_kinds};
use queueproof_plan::Step;
use serde_json::Value;

use crate::{
    cluster::LEAST_WAIT,
    installers,
    lock::Lock,
    prepared::Prepared,
    run::Run,
    steps::{
        alpha, collector, crds, drain, exemption, flavors,
        manager::{self, Election},
        quota_guard, removal, storage, work,
    },
};

pub(crate) struct Hops<'a> {
    pub(crate) run: &'a Run<'a>,
    pub(crate) lock: &'a Lock,
    /// One for each stop of the plan.
    pub(crate) releases: &'a [Prepared],
    pub(crate) steps_taken: Cell<usize>,
}

impl Hops<'_> {
    fn election(&self, stop: usize) -> Election {
        Election::of(self.run, &self.releases[stop].config)
    }

    async fn serves(&self, stop: usize) -> bool {
        manager::is_serving(self.run, stop, &self.election(stop)).await
    }

    /// Whether the Deployment and the CRDs are those of a stop.
    async fn is_at(&self, stop: usize) -> Result<bool> {
        let run = self.run;
        Ok(run.plan.runs(stop, run.manager().await?.image())
            && crds::suit(run.cluster, &run.plan.stops[stop].api).await?)
    }

    /// Whether the manager that is left is there for the steps that need it. If it is not, a run
    /// that was killed has taken them, or the way back has to do without.
    async fn can_prepare(&self, from: usize, to: usize) -> Result<bool> {
        let run = self.run;
        if run.cluster.is_dry && self.steps_taken.get() > 0 {
            return Ok(true);
        }
        if !self.is_at(from).await? || run.manager().await?.replicas() == 0 {
            return Ok(false);
        }
        let is_rewrite = |it: &Step| matches!(it, Step::Rewrite { .. });
        if to < from && run.steps(from, to).before.iter().any(is_rewrite) {
            // Only this manager can convert what it may have written, and for that it need not serve.
            let runs = async || manager::runs(run, from).await;
            let converts = run.cluster.persist(LEAST_WAIT * 2, runs).await.is_ok();
            run.cluster.check_interruption()?;
            if converts && !self.serves(from).await {
                // An installer that has failed may have left the other release's webhooks.
                let _ = exemption::add(run).await;
            }
            return Ok(converts);
        }
        if run.is_recovering.get() || to < from {
            return Ok(self.serves(from).await);
        }
        manager::until_serving(run, from, &self.election(from)).await.map(|()| true)
    }

    /// `is_last` says whether the run is to end with this hop.
    pub(crate) async fn take(&self, from: usize, to: usize, is_last: bool) -> Result<()> {
        let (run, steps) = (self.run, self.run.steps(from, to));
        run.note(|state| state.hop = Some(from.min(to))).await?;
        let can_prepare = self.can_prepare(from, to).await?;
        let is_possible =
            |step: &&Step| can_prepare || **step == Step::GuardQuota && !run.is_recovering.get();
        for step in steps.before.iter().filter(is_possible) {
            self.step(step, from, to).await?;
        }

        run.cluster.check_interruption()?;
        run.cluster.must_go_on.set(true);
        // Two stops of one release have the same image and CRDs.
        let has_left = run.state.borrow().installed != Some(from) || !self.is_at(from).await?;
        let is_again = run.plan.stops[from].version == run.plan.stops[to].version;
        let has_arrived = self.is_at(to).await? && (has_left || !is_again);
        let is_owed = |step: &&Step| match step {
            Step::Drain { .. } => !has_arrived && !run.is_recovering.get(),
            Step::Pause | Step::Stop => !has_arrived,
            _ => true,
        };
        for step in steps.switch.iter().filter(is_owed) {
            self.step(step, from, to).await?;
        }
        run.cluster.must_go_on.set(run.is_recovering.get());

        let owed =
            steps.before.iter().filter(|it| !can_prepare && **it == Step::MoveOwnerReferences);
        let has_switched = run.state.borrow().has_switched;
        let after = async {
            let all = owed.chain(&steps.after).chain(steps.if_last.iter().filter(|_| is_last));
            for step in all.filter(|it| has_switched || **it != Step::RefreshCollector) {
                self.step(step, from, to).await?;
            }
            Ok(())
        };
        // Neither needs the other, and admission must not wait for steps that grow with the cluster.
        let election = self.election(to);
        let (lowered, after) = tokio::join!(quota_guard::lower(run, &election), after);
        lowered.and(after)?;
        run.note(|state| (state.hop, state.has_switched) = (None, false)).await
    }

    async fn step(&self, step: &Step, from: usize, to: usize) -> Result<()> {
        let (run, cluster) = (self.run, self.run.cluster);
        let title = step.title(run.name(from), run.name(to));
        self.steps_taken.update(|it| it + 1);
        cluster.say(format!("Step {}: {title}", self.steps_taken.get()));
        self.lock.announce(&title);
        let taken = async {
            match step {
                Step::MoveOwnerReferences => {
                    collector::move_references(run, &run.plan.stops[to].api).await.map(drop)
                }
                Step::Rewrite { version, retired } => {
                    self.rewrite(version, retired.as_deref(), from, to).await
                }
                Step::Drain { work } => drain::require(cluster, run.options, *work).await,
                Step::FreeStatefulPods => work::free_stateful_pods(cluster).await,
                Step::MarkReady => work::mark_ready(cluster).await,
                Step::DropTopologyNames => flavors::drop_names(run).await,
                Step::RestoreTopologyNames => flavors::restore_names(run).await,
                Step::GuardQuota => quota_guard::raise(run, &self.election(from)).await,
                Step::Pause => {
                    // From here on, only a commit lets the reconciler work again.
                    run.note(|state| state.installed = None).await?;
                    installers::pause(run).await
                }
                Step::Stop => manager::stop(run).await,
                Step::ConvertAlpha { kinds } => {
                    let convert = async |kind: &String| alpha::convert(run, kind, to).await;
                    cluster.each("kinds", kinds, convert).await.map(drop)
                }
                Step::RemoveVersion { version } => {
                    removal::remove_version(run, version, to, &self.releases[to]).await
                }
                Step::Start => self.start(from, to).await,
                Step::RefreshCollector => {
                    let (retired, api) = (run.plan.retired(from, to), &run.plan.stops[to].api);
                    // Somebody may write an object in the old version while that is served again.
                    let change = |it: &Value| {
                        let (kind, version) = (it.kind(), api.stored_version(it.kind()));
                        storage::move_entries(it, |it| !api.reads(kind, it), version)
                    };
                    collector::renew(run, (&retired, api), change).await?;
                    self.restore_crds(to).await
                }
            }
        };
        Box::pin(taken).await.with_context(|| format!("in the step \"{title}\""))
    }

    async fn rewrite(
        &self,
        version: &str,
        retired: Option<&str>,
        from: usize,
        to: usize,
    ) -> Result<()> {
        let (run, cluster, api) = (self.run, self.run.cluster, &self.run.plan.stops[to].api);
        let kinds = Vec::from_iter(kueue_kinds().filter(|it| api.stored_version(it) == version));
        let mut written = BTreeSet::new();
        if retired.is_some() {
            // These writes change no spec, and the webhooks would take a quarter of their time.
            exemption::add(run).await?;
        }
        if let Some(retired) = retired.filter(|_| to > from) {
            let ending = Vec::from_iter(kinds.iter().map(|it| (*it, retired)));
            let change = |it: &Value| storage::move_entries(it, |it| it == retired, version);
            written = collector::renew(run, (&ending, api), change).await?;
        }
        for kind in kinds {
            match retired {
                None => storage::migrate(cluster, kind, version).await?,
                Some(retired) if to > from => {
                    if !storage::rewrite(cluster, kind, (retired, version), &written).await? {
                        storage::catch_up(cluster, kind, retired, version).await?;
                    }
                    crds::prune_stored(cluster, kind, version).await?;
                }
                // This manager needs the version that ends, which goes once it has stopped.
                Some(retired) => {
                    crds::store_as(cluster, kind, version).await?;
                    storage::rewrite(cluster, kind, (retired, version), &written).await?;
                }
            }
        }
        Ok(())
    }

    /// Undoes what steps have changed in the CRDs for a while.
    async fn restore_crds(&self, stop: usize) -> Result<()> {
        match self.run.cluster.is_dry {
            true => Ok(()),
            false => installers::apply_crds(self.run, &self.releases[stop]).await,
        }
    }

    async fn start(&self, from: usize, to: usize) -> Result<()> {
        let (run, release, election) = (self.run, &self.releases[to], self.election(to));
        let has_image = async || anyhow::Ok(run.plan.runs(to, run.manager().await?.image()));
        let mut installed = Ok(());
        if run.state.borrow().installed != Some(to) {
            // A hop that is undone before its installer has got anywhere has switched nothing.
            let switches = !run.is_recovering.get() || !has_image().await?;
            run.note(|state| {
                (state.installed, state.has_switched) = (None, state.has_switched || switches)
            })
            .await?;
            installed = installers::install(run, (from, to), release, &self.releases[from]).await;
        }
        // An installer that fails in both directions must not keep a manager from serving.
        if installed.is_err() && !(run.is_recovering.get() && has_image().await?) {
            return installed;
        }
        self.restore_crds(to).await?;
        manager::scale(run, release.replicas).await?;
        manager::until_serving(run, to, &election).await?;
        installed?;
        run.note(|state| state.installed = Some(to)).await?;
        exemption::remove(run).await?;
        collector::tidy(run).await
    }

    /// After a hop has failed, returns to the release that served, or else finishes the hop.
    /// Returns the stop whose manager then serves, if any.
    pub(crate) async fn recover(&self, from: usize, to: usize) -> Option<usize> {
        let run = self.run;
        run.is_recovering.set(true);
        run.cluster.must_go_on.set(true);
        let has_arrived = run.state.borrow().installed == Some(to) && self.serves(to).await;
        for (from, to) in [(to, from), (from, to)].into_iter().filter(|_| !has_arrived) {
            run.cluster.say(format!("Bringing up Kueue {}.", run.name(to)));
            match self.take(from, to, false).await {
                Ok(()) => return Some(to),
                Err(error) => run.cluster.say(format!("That has failed too: {error:#}")),
            }
            if self.serves(to).await {
                break;
            }
        }
        // Whatever else is wrong, a manager that can run should.
        let _ = manager::scale(run, self.releases[from].replicas).await;
        for stop in [to, from] {
            if self.is_at(stop).await.unwrap_or(false)
                && manager::until_serving(run, stop, &self.election(stop)).await.is_ok()
            {
                let _ = quota_guard::lower(run, &self.election(stop)).await;
                self.salvage(self.restore_crds(stop).await).await;
                return Some(stop);
            }
        }
        self.salvage(Ok(())).await;
        None
    }

    /// Takes away all that it can, whatever else fails. A guard that stayed would jam admission.
    async fn salvage(&self, so_far: Result<()>) {
        let run = self.run;
        let removed = quota_guard::remove(run.cluster).await;
        let outcomes = [so_far, removed, exemption::remove(run).await, collector::tidy(run).await];
        for error in outcomes.into_iter().filter_map(Result::err) {
            run.cluster.say(format!("Left behind: {error:#}"));
        }
    }
}
