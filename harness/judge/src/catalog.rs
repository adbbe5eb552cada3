//! The checks that run on every history.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

/// A group of checks that answers one question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Family {
    /// Are the queues and the running work kept?
    Preservation,
    /// Is the right work admitted?
    Admission,
    /// Is quota given back at the right time?
    Release,
}

/// One thing that must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// Every object is still there, can be read and is not terminating.
    ObjectsKept,
    /// Every field means the same after the declared conversions.
    MeaningKept,
    /// An active ClusterQueue or LocalQueue stays active.
    QueuesStayActive,
    /// No Workload is replaced or loses its quota, and no running pod is stopped.
    WorkUndisturbed,
    /// The CRDs and the bytes in etcd are at versions that the release can read.
    StoredVersions,
    /// `managedFields` entries are at versions that the release can convert.
    ManagedFields,
    /// One healthy manager leads, of the release that should.
    ManagerLeads,
    /// The manager's settings and the releases' own values are as they were, and no release is downgraded.
    SettingsKept,
    /// No step of the runbook fails.
    RunbookCompletes,
    /// What must be refused is refused, for the right reason, and changes nothing.
    RefusalsHold,
    /// No pod of a queued job is made before its admission.
    AdmittedBeforePods,
    /// No Workload is admitted before its admission checks are ready.
    ChecksBeforeAdmission,
    /// Each new or larger reservation fits the limits up the Cohort tree.
    WithinQuota,
    /// Quota is given in the queue that a Workload names, on a flavor that suits its pods.
    RightQueue,
    /// Pods select the nodes that their job and their flavors say, and a topology has room for them.
    RightNodes,
    /// A job that the scenario says must wait gets no quota.
    HeldBack,
    /// Running pods ask for no more than their Workload is charged.
    ChargeCoversPods,
    /// What fits is admitted in time.
    AdmittedInTime,
    /// An admitted job, or one that the scenario says must start, starts in time.
    StartedInTime,
    /// A queue's status agrees with its Workloads.
    StatusIsTrue,
    /// A job that has ended, is gone or cannot start gives its quota back in time.
    QuotaReturned,
    /// A Spark job's pods ask for, and its Workload is charged, what the arithmetic says.
    SparkArithmetic,
    /// What a scenario claims for a rule about admission comes true.
    AdmissionRules,
    /// Quota is not freed while its pods run or terminate.
    ReleasedAfterPods,
    /// What a scenario claims for a rule about release comes true.
    ReleaseRules,
    /// In a rehearsal, each queue admits what it did, and each Spark application still starts.
    BehaviourKept,
    /// Each Service of Kueue's webhooks has a ready endpoint.
    WebhooksReachable,
    /// At the end of a rehearsal, a new job is taken, admitted, run and released.
    NewJobRuns,
}

impl Check {
    /// Every check, in the order of reports.
    pub const ALL: &[Self] = &[
        Self::ObjectsKept,
        Self::MeaningKept,
        Self::QueuesStayActive,
        Self::WorkUndisturbed,
        Self::StoredVersions,
        Self::ManagedFields,
        Self::ManagerLeads,
        Self::WebhooksReachable,
        Self::SettingsKept,
        Self::RunbookCompletes,
        Self::RefusalsHold,
        Self::AdmittedBeforePods,
        Self::ChecksBeforeAdmission,
        Self::WithinQuota,
        Self::RightQueue,
        Self::RightNodes,
        Self::HeldBack,
        Self::ChargeCoversPods,
        Self::AdmittedInTime,
        Self::StartedInTime,
        Self::StatusIsTrue,
        Self::SparkArithmetic,
        Self::AdmissionRules,
        Self::BehaviourKept,
        Self::NewJobRuns,
        Self::QuotaReturned,
        Self::ReleasedAfterPods,
        Self::ReleaseRules,
    ];

    /// The family that the check belongs to.
    pub fn family(self) -> Family {
        match self {
            Self::ObjectsKept
            | Self::MeaningKept
            | Self::QueuesStayActive
            | Self::WorkUndisturbed
            | Self::StoredVersions
            | Self::ManagedFields
            | Self::ManagerLeads
            | Self::WebhooksReachable
            | Self::SettingsKept
            | Self::RunbookCompletes
            | Self::RefusalsHold => Family::Preservation,
            Self::AdmittedBeforePods
            | Self::ChecksBeforeAdmission
            | Self::WithinQuota
            | Self::RightQueue
            | Self::RightNodes
            | Self::HeldBack
            | Self::ChargeCoversPods
            | Self::AdmittedInTime
            | Self::StartedInTime
            | Self::StatusIsTrue
            | Self::SparkArithmetic
            | Self::AdmissionRules
            | Self::BehaviourKept
            | Self::NewJobRuns => Family::Admission,
            Self::QuotaReturned | Self::ReleasedAfterPods | Self::ReleaseRules => Family::Release,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Family {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}
