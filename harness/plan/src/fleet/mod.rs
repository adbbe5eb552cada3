//! The plan for a MultiKueue manager and its workers: one plan for each, and the order of their hops.

mod members;
mod order;
mod saved;
mod text;

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
pub use members::{Member, members};
use order::{GateOff, Order};
pub use order::{MANAGER, Move};
use queueproof_host::private;
use queueproof_model::BadInput;
pub use saved::{FLEET_FILE, SavedFleet};

use crate::{
    cluster::ClusterDescription,
    files::write_folder,
    plan::Plan,
    route::Route,
    skew::{Obstacle, Side},
};

pub struct FleetPlan {
    /// The manager's, and then each worker's.
    pub plans: Vec<Plan>,
    saved: SavedFleet,
    gates: BTreeSet<GateOff>,
    /// The workers that do not work with the manager today, by their places.
    broken: Vec<(usize, Obstacle)>,
    assumptions: Vec<String>,
}

impl FleetPlan {
    /// The manager comes first. Each cluster has its own route to the same release.
    pub async fn new(clusters: Vec<(&Member, &ClusterDescription, Route)>) -> Result<Self> {
        let workers = Vec::from_iter(clusters.iter().filter_map(|it| it.0.worker.clone()));
        let assumptions = Vec::from_iter(clusters.iter().filter_map(|it| it.0.assumption.clone()));
        let mut saved = SavedFleet::of(workers);
        let (mut first, mut descriptions) = (Vec::new(), Vec::new());
        for (place, (_, cluster, mut route)) in clusters.into_iter().enumerate() {
            route.is_in_fleet = true;
            first.push(Plan::new(cluster, route).await.with_context(|| saved.title(place))?);
            descriptions.push(cluster);
        }
        let routes = Vec::from_iter(first.iter().map(sides));
        let today = |worker: usize| Obstacle::between(routes[MANAGER][0], routes[worker][0]);
        let broken = Vec::from_iter((1..routes.len()).filter_map(|it| Some((it, today(it)?))));
        let Order { moves, gates, again } = Order::find(&routes).map_err(|stuck| {
            let title = saved.title(stuck);
            BadInput(format!("in no order of hops can {title} reach that release while the manager works with each worker"))
        })?;

        let mut plans = Vec::new();
        for (place, (mut plan, cluster)) in first.into_iter().zip(descriptions).enumerate() {
            let own = Vec::from_iter(gates.iter().filter(|it| it.cluster == place));
            if !own.is_empty() {
                let mut route = plan.route;
                if again.contains(&place) {
                    route.repeat_last_stop();
                }
                own.iter().for_each(|it| route.hops[it.stop - 1].gates_off.push(it.gate));
                plan = Plan::new(cluster, route).await.with_context(|| saved.title(place))?;
            }
            saved.plans.push(plan.saved()?);
            plans.push(plan);
        }
        saved.moves = moves;
        saved.lacks_a_connection = broken.iter().any(|it| it.1 == Obstacle::NoConnection);
        Ok(Self { plans, saved, gates, broken, assumptions })
    }

    pub fn saved(&self) -> &SavedFleet {
        &self.saved
    }

    pub fn needs_a_decision(&self) -> bool {
        !self.broken.is_empty() || self.moving().any(|it| it.1.needs_a_decision())
    }

    /// The clusters that have a hop to take, by their places.
    fn moving(&self) -> impl Iterator<Item = (usize, &Plan)> {
        self.plans
            .iter()
            .enumerate()
            .filter(|it| self.saved.moves.iter().any(|own| own.cluster == it.0))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        for (place, plan) in self.plans.iter().enumerate() {
            let own = folder.join(self.saved.folder(place));
            private::create_folder(&own)?;
            plan.write(&own)?;
        }
        let data = serde_json::to_string_pretty(&self.saved)? + "\n";
        write_folder(
            folder,
            vec![("plan.md".into(), self.as_markdown()), (FLEET_FILE.into(), data)],
        )
    }
}

/// A cluster that is on the last release already has only one stop.
fn sides(plan: &Plan) -> Vec<Side<'_>> {
    let stops = plan.route.stops().zip(&plan.settings);
    let mut all =
        Vec::from_iter(stops.map(|(stop, it)| Side { release: &stop.release, settings: Some(it) }));
    all.dedup_by_key(|it| &it.release.version);
    all
}
