//! Is a Workload admitted that may preempt its way in?

use super::checker::*;
use crate::{
    scheduler::{
        demand::{Demand, Size},
        entitlement::Claimant,
        gaps::{self, Gap},
        waiting::Waiting,
    },
    state::quota::Ledger,
    view::{ConditionType::*, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten],
    holds_when: "Within the bound, a Workload that would fit if it preempted what its policies \
        allow has begun to: within its queue, to reclaim its nominal quota or its Cohort's, while it \
        borrows, or for its fair share. The time starts over while victims are stopping.",
    what_to_do: "A team does not get the quota that it was promised. The finding quotes Kueue's \
        reason. Unless the upgrade changed the policies, this is a fault of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct PreemptsInTime;

impl Checker for PreemptsInTime {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let Change::WorkloadWritten(write) = change else { return };
        if !now.has_real_scheduler() {
            return;
        }
        if let Some(uid) =
            write.became(|it| it.preemptor_uid().is_some()).and_then(Workload::preemptor_uid)
            && let Some(preemptor) = now.cluster.workload_by_uid(uid)
            && let Some(queue) = now.cluster.queue_named_by(preemptor)
            && gaps::in_preempting(now, preemptor, queue).is_none()
        {
            out.exercise(Check::PreemptsInTime);
        }
        if let Some(refused) =
            write.became(|it| it.is_waiting() && it.condition(QuotaReserved).is_some())
            && let Some(queue) = now.cluster.queue_named_by(refused).filter(|it| it.may_preempt())
            && let Some(gap) = gap(now, refused, queue)
        {
            let question = match gap {
                gaps::ON_NODES => "a preemption was needed, or owed from another queue,",
                _ => "a preemption was owed",
            };
            out.leave_unjudged(question, queue.name(), gap);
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

/// Why the model cannot tell whether a waiting Workload is owed a preemption, if it cannot.
fn gap(now: Context, workload: &Workload, queue: &Queue) -> Option<Gap> {
    let has_too_many_victims = || {
        let (claimant, ledger) =
            (Claimant { now, workload, queue, is_known: &|_| true }, now.cluster.ledger());
        let assignments = Demand::of(now, workload, queue, Size::Least)?.assignments()?;
        let is_open = |wanted| {
            claimant.gets_fair_share(wanted, &ledger).is_none()
                && claimant.right_to(wanted, &ledger).is_none()
        };
        assignments.iter().any(is_open).then_some(gaps::CROWDED)
    };
    let goes_by_shares = now.config().shares_fairly() && queue.reclaim() != "Never";
    gaps::in_preempting(now, workload, queue)
        .or(workload.spec.preemption_gates.as_ref().map(|_| gaps::GATED))
        .or_else(|| goes_by_shares.then(has_too_many_victims)?)
}
