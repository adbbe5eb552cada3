//! The objects of the input that are neither seeded nor tried, and why.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use queueproof_model::trial;

/// From what may hide the most harm to what hides none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    NoRow,
    NoOperator,
    /// With the operator's name in the release table.
    NotInStore(String),
    BorrowedCluster,
    Apache,
    NoTarget,
    NoEtcd,
    /// With the words of the refusal.
    CopyRefused(String),
    NotInSample,
    TooMany,
    TooLarge,
    ClaimsDevices,
    PrebuiltWorkload,
    NoSpec,
    OwnerMissing,
    Alike,
    Part,
    AtRest,
    BeingDeleted,
    NotQueued,
    Overridden,
    EmptyNamespace,
    BuiltIn,
    Unrelated,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRow => "it names a queue, and queueproof does not know its kind",
            Self::NoOperator => "the release table has no operator for its kind",
            Self::NotInStore(release) => {
                return write!(f, "its operator, {release}, is not in the store");
            }
            Self::CopyRefused(why) => return write!(f, "its copy was refused: {why}"),
            Self::BorrowedCluster => "its operator is not installed in an existing cluster",
            Self::Apache => "a rehearsal does not run the Apache operator",
            Self::NoTarget => "jobs are tried only with --to or --apply",
            Self::TooMany => "the input has more shapes of job than a rehearsal tries",
            Self::TooLarge => "it is a larger group of pods than a rehearsal makes",
            Self::ClaimsDevices => "it claims devices, which the rehearsal's cluster lacks",
            Self::PrebuiltWorkload => "another controller is to make its Workload",
            Self::NoSpec => "the input does not hold its spec; give its manifest too",
            Self::OwnerMissing => "it is part of a job that the input does not hold",
            Self::NoEtcd => "a Workload's age and quota cannot be restored in an existing cluster",
            Self::NotInSample => "the backlog is larger than the sample that a rehearsal takes",
            Self::Alike => "another job of the same shape and queue stands for it",
            Self::Part => "it is part of another job of the input",
            Self::AtRest => "it has finished, or is deactivated or on hold",
            Self::BeingDeleted => "it is being deleted",
            Self::NotQueued => "nothing shows that Kueue queues it by itself",
            Self::Overridden => "another configuration of the manager takes its place",
            Self::EmptyNamespace => "no queue, and no job that is tried, is in that namespace",
            Self::BuiltIn => "every cluster has it",
            Self::Unrelated => "it names no queue, and a rehearsal has no use for its kind",
        })
    }
}

#[derive(Default)]
pub(super) struct LeftOut(pub(super) BTreeMap<Reason, BTreeSet<String>>);

impl LeftOut {
    pub(super) fn add(&mut self, reason: Reason, object: impl ToString) {
        self.0.entry(reason).or_default().insert(object.to_string());
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = trial::LeftOut> {
        self.0.iter().map(|(reason, objects)| trial::LeftOut {
            why: reason.to_string(),
            objects: objects.iter().cloned().collect(),
        })
    }
}
