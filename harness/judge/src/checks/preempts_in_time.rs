//! Is a Workload admitted that may preempt its way in?

use std::collections::BTreeSet;

use queueproof_model::cause::some_of;

use super::checker::*;
use crate::{
    scheduler::{
        demand::{Demand, Size},
        entitlement::Claimant,
        waiting::Waiting,
    },
    state::quota::Ledger,
    view::{ConditionType::*, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten, Topic::End],
    holds_when: "Within the bound, a Workload that would fit if it preempted what its policies \
        allow has begun to: within its queue, to reclaim its nominal quota, while it borrows, or \
        for its fair share. The time starts over while victims are stopping.",
    what_to_do: "A team does not get the quota that it was promised. The finding quotes Kueue's \
        reason. Unless the upgrade changed the policies, this is a fault of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct PreemptsInTime {
    /// The ClusterQueues that may preempt, and in which work has waited for a place in a topology.
    on_nodes: BTreeSet<String>,
}

impl Checker for PreemptsInTime {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::WorkloadWritten(write) => self.on_workload(now, write, out),
            Change::End if !self.on_nodes.is_empty() => out.remarks.push(format!(
                "Not judged: whether a preemption was needed, or owed from another queue, in ClusterQueue {}, where work is placed in a topology.",
                some_of(&self.on_nodes)
            )),
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Waiting(waiting @ &Waiting { queue, ledger, .. }) = scope else { return };
        if !now.has_real_scheduler() || !queue.may_preempt() || waiting.is_evicting {
            return;
        }
        for (alike, demand) in &waiting.candidates {
            let is_due = !demand.fits(ledger) && alike.oldest.spec.preemption_gates.is_none();
            let Some(assignments) =
                is_due.then(|| demand.clone().undisputed()?.assignments()).flatten()
            else {
                continue;
            };
            let right = |workload, ledger: &Ledger| {
                let preemptor = Claimant { now, workload, queue, is_known: &|_| true };
                let lacking = assignments.iter().filter(|it| !ledger.has_room(queue.name(), it));
                lacking.into_iter().find_map(|it| preemptor.right_to(it, ledger))
            };
            // A younger one has no right that an older one lacks.
            for workload in alike.front().take_while(|it| right(it, ledger).is_some()) {
                if let Some(right) = waiting.ledger_for(workload).and_then(|it| right(workload, it))
                {
                    let said = workload.why_waiting().into();
                    let cause = Cause::PreemptionOwed { queue: queue.id.to_string(), right, said };
                    duties.push(alike.duty(workload, queue, cause));
                }
            }
        }
    }
}

impl PreemptsInTime {
    fn on_workload(&mut self, now: Context, write: Write<Workload>, out: &mut Findings) {
        if write.became(|it| it.preemptor_uid().is_some()).is_some() && now.has_real_scheduler() {
            out.exercise(Check::PreemptsInTime);
        }
        if let Some(refused) =
            write.became(|it| it.is_waiting() && it.condition(QuotaReserved).is_some())
            && let Some(queue) = now.cluster.queue_named_by(refused).filter(|it| it.may_preempt())
            && Demand::of(now, refused, queue, Size::Least).is_some_and(|it| it.is_on_nodes)
        {
            self.on_nodes.insert(queue.name().into());
        }
    }
}
