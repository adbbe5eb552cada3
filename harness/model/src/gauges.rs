//! What the manager's metrics say of one queue.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::object::ObjectId;

/// The gauge of the Workloads that wait in a ClusterQueue.
pub const PENDING: &str = "kueue_pending_workloads";

/// All the gauges that one manager has for a ClusterQueue, a LocalQueue or a Cohort. They hold until
/// others are recorded for the same queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauges {
    pub object: ObjectId,
    pub pod: ObjectId,
    pub series: Vec<Series>,
    /// How many Workloads the visibility API lists for a ClusterQueue, if it has been asked since the
    /// series last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed: Option<u64>,
}

/// One line of the manager's metrics. It prints without its value, as a selector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    /// Without those that are empty, or that name the queue or the manager's role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// As it was written, since JSON has no number for `+Inf` or `NaN`.
    pub value: String,
}

impl Series {
    pub fn number(&self) -> f64 {
        self.value.parse().unwrap_or(f64::NAN)
    }

    /// Whether a query for an earlier series finds this one. A release may add labels.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.name == earlier.name
            && earlier.labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = Vec::from_iter(self.labels.iter().map(|(key, it)| format!("{key}={it:?}")));
        match labels.is_empty() {
            true => f.write_str(&self.name),
            false => write!(f, "{}{{{}}}", self.name, labels.join(",")),
        }
    }
}
