//! Does a deactivated job stay out of its queue?

use std::collections::BTreeMap;

use queueproof_model::jobs::{Hold, POD_GROUP};

use super::checker::*;
use crate::{
    state::cluster::JobRef,
    view::{ConditionType::*, Name, Object, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Found, Topic::WorkloadWritten, Topic::Forgotten],
    holds_when: "A job whose Workload is deactivated gets no quota under another Workload, until \
        that one is activated or the owner is edited. Within the bound, a Workload that Kueue \
        marks for deactivation is deactivated.",
    what_to_do: "A job that was stopped on purpose runs again. Scale it down or delete it. To \
        resume a job, set `spec.active` on its Workload, and do not delete the Workload.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct DeactivationHolds {
    /// By the UIDs of the job and its owner, since when it has been deactivated.
    deactivated: BTreeMap<(Name, Name), u64>,
}

impl Checker for DeactivationHolds {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Found(Object::Workload(found)) if !found.is_active() => {
                self.remember(now, found)
            }
            Change::WorkloadWritten(write) if now.has_real_scheduler() => {
                self.judge(now, write, out)
            }
            // A group's own UID comes back with its pods, so it is its owner that must have gone.
            Change::Forgotten(uid) => self.deactivated.retain(|(_, owner), _| owner != uid),
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        if let Scope::Workload(workload) = scope
            && let Some(reason) = workload.reason(DeactivationTarget)
            && workload.is_active()
            && !workload.is(Finished)
            && now.has_real_scheduler()
        {
            duties.push(Duty::new(
                &workload.id,
                Cause::DeactivationPending { reason: reason.into() },
            ));
        }
    }
}

impl DeactivationHolds {
    fn remember(&mut self, now: Context, workload: &Workload) {
        if let Some((key, _)) = owner(now, workload) {
            self.deactivated.entry(key).or_insert(now.ms);
        }
    }

    fn judge(&mut self, now: Context, write: Write<Workload>, out: &mut Findings) {
        let Some(workload) = write.new else { return };
        if !workload.is_active() {
            if write.old.is_none_or(|it| it.is_active()) {
                out.exercise(Check::DeactivationHolds);
            }
            return self.remember(now, workload);
        }
        let Some((key, owner)) =
            (!self.deactivated.is_empty()).then(|| owner(now, workload)).flatten()
        else {
            return;
        };
        let Some(ms) = self.deactivated.get(&key) else { return };
        let edited_ms = now.cluster.job(owner).and_then(|it| now.cluster.resized_ms(it));
        // When Kueue brings a Workload's pod sets into line with its job, nobody has meant to resume it.
        let pods = |it: &Workload| {
            Vec::from_iter(
                it.spec.pod_sets.iter().map(|set| (set.count, set.template.spec.clone())),
            )
        };
        let is_activated =
            write.old.is_some_and(|it| !it.is_active() && pods(it) == pods(workload));
        // An edit may be what takes a server's Workload away. Kueue itself resizes a suspended Job.
        if is_activated || !owner.kind.has_workload() && edited_ms > Some(*ms) {
            self.deactivated.remove(&key);
        } else if write.reserves().is_some() {
            out.violation(write.id, Cause::DeactivationLost { job: owner.id.to_string() });
        }
    }
}

/// A pod group lasts only as long as its pods do, unless a StatefulSet or the like makes them again.
fn owner<'a>(now: Context<'a>, workload: &Workload) -> Option<((Name, Name), &'a JobRef)> {
    let job = now.cluster.job_ref(workload).filter(|it| !it.kind.makes_own_workloads())?;
    let owner = match *job.kind == POD_GROUP {
        true => now
            .cluster
            .parent_ref(workload)
            .filter(|it| it.kind.hold == Hold::Children(POD_GROUP.title))?,
        false => job,
    };
    Some(((job.uid.clone(), owner.uid.clone()), owner))
}
