//! Do the manager's timers fire when they are up, and not before?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Timer,
    jobs::{JOB_SET, Stage},
};

use super::checker::*;
use crate::{
    scheduler::timers::{self, PodsReadyTimers, since},
    view::{ConditionType::*, Id, Job, Object, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Found, Topic::WorkloadWritten, Topic::NewLeader],
    holds_when: "The timeouts of `waitForPodsReady` and a maximum execution time take effect \
        within the bound once they are up, and not before. A backoff has the right length and is \
        waited out, and `backoffLimitCount` and `blockAdmission` hold. For pods, Jobs and JobSets, \
        `PodsReady` agrees with the pods within the bound.",
    what_to_do: "Compare the manager's `waitForPodsReady` with the one that you meant it to have. \
        If they agree, this is a fault of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

/// Timestamps are whole seconds, and two of them may each have been cut short.
const SLACK: i64 = 2;

#[derive(Default)]
pub(super) struct TimersFire {
    /// The timer of each Workload that is up first.
    timers: BTreeMap<Id, (Timer, i64)>,
    by_time: BTreeSet<(i64, Id)>,
}

impl Checker for TimersFire {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Found(Object::Workload(found)) => self.set(now, &found.id, Some(found)),
            Change::NewLeader => {
                now.cluster.unfinished_workloads().for_each(|it| self.set(now, &it.id, Some(it)))
            }
            Change::WorkloadWritten(write) => {
                self.set(now, write.id, write.new);
                if now.has_real_scheduler() && !now.config().whole.is_null() {
                    judge(now, write, out);
                }
            }
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        match scope {
            Scope::Cluster => {
                let overdue = self
                    .by_time
                    .iter()
                    .take_while(|(due, _)| ms_of(now, *due).is_some_and(|ms| ms <= now.ms));
                duties.extend(overdue.map(|(_, id)| {
                    Duty::new(id, Cause::TimerOverdue { timer: self.timers[id].0.clone() })
                }));
            }
            Scope::Workload(workload)
                if workload.may_run()
                    && now.has_real_scheduler()
                    && !now.runs_elsewhere(workload) =>
            {
                let wrong =
                    wrong_readiness(now, workload).filter(|_| PodsReadyTimers::of(now).is_some());
                duties.extend(wrong.map(|it| Duty::new(&workload.id, it)));
            }
            _ => {}
        }
    }

    fn next_due_ms(&self, now: Context) -> Option<u64> {
        self.by_time.iter().filter_map(|(due, _)| ms_of(now, *due)).find(|ms| *ms > now.ms)
    }
}

fn judge(now: Context, write: Write<Workload>, out: &mut Findings) {
    let Some((old, new)) = write.old.zip(write.new) else { return };
    let settings = PodsReadyTimers::of(now);
    let has_fired =
        |condition, reason| write.became(|it| it.reason(condition) == Some(reason)).is_some();
    let mut causes = Vec::new();
    if has_fired(DeactivationTarget, "MaximumExecutionTimeExceeded") {
        causes.push(early(
            timers::execution_ends(old).map(|it| (Timer::ExecutionTime, it)),
            since(new, DeactivationTarget),
        ));
    }
    if let Some(settings) = &settings {
        let count = new.status.requeue_state.count;
        if has_fired(Evicted, "PodsReadyTimeout") {
            causes.extend([
                early(settings.due(old), since(new, Evicted)),
                wrong_backoff(settings, new, count),
            ]);
        }
        if has_fired(DeactivationTarget, "RequeuingLimitExceeded") {
            let limit = settings.requeue_limit.filter(|it| count < *it);
            causes.push(limit.map(|limit| Cause::WrongRequeueCount {
                count,
                limit,
                deactivated: true,
            }));
            causes.push(early(settings.due(old), since(new, DeactivationTarget)));
        }
        if write.became(|it| it.is(PodsReady)).is_some() {
            out.exercise(Check::TimersFire);
        }
    }
    if write.reserves().is_some() {
        // A backoff that someone has just set may not have been seen.
        let ends = timers::backoff_ends(old)
            .filter(|_| now.had_stood(new) || old.reason(Evicted) == Some("PodsReadyTimeout"));
        causes.extend(ends.map(|it| early(Some((Timer::Backoff, it)), since(new, QuotaReserved))));
        causes.extend(now.config().blocks_admission.then(|| while_blocked(now, new)));
    }
    if timers::execution_ends(old).is_some()
        && !new.is(Admitted)
        && new.is_active()
        && !new.is(DeactivationTarget)
    {
        causes.push(miscounted(old, new));
    }
    if !causes.is_empty() {
        out.exercise(Check::TimersFire);
    }
    causes.into_iter().flatten().for_each(|it| out.violation(write.id, it));
}

impl TimersFire {
    fn set(&mut self, now: Context, id: &Id, workload: Option<&Workload>) {
        if let Some((_, due)) = self.timers.remove(id) {
            self.by_time.remove(&(due, id.clone()));
        }
        let is_timed = |it: &&Workload| {
            // With concurrent admission, a variant is timed through the Workload that owns it.
            let is_variant = it.controller().is_some_and(|it| it.kind == "Workload");
            it.is_admitted()
                && !it.is(Evicted)
                && !it.is(DeactivationTarget)
                && !is_variant
                && now.has_real_scheduler()
        };
        let Some(workload) = workload.filter(is_timed) else { return };
        let of_pods = PodsReadyTimers::of(now).and_then(|it| it.due(workload));
        let all = of_pods
            .into_iter()
            .chain(timers::execution_ends(workload).map(|it| (Timer::ExecutionTime, it)));
        if let Some(first) = all.min_by_key(|it| it.1) {
            self.by_time.insert((first.1, id.clone()));
            self.timers.insert(id.clone(), first);
        }
    }
}

fn ms_of(now: Context, seconds: i64) -> Option<u64> {
    now.cluster.ms_from_start(seconds.saturating_mul(1000))
}

fn early(due: Option<(Timer, i64)>, fired: Option<i64>) -> Option<Cause> {
    let (timer, due) = due?;
    let early_seconds = due.saturating_sub(fired?);
    (early_seconds > SLACK).then_some(Cause::TimerEarly { timer, early_seconds })
}

fn wrong_backoff(settings: &PodsReadyTimers, evicted: &Workload, count: i64) -> Option<Cause> {
    if let Some(limit) = settings.requeue_limit.filter(|it| count > *it) {
        return Some(Cause::WrongRequeueCount { count: count - 1, limit, deactivated: false });
    }
    let seconds = timers::backoff_ends(evicted)?.saturating_sub(since(evicted, Evicted)?);
    let wanted_seconds = settings.backoff(count);
    // Kueue adds a little jitter.
    let is_wrong = seconds.abs_diff(wanted_seconds) > (SLACK + wanted_seconds / 100).unsigned_abs();
    is_wrong.then_some(Cause::WrongBackoff { count, seconds, wanted_seconds })
}

fn miscounted(old: &Workload, new: &Workload) -> Option<Cause> {
    let attempt = since(new, Admitted)?.saturating_sub(since(old, Admitted)?);
    let (seconds, wanted_seconds) =
        (timers::past_execution(new), timers::past_execution(old).saturating_add(attempt));
    (seconds.abs_diff(wanted_seconds) > SLACK.unsigned_abs())
        .then_some(Cause::ExecutionTimeMiscounted { seconds, wanted_seconds })
}

/// The scheduler knows of its own admissions at once, and may not yet know of pods that have failed.
fn while_blocked(now: Context, admitted: &Workload) -> Option<Cause> {
    let blocks = |it: &&Workload| {
        let ready_ms = now.cluster.history_of(it).and_then(|it| it.ready_ms);
        it.uid != admitted.uid
            && it.is_admitted()
            && !it.is(PodsReady)
            && !ready_ms.is_some_and(|ms| now.is_recent(ms))
    };
    let unready =
        now.cluster.unready_holders().find(blocks).filter(|_| now.has_informed_scheduler())?;
    Some(Cause::AdmittedWhileBlocked { unready: unready.id.to_string() })
}

/// For the other kinds, Kueue takes their operator's word.
fn wrong_readiness(now: Context, workload: &Workload) -> Option<Cause> {
    let is_by_pods = |job: &&Job| !job.row().is_custom() || *job.row() == JOB_SET;
    let job = now
        .cluster
        .job_of(workload)
        .filter(is_by_pods)
        .filter(|it| it.stage() == Stage::Active && now.is_queued(it))?;
    let pods = now.cluster.pod_totals(&job.uid);
    let succeeded = pods.succeeded.max(job.status.batch.succeeded.unwrap_or(0));
    let ready = pods.ready + succeeded;
    // An elastic job that has shrunk keeps the count of its admission.
    let admitted =
        workload.assignments().iter().filter_map(|it| it.count).fold(0, i64::saturating_add);
    let wanted = admitted
        .min(workload.spec.pod_sets.iter().filter_map(|it| it.count).fold(0, i64::saturating_add));
    let (says, unready, leaving) =
        (workload.is(PodsReady), pods.going_on - pods.ready, pods.leaving);
    // The pods of a JobSet's finished Jobs may have been cleared away.
    let is_short = ready + leaving < wanted && (unready > 0 || *job.row() != JOB_SET);
    let is_wrong = if says { is_short } else { ready >= wanted.max(1) && unready == 0 };
    let kind = job.row().title;
    is_wrong.then_some(Cause::PodsReadyWrong {
        says,
        ready,
        wanted,
        kind,
        some_succeeded: succeeded > 0,
    })
}
