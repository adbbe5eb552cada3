//! Where in a plan the cluster is. The manager's image and the CRDs say so, and the journal adds only
//! what they cannot.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    options::Goal,
    run::{Manager, Run},
    steps::crds,
};

pub(crate) struct Position {
    /// The stop whose image the manager's Deployment has.
    pub(crate) stop: usize,
    /// Where the first hop of this run begins, which may be one that has begun already.
    start: usize,
    pub(crate) goal: usize,
    pub(crate) manager: Manager,
    /// Whether the release is whole there, so that its settings can be read from the cluster.
    pub(crate) is_at_rest: bool,
}

impl Position {
    /// Also takes up the journal of an earlier run of the same plan.
    pub(crate) async fn find(run: &Run<'_>) -> Result<Self> {
        let (manager, mut state) = (run.manager().await?, run.state.borrow().clone());
        for saved in run.journal().states().await? {
            if saved.plan == state.plan {
                state = saved;
            } else if saved.hop.is_some() {
                let advice = "Run its upgrade.sh or its rollback.sh first";
                bail!("another plan, {}, is under way. {advice}", saved.plan);
            }
        }
        let image = manager.image();
        // Two stops of one release differ in their gates.
        let all = 0..run.plan.stops.len();
        let alike = all.clone().filter(|it| manager.flags() == run.plan.stops[*it].gate_flags);
        let mut stops = state.installed.into_iter().chain(alike).chain(all);
        let stop = stops.find(|it| run.plan.runs(*it, image));
        let stop = stop.with_context(|| {
            format!("the manager runs {image}, and the plan was made for {}", run.name(0))
        })?;
        let crds_suit = crds::suit(run.cluster, &run.plan.stops[stop].api).await?;

        if let Some(last) = state.installed.filter(|it| state.hop.is_none() && *it != stop) {
            // Somebody else has moved it, as a commit does that comes after its run has given up.
            state.installed = crds_suit.then_some(stop);
            state.hop = (!crds_suit && last.abs_diff(stop) == 1).then_some(last.min(stop));
            state.has_switched = state.hop.is_some();
        }
        let is_whole = crds_suit
            && manager.replicas() > 0
            && state.installed == Some(stop)
            && !state.has_switched;
        let (start, goal) = match (run.options.goal, state.hop) {
            (Goal::Upgrade(goal), Some(hop)) if goal > hop => (hop, goal),
            (Goal::Upgrade(_), Some(hop)) => (hop + 1, hop),
            (Goal::RollBack(goal), Some(hop)) if goal <= hop => (hop + 1, goal),
            (Goal::RollBack(_), Some(hop)) => (hop, hop + 1),
            (Goal::Upgrade(goal), None) => (stop, goal.max(stop)),
            (Goal::RollBack(goal), None) => (stop, goal.min(stop)),
        };
        if state.hop.is_none() {
            ensure!(
                crds_suit,
                "the CRDs are not those of Kueue {}, whose image the manager has",
                run.name(stop)
            );
            ensure!(
                state.releases.is_some() || stop == 0 || start == goal,
                "the manager runs {image}, and the plan was made for {}. No run of this plan has brought it there",
                run.name(0)
            );
        }
        let is_at_rest = state.hop.is_none() || is_whole && stop == start;
        run.state.replace(state);
        Ok(Self { stop, start, goal, manager, is_at_rest })
    }

    /// The hops that are left, each from one stop to the next.
    pub(crate) fn legs(&self) -> Vec<(usize, usize)> {
        match self.start <= self.goal {
            true => (self.start..self.goal).map(|it| (it, it + 1)).collect(),
            false => (self.goal..self.start).rev().map(|it| (it + 1, it)).collect(),
        }
    }
}
