//! A fleet's plan as data: the order of its hops, beside a folder with each cluster's own plan.

use std::path::{Path, PathBuf};

use queueproof_dump::load_document;
use queueproof_model::{BadInput, versioned};
use serde::{Deserialize, Serialize};

use super::order::{MANAGER, Move};
use crate::{cluster::is_name, saved::SavedPlan};

pub const FLEET_FILE: &str = "fleet.json";
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SavedFleet {
    format: u32,
    /// The names of their MultiKueueClusters.
    pub workers: Vec<String>,
    pub moves: Vec<Move>,
    /// Whether some worker's release keeps the manager from connecting to it today.
    pub lacks_a_connection: bool,
    /// The manager's, and then each worker's.
    #[serde(skip)]
    pub plans: Vec<SavedPlan>,
}

impl SavedFleet {
    pub(super) fn of(workers: Vec<String>) -> Self {
        Self {
            format: FORMAT,
            workers,
            moves: Vec::new(),
            lacks_a_connection: false,
            plans: Vec::new(),
        }
    }

    pub fn read(folder: &Path) -> Result<Self, BadInput> {
        let file = folder.join(FLEET_FILE);
        let bad = |cause: String| BadInput(format!("{}: {cause}", file.display()));
        let document = load_document(&file).map_err(|it| BadInput(it.to_string()))?;
        let mut fleet: Self = versioned::parse(document, FORMAT, |_| {}).map_err(bad)?;
        if let Some(name) = fleet.workers.iter().find(|it| !is_name(it)) {
            return Err(bad(format!("{name:?} is not the name of a MultiKueueCluster")));
        }
        let read = |place| SavedPlan::read(&folder.join(fleet.folder(place)));
        fleet.plans = (0..=fleet.workers.len()).map(read).collect::<Result<_, _>>()?;
        for (number, Move { cluster, stop, .. }) in (1..).zip(&fleet.moves) {
            let earlier = fleet.stop_after(number - 1, *cluster);
            if *stop != earlier + 1
                || fleet.plans.get(*cluster).is_none_or(|it| *stop > it.hops.len())
            {
                return Err(bad(format!("hop {number} is not the next in its cluster's plan")));
            }
        }
        Ok(fleet)
    }

    /// Where a cluster's own plan is, within the fleet's folder.
    pub fn folder(&self, cluster: usize) -> PathBuf {
        self.worker(cluster).map_or("manager".into(), |it| Path::new("workers").join(it))
    }

    pub fn worker(&self, cluster: usize) -> Option<&str> {
        (cluster != MANAGER).then(|| &*self.workers[cluster - 1])
    }

    pub fn title(&self, cluster: usize) -> String {
        self.worker(cluster).map_or("the manager".into(), |it| format!("worker {it}"))
    }

    /// The stop at which a cluster is once this many of the fleet's hops are taken.
    pub fn stop_after(&self, hops: usize, cluster: usize) -> usize {
        self.moves[..hops].iter().filter(|it| it.cluster == cluster).count()
    }

    /// Such as "worker east from 0.12.2 to 0.18.1".
    pub fn hop_title(&self, hop: Move, is_back: bool) -> String {
        let stops = &self.plans[hop.cluster].stops;
        let (from, to) = if is_back { (hop.stop, hop.stop - 1) } else { (hop.stop - 1, hop.stop) };
        format!("{} from {} to {}", self.title(hop.cluster), stops[from].name, stops[to].name)
    }
}
