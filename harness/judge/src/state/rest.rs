//! Since when nothing has happened that gives the manager something to do.

use queueproof_model::{history::Event, installation::is_manager_by, manifest::Bounds};

use super::change::Write;
use crate::view::{ConditionType::*, Lease, Meta, Name, Object, Workload};

#[derive(Clone, Default)]
pub(crate) struct Rest {
    /// When the manager was last given something to do.
    pub(crate) stirred_ms: u64,
    /// For how long it has not got to run since, for want of a CPU.
    lost_ms: u64,
    /// By when the manager that leads has looked at every object.
    pub(crate) informed_ms: u64,
    /// Its name in the lease, which is new with each start.
    pub(crate) holder: Name,
    /// Whether a controller owed something, and still had time for it, when a lease was last written.
    pub(crate) is_owing: bool,
}

impl Rest {
    /// The time from which the cluster counts as at rest, unless something happens first.
    pub(crate) fn begins_ms(&self, bounds: Bounds) -> u64 {
        let caught_up_ms = self.stirred_ms.saturating_add(self.lost_ms).max(self.informed_ms);
        caught_up_ms.saturating_add(bounds.stale_ms)
    }

    pub(crate) fn stir(&mut self, ms: u64) {
        (self.stirred_ms, self.lost_ms) = (ms, 0);
    }

    pub(crate) fn follow(&mut self, write: Write<Object>, ms: u64, bounds: Bounds) {
        if stirs(write) {
            self.stir(ms);
        }
        let Some(Write { old, new: Some(lease), .. }) = write.of::<Lease>() else { return };
        let holder = &lease.spec.holder_identity;
        if !holder.is_empty() && *holder != self.holder {
            // A manager that has to wait for the lease puts each object off for the lease's duration.
            let seconds = old.and(lease.spec.lease_duration_seconds).unwrap_or(0);
            self.informed_ms = ms.saturating_add(seconds.saturating_mul(1000).min(bounds.act_ms));
            self.holder = holder.clone();
        }
    }

    /// A manager that could not work has yet to catch up, unless it had nothing left to do.
    pub(crate) fn follow_event(&mut self, event: &Event, ms: u64, bounds: Bounds) {
        let lost_ms = match event {
            Event::ApiServerDown(_) | Event::Lapse(_) => return self.stir(ms),
            Event::Stall(for_ms) => *for_ms,
            Event::CpuWait(wait) if wait.is_starvation() => wait.over_ms,
            _ => return,
        };
        if ms.saturating_sub(lost_ms) < self.begins_ms(bounds) {
            self.lost_ms = self.lost_ms.saturating_add(lost_ms).min(ms - self.stirred_ms);
        }
    }
}

/// Whether a write can give a manager a reason to decide something. The manager's own pods and lease
/// give none, and neither do the counts in a queue's status or a reworded message.
pub(crate) fn stirs(write: Write<Object>) -> bool {
    match (write.last(), write.old.zip(write.new)) {
        (Some(Object::Lease(_) | Object::ConfigMap(_) | Object::Crd(_)), _) => false,
        (Some(Object::Pod(pod)), _) => !is_manager_by(|key| pod.label(key)),
        _ if write.is_to("Event") => false,
        (_, Some((old, new))) if is_edited(old, new) => true,
        (_, Some((Object::Workload(old), Object::Workload(new)))) => has_moved(old, new),
        (_, Some((Object::AdmissionCheck(old), Object::AdmissionCheck(new)))) => {
            old.is(Active) != new.is(Active)
        }
        (_, Some((Object::Node(old), Object::Node(new)))) => {
            old.spec != new.spec
                || old.is(Ready) != new.is(Ready)
                || old.status.allocatable != new.status.allocatable
        }
        (Some(Object::Queue(_) | Object::Flavor(_) | Object::Topology(_)), Some(_)) => {
            write.edits_spec()
        }
        _ => true,
    }
}

fn is_edited(old: &Meta, new: &Meta) -> bool {
    old.generation() != new.generation()
        || old.is_terminating() != new.is_terminating()
        || !old.has_labels_of(new)
        || !old.has_annotations_of(new)
}

fn has_moved(old: &Workload, new: &Workload) -> bool {
    let conditions =
        [QuotaReserved, Admitted, Evicted, Finished, PodsReady, Requeued, DeactivationTarget];
    conditions.into_iter().any(|it| old.is(it) != new.is(it))
        || new.is_edit_of(old)
        || old.requeue_at() != new.requeue_at()
        || old.status.admission != new.status.admission
        || old.status.admission_checks != new.status.admission_checks
        || old.status.reclaimable_pods != new.status.reclaimable_pods
        || old.status.unhealthy_nodes.is_some() != new.status.unhealthy_nodes.is_some()
}
