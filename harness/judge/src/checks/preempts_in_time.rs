//! Is a Workload admitted that may preempt its way in?

use std::collections::BTreeSet;

use queueproof_model::{
    cause::{Cause, some_of},
    check::Check,
    object::Object,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    ledger::Ledger,
    moment::{Moment, Write},
    scheduler::{
        demand::{Demand, Size},
        entitlement::Preemptor,
        policies,
        turn::{self, Waiting},
    },
};

#[derive(Default)]
pub(super) struct PreemptsInTime {
    /// The ClusterQueues that may preempt, and in which work has waited for a place in a topology.
    on_nodes: BTreeSet<String>,
}

impl Checker for PreemptsInTime {
    fn about(&self) -> About {
        About {
            check: Check::PreemptsInTime,
            holds_when: "Within the bound, a Workload that would fit if it preempted what its policies \
                allow has begun to: within its queue, to reclaim its nominal quota, while it \
                borrows, or for its fair share. The time starts over while victims are \
                stopping.",
            what_to_do: "A team does not get the quota that it was promised. The finding quotes Kueue's \
                reason. Unless the upgrade changed the policies, this is a fault of Kueue's.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let is_preempted =
            write.became(|it| write.is_to("Workload") && policies::preemptor_uid(it).is_some());
        if is_preempted.is_some() && now.has_real_scheduler() {
            out.exercise(Check::PreemptsInTime);
        }
        let refused = write.became(|it| {
            write.is_to("Workload")
                && work::is_waiting(it)
                && it.condition("QuotaReserved").is_some()
        });
        if let Some((workload, queue)) =
            refused.and_then(|it| Some((it, now.cluster.queue_named_by(it)?)))
            && policies::may_preempt(queue)
            && Demand::of(now, workload, queue, Size::Least).is_some_and(|it| it.is_on_nodes)
        {
            self.on_nodes.insert(queue.name().into());
        }
    }

    fn conclude(&mut self, _: Moment, out: &mut Findings) {
        if !self.on_nodes.is_empty() {
            out.remarks.push(format!(
                "Not judged: whether a preemption was needed, or owed from another queue, in ClusterQueue {}, where work is placed in a topology.",
                some_of(&Vec::from_iter(self.on_nodes.iter().cloned()))
            ));
        }
    }

    fn owed_by_quota(&self, now: Moment, ledger: &Ledger, queue: &Value, duties: &mut Vec<Duty>) {
        let waiting = Waiting::of(now, ledger, queue);
        if !now.has_real_scheduler() || !policies::may_preempt(queue) || waiting.is_evicting() {
            return;
        }
        for (alike, demand) in turn::candidates(now, queue) {
            let is_due = !demand.fits(ledger) && !alike.oldest.has("spec.preemptionGates");
            let Some(assignments) =
                demand.undisputed().filter(|_| is_due).and_then(|it| it.assignments())
            else {
                continue;
            };
            let right = |workload, ledger: &Ledger| {
                let preemptor = Preemptor { now, workload, queue, is_known: &|_| true };
                let lacking = assignments.iter().filter(|it| !ledger.has_room(queue.name(), it));
                lacking.into_iter().find_map(|it| preemptor.right_to(it, ledger))
            };
            // A younger one has no right that an older one lacks.
            for workload in alike.front().take_while(|it| right(it, ledger).is_some()) {
                if let Some(right) = waiting.ledger_for(workload).and_then(|it| right(workload, it))
                {
                    let said = work::why_waiting(workload).into();
                    let cause =
                        Cause::PreemptionOwed { queue: queue.id().to_string(), right, said };
                    duties.push(alike.duty(workload, queue, cause));
                }
            }
        }
    }
}
