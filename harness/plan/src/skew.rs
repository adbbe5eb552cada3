//! Which releases of a MultiKueue manager and of a worker work together, and what must drain
//! before one of them changes. Upstream states no such rule.

use std::collections::BTreeSet;

use queueproof_model::{
    jobs::{self, BATCH_JOB},
    object::{MULTIKUEUE_CONTROLLER, Object},
    release::{Release, Trait},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::ManagerSettings;

/// What `--accept` takes to move one of a fleet's clusters by itself.
pub const ALONE: &str = "alone";
const ORPHANS: &str = "FinishOrphanedWorkloads";
const ANNOTATIONS: &str = "WorkloadIdentifierAnnotations";
const MANAGED_BY: &str = "MultiKueueBatchJobWithManagedBy";

/// The Kueue of one cluster.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub release: &'a Release,
    /// Without these, it has its default gates.
    pub settings: Option<&'a ManagerSettings>,
}

impl<'a> Side<'a> {
    pub fn by_default(release: &'a Release) -> Self {
        Self { release, settings: None }
    }

    fn is_on(self, gate: &str) -> bool {
        self.settings.unwrap_or(&ManagerSettings::default()).is_on(gate, self.release)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Manager,
    Worker,
}

/// Why a manager and a worker do not work together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    NoConnection,
    Orphans,
    SecondWorkload,
}

impl Obstacle {
    pub fn between(manager: Side, worker: Side) -> Option<Self> {
        // A release's controllers use the version that its configuration has.
        if !worker.release.api.reads("Workload", &manager.release.api.config) {
            Some(Self::NoConnection)
        } else if manager.release.has(Trait::CopiesJobUid) && worker.is_on(ORPHANS) {
            Some(Self::Orphans)
        } else {
            (manager.is_on(ANNOTATIONS) && !worker.is_on(ANNOTATIONS))
                .then_some(Self::SecondWorkload)
        }
    }

    pub fn harm(self) -> &'static str {
        match self {
            Self::NoConnection => "the worker does not serve the API version that the manager uses",
            Self::Orphans => {
                "the worker takes the manager's Workloads for orphans, and finishes them unrun"
            }
            Self::SecondWorkload => {
                "the worker makes a second Workload for each job, and charges for both"
            }
        }
    }

    /// The gate that mends it when it is off, and on which side.
    pub fn gate(self) -> Option<(Role, &'static str)> {
        match self {
            Self::NoConnection => None,
            Self::Orphans => Some((Role::Worker, ORPHANS)),
            Self::SecondWorkload => Some((Role::Manager, ANNOTATIONS)),
        }
    }
}

/// The dispatched work that must have ended before a hop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Drain {
    /// Whether the work that holds quota must end.
    pub running: bool,
    /// Whether batch Jobs must end, even those that wait. Their `spec.managedBy` cannot be changed.
    pub batch_jobs: bool,
}

impl Drain {
    pub fn for_manager(old: Side, new: Side) -> Option<Self> {
        let [was_unnamed, is_unnamed] = [old, new].map(|it| it.release.has(Trait::NamesNoWorker));
        let drain = Self {
            // A manager that starts has no connection yet.
            running: was_unnamed != is_unnamed || new.release.has(Trait::RetriesOnReconnect),
            batch_jobs: old.is_on(MANAGED_BY) != new.is_on(MANAGED_BY),
        };
        (drain != Self::default()).then_some(drain)
    }

    /// A change to a worker's CRDs ends the manager's watches.
    pub fn for_worker(manager: &Release) -> Option<Self> {
        manager.has(Trait::RetriesOnReconnect).then_some(Self { running: true, batch_jobs: false })
    }

    /// Whether one of a manager's Workloads is in the way. `checks` are those of [`dispatching`].
    pub fn waits_for(self, workload: &Value, checks: &BTreeSet<&str>) -> bool {
        let mut own = workload.list("status.admissionChecks").iter();
        let is_batch = || jobs::owners(workload).into_iter().any(|it| BATCH_JOB.is_kind_of(it));
        own.any(|it| checks.contains(it.text("name")))
            && !workload.is("Finished")
            && (self.running && workload.is("QuotaReserved") || self.batch_jobs && is_batch())
    }

    pub fn what(self) -> &'static str {
        match (self.running, self.batch_jobs) {
            (true, true) => "all dispatched work that has quota or is a batch Job",
            (true, false) => "all dispatched work that has quota",
            (false, _) => "every dispatched batch Job, running or waiting,",
        }
    }

    pub fn harm(self) -> &'static str {
        match self.batch_jobs {
            true => {
                "The manager would reject the batch Jobs that were submitted before, while they run on."
            }
            false => {
                "The manager may take a worker for lost as it connects to it again, and start its jobs anew."
            }
        }
    }

    pub fn advice(self) -> &'static str {
        match (self.running, self.batch_jobs) {
            (true, true) => {
                "Submit no more batch Jobs, and let them end. Then set stopPolicy: Hold on the ClusterQueues, and let the rest end."
            }
            (true, false) => "Set stopPolicy: Hold on the ClusterQueues, and let that work end.",
            (false, _) => "Submit no more batch Jobs, and let them end.",
        }
    }
}

/// The names of those of these AdmissionChecks that send work to workers.
pub fn dispatching<'a>(checks: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    let own =
        checks.into_iter().filter(|it| it.text("spec.controllerName") == MULTIKUEUE_CONTROLLER);
    own.map(Object::name).collect()
}

/// The releases with which one side works, in words. `all` are in order, and have their default gates.
pub(crate) fn partners(own: Side, role: Role, all: &[Release]) -> String {
    let works = |other: &Release| match role {
        Role::Manager => Obstacle::between(own, Side::by_default(other)).is_none(),
        Role::Worker => Obstacle::between(Side::by_default(other), own).is_none(),
    };
    spans(all, works)
}

/// The releases of which something holds, as ranges in words.
pub(crate) fn spans(all: &[Release], holds: impl Fn(&Release) -> bool) -> String {
    let runs = all.chunk_by(|left, right| holds(left) == holds(right)).filter(|it| holds(&it[0]));
    let spans = runs.map(|it| match it {
        [first, .., last] => format!("{} to {}", first.version, last.version),
        _ => it[0].version.to_string(),
    });
    Vec::from_iter(spans).join(", or ")
}
