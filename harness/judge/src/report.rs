//! What the judge says of one scenario.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{Check, Family, Snapshots, timeline::Timeline, trial::Trial};

/// The answer, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

/// How much a finding weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Fails the subject.
    Violation,
    /// A violation that the release table declares as known.
    Deviation,
    /// Worth knowing, and no fault.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One thing that a check found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The family of `check`.
    pub family: Family,
    /// The check that found it.
    pub check: Check,
    /// How much it weighs.
    pub severity: Severity,
    /// `Kind/name` or `Kind/namespace/name`.
    pub object: String,
    /// What is wrong, and why.
    pub message: String,
    /// The path of the field that differs, as v1beta2 names it, if the finding is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// What that field held. Null is unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    /// What it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    /// Milliseconds since recording began.
    pub ms: u64,
    /// The etcd revision at which it showed.
    pub revision: i64,
    /// The step of the scenario in which it showed.
    pub step: String,
    /// The id of the known deviation that it matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviation: Option<String>,
    /// What the release table says of that deviation, with its upstream reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_as: Option<String>,
    /// Whether the scenario exists to show it, or the user has declared it.
    pub expected: bool,
    /// Whether it follows from the report's root cause.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub consequence: bool,
    /// For a finding about release, the writes that prove it, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Milestone>,
}

/// Why an upgrade did not come to a working Kueue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RootCause {
    /// In a sentence.
    pub summary: String,
    /// The last lines of the log of a manager that crashes.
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

/// One write among those that prove a finding.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Milestone {
    /// Its etcd revision.
    pub revision: i64,
    /// Milliseconds since recording began.
    pub ms: u64,
    /// What happened.
    pub text: String,
}

impl Finding {
    pub(crate) fn matches(&self, check: Check, object: &str, message: &str) -> bool {
        self.check == check
            && WildMatch::new(object).matches(&self.object)
            && WildMatch::new(message).matches(&self.message)
    }
}

/// A violation that a scenario exists to show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    check: Check,
    object: String,
    message: String,
}

impl Expectation {
    /// `object` and `message` are patterns in which `*` stands for any text.
    pub fn new(check: Check, object: &str, message: &str) -> Self {
        Self { check, object: object.into(), message: message.into() }
    }

    pub(crate) fn is_met_by(&self, finding: &Finding) -> bool {
        finding.severity == Severity::Violation
            && finding.matches(self.check, &self.object, &self.message)
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} saying {:?}", self.check, self.object, self.message)
    }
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
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self {
            strict: self.strict || other.strict,
            deny: [&self.deny[..], &other.deny].concat(),
            require: [&self.require[..], &other.require].concat(),
        }
    }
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
    /// What the last release does differently from the first, whether or not the run met it.
    pub release_changes: Vec<String>,
    /// Why the history does not settle the question.
    pub doubts: Vec<String>,
    /// Expected violations that did not show.
    pub unmet: Vec<Expectation>,
    /// Violations, then deviations, then notes.
    pub findings: Vec<Finding>,
    /// The changes from each checkpoint to the next that are as they should be.
    pub conversions: Vec<Conversion>,
    /// What a rehearsal tried before and after the upgrade.
    #[doc(hidden)]
    pub trials: Vec<Trial>,
    /// What a page draws.
    #[doc(hidden)]
    #[serde(skip)]
    pub timeline: Timeline,
    /// Every check, exercised or not.
    pub checks: Vec<Coverage>,
    /// The length of the history.
    pub seconds: f64,
    /// Text for review.
    #[serde(skip)]
    pub snapshots: Snapshots,
}
