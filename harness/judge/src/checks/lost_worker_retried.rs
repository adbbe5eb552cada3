//! Does a MultiKueue manager wait for a lost worker as long as it is told to, and no longer?

use std::collections::BTreeMap;

use super::checker::*;
use crate::{
    state::fleet::CLOCK_MARGIN_MS,
    view::{ConditionType::QuotaReserved, Id, Name, Workload},
};

pub(super) const ABOUT: About = About::of_fleet(
    "A MultiKueue manager retries a job that is well on its worker only once that worker has been out \
        of reach for `workerLostTimeout`. It then does so within the bound.",
    "After an early retry the job starts over, and runs twice while the first worker is out of reach. \
        This is a fault of Kueue's.",
);

/// Kueue counts from a time in whole seconds.
const ROUNDING_MS: u64 = 1_000;

/// Where the manager has put a job.
struct Placed {
    worker: usize,
    reservation: (Name, Option<Name>),
    was_cut_off: bool,
}

#[derive(Default)]
pub(super) struct LostWorkerRetried {
    placed: BTreeMap<Id, Placed>,
}

fn reservation(holder: &Workload) -> (Name, Option<Name>) {
    (holder.uid.clone(), holder.condition(QuotaReserved).map(|it| it.since().into()))
}

impl Checker for LostWorkerRetried {
    fn across(&mut self, job: &Dispatched, duties: &mut Vec<Duty>, out: &mut Findings) {
        let placed = self.placed.remove(job.id);
        let Some(holder) = job.holder() else { return };
        let is_retried = job.check_of(holder).is_some_and(|it| it.state == "Retry");
        let begins = || {
            let (worker, _) = job.only_copy().filter(|_| !is_retried)?;
            Some(Placed { worker, reservation: reservation(holder), was_cut_off: false })
        };
        let placed = placed.filter(|it| it.reservation == reservation(holder)).or_else(begins);
        let Some(mut placed) = placed else { return };
        let remote = &job.remotes[placed.worker];
        // A job that its worker has evicted is rightly retried at once.
        if remote.live_job().is_none() || !remote.workloads.iter().any(|it| it.may_run()) {
            return;
        }
        let link = remote.worker.link;
        if link.is_cut && !std::mem::replace(&mut placed.was_cut_off, true) {
            out.exercise(Check::LostWorkerRetried);
        }
        let (worker, lost_ms) = (remote.name(), link.lost_for_ms(job.ms));
        let timeout_ms = job.manager.config().multi_kueue.worker_lost_timeout_ms();
        let timeout_seconds = timeout_ms / 1000;
        if !is_retried && job.only_copy().is_some() {
            if link.is_cut && lost_ms >= timeout_ms {
                duties.push(Duty::new(job.id, Cause::RetryOverdue { worker, timeout_seconds }));
            }
            return drop(self.placed.insert(job.id.clone(), placed));
        }
        let lost_seconds = lost_ms / 1000;
        let cause =
            Cause::RetriedEarly { worker, lost_seconds, timeout_seconds, by_check: is_retried };
        match timeout_ms.saturating_sub(lost_ms + ROUNDING_MS) {
            0 => {}
            1..=CLOCK_MARGIN_MS => out.too_close(job.id, cause),
            _ => out.violation(job.id, cause),
        }
    }
}
