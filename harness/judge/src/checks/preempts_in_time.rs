//! Is a Workload admitted that may preempt its way in?

use std::collections::{BTreeSet, HashMap};

use queueproof_model::{
    cause::{Cause, some_of},
    check::Check,
    object::Object,
    work,
};

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    ledger::Ledger,
    moment::{Moment, Write},
    scheduler::{
        demand::{Demand, Size},
        entitlement::{self, Preemptor},
        order,
        policies::{self, WITHIN_QUEUE},
        turn::Waiting,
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

    fn owed_by_quota(&self, now: Moment, ledger: &Ledger, duties: &mut Vec<Duty>) {
        if !now.has_real_scheduler() {
            return;
        }
        let (waiting, mut holders, mut answers) = (Waiting::of(now, ledger), None, HashMap::new());
        for (workload, queue, demand) in waiting.candidates(policies::may_preempt) {
            let root = ledger.root_of(queue.name());
            let is_due = !demand.fits(ledger)
                && !workload.has("spec.preemptionGates")
                && !waiting.is_evicting(&root);
            let Some(demand) = demand.undisputed().filter(|_| is_due) else { continue };
            let Some(holders) =
                holders.get_or_insert_with(|| entitlement::holders(now, ledger)).get(&root)
            else {
                continue;
            };
            let preemptor = Preemptor { now, workload, queue, holders };
            let right = |ledger: &Ledger| {
                let fits_only_so = |it: &_| {
                    (!ledger.has_room(queue.name(), it)).then(|| preemptor.right_to(it, ledger))?
                };
                demand.assignments()?.iter().find_map(fits_only_so)
            };
            // A long queue holds many that are alike.
            let age = (policies::policy(queue, WITHIN_QUEUE) == "LowerOrNewerEqualPriority")
                .then(|| order::timestamps(now, workload));
            let key = (demand.clone(), work::priority(workload), order::is_boosted(workload), age);
            let has_right = *answers.entry(key).or_insert_with(|| right(ledger).is_some());
            if let Some(right) =
                has_right.then(|| right(&waiting.ledger_for(workload, queue)?)).flatten()
            {
                let (queue, said) = (queue.id().to_string(), work::why_waiting(workload).into());
                duties.push(Duty::new(workload.id(), Cause::PreemptionOwed { queue, right, said }));
            }
        }
    }
}
