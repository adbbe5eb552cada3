//! What a rehearsal tries before the upgrade and after it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "kebab-case")]
pub enum Trial {
    /// How much of a resource a ClusterQueue admits at once.
    Queue { object: String, resource: String, before: ProbeResult, after: ProbeResult },
    /// What becomes of a Spark application.
    Spark {
        object: String,
        /// What its pods ask for, unless Spark cannot read its sizes.
        asks: Option<String>,
        /// Whether the input leaves open that it runs when the real upgrade is made.
        #[serde(default)]
        may_be_running: bool,
        before: Attempt,
        after: Attempt,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeResult {
    /// The largest probe that got quota.
    pub amount: Option<String>,
    /// The admission checks that it then waited for.
    pub checks: Vec<String>,
    /// Why a larger one, or any, got none.
    pub because: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub fate: SparkOutcome,
    /// What its Workload asks of its queue, if it has one.
    pub charge: Option<String>,
    pub because: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SparkOutcome {
    /// Its driver's pod is made.
    Starts,
    /// It has quota, and waits for an admission check.
    AwaitsChecks,
    DoesNotFit,
    /// By the API server or a webhook.
    Refused,
    /// Its submission fails.
    Fails,
    /// Nothing says no, and no driver comes.
    Hangs,
}

impl Attempt {
    pub fn has_started(&self) -> bool {
        matches!(self.fate, SparkOutcome::Starts | SparkOutcome::AwaitsChecks)
    }
}

impl Trial {
    pub fn object(&self) -> &str {
        let (Self::Queue { object, .. } | Self::Spark { object, .. }) = self;
        object
    }

    /// Kueue stops a running job whose Workload is missing, or is not the one that it would make.
    pub fn restarts(&self) -> bool {
        matches!(self, Self::Spark { before, after, .. }
            if before.fate == SparkOutcome::Starts && after.charge.is_some() && before.charge != after.charge)
    }

    /// Before and after, in words.
    pub fn sides(&self) -> [String; 2] {
        match self {
            Self::Queue { resource, before, after, .. } => {
                [before, after].map(|it| it.in_words(resource))
            }
            Self::Spark { before, after, .. } => [before, after].map(ToString::to_string),
        }
    }
}

impl ProbeResult {
    fn in_words(&self, resource: &str) -> String {
        match (&self.amount, self.checks.join(" and ")) {
            (None, _) => format!("no {resource}"),
            (Some(amount), checks) if checks.is_empty() => format!("{amount} {resource}"),
            (Some(amount), checks) => {
                format!("{amount} {resource} after the admission check {checks}")
            }
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.fate {
            SparkOutcome::Starts => "starts",
            SparkOutcome::AwaitsChecks => "waits for an admission check",
            SparkOutcome::DoesNotFit => "does not fit",
            SparkOutcome::Refused => "is refused",
            SparkOutcome::Fails => "fails",
            SparkOutcome::Hangs => "never starts",
        })?;
        match &self.charge {
            Some(charge) => write!(f, ", charged {charge}")?,
            None if self.fate == SparkOutcome::Starts => f.write_str(", outside quota")?,
            None => {}
        }
        if self.because.is_empty() { Ok(()) } else { write!(f, " ({})", self.because) }
    }
}
