//! Is what an admission check says acted on, and asked anew for each attempt?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Cause,
    check::Check,
    object::{Object, ObjectId},
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    moment::{Moment, Write},
};

#[derive(Default)]
pub(super) struct ChecksTakeEffect {
    /// For each evicted Workload, the checks that were ready then and have not been written since.
    approvals: BTreeMap<ObjectId, Vec<Value>>,
}

impl Checker for ChecksTakeEffect {
    fn about(&self) -> About {
        About {
            check: Check::ChecksTakeEffect,
            holds_when: "Within the bound, a Workload with a check at `Retry` is evicted and the check \
                is reset, and one with a check at `Rejected` is deactivated. No approval from \
                before an eviction counts for the next attempt.",
            what_to_do: "The Workload is stuck, or runs without its check's consent. Set the check's \
                state to `Pending` to free it. This is a fault of Kueue's, unless the check's \
                controller keeps writing the same state.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if !write.is_to("Workload") || !now.has_real_scheduler() {
            return;
        }
        let says_no = |it: &Value| {
            ["Retry", "Rejected"].iter().any(|state| work::check_in(it, state).is_some())
        };
        if write.became(says_no).is_some() {
            out.exercise(Check::ChecksTakeEffect);
        }
        let mut approvals = self.approvals.remove(write.id).unwrap_or_default();
        if let Some(old) = write.old.filter(|_| write.became(|it| it.is("Evicted")).is_some()) {
            approvals = old
                .list("status.admissionChecks")
                .iter()
                .filter(|it| it["state"] == "Ready")
                .cloned()
                .collect();
            approvals.iter().take(1).for_each(|_| out.exercise(Check::ChecksTakeEffect));
        }
        approvals.retain(|it| {
            write.new.is_some_and(|new| new.list("status.admissionChecks").contains(it))
        });
        match approvals.first() {
            Some(kept) if write.reserves().is_some_and(|it| !it.is("Evicted")) => out.violation(
                write.id,
                Cause::CheckCarriedOver { admission_check: kept.text("name").into() },
            ),
            Some(_) => drop(self.approvals.insert(write.id.clone(), approvals)),
            None => {}
        }
    }

    fn owed_for(&self, now: Moment, workload: &Value, duties: &mut Vec<Duty>) {
        let (holds, waits) = (work::holds_quota(workload), work::is_waiting(workload));
        // An evicted one must first give its quota back, which takes as long as its pods do.
        if workload.kind() != "Workload"
            || !now.has_real_scheduler()
            || work::is_held(workload)
            || !(waits || holds && !workload.is("Evicted"))
        {
            return;
        }
        let in_state = |state| work::check_in(workload, state).map(str::to_owned);
        let backs_off = workload.has(REQUEUE_AT) && !now.cluster.backoff_is_over(workload, now.ms);
        let cause = match (in_state("Rejected"), in_state("Retry")) {
            (Some(admission_check), _) => Cause::RejectionIgnored { admission_check },
            (_, Some(admission_check)) if holds => Cause::RetryIgnored { admission_check },
            (_, Some(admission_check)) if !backs_off => Cause::CheckNotReset { admission_check },
            _ => return,
        };
        duties.push(Duty::new(workload.id(), cause));
    }
}
