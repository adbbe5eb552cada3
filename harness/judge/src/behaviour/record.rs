//! The behaviour of one history, as data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The name of a step that only says that the controllers have come to rest. It is not compared.
pub const AT_REST: &str = "at rest";

/// Something that users would notice. If several differ at once, the first is the likeliest cause
/// of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aspect {
    /// Whether the manager has crashed.
    Crash,
    /// Whether the API server refused a step.
    Refusal,
    /// Whether a job or a queue was created.
    Creation,
    /// The reasons with which a job's Workloads have finished.
    Ending,
    /// How often a job was evicted, and why.
    Eviction,
    /// Whether a job holds quota, and is admitted.
    Quota,
    /// Which of two waiting jobs got quota first.
    Order,
    /// The ClusterQueue in which a job holds quota.
    Queue,
    /// The flavors of which a job holds quota.
    Flavor,
    /// How much quota a job holds.
    Charge,
    /// The priority with which a job holds quota.
    Priority,
    /// How many of a job's pods run.
    Pods,
    /// Whether a job has ended or is deleted.
    Stage,
    /// What a job asks for, and how often a queue was edited. A refused edit shows here.
    Spec,
}

impl Aspect {
    /// What is so before anything has happened.
    pub(super) fn at_first(self) -> Fact {
        let words = match self {
            Self::Crash => "keeps running",
            Self::Refusal => "is accepted",
            Self::Creation => "is not created",
            Self::Ending => "has no finished Workload",
            Self::Eviction => "is not evicted",
            Self::Pods => "runs no pod",
            Self::Stage => "goes on",
            Self::Spec => "is not edited",
            _ => "holds no quota",
        };
        Fact::new(words, 0)
    }
}

/// What is so of one object in one aspect.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fact {
    pub(super) words: String,
    /// Of two facts in one aspect, the one with the higher number is better for the work.
    pub(super) progress: i64,
}

impl Fact {
    pub(super) fn new(words: impl Into<String>, progress: i64) -> Self {
        Self { words: words.into(), progress }
    }
}

/// A fact holds from its moment until the next one of its trace.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) step: usize,
    pub(super) ms: u64,
    pub(super) fact: Fact,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Step {
    /// With no name of a release in it.
    pub(super) name: String,
    pub(super) from_ms: u64,
    pub(super) until_ms: u64,
    /// Whether the controllers owed nothing, and had just written nothing, when it ended.
    pub(super) ends_at_rest: bool,
}

/// One time that a job got quota.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reservation {
    pub(super) step: usize,
    pub(super) ms: u64,
    pub(super) waited_from_ms: u64,
    /// How often quota had been freed in its tree of queues. Of two reservations with the same
    /// count, neither had to wait for the other.
    pub(super) round: u64,
}

/// What Kueue last sorts Workloads by. It chooses at random between two that have the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    /// Whether it orders the victims of a preemption, and not the Workloads that wait.
    pub(super) is_of_victims: bool,
    /// The queue, if fair sharing sorts by queue before it looks at the rest.
    pub(super) queue: String,
    pub(super) priority: i64,
    pub(super) second: String,
}

/// A job with all that it has made, or a queue object.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Item {
    pub(super) traces: BTreeMap<Aspect, Vec<Entry>>,
    pub(super) reservations: Vec<Reservation>,
    pub(super) sort_keys: BTreeSet<SortKey>,
    /// The tree of queues in which it last waited or held quota.
    pub(super) tree: Option<usize>,
}

/// What users would notice of one history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Behaviour {
    /// The first stands for the time before any step.
    pub(super) steps: Vec<Step>,
    /// By names that are the same in each run.
    pub(super) items: BTreeMap<String, Item>,
    pub(super) jobs: BTreeSet<String>,
    /// A fact that holds for longer is no passing state of a controller's work.
    pub(super) lasting_ms: u64,
    pub(super) script: Option<String>,
    /// Why the history has not come to its last step.
    pub(super) stopped: Option<String>,
}

impl Behaviour {
    /// How many steps the history has.
    pub fn steps(&self) -> usize {
        self.steps.len() - 1
    }
}

/// The first thing in which one job, or another object, fared differently in two histories.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// `Kind/name` or `Kind/namespace/name`, or words for what is no object.
    pub object: String,
    /// What differs.
    pub aspect: Aspect,
    /// The step before it, counted from 1.
    pub step: usize,
    /// The name of that step.
    pub after: String,
    /// What is so in the first history, and in the second.
    pub sides: [String; 2],
    /// The history, 0 or 1, in which work is stopped, evicted or refused that goes on in the other.
    pub stops_work_in: Option<usize>,
    /// How long after the step began.
    #[serde(skip)]
    pub(super) ms: u64,
}
