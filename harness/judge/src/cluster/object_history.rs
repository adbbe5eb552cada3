//! What the history has shown of an object, and the object itself may no longer say.

use std::sync::Arc;

use queueproof_model::{
    object::Object,
    work::{self, REQUEUE_AT},
};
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
    /// When a job's number of pods last changed, or the spec of a Deployment or the like.
    pub(crate) resized_ms: Option<u64>,
    /// How many Workloads a job has had.
    pub(crate) workloads: usize,
    /// When a pod was first seen on a node.
    pub(crate) bound_ms: Option<u64>,
    /// When it was first seen.
    pub(crate) first_ms: u64,
    /// When the spec of a Workload, or the spec, labels or readiness of a Node, last changed.
    pub(crate) edited_ms: Option<u64>,
    /// Since when a Workload has waited, been held back or had quota, as it does now.
    pub(crate) standing_ms: u64,
    /// The same before its last write.
    pub(crate) earlier_standing_ms: u64,
    /// When a Workload's pods were last said to be ready.
    pub(crate) ready_ms: Option<u64>,
    /// When a pod was last seen to become ready.
    pub(crate) readied_ms: Option<u64>,
    /// Since when a Workload has been deactivated.
    pub(crate) inactive_ms: Option<u64>,
    /// How often a pod had been restarted when recording began.
    pub(crate) earlier_restarts: u64,
    /// The manager's ConfigMap when a pod last started. A manager reads it only then, so the old one
    /// goes on as before through a rolling upgrade.
    pub(super) started_with: Option<Arc<Value>>,
}

impl ObjectHistory {
    pub(super) fn follow_workload(&mut self, old: Option<&Value>, new: &Value, ms: u64) {
        let standing = |it: &Value| {
            let is_out = it.condition("Requeued").is_some_and(|it| it["status"] == "False");
            let is_checked =
                ["Retry", "Rejected"].iter().any(|state| work::check_in(it, state).is_some());
            [
                work::is_waiting(it),
                work::holds_quota(it),
                work::is_held(it),
                it.has(REQUEUE_AT),
                is_out,
                is_checked,
            ]
        };
        let is_edited = old.is_some_and(|old| work::is_edited(old, new));
        self.earlier_standing_ms = self.standing_ms;
        if is_edited || old.is_none_or(|old| standing(old) != standing(new)) {
            self.standing_ms = ms;
        }
        self.edited_ms = is_edited.then_some(ms).or(self.edited_ms);
        self.ready_ms = old.filter(|it| it.is("PodsReady")).map(|_| ms).or(self.ready_ms);
    }

    pub(super) fn follow_node(&mut self, old: &Value, new: &Value, ms: u64) {
        let differs = |path| old.at(path) != new.at(path);
        if ["spec", "metadata.labels", "status.allocatable"].into_iter().any(differs)
            || old.is("Ready") != new.is("Ready")
        {
            self.edited_ms = Some(ms);
        }
    }
}
