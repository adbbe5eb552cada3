//! What a rehearsal tries before the upgrade and after it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "kebab-case")]
pub enum Trial {
    /// How much of a resource a ClusterQueue admits at once.
    Queue { object: String, resource: String, before: ProbeResult, after: ProbeResult },
    /// Who goes first: what becomes of a job that would have to preempt, or the order of priorities.
    Contest { object: String, what: String, before: String, after: String },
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
    /// What becomes of a job of any other kind.
    Job {
        object: String,
        /// The other jobs of the same shape and queue, for which it stands.
        alike: Vec<String>,
        /// Whether Kueue holds it by suspending it as a whole, and not by gating its pods.
        is_suspendable: bool,
        /// Whether the input leaves open that one of them runs when the real upgrade is made.
        may_be_running: bool,
        before: Attempt,
        after: Attempt,
    },
    /// What becomes of a Workload that runs or waits in the user's cluster.
    Backlog { object: String, workload: String, before: Standing, after: Standing },
    /// A generated history in a ClusterQueue, in which the two releases differ.
    History {
        object: String,
        steps: Vec<String>,
        before: String,
        after: String,
        /// Whether the later release stops, evicts or refuses work that goes on under the earlier one.
        stops_work: bool,
        /// Its report, in the run folder.
        file: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub state: State,
    /// Kueue's reason for an eviction.
    pub because: String,
    /// Its place in its ClusterQueue's line, from 1, among those that wait on both sides.
    pub place: Option<usize>,
    /// What a copy of it is charged, or why that gets no quota, when no other work is there.
    pub alone: Attempt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It has quota.
    Runs,
    Waits,
    /// It was evicted, finished or deleted.
    Stopped,
}

/// What an upgrade, or an edit of the queues, does to a Workload of the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Effect {
    #[strum(to_string = "would be evicted")]
    Evicted,
    #[strum(to_string = "would no longer fit its queue")]
    NoLongerFits,
    #[strum(to_string = "would be charged differently")]
    Recharged,
    #[strum(to_string = "would be admitted in another order")]
    Reordered,
    #[strum(to_string = "would be admitted at once")]
    Admitted,
}

/// Objects of a rehearsal's input that it neither seeded nor tried, for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub why: String,
    pub objects: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeResult {
    /// The largest probe that got quota.
    pub amount: Option<String>,
    /// The admission checks that it then waited for.
    pub checks: Vec<String>,
    /// What each flavor took, if there are several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub flavors: BTreeMap<String, String>,
    /// The queue's own quota, in all its flavors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nominal: Option<String>,
    /// Why a larger one, or any, got none.
    pub because: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub fate: JobOutcome,
    /// What its Workload asks of its queue, if it has one.
    pub charge: Option<String>,
    pub because: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobOutcome {
    /// Its first pod is made, and has no gate.
    Starts,
    /// It has quota, and waits for an admission check.
    AwaitsChecks,
    DoesNotFit,
    /// By the API server or a webhook.
    Refused,
    /// Its submission fails.
    Fails,
    /// Nothing says no, and no pod comes.
    Hangs,
}

impl Attempt {
    pub fn has_started(&self) -> bool {
        matches!(self.fate, JobOutcome::Starts | JobOutcome::AwaitsChecks)
    }
}

impl Trial {
    pub fn object(&self) -> &str {
        let (Self::Queue { object, .. }
        | Self::Contest { object, .. }
        | Self::Spark { object, .. }
        | Self::Job { object, .. }
        | Self::Backlog { object, .. }
        | Self::History { object, .. }) = self;
        object
    }

    pub fn effects(&self) -> Vec<Effect> {
        let Self::Backlog { before, after, .. } = self else { return Vec::new() };
        let charges = [before, after].map(|it| it.alone.charge.as_ref());
        let all = [
            (Effect::Evicted, before.state != State::Stopped && after.state == State::Stopped),
            (Effect::NoLongerFits, matches!(charges, [Some(_), None])),
            (Effect::Recharged, matches!(charges, [Some(old), Some(new)] if old != new)),
            (Effect::Reordered, before.place != after.place),
            (Effect::Admitted, (before.state, after.state) == (State::Waits, State::Runs)),
        ];
        all.into_iter().filter(|it| it.1).map(|it| it.0).collect()
    }

    /// Kueue stops a running job whose Workload is missing, or is not the one that it would make.
    pub fn restarts(&self) -> bool {
        matches!(self, Self::Spark { before, after, .. } | Self::Job { before, after, is_suspendable: true, .. }
            if before.fate == JobOutcome::Starts && after.charge.is_some() && before.charge != after.charge)
    }

    /// Before and after, in words.
    pub fn sides(&self) -> [String; 2] {
        match self {
            Self::Queue { resource, before, after, .. } => {
                [before, after].map(|it| it.in_words(resource))
            }
            Self::Contest { before, after, .. } | Self::History { before, after, .. } => {
                [before.clone(), after.clone()]
            }
            Self::Spark { before, after, .. } | Self::Job { before, after, .. } => {
                [before, after].map(ToString::to_string)
            }
            Self::Backlog { before, after, .. } => [before, after].map(ToString::to_string),
        }
    }
}

impl ProbeResult {
    pub fn add_reason(&mut self, reason: &str) {
        self.because.extend([if self.because.is_empty() { "" } else { ". " }, reason]);
    }

    fn in_words(&self, resource: &str) -> String {
        let most = match (&self.amount, self.checks.join(" and ").as_str()) {
            (None, _) => format!("no {resource}"),
            (Some(most), "") => format!("{most} {resource}"),
            (Some(most), checks) => format!("{most} {resource} after the admission check {checks}"),
        };
        let flavors =
            Vec::from_iter(self.flavors.iter().map(|(name, took)| format!("{name}: {took}")));
        if flavors.is_empty() { most } else { format!("{most} ({})", flavors.join(", ")) }
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.state, self.place) {
            (State::Runs, _) => f.write_str("runs"),
            (State::Waits, Some(place)) => write!(f, "waits in place {place}"),
            (State::Waits, None) => f.write_str("waits"),
            (State::Stopped, _) => write!(f, "is stopped ({})", self.because),
        }?;
        write!(f, "; alone it {}", self.alone)
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.fate {
            JobOutcome::Starts => "starts",
            JobOutcome::AwaitsChecks => "waits for an admission check",
            JobOutcome::DoesNotFit => "does not fit",
            JobOutcome::Refused => "is refused",
            JobOutcome::Fails => "fails",
            JobOutcome::Hangs => "never starts",
        })?;
        match &self.charge {
            Some(charge) => write!(f, ", charged {charge}")?,
            None if self.fate == JobOutcome::Starts => f.write_str(", outside quota")?,
            None => {}
        }
        if self.because.is_empty() { Ok(()) } else { write!(f, " ({})", self.because) }
    }
}
