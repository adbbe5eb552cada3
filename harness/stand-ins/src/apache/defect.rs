//! Faults that can be switched on, to prove that the rules find them.

use serde::{Deserialize, Serialize};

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

impl std::fmt::Display for Defect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

serde_plain::derive_fromstr_from_deserialize!(Defect);
