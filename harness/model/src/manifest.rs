//! The files of a run folder that say what ran, and what it demands.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    check::{Check, Family},
    finding::Finding,
    intended::Intended,
    pattern::Expectation,
    release::Subject,
};

/// The version of everything in a run folder.
pub const FORMAT: u32 = 2;
pub const INDEX: &str = "index.json";
pub const MANIFEST: &str = "scenario.json";
pub const HISTORY: &str = "history.jsonl";
/// In place of a provider, for a cluster that was only watched.
pub const WATCHED: &str = "watched";

/// Lists a run's scenarios before they start, so that one which left nothing is missed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Index {
    pub format: u32,
    pub scenarios: Vec<String>,
}

/// What a scenario ran on, and what it demands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub scenario: String,
    pub provider: String,
    /// Whether the history comes from watches of the API, which do not show the stored bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub through_api: bool,
    pub subjects: Vec<Subject>,
    pub tools: BTreeMap<String, String>,
    pub remarks: Vec<String>,
    pub bounds: Bounds,
    pub policy: Policy,
    /// Checks that the scenario exists for.
    pub requires: Vec<Check>,
    /// Checks that were added after the run, which therefore did not wait for their deadlines.
    #[serde(default = "checks_of_the_scheduler")]
    pub unawaited: Vec<Check>,
    pub expects: Vec<Expectation>,
    /// What may follow from the expected violations. Without any of those it excuses nothing.
    #[serde(default)]
    pub allows: Vec<Expectation>,
    /// Whether people, or their script, may do things that the history does not declare.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unscripted: bool,
    /// Whether a generator took the steps. They go on after the last checkpoint, and ask whether
    /// Kueue behaves as known.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// The changes that the user has declared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intended: Vec<Intended>,
}

fn checks_of_the_scheduler() -> Vec<Check> {
    Check::ALL.iter().copied().filter(|it| it.is_of_the_scheduler()).collect()
}

impl Manifest {
    pub fn is_watched(&self) -> bool {
        self.provider == WATCHED
    }
}

/// How long a controller may take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    /// To do what it owes: admit, start, release, report.
    pub act_ms: u64,
    /// To notice a change. Until then it may act on what was true before.
    pub stale_ms: u64,
}

impl Bounds {
    /// Time spent waiting for a CPU is added to a bound, up to this many times its length.
    pub const MOST_STRETCH: u32 = 3;
}

impl Default for Bounds {
    fn default() -> Self {
        // After a rolling upgrade, Kueue's new leader may take a whole lease of 15 s to read the
        // Cohorts, and admits nothing from their quota until then.
        Self { act_ms: 30_000, stale_ms: 5_000 }
    }
}

/// How strictly to judge.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Policy {
    /// Fail on every known deviation.
    pub strict: bool,
    /// Fail on these known deviations.
    pub deny: Vec<String>,
    /// Be inconclusive if nothing exercised one of these families.
    pub require: Vec<Family>,
}

impl Policy {
    /// Whether a finding is a known deviation that counts as a violation.
    pub fn denies(&self, finding: &Finding) -> bool {
        finding.deviation.as_ref().is_some_and(|id| self.strict || self.deny.contains(id))
    }

    pub fn and(&self, other: &Self) -> Self {
        Self {
            strict: self.strict || other.strict,
            deny: [&self.deny[..], &other.deny].concat(),
            require: [&self.require[..], &other.require].concat(),
        }
    }
}
