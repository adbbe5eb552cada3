//! The names of the checks, which run folders and reports hold.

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

macro_rules! checks {
    ($($family:ident: $($name:ident),+;)+) => {
        /// One thing that must hold. `queueproof explain` describes each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Check { $($($name,)+)+ }

        impl Check {
            /// Every check, in the order of reports.
            pub const ALL: &[Self] = &[$($(Self::$name,)+)+];

            /// The family that the check belongs to.
            pub fn family(self) -> Family {
                match self { $($(Self::$name)|+ => Family::$family,)+ }
            }
        }
    };
}

checks! {
    Preservation: ObjectsKept, MeaningKept, QueuesStayActive, WorkUndisturbed, StoredVersions,
        ManagedFields, ManagerLeads, WebhooksReachable, SettingsKept, RunbookCompletes,
        RefusalsHold;
    Admission: AdmittedBeforePods, ChecksBeforeAdmission, WithinQuota, RightQueue, RightNodes,
        HeldBack, ChargeCoversPods, AdmittedInTime, StartedInTime, StatusIsTrue, SparkArithmetic,
        AdmissionRules, BehaviourKept, NewJobRuns, AdmittedInOrder, PreemptionIsJust, PreemptsInTime,
        MakesProgress, RightFlavor, TopologyHolds, ChecksTakeEffect, TimersFire, DeactivationHolds;
    Release: QuotaReturned, ReleasedAfterPods, ReleaseRules;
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
