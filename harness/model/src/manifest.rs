//! The files of a run folder that say what ran, and what it demands.

use std::collections::{BTreeMap, BTreeSet};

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
pub const WORKERS: &str = "workers";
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
    #[serde(flatten)]
    pub known_checks: KnownChecks,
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
    /// The SHA-256 of a rehearsal's script, by which `compare` tells the runs of two scripts apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// If the history shared its cluster, its namespace. Its other names begin with that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// If the cluster is a MultiKueue manager, the names of its workers. Each has a folder like this
    /// one under [`WORKERS`], whose history has the same clock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<String>,
}

/// The checks that queueproof had when it made a run. The run has not waited for the deadlines of
/// any other check, so those may still be open when the history ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredChecks")]
pub struct KnownChecks {
    known_checks: BTreeSet<String>,
}

#[derive(Deserialize)]
struct StoredChecks {
    known_checks: Option<BTreeSet<String>>,
    /// Older folders name the checks that they did not know. The oldest have neither field.
    unawaited: Option<BTreeSet<String>>,
}

/// The checks that every run folder knows. A new check belongs in neither of these two lists.
const FIRST_CHECKS: &str = "objects-kept meaning-kept queues-stay-active work-undisturbed \
    stored-versions managed-fields manager-leads webhooks-reachable settings-kept runbook-completes \
    refusals-hold admitted-before-pods checks-before-admission within-quota right-queue right-nodes \
    held-back charge-covers-pods admitted-in-time started-in-time status-is-true spark-arithmetic \
    admission-rules behaviour-kept new-job-runs quota-returned released-after-pods release-rules";
/// The checks that were added together with the field `unawaited`.
const SCHEDULER_CHECKS: &str = "admitted-in-order preemption-is-just preempts-in-time makes-progress \
    right-flavor topology-holds checks-take-effect timers-fire deactivation-holds";

impl From<StoredChecks> for KnownChecks {
    fn from(StoredChecks { known_checks, unawaited }: StoredChecks) -> Self {
        let names = |text: &str| BTreeSet::from_iter(text.split(' ').map(String::from));
        let (first, later) = (names(FIRST_CHECKS), names(SCHEDULER_CHECKS));
        let implied = &(&first | &later) - &unawaited.unwrap_or(later);
        Self { known_checks: known_checks.unwrap_or(implied) }
    }
}

impl Default for KnownChecks {
    fn default() -> Self {
        Self { known_checks: Check::ALL.iter().map(Check::to_string).collect() }
    }
}

impl KnownChecks {
    pub fn contains(&self, check: Check) -> bool {
        self.known_checks.contains(&check.to_string())
    }
}

impl Manifest {
    /// The manifest of one of its workers. What the scenario demands is demanded of the fleet as a whole.
    pub fn of_worker(&self, name: &str) -> Self {
        let Self { format, provider, bounds, policy, unscripted, generated, intended, .. } =
            self.clone();
        let scenario = format!("{}, worker {name}", self.scenario);
        Self {
            format,
            scenario,
            provider,
            bounds,
            policy,
            unscripted,
            generated,
            intended,
            ..Self::default()
        }
    }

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

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case::oldest(json!({}), 28)]
    #[case::with_unawaited(json!({"unawaited": []}), 37)]
    #[case::from_a_later_release(json!({"known_checks": ["held-back", "not-invented-yet"]}), 1)]
    #[case::new(json!(Manifest::default()), Check::ALL.len())]
    fn a_folder_knows_only_the_checks_of_its_time(#[case] fields: Value, #[case] count: usize) {
        let mut stored = json!(Manifest::default());
        stored["known_checks"] = Value::Null;
        json_patch::merge(&mut stored, &fields);
        let known = serde_json::from_value::<Manifest>(stored).unwrap().known_checks;
        assert_eq!(Check::ALL.iter().filter(|it| known.contains(**it)).count(), count);
    }
}
