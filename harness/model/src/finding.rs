//! What a check has found.

use serde::Serialize;
use serde_json::Value;

use crate::cause::{Cause, Check, Family, print_as_serialized};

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

print_as_serialized!(Severity);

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
    /// The job that the object belongs to or stands for, as its user knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The worker of a MultiKueue fleet in whose own history it was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// What is wrong, as data.
    pub cause: Cause,
    /// For something that a controller owed, how long it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdue_after_ms: Option<u64>,
    /// The same in words, which may change in any release.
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

/// One write among those that prove a finding.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Milestone {
    /// Its etcd revision.
    pub revision: i64,
    /// Milliseconds since recording began.
    pub ms: u64,
    /// What happened.
    pub text: String,
}

impl Finding {
    /// A note, with no place in a history yet.
    pub fn new(check: Check, object: String, cause: Cause) -> Self {
        let difference = cause.difference();
        Self {
            family: check.family(),
            check,
            severity: Severity::Note,
            object,
            job: None,
            worker: None,
            overdue_after_ms: None,
            message: String::new(),
            field: difference.map(|it| it.0.into()),
            before: difference.map(|it| it.1.clone()),
            after: difference.map(|it| it.2.clone()),
            ms: 0,
            revision: 0,
            step: String::new(),
            deviation: None,
            known_as: None,
            expected: false,
            consequence: false,
            events: Vec::new(),
            cause,
        }
    }

    /// Its object, after the name of its job and before that of its worker.
    pub fn subject(&self) -> String {
        let named = self.job.as_ref().map(|job| format!("{job} ({})", self.object));
        let place = self.worker.as_ref().map(|worker| format!(" on {worker}"));
        named.unwrap_or(self.object.clone()) + &place.unwrap_or_default()
    }

    /// Its cause in words.
    pub fn describe(&self) -> String {
        let late = self.overdue_after_ms.map(|ms| format!("after {} s, ", ms as f64 / 1000.0));
        format!("{}{}", late.unwrap_or_default(), self.cause)
    }
}
