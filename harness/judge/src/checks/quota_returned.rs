//! Is quota held by work that has ended, has no owner, or cannot start?

use queueproof_model::{
    cause::{Holder, HolderPods, Obstacle},
    jobs::{BATCH_JOB, Hold, KUBEFLOW_APPLICATION, POD, POD_GROUP, Stage, pods::MANAGED_LABEL},
    object::{Object as _, QUEUE_LABEL},
    work,
};

use super::checker::*;
use crate::{
    scheduler::grace,
    view::{ConditionType::*, Job, Object, Workload, by_resource},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::JobWritten, Topic::Released],
    holds_when: "Within the bound, no quota is held for a job that has ended, is gone or is \
        evicted and has no pod left, or that is admitted and starts no pod; nor for more pods than \
        a Job has left to run.",
    what_to_do: "Quota leaks, and the queue fills up with work that is over. Deleting the Workload \
        frees it. Look for `managed-fields` among the findings, and check that the manager still \
        queues the job's kind.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct QuotaReturned;

impl Checker for QuotaReturned {
    /// Counts the duties that a write shows to be done, however briefly they were open.
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let is_done = match change {
            Change::JobWritten(write) => {
                write.became(Job::has_ended).is_some_and(|it| now.is_queued(it))
            }
            Change::Released(held, Some(_)) => held.is(Evicted),
            _ => false,
        };
        if is_done {
            out.exercise(Check::QuotaReturned);
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        if let Scope::Workload(workload) = scope {
            let cause = held_in_vain(now, workload).or_else(|| held_for_ended_pods(now, workload));
            duties.extend(cause.map(|it| Duty::new(&workload.id, it)));
        }
    }
}

/// Why a Workload should give its quota back, if it should.
fn held_in_vain(now: Context, workload: &Workload) -> Option<Cause> {
    let owner = now.cluster.job_ref(workload).filter(|_| workload.holds_quota())?;
    let job = now.cluster.job(owner);
    if job.is_some_and(|job| grace::retains(now, job)) {
        return None;
    }
    let all_pods = || now.cluster.pods_of(&owner.uid);
    let (pods, has_none) =
        (|| now.cluster.live_pods(&owner.uid), now.cluster.pod_totals(&owner.uid).live == 0);
    let of_pods = || {
        let is_overdue = |job| {
            grace::gives_up_ms(now, job, &Vec::from_iter(pods())).is_some_and(|ms| now.ms >= ms)
        };
        if has_none {
            Some(HolderPods::NoneRunning)
        } else if pods().any(|it| it.goes_on()) {
            Some(HolderPods::NotStopped)
        } else {
            job.is_some_and(is_overdue).then_some(HolderPods::Overdue)
        }
    };
    // The Apache operator keeps an evicted Workload for as long as Kueue's backoff lasts.
    let backs_off = owner.kind.makes_own_workloads()
        && workload.requeue_at().is_some()
        && !now.cluster.backoff_is_over(workload, now.ms);
    // A StatefulSet cannot make a pod again, nor let its Workload go, while the old pod is there.
    let is_stuck = has_none
        && now
            .cluster
            .parent_ref(workload)
            .is_some_and(|it| it.kind.hold == Hold::Children(POD_GROUP.title))
        && all_pods().any(|it| it.is_terminating() && it.has_finalizer(MANAGED_LABEL));
    let (state, pods) = match (job.map_or(Stage::Gone, Job::stage), job) {
        _ if is_stuck => (Holder::BeingDeleted, HolderPods::NoneRunning),
        // A finalizer keeps the job for as long as its owner likes, and Kueue does not stop the pods
        // of a job that has ended or gone.
        (Stage::BeingDeleted, _) if !owner.kind.makes_own_workloads() => return None,
        (Stage::Ended | Stage::Gone, _) if !owner.kind.makes_own_workloads() && !has_none => {
            return None;
        }
        (Stage::Gone, _) if awaits_pods(now, workload) && !workload.is(Evicted) => return None,
        (Stage::Ended, _) => (Holder::Ended, of_pods()?),
        (Stage::BeingDeleted, _) => (Holder::BeingDeleted, of_pods()?),
        (Stage::Gone, _) => (Holder::Gone, of_pods()?),
        _ if backs_off => return None,
        _ if workload.is(Evicted) => (Holder::Evicted, of_pods()?),
        (Stage::Stopping, _) if owner.kind.makes_own_workloads() => (Holder::Stopping, of_pods()?),
        (_, Some(job))
            if workload.is_admitted()
                && has_none
                && !now.runs_elsewhere(workload)
                && cannot_start(now, job) =>
        {
            (Holder::Admitted, HolderPods::NoneStarted)
        }
        _ => return None,
    };
    Some(Cause::QuotaHeld {
        queue: workload.cluster_queue().to_string(),
        kind: owner.kind.title,
        job: owner.id.name.clone(),
        state,
        pods,
        amount: work::in_words(&by_resource(workload.charge())),
        obstacle: is_stuck.then_some(Obstacle::PodFinalizer).or(job.and_then(obstacle)),
    })
}

/// The group of a StatefulSet or the like has its Workload before its pods, and between them.
fn awaits_pods(now: Context, workload: &Workload) -> bool {
    let Some(parent) = now.cluster.parent_ref(workload) else {
        return workload.is_of_a_pod_group()
            && workload.job_owners().iter().any(|it| it.job_kind() != Some(&POD));
    };
    parent.kind.hold == Hold::Children(POD_GROUP.title)
        && now.cluster.job(parent).is_some_and(|it| it.status.pod_count > 0)
}

/// A Job that has fewer completions left than pods that it is charged for.
fn held_for_ended_pods(now: Context, workload: &Workload) -> Option<Cause> {
    let job = now
        .cluster
        .job_of(workload)
        .filter(|it| *it.row() == BATCH_JOB && workload.is_admitted())?;
    let done = job
        .status
        .batch
        .succeeded
        .unwrap_or(0)
        .saturating_add(indexes(&job.status.batch.failed_indexes));
    let left = job.spec.completions.or(job.spec.parallelism)?.saturating_sub(done);
    let live = now.cluster.pod_totals(&job.uid).live;
    let (charged, needed) = (workload.charged_pods(), left.max(live));
    let is_owed =
        done > 0 && needed > 0 && charged > needed && now.gate("ReclaimablePods") != Some(false);
    let most_admitted = workload.assignments().iter().filter_map(|it| it.count).max();
    let partly_admitted =
        most_admitted < workload.spec.pod_sets.iter().filter_map(|it| it.count).max();
    is_owed.then(|| Cause::QuotaHeldForEndedPods {
        charged,
        job: job.name().into(),
        needed,
        partly_admitted,
    })
}

/// How many indexes a list such as `1,3-5` names.
fn indexes(list: &str) -> i64 {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(i64::from(last.parse::<u32>().ok()?) - i64::from(first.parse::<u32>().ok()?) + 1)
    };
    list.split(',').filter_map(size).sum()
}

/// A job may be without pods between two tries, or when they run in another cluster.
fn cannot_start(now: Context, job: &Job) -> bool {
    let has_tried = job.status.has_tried || now.cluster.pods_of(&job.uid).next().is_some();
    let will_retry = matches!(job.state(), "FAILING" | "SUBMISSION_FAILED");
    // Once it is resumed, its pods are for its own controller to make. In a user's cluster that may
    // be slow, as `spark-submit` is, or be refused by a quota or a policy.
    let is_not_up_to_kueue = !now.mode.is_scripted() && !has_unreadable_version(job)
        || now.cluster.in_namespace::<Object>("ResourceQuota", job.namespace()).next().is_some()
            && !job.row().is_spark;
    job.is_suspended()
        || !(has_tried || will_retry || job.status.is_for_multikueue || is_not_up_to_kueue)
}

/// Kubeflow's operator then never submits an application that Kueue has resumed.
fn has_unreadable_version(job: &Job) -> bool {
    *job.row() == KUBEFLOW_APPLICATION
        && job.tree().text("spec.sparkVersion").split('.').count() > 3
}

/// What is known to make Kueue lose its hold on a job.
fn obstacle(job: &Job) -> Option<Obstacle> {
    let is_kubeflow = *job.row() == KUBEFLOW_APPLICATION;
    if job.label(QUEUE_LABEL).is_none() {
        Some(Obstacle::LabelRemoved)
    } else if has_unreadable_version(job) {
        Some(Obstacle::SparkVersion)
    } else if is_kubeflow && !job.tree().has("spec.executor.instances") {
        Some(Obstacle::InstancesUnset)
    } else {
        None
    }
}
