//! Is what an admission check says acted on, and asked anew for each attempt?

use std::collections::BTreeMap;

use super::checker::*;
use crate::view::{CheckState, ConditionType::*, Id, Shared, Workload};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten],
    holds_when: "Within the bound, a Workload with a check at `Retry` is evicted and the check is \
        reset, and one with a check at `Rejected` is deactivated. No approval from before an \
        eviction counts for the next attempt.",
    what_to_do: "The Workload is stuck, or runs without its check's consent. Set the check's state \
        to `Pending` to free it. This is a fault of Kueue's, unless the check's controller keeps \
        writing the same state.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct ChecksTakeEffect {
    /// For each evicted Workload, the checks that were ready then and have not been written since.
    approvals: BTreeMap<Id, Vec<Shared<CheckState>>>,
}

impl Checker for ChecksTakeEffect {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let (Change::WorkloadWritten(write), true) = (change, now.has_real_scheduler()) else {
            return;
        };
        if write.became(Workload::is_refused_by_a_check).is_some() {
            out.exercise(Check::ChecksTakeEffect);
        }
        let mut approvals = self.approvals.remove(write.id).unwrap_or_default();
        if let Some(old) = write.old.filter(|_| write.became(|it| it.is(Evicted)).is_some()) {
            approvals = old
                .status
                .admission_checks
                .iter()
                .filter(|it| it.state == "Ready")
                .cloned()
                .collect();
            approvals.iter().take(1).for_each(|_| out.exercise(Check::ChecksTakeEffect));
        }
        approvals
            .retain(|it| write.new.is_some_and(|new| new.status.admission_checks.contains(it)));
        match approvals.first() {
            Some(kept) if write.reserves().is_some_and(|it| !it.is(Evicted)) => out.violation(
                write.id,
                Cause::CheckCarriedOver { admission_check: kept.name.to_string() },
            ),
            Some(_) => drop(self.approvals.insert(write.id.clone(), approvals)),
            None => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Workload(workload) = scope else { return };
        let (holds, waits) = (workload.holds_quota(), workload.is_waiting());
        // An evicted one must first give its quota back, which takes as long as its pods do.
        if !now.has_real_scheduler()
            || workload.is_held()
            || !(waits || holds && !workload.is(Evicted))
        {
            return;
        }
        let in_state = |state| workload.check_in(state).map(str::to_owned);
        let backs_off =
            workload.requeue_at().is_some() && !now.cluster.backoff_is_over(workload, now.ms);
        let cause = match (in_state("Rejected"), in_state("Retry")) {
            (Some(admission_check), _) => Cause::RejectionIgnored { admission_check },
            (_, Some(admission_check)) if holds => Cause::RetryIgnored { admission_check },
            (_, Some(admission_check)) if !backs_off => Cause::CheckNotReset { admission_check },
            _ => return,
        };
        duties.push(Duty::new(&workload.id, cause));
    }
}
