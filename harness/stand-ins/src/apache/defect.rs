//! Faults that can be switched on, to prove that the rules find them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

/// A way in which the stand-in for the Apache operator breaks its contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Defect {
    /// Deletes the Workload before the driver, as the operator did before SPARK-59771.
    ReleasesFirst,
    /// Waits for the driver, and not for the executors.
    IgnoresExecutors,
    /// Keeps the Workload, and so its admission, for the next attempt.
    ReusesAdmission,
    /// Gives up a clean-up at the first delete that is forbidden.
    StopsAtForbidden,
    /// Goes on as if a failed delete of the Workload had worked.
    NeverRetriesRelease,
    /// Waits for pods with no deadline.
    WaitsForEver,
    /// Does nothing about a cluster in `SchedulingFailure`.
    KeepsFailedCluster,
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Defect {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}
