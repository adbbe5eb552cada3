//! Do the manager's timers fire when they are up, and not before?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, Timer},
    check::Check,
    config::blocks_admission,
    jobs::{JOB_SET, JobKind, Stage},
    object::{Object, ObjectId},
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    moment::{Moment, Write},
    scheduler::timers::{self, PodsReady, since},
};

/// Timestamps are whole seconds, and two of them may each have been cut short.
const SLACK: i64 = 2;
const TARGET: &str = "DeactivationTarget";

#[derive(Default)]
pub(super) struct TimersFire {
    /// The timer of each Workload that is up first.
    timers: BTreeMap<ObjectId, (Timer, i64)>,
    by_time: BTreeSet<(i64, ObjectId)>,
}

impl Checker for TimersFire {
    fn about(&self) -> About {
        About {
            check: Check::TimersFire,
            holds_when: "The timeouts of `waitForPodsReady` and a maximum execution time take effect \
                within the bound once they are up, and not before. A backoff has the right \
                length and is waited out, and `backoffLimitCount` and `blockAdmission` hold. \
                For pods, Jobs and JobSets, `PodsReady` agrees with the pods within the bound.",
            what_to_do: "Compare the manager's `waitForPodsReady` with the one that you meant it to \
                have. If they agree, this is a fault of Kueue's.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_found(&mut self, now: Moment, found: &Value) {
        if found.kind() == "Workload" {
            self.set(now, &found.id(), Some(found));
        }
    }

    fn on_new_leader(&mut self, now: Moment, _: &mut Findings) {
        now.cluster.unfinished_workloads().for_each(|it| self.on_found(now, it));
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if !write.is_to("Workload") {
            return;
        }
        self.set(now, write.id, write.new);
        let Some((old, new)) = write
            .old
            .zip(write.new)
            .filter(|_| now.has_real_scheduler() && !now.config().is_null())
        else {
            return;
        };
        let settings = PodsReady::of(now);
        let has_fired = |condition, reason| {
            write.became(|it| work::reason(it, condition) == Some(reason)).is_some()
        };
        let mut causes = Vec::new();
        if has_fired(TARGET, "MaximumExecutionTimeExceeded") {
            causes.push(early(
                timers::execution_ends(old).map(|it| (Timer::ExecutionTime, it)),
                since(new, TARGET),
            ));
        }
        if let Some(settings) = &settings {
            let count = new.at("status.requeueState.count").as_i64().unwrap_or(0);
            if has_fired("Evicted", "PodsReadyTimeout") {
                causes.extend([
                    early(settings.due(old), since(new, "Evicted")),
                    wrong_backoff(settings, new, count),
                ]);
            }
            if has_fired(TARGET, "RequeuingLimitExceeded") {
                let limit = settings.requeue_limit.filter(|it| count < *it);
                causes.push(limit.map(|limit| Cause::WrongRequeueCount {
                    count,
                    limit,
                    deactivated: true,
                }));
                causes.push(early(settings.due(old), since(new, TARGET)));
            }
            if write.became(|it| it.is("PodsReady")).is_some() {
                out.exercise(Check::TimersFire);
            }
        }
        if write.reserves().is_some() {
            // A backoff that someone has just set may not have been seen.
            let has_stood = now
                .cluster
                .history_of(new)
                .is_some_and(|it| !now.is_recent(it.earlier_standing_ms));
            let ends = timers::seconds(old.text(REQUEUE_AT))
                .filter(|_| has_stood || work::reason(old, "Evicted") == Some("PodsReadyTimeout"));
            causes.extend(
                ends.map(|it| early(Some((Timer::Backoff, it)), since(new, "QuotaReserved"))),
            );
            causes.extend(blocks_admission(now.config()).then(|| while_blocked(now, new)));
        }
        if timers::execution_ends(old).is_some()
            && !new.is("Admitted")
            && work::is_active(new)
            && !new.is(TARGET)
        {
            causes.push(miscounted(old, new));
        }
        if !causes.is_empty() {
            out.exercise(Check::TimersFire);
        }
        causes.into_iter().flatten().for_each(|it| out.violation(write.id, it));
    }

    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        let is_up = |it: &&(i64, ObjectId)| ms_of(now, it.0).is_some_and(|ms| ms <= now.ms);
        let overdue = |(_, id): &(_, ObjectId)| {
            Duty::new(id.clone(), Cause::TimerOverdue { timer: self.timers[id].0.clone() })
        };
        duties.extend(self.by_time.iter().take_while(is_up).map(overdue));
    }

    fn next_due_ms(&self, now: Moment) -> Option<u64> {
        self.by_time.iter().filter_map(|it| ms_of(now, it.0)).find(|ms| *ms > now.ms)
    }

    fn owed_for(&self, now: Moment, workload: &Value, duties: &mut Vec<Duty>) {
        let is_timed =
            workload.kind() == "Workload" && work::is_admitted(workload) && !workload.is("Evicted");
        if is_timed
            && now.has_real_scheduler()
            && PodsReady::of(now).is_some()
            && !now.runs_elsewhere(workload)
        {
            duties.extend(wrong_readiness(now, workload).map(|it| Duty::new(workload.id(), it)));
        }
    }
}

impl TimersFire {
    fn set(&mut self, now: Moment, id: &ObjectId, workload: Option<&Value>) {
        if let Some((_, due)) = self.timers.remove(id) {
            self.by_time.remove(&(due, id.clone()));
        }
        let is_timed = |it: &&Value| {
            // With concurrent admission, a variant is timed through the Workload that owns it.
            let is_variant = it.controller().is_some_and(|it| it.kind() == "Workload");
            work::is_admitted(it)
                && !it.is("Evicted")
                && !it.is(TARGET)
                && !is_variant
                && now.has_real_scheduler()
        };
        let Some(workload) = workload.filter(is_timed) else { return };
        let of_pods = PodsReady::of(now).and_then(|it| it.due(workload));
        let all = of_pods
            .into_iter()
            .chain(timers::execution_ends(workload).map(|it| (Timer::ExecutionTime, it)));
        if let Some(first) = all.min_by_key(|it| it.1) {
            self.by_time.insert((first.1, id.clone()));
            self.timers.insert(id.clone(), first);
        }
    }
}

fn ms_of(now: Moment, seconds: i64) -> Option<u64> {
    Some(now.cluster.ms_at_unix(seconds.saturating_mul(1000))?.max(0).unsigned_abs())
}

fn early(due: Option<(Timer, i64)>, fired: Option<i64>) -> Option<Cause> {
    let (timer, due) = due?;
    let early_seconds = due.saturating_sub(fired?);
    (early_seconds > SLACK).then_some(Cause::TimerEarly { timer, early_seconds })
}

fn wrong_backoff(settings: &PodsReady, evicted: &Value, count: i64) -> Option<Cause> {
    if let Some(limit) = settings.requeue_limit.filter(|it| count > *it) {
        return Some(Cause::WrongRequeueCount { count: count - 1, limit, deactivated: false });
    }
    let seconds =
        timers::seconds(evicted.text(REQUEUE_AT))?.saturating_sub(since(evicted, "Evicted")?);
    let wanted_seconds = settings.backoff(count);
    // Kueue adds a little jitter.
    let is_wrong = seconds.abs_diff(wanted_seconds) > (SLACK + wanted_seconds / 100).unsigned_abs();
    is_wrong.then_some(Cause::WrongBackoff { count, seconds, wanted_seconds })
}

fn miscounted(old: &Value, new: &Value) -> Option<Cause> {
    let attempt = since(new, "Admitted")?.saturating_sub(since(old, "Admitted")?);
    let (seconds, wanted_seconds) =
        (timers::past_execution(new), timers::past_execution(old).saturating_add(attempt));
    (seconds.abs_diff(wanted_seconds) > SLACK.unsigned_abs())
        .then_some(Cause::ExecutionTimeMiscounted { seconds, wanted_seconds })
}

/// The scheduler knows of its own admissions at once, and may not yet know of pods that have failed.
fn while_blocked(now: Moment, admitted: &Value) -> Option<Cause> {
    let blocks = |it: &&Value| {
        let ready_ms = now.cluster.history_of(it).and_then(|it| it.ready_ms);
        it.uid() != admitted.uid()
            && work::is_admitted(it)
            && !it.is("PodsReady")
            && !ready_ms.is_some_and(|ms| now.is_recent(ms))
    };
    let unready =
        now.cluster.unready_holders().find(blocks).filter(|_| now.has_informed_scheduler())?;
    Some(Cause::AdmittedWhileBlocked { unready: unready.id().to_string() })
}

/// For the other kinds, Kueue takes their operator's word.
fn wrong_readiness(now: Moment, workload: &Value) -> Option<Cause> {
    let is_by_pods =
        |job: &&Value| JobKind::of(job).is_some_and(|it| !it.is_custom() || *it == JOB_SET);
    let job = now
        .cluster
        .job_of(workload)
        .filter(is_by_pods)
        .filter(|it| Stage::of(Some(it)) == Stage::Active && now.is_queued(it))?;
    let pods = now.cluster.pod_totals(job.uid());
    let succeeded = pods.succeeded.max(job.at("status.succeeded").as_i64().unwrap_or(0));
    let ready = pods.ready + succeeded;
    // An elastic job that has shrunk keeps the count of its admission.
    let total = |path| {
        workload
            .list(path)
            .iter()
            .filter_map(|it| it["count"].as_i64())
            .fold(0, i64::saturating_add)
    };
    let wanted = total("status.admission.podSetAssignments").min(total("spec.podSets"));
    let (says, unready, leaving) = (workload.is("PodsReady"), pods.unready, pods.leaving);
    // The pods of a JobSet's finished Jobs may have been cleared away.
    let is_short = ready + leaving < wanted && (unready > 0 || !JOB_SET.is_kind_of(job));
    let is_wrong = if says { is_short } else { ready >= wanted.max(1) && unready == 0 };
    let kind = JobKind::of(job)?.title;
    is_wrong.then_some(Cause::PodsReadyWrong {
        says,
        ready,
        wanted,
        kind,
        some_succeeded: succeeded > 0,
    })
}
