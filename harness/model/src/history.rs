//! One line of `history.jsonl`.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    check::Check,
    claim::Claim,
    gauges::Gauges,
    health::Health,
    object::ObjectId,
    trial::{LeftOut, Trial},
};

/// An event with its place in the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Counts from 0, so that a lost line shows.
    pub seq: u64,
    /// Milliseconds since recording began. Only deadlines use it.
    pub ms: u64,
    /// The etcd revision of a write; for any other event, that of the last write before it.
    pub rev: i64,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// An object was written, and this is how etcd holds it.
    Put(Arc<Value>),
    Delete(ObjectId),
    /// An object was there when recording began, and how it came to be so is not known.
    Found(Arc<Value>),
    /// A watch of the API may have missed writes that matter, or shown them out of order.
    Lapse(Lapse),
    /// A phase or another step of the scenario began.
    Step(String),
    /// The API server refused that step, for this reason.
    Refused(String),
    Intent(Intent),
    Checkpoint(Checkpoint),
    /// What a rehearsal found when it tried the same thing before and after the upgrade.
    Trial(Trial),
    LeftOut(LeftOut),
    /// A rehearsal has tried a new job, in a queue of its own.
    NewJob {
        object: ObjectId,
        /// Where it got stuck, if it did.
        failure: Option<String>,
    },
    /// Whether Kueue could be called, at a moment at which it should be.
    Health(Health),
    /// A manager does not stay up.
    Crash {
        pod: ObjectId,
        /// The last lines, masked.
        log: String,
    },
    Failure(Failure),
    /// The gauges of one queue have changed. The [`Event::Scrape`] that read them follows.
    Gauges(Gauges),
    Scrape(Scrape),
    /// Something that a reader of the report must know.
    Remark(String),
    /// A question of the run that was left open, so that the run cannot pass.
    Doubt(String),
    /// What a rehearsal's plan says that the upgrade does to the user's cluster.
    Planned(String),
    /// Objects of this kind may not be read, so the history holds none.
    Unwatched(String),
    /// The scenario did this to the cluster or to the runbook, on purpose.
    Fault(String),
    /// The scenario has stopped the API server, or it is back. No controller is late in between.
    ApiServerDown(bool),
    /// The link from a MultiKueue manager to this worker is made, cut or mended.
    Link {
        worker: String,
        is_cut: bool,
    },
    /// A step of the runbook failed, and the scenario went on.
    Setback {
        /// The object that the API server refused, if that is how it failed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        object: Option<ObjectId>,
        error: String,
    },
    /// More than the status changed under this etcd key. Recorded only during an attempt.
    Touch(String),
    /// The recorder, etcd or the API server did not get to run for this many milliseconds.
    Stall(u64),
    CpuWait(CpuWait),
    /// Writes may be missing from here on.
    Gap(String),
    /// The scenario stopped before its end.
    Aborted(String),
    End,
}

/// The errors that one controller of the leader has logged about one object, in the last second or so.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub object: ObjectId,
    pub controller: String,
    /// The last of them, masked.
    pub error: String,
    pub times: u64,
}

/// The leader was asked for its metrics, and its log is being read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scrape {
    pub pod: ObjectId,
    pub took_ms: u64,
    /// Why it gave no metrics, if it gave none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// By controller, for how long it has been at work on one object, if that is a second or more.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub busy_ms: BTreeMap<String, u64>,
}

/// How the cluster's programs fared in the `over_ms` up to this record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuWait {
    pub over_ms: u64,
    /// The part of that time for which their work stood still for want of a CPU.
    pub lost_ms: u64,
    /// For how long their threads, all added up, were ready and had no CPU, and for how long they ran.
    pub waited_ms: u64,
    pub ran_ms: u64,
}

impl CpuWait {
    /// A busy cluster's programs wait for each other too, but not many times as long as they run.
    pub fn is_starvation(&self) -> bool {
        self.lost_ms > self.over_ms / 3 * 2 && self.waited_ms > self.ran_ms.saturating_mul(5)
    }
}

/// The revisions from `since` up to this record's, of which the history is not to be trusted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lapse {
    pub since: i64,
    pub why: String,
}

/// Something that the scenario does, or demands, on purpose.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Intent {
    /// By the next checkpoint, no object of the kind has the field.
    Drops { kind: String, field: String },
    /// The object goes, with all that it owns.
    Deletes(ObjectId),
    /// The object is deleted and will be made again, so a story that stops may leave it missing.
    Replaces(ObjectId),
    /// By the next checkpoint, the manager may leave this resource out of quota.
    Excludes(String),
    /// From now, the job has the bound in which to be admitted and run a pod.
    MustStart(ObjectId),
    /// From now, the job must get no quota.
    MustWait(ObjectId),
    /// The job is made to fail, or is evicted or suspended, so its pods and Workload may be stopped.
    Stops(ObjectId),
    /// The job has a queue label, and its operator has been set to ignore that.
    Bypasses(ObjectId),
    /// The job is only tried, and is then cleared away with no regard to order.
    Tries(ObjectId),
    /// The user's own cluster has this job, which Kueue queues under this framework.
    Uses { job: ObjectId, framework: String },
    /// The next write of this Workload copies it from the user's cluster, so no controller decided on it.
    Restores(ObjectId),
    /// What a rehearsal tries is an edit of the queues, and no upgrade. Only a loss is then a fault.
    EditsQueues,
    /// The object is made by the scenario.
    Adds(ObjectId),
    /// By the next checkpoint, a Helm release's values may differ at and below this dotted path.
    Sets { release: String, path: String },
    /// By the next checkpoint, queue objects may get the labels of a Kustomization of Flux.
    PutsInGit,
    /// A rehearsal has no old job of its own, and the user's cluster is taken to have some.
    PresumesOldWork,
    /// The manager is restarted only to see what the next one does. That outage is no upgrade's doing.
    RestartsManager,
    /// The hop is given up, and with it all that was declared for it.
    RollsBack,
    /// Something begins that must be refused, and must change nothing.
    Attempts,
    /// The attempt is over. No `refusal` means that it went through.
    Attempted { refusal: Option<String>, wanted: String },
    /// A case of a rule begins. A claim that fails is a violation of `check`.
    Rule { name: String, check: Check },
    /// The case that has begun demands this.
    Claims(Claim),
    /// The case is over, and its claims with it.
    RuleEnds,
}

/// A moment at which the cluster should be whole, on one release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub name: String,
    /// The release that the scenario asked for.
    pub release: String,
    /// Every Kueue object as the API server returned it.
    pub objects: Vec<Arc<Value>>,
    /// The error for each kind that could not be listed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unreadable: BTreeMap<String, String>,
    /// The Helm releases of the platform and of Kueue, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub helm: BTreeMap<String, HelmRelease>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HelmRelease {
    /// The app version of each revision, oldest first.
    pub versions: Vec<String>,
    /// Its own values, without its chart's defaults.
    pub values: Value,
}
