//! What the history has shown of an object, and the object itself may no longer say.

use std::sync::Arc;

use serde_json::Value;

use super::ownership::Ownership;

#[derive(Clone, Default)]
pub(crate) struct ObjectHistory {
    /// The garbage collector removes references to an owner that has gone.
    pub(super) ownership: Ownership,
    /// When a job entered its state, by the recorder's clock.
    pub(crate) state_ms: u64,
    /// The object's `deletionTimestamp`, by the recorder's clock.
    pub(crate) deletion_ms: Option<u64>,
    /// When a Job's parallelism last changed, or the spec of a Deployment or the like.
    pub(crate) resized_ms: Option<u64>,
    /// Since when a Workload has been deactivated.
    pub(crate) inactive_ms: Option<u64>,
    /// How often a pod had been restarted when recording began.
    pub(crate) earlier_restarts: u64,
    /// The manager's ConfigMap when a pod last started. A manager reads it only then, so the old one
    /// goes on as before through a rolling upgrade.
    pub(super) started_with: Option<Arc<Value>>,
}
