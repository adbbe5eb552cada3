//! What the history has shown of an object, and the object itself may no longer say.

use queueproof_model::{
    jobs::{JobKind, Stage},
    object::{PRIORITY_LABEL, QUEUE_LABEL},
};

use crate::view::{ConditionType::*, ConfigMap, Id, Job, Name, Node, Object, Pod, Workload};

/// One job, told by its UID from a later one of the same name. It stays valid when the job is gone.
#[derive(Clone)]
pub(crate) struct JobRef {
    pub(crate) id: Id,
    pub(crate) uid: Name,
    pub(crate) kind: &'static JobKind,
}

#[derive(Clone, Default)]
pub(super) struct Ownership {
    /// The job that the object is or belongs to. Of several above each other, it is the one that
    /// has the Workload.
    pub(super) job: Option<JobRef>,
    /// What made that job and has no share in its Workload, such as the Deployment of a pod.
    pub(super) parent: Option<JobRef>,
}

/// All times are by the recorder's clock.
#[derive(Clone, Default)]
pub(crate) struct ObjectHistory {
    /// The garbage collector removes references to an owner that has gone.
    pub(super) ownership: Ownership,
    /// When a job entered its state, or a pod its phase.
    pub(crate) state_ms: u64,
    /// The object's `deletionTimestamp`.
    pub(crate) deletion_ms: Option<u64>,
    /// When a job's number of pods last changed, or the spec of a Deployment or the like.
    pub(crate) resized_ms: Option<u64>,
    /// Whether a job's queue or priority class was ever changed while the job was suspended.
    pub(crate) was_relabelled_in_queue: bool,
    /// Until when a job that is still suspended last said that nothing of it runs.
    pub(crate) idle_ms: Option<u64>,
    /// When a Workload was last evicted.
    pub(crate) evicted_ms: Option<u64>,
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
    /// What `standing_ms` was before the last write.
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
    pub(super) started_with: Option<ConfigMap>,
    /// When it was deleted, if it has been.
    pub(super) gone_ms: Option<u64>,
}

impl ObjectHistory {
    /// `old` is the same object before this write, if it was there.
    pub(super) fn follow(&mut self, old: Option<&Object>, new: &Object, ms: u64) {
        if old.is_none() {
            (self.first_ms, self.state_ms) = (ms, ms);
        }
        if new.is_terminating() {
            // The timestamp is the end of the grace period, and a later delete may shorten that.
            let due = ms.saturating_add(new.grace_seconds().unwrap_or(0).saturating_mul(1000));
            self.deletion_ms = Some(self.deletion_ms.map_or(due, |earlier| earlier.min(due)));
        }
        if let Some(old) = old.and_then(Object::as_job).filter(|it| it.is_suspended()) {
            self.was_relabelled_in_queue |=
                [QUEUE_LABEL, PRIORITY_LABEL].iter().any(|it| old.label(it) != new.label(it));
        }
        match (old, new) {
            (_, Object::Workload(new)) => self.follow_workload(old.and_then(Object::as_a), new, ms),
            (_, Object::Pod(new)) => self.follow_pod(old.and_then(Object::as_a), new, ms),
            (Some(Object::Job(old)), Object::Job(new)) => self.follow_job(old, new, ms),
            (Some(Object::Node(old)), Object::Node(new)) => self.follow_node(old, new, ms),
            _ => {}
        }
    }

    fn follow_workload(&mut self, old: Option<&Workload>, new: &Workload, ms: u64) {
        let standing = |it: &Workload| {
            let is_out =
                [it.requeue_at().is_some(), it.is_out_of_queue(), it.is_refused_by_a_check()];
            (it.is_waiting(), it.holds_quota(), it.is_held(), is_out)
        };
        let is_edited = old.is_some_and(|old| new.is_edit_of(old));
        self.earlier_standing_ms = self.standing_ms;
        if is_edited || old.is_none_or(|old| standing(old) != standing(new)) {
            self.standing_ms = ms;
        }
        self.edited_ms = is_edited.then_some(ms).or(self.edited_ms);
        self.ready_ms = old.filter(|it| it.is(PodsReady)).map(|_| ms).or(self.ready_ms);
        if new.is(Evicted) && !old.is_some_and(|it| it.is(Evicted)) {
            self.evicted_ms = Some(ms);
        }
        self.inactive_ms = (!new.is_active()).then(|| self.inactive_ms.unwrap_or(ms));
    }

    fn follow_pod(&mut self, old: Option<&Pod>, new: &Pod, ms: u64) {
        if old.is_some_and(|it| it.status.phase != new.status.phase) {
            self.state_ms = ms;
        }
        if new.spec.node_name.is_some() {
            self.bound_ms.get_or_insert(ms);
        }
        if new.is(Ready) && old.is_some_and(|it| !it.is(Ready)) {
            self.readied_ms = Some(ms);
        }
    }

    fn follow_job(&mut self, old: &Job, new: &Job, ms: u64) {
        if old.state() != new.state() {
            self.state_ms = ms;
        }
        let was_idle = (old.stage() == Stage::Stopping).then_some(ms);
        self.idle_ms = was_idle.or(self.idle_ms).filter(|_| new.is_suspended());
        let is_resized = match new.row().has_workload() {
            true => !new.row().is_spark && old.status.pod_count != new.status.pod_count,
            false => old.tree()["spec"] != new.tree()["spec"],
        };
        self.resized_ms = is_resized.then_some(ms).or(self.resized_ms);
    }

    fn follow_node(&mut self, old: &Node, new: &Node, ms: u64) {
        let is_same = old.spec == new.spec
            && old.has_labels_of(new)
            && old.status.allocatable == new.status.allocatable
            && old.is(Ready) == new.is(Ready);
        self.edited_ms = (!is_same).then_some(ms).or(self.edited_ms);
    }
}
