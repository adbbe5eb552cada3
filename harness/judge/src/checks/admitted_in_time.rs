//! Is what fits admitted?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, some_of},
    check::Check,
    history::Event,
    jobs::{Hold, JobKind, POD, is_suspended},
    object::Object,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    ledger::Ledger,
    moment::{Moment, Write, wants_to_run},
    placement,
    scheduler::{
        demand,
        turn::{self, Waiting},
    },
};

#[derive(Default)]
pub(super) struct AdmittedInTime {
    /// By reason, the ClusterQueues of which nothing was demanded for some Workload.
    unmodelled: BTreeMap<&'static str, BTreeSet<String>>,
}

impl Checker for AdmittedInTime {
    fn about(&self) -> About {
        About {
            check: Check::AdmittedInTime,
            holds_when: "Within the bound, a queued job gets a Workload, a Workload that fits gets quota, \
                and one with quota and no check to wait for is admitted.",
            what_to_do: "Admission has stalled. The finding quotes Kueue's reason, if it gave one. If it \
                gave none, look for `managed-fields` among the findings, and read the manager's \
                log.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if let Some(waiting) =
            write.new.filter(|it| write.is_to("Workload") && work::is_waiting(it))
        {
            self.note_if_unmodelled(now, waiting);
        }
        if write.reserves().is_some_and(|it| !self.note_if_unmodelled(now, it)) {
            out.exercise(Check::AdmittedInTime);
        }
    }

    fn on_event(&mut self, now: Moment, event: &Event, _: &mut Findings) {
        if matches!(event, Event::End) && now.manifest.unscripted {
            for workload in now.cluster.unfinished_workloads().filter(|it| work::is_waiting(it)) {
                self.note_if_unmodelled(now, workload);
            }
        }
    }

    fn conclude(&mut self, _: Moment, out: &mut Findings) {
        for (why, queues) in &self.unmodelled {
            out.remarks.push(format!(
                "Not judged: whether work is admitted in time, in order and on the right flavor in ClusterQueue {}, where {why}.",
                some_of(&Vec::from_iter(queues.iter().cloned()))
            ));
        }
    }

    fn owed_for(&self, now: Moment, object: &Value, duties: &mut Vec<Duty>) {
        let cause = if object.kind() == "Workload" {
            awaits_admission(now, object).then_some(Cause::ReservedNotAdmitted)
        } else {
            // Someone else is to make the Workload of such a job.
            let prebuilt = "kueue.x-k8s.io/prebuilt-workload-name";
            let is_prebuilt = object.label(prebuilt).or(object.annotation(prebuilt)).is_some();
            // Kueue makes none for pods that it never gated, or for a group that lacks some.
            let is_due = JobKind::of(object).is_none_or(|it| it.hold != Hold::Gate)
                || is_suspended(object) && (POD.is_kind_of(object) || object.is("Whole"));
            let has_none = now.cluster.parts(object.uid(), "Workload").next().is_none();
            (has_none && is_due && !is_prebuilt && now.is_queued(object) && wants_to_run(object))
                .then_some(Cause::WorkloadMissing)
        };
        duties.extend(cause.map(|it| Duty::new(object.id(), it)));
    }

    fn owed_by_quota(&self, now: Moment, ledger: &Ledger, queue: &Value, duties: &mut Vec<Duty>) {
        let waiting = Waiting::of(now, ledger, queue);
        // What needs room on nodes as well is left to `topology-holds`.
        for (alike, demand) in
            turn::candidates(now, queue).filter(|it| !it.1.is_on_nodes && it.1.fits(ledger))
        {
            for workload in
                alike.front().filter(|it| waiting.ledger_for(it).is_some_and(|it| demand.fits(it)))
            {
                let cause = Cause::FitsAndWaits {
                    queue: queue.id().to_string(),
                    said: work::why_waiting(workload).into(),
                };
                duties.push(alike.duty(workload, queue, cause));
            }
        }
    }
}

impl AdmittedInTime {
    /// Returns whether nothing can be demanded for this Workload.
    fn note_if_unmodelled(&mut self, now: Moment, workload: &Value) -> bool {
        let queue = now.cluster.queue_named_by(workload);
        let why = queue.and_then(|it| Some((demand::unmodelled(now, workload, it)?, it.name())));
        why.map(|(why, queue)| self.unmodelled.entry(why).or_default().insert(queue.into()))
            .is_some()
    }
}

fn awaits_admission(now: Moment, workload: &Value) -> bool {
    let is_due = work::holds_quota(workload) && !workload.is("Admitted") && !workload.is("Evicted");
    // Kueue places such a Workload in a second pass, once its nodes have come.
    let mut assigned = workload.list("status.admission.podSetAssignments").iter();
    let awaits_nodes = assigned.any(|it| it["delayedTopologyRequest"] == "Pending");
    is_due && !awaits_nodes && placement::unready_check(now.cluster, workload).is_none()
}
