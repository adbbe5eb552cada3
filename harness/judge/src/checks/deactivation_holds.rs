//! Does a deactivated job stay out of its queue?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Cause,
    check::Check,
    jobs::{Hold, JobRef, POD_GROUP},
    object::Object,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    moment::{Moment, Write},
};

#[derive(Default)]
pub(super) struct DeactivationHolds {
    /// By the UIDs of the job and its owner, since when it has been deactivated.
    deactivated: BTreeMap<(String, String), u64>,
}

impl Checker for DeactivationHolds {
    fn about(&self) -> About {
        About {
            check: Check::DeactivationHolds,
            holds_when: "A job whose Workload is deactivated gets no quota under another Workload, \
                until that one is activated or the owner is edited. Within the bound, a \
                Workload that Kueue marks for deactivation is deactivated.",
            what_to_do: "A job that was stopped on purpose runs again. Scale it down or delete it. To \
                resume a job, set `spec.active` on its Workload, and do not delete the \
                Workload.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: false,
        }
    }

    fn on_found(&mut self, now: Moment, found: &Value) {
        if found.kind() == "Workload"
            && !work::is_active(found)
            && let Some((key, _)) = owner(now, found)
        {
            self.deactivated.entry(key).or_insert(now.ms);
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let Some(workload) =
            write.new.filter(|_| write.is_to("Workload") && now.has_real_scheduler())
        else {
            return;
        };
        if !work::is_active(workload) {
            write
                .became(|it| !work::is_active(it))
                .into_iter()
                .for_each(|_| out.exercise(Check::DeactivationHolds));
            return self.on_found(now, workload);
        }
        let Some((key, owner)) =
            (!self.deactivated.is_empty()).then(|| owner(now, workload)).flatten()
        else {
            return;
        };
        let Some(ms) = self.deactivated.get(&key) else { return };
        let edited_ms =
            now.cluster.job(owner).and_then(|it| now.cluster.history_of(it)?.resized_ms);
        // When Kueue brings a Workload's pod sets into line with its job, nobody has meant to resume it.
        let pods = |it: &Value| {
            Vec::from_iter(
                it.list("spec.podSets")
                    .iter()
                    .map(|set| (set["count"].clone(), set.at("template.spec").clone())),
            )
        };
        let is_activated =
            write.old.is_some_and(|it| !work::is_active(it) && pods(it) == pods(workload));
        // An edit may be what takes a server's Workload away. Kueue itself resizes a suspended Job.
        if is_activated || !owner.kind.has_workload() && edited_ms > Some(*ms) {
            self.deactivated.remove(&key);
        } else if write.reserves().is_some() {
            out.violation(write.id, Cause::DeactivationLost { job: owner.id.to_string() });
        }
    }

    fn owed_for(&self, now: Moment, workload: &Value, duties: &mut Vec<Duty>) {
        let is_due =
            workload.kind() == "Workload" && work::is_active(workload) && !workload.is("Finished");
        if let Some(reason) = work::reason(workload, "DeactivationTarget")
            .filter(|_| is_due && now.has_real_scheduler())
        {
            duties.push(Duty::new(
                workload.id(),
                Cause::DeactivationPending { reason: reason.into() },
            ));
        }
    }
}

/// A pod group lasts only as long as its pods do, unless a StatefulSet or the like makes them again.
fn owner<'a>(now: Moment<'a>, workload: &Value) -> Option<((String, String), &'a JobRef)> {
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
