//! Does a job's Workload say what the job says?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::some_of,
    jobs::{BATCH_JOB, POD_GROUP},
    object::{ObjectId, PRIORITY_LABEL, QUEUE_LABEL},
};

use super::checker::*;
use crate::view::{ConditionType::*, Id, Job, Object, Workload};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::JobWritten, Topic::WorkloadWritten, Topic::End],
    holds_when: "Within the bound, a job that has work to do has a Workload that is not finished, \
        and that is back in its queue after an eviction. That Workload is in the LocalQueue and has the priority class that the job's labels name, \
        and asks for as many pods as a batch Job runs. It gets the priority that its class has.",
    what_to_do: "The job waits for good, or is queued as what it no longer is. Delete its Workload, \
        and Kueue makes a new one. Unless another controller writes to that Workload, this is a \
        fault of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct FollowsJob {
    /// When each priority class last went, or got another value.
    revalued_ms: BTreeMap<Id, u64>,
    /// The kinds of the jobs that were resized, and whose pod sets the judge cannot work out.
    resized: BTreeSet<&'static str>,
}

impl Checker for FollowsJob {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Written(Write { id, old: Some(Object::Plain(old)), new })
                if old.status.value.is_some()
                    && new.and_then(class_value) != old.status.value =>
            {
                self.revalued_ms.insert(id.clone(), now.ms);
            }
            Change::JobWritten(Write { old: Some(old), new: Some(job), .. })
                if old.status.pod_count != job.status.pod_count
                    && *job.row() != BATCH_JOB
                    && is_followed(now, job) =>
            {
                self.resized.insert(job.row().title);
            }
            Change::WorkloadWritten(Write { old, new: Some(new), .. })
                if old.is_none_or(|it| it.priority_class() != new.priority_class())
                    && now.cluster.job_of(new).is_some_and(|it| is_followed(now, it)) =>
            {
                out.exercise(Check::FollowsJob);
                self.wrong_priority(now, new).into_iter().for_each(|it| out.violation(&new.id, it));
            }
            Change::End if !self.resized.is_empty() => out.remarks.push(format!(
                "Not judged: whether a Workload follows its job in size, for the resized jobs of kind {}.",
                some_of(&self.resized)
            )),
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Job(job) = scope else { return };
        // Kueue may learn of a Job's end from its interim conditions.
        let is_ending = job.is(SuccessCriteriaMet) || job.is(FailureTarget);
        if !job.wants_to_run() || is_ending || !is_followed(now, job) {
            return;
        }
        let all = || now.cluster.workloads_of(&job.uid);
        if all().any(|it| it.is_terminating() || now.runs_elsewhere(it)) {
            return;
        }
        let unfinished = Vec::from_iter(all().filter(|it| !it.is(Finished)));
        let cause = match unfinished.is_empty() {
            true => all().max_by_key(|it| it.created()).and_then(|it| stranded(job, it)),
            false => wrong_size(job, &unfinished)
                .or_else(|| unfinished.iter().find_map(|it| not_requeued(now, it)))
                .or_else(|| unfinished.iter().find_map(|it| wrong_label(now, job, it))),
        };
        duties.extend(cause.map(|it| Duty::new(&job.id, it)));
    }
}

impl FollowsJob {
    /// Anyone may edit a Workload's priority later, so it is judged only as its class is set.
    fn wrong_priority(&self, now: Context, workload: &Workload) -> Option<Cause> {
        let class = workload.priority_class().filter(|_| !now.is_early())?;
        let (priority, wanted) = (workload.priority(), class_value(now.cluster.get(&class)?)?);
        let is_stale = self.revalued_ms.get(&class).is_some_and(|ms| now.is_recent(*ms));
        (priority != wanted && !is_stale).then(|| Cause::WrongPriority {
            priority,
            class: class.to_string(),
            wanted,
        })
    }
}

fn class_value(class: &Object) -> Option<i64> {
    let Object::Plain(class) = class else { return None };
    class.status.value
}

/// Whether Kueue itself makes this job's Workload, and keeps it up to date.
fn is_followed(now: Context, job: &Job) -> bool {
    now.has_real_scheduler()
        && now.is_queued(job)
        && !job.row().makes_own_workloads()
        && !job.status.is_for_multikueue
        && !job.has_prebuilt_workload()
}

fn stranded(job: &Job, last: &Workload) -> Option<Cause> {
    // Kueue gives up on purpose if what an admission check adds to the pods conflicts with the job.
    let is_amended = last.status.admission_checks.iter().any(|it| !it.pod_set_updates.is_empty());
    // Spark's operator may try again after Kueue has seen a failure. `admitted-before-pods` judges that.
    let is_retried = job.row().is_spark && !job.is_suspended();
    (job.is_due_a_workload() && !is_amended && !is_retried)
        .then(|| Cause::JobStranded { finished: last.stated(Finished) })
}

fn not_requeued(now: Context, workload: &Workload) -> Option<Cause> {
    let reason = workload.condition(Requeued).filter(|it| it.is_false())?.reason.to_string();
    // Of a Workload that was found so, it is not known whether its pods are about to go.
    let was_seen = now.found_ms < Some(now.cluster.history_of(workload)?.standing_ms);
    let queues = [now.cluster.local_queue_of(workload)?, now.cluster.queue_named_by(workload)?];
    // The end of a backoff and the answer of an admission check have checks of their own.
    let is_kept_out = workload.is_held()
        || workload.requeue_at().is_some()
        || reason == "PodsReadyTimeout"
        || workload.is_refused_by_a_check()
        || queues.iter().any(|it| it.is_stopped() || it.is_terminating());
    (workload.is_waiting() && was_seen && !is_kept_out).then_some(Cause::NotRequeued { reason })
}

/// An elastic Job has a Workload for its old size too, until the new one is admitted.
fn wrong_size(job: &Job, unfinished: &[&Workload]) -> Option<Cause> {
    let parallelism = job.spec.parallelism.filter(|_| *job.row() == BATCH_JOB)?;
    let wanted = parallelism.min(job.spec.completions.unwrap_or(i64::MAX));
    let asked = |it: &Workload| it.spec.pod_sets.first().map_or(0, |it| it.count.unwrap_or(1));
    // Kueue lowers the parallelism of a Job that it admits in part.
    let is_admitted_for_it = |it: &Workload| {
        it.spec.pod_sets.iter().any(|it| it.min_count.is_some())
            && it.assignments().iter().any(|it| it.count == Some(wanted))
    };
    let newest = unfinished.iter().max_by_key(|it| it.created())?;
    (!unfinished.iter().any(|it| asked(it) == wanted || is_admitted_for_it(it)))
        .then(|| Cause::SizeNotFollowed { pods: asked(newest), wanted })
}

fn wrong_label(now: Context, job: &Job, workload: &Workload) -> Option<Cause> {
    // Kueue may reserve quota before it sees a new label, and from then on the API refuses the change.
    let history = now.cluster.history_of(job)?;
    let was_found = now.found_ms.is_some_and(|ms| history.first_ms <= ms);
    let is_too_late = history.was_relabelled_in_queue || was_found;
    if !(workload.is_waiting() || workload.holds_quota() && !is_too_late) {
        return None;
    }
    let differs = |key: &str, own: &str| {
        let wanted = job.label(key).filter(|it| !it.is_empty() && *it != own)?;
        // A group has the labels of one of its pods, and Kueue may go by another.
        let mut pods = now.cluster.pods_of(&job.uid).take_while(|_| *job.row() == POD_GROUP);
        pods.all(|it| it.label(key) == Some(wanted)).then(|| wanted.to_owned())
    };
    let (queue, evicted) = (workload.spec.queue_name.to_string(), workload.is(Evicted));
    if let Some(wanted) = differs(QUEUE_LABEL, &queue) {
        return Some(Cause::QueueNotFollowed { queue, wanted, evicted });
    }
    // A priority that was taken from the pods' PriorityClass stays.
    let class = match workload.priority_class() {
        Some(class) if class.kind == "PriorityClass" => return None,
        class => class.map(|it| it.name),
    };
    let wanted = differs(PRIORITY_LABEL, class.as_deref().unwrap_or_default())?;
    now.cluster.get(&ObjectId::new("WorkloadPriorityClass", "", &wanted))?;
    Some(Cause::PriorityNotFollowed { class, wanted, evicted })
}
