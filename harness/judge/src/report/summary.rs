//! What the judge says of one scenario.

use std::fmt;

use queueproof_model::{
    check::{Check, Family},
    finding::Finding,
    pattern::Expectation,
    trial::{LeftOut, Trial},
};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{snapshot::Snapshots, timeline::Timeline};
use crate::behaviour::Behaviour;

/// The answer, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Checked, and holds.
    Pass,
    /// Not checked, or not to the end.
    Inconclusive,
    /// A violation was found.
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why an upgrade did not come to a working Kueue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RootCause {
    /// In a sentence.
    pub summary: String,
    /// From the log of a manager that crashes: the first lines of its panic, or else the last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

/// A change that the move between API versions explains.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Conversion {
    /// `Kind/name` or `Kind/namespace/name`.
    pub object: String,
    /// The field's path, or `old -> new` if it moves.
    pub field: String,
    /// What it held. Null is unset.
    pub before: Value,
    /// What it holds.
    pub after: Value,
    /// The same in words.
    pub message: String,
}

/// How often a check had its chance.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The family of `check`.
    pub family: Family,
    /// The check.
    pub check: Check,
    /// The number of objects or events that it judged.
    pub exercised: u64,
    /// Whether the cluster has what the check is about, so that it matters if nothing exercised it.
    #[serde(skip)]
    pub relevant: bool,
}

/// The result of one scenario.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The scenario's name.
    pub scenario: String,
    /// Decides the exit code. It differs from `verdict` when the scenario expects a failure.
    pub outcome: Verdict,
    /// What the history says of the subject.
    pub verdict: Verdict,
    /// What to read first, if a user's upgrade did not happen or its manager does not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_cause: Option<RootCause>,
    /// Where its cluster came from: `embedded`, `kind` or `existing`.
    pub provider: String,
    /// What really ran, in words.
    pub subjects: Vec<String>,
    /// Whether a stand-in ran.
    pub stand_ins: bool,
    /// The programs that stand-ins replaced, about which the result says nothing.
    pub stood_in_for: Vec<String>,
    /// The rules of which a case ran to its end.
    pub rules: Vec<String>,
    /// What else a reader must know about the set-up.
    pub remarks: Vec<String>,
    /// What the scenario did to the cluster or to the runbook on purpose, in order.
    pub faults: Vec<String>,
    /// What the plan of a rehearsal says that the upgrade does to this cluster.
    pub release_changes: Vec<String>,
    /// Why the history does not settle the question.
    pub doubts: Vec<String>,
    /// Expected violations that did not show.
    #[serde(serialize_with = "with_words")]
    pub unmet: Vec<Expectation>,
    /// Violations, then deviations, then notes.
    pub findings: Vec<Finding>,
    /// The changes from each checkpoint to the next that are as they should be.
    pub conversions: Vec<Conversion>,
    /// What a rehearsal tried before and after the upgrade.
    pub trials: Vec<Trial>,
    /// What a rehearsal's input holds, and it neither seeded nor tried. The weightiest comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// What a page draws.
    #[serde(skip)]
    pub timeline: Timeline,
    /// Every check, exercised or not.
    pub checks: Vec<Coverage>,
    /// The length of the history.
    pub seconds: f64,
    /// Text for review.
    #[serde(skip)]
    pub snapshots: Snapshots,
    /// What users would notice, if the judge was asked to note that.
    #[serde(skip)]
    pub behaviour: Option<Behaviour>,
}

fn with_words<S: Serializer>(unmet: &[Expectation], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(unmet.iter().map(|Expectation { object, cause }| {
        json!({"check": cause.check(), "object": object, "cause": cause, "message": cause.to_string()})
    }))
}
