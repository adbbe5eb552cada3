//! Is quota held by work that has ended, has no owner, or cannot start?

use queueproof_model::{
    cause::{Cause, Holder, HolderPods, Obstacle},
    check::Check,
    jobs::{
        self, BATCH_JOB, Hold, KUBEFLOW_APPLICATION, POD, POD_GROUP, Stage, is_suspended, pods,
    },
    object::{Object, QUEUE_LABEL},
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    grace,
    moment::{Moment, Write},
};

pub(super) struct QuotaReturned;

impl Checker for QuotaReturned {
    fn about(&self) -> About {
        About {
            check: Check::QuotaReturned,
            holds_when: "Within the bound, no quota is held for a job that has ended, is gone or is \
                evicted and has no pod left, or that is admitted and starts no pod; nor for more \
                pods than a Job has left to run.",
            what_to_do: "Quota leaks, and the queue fills up with work that is over. Deleting the \
                Workload frees it. Look for `managed-fields` among the findings, and check that \
                the manager still queues the job's kind.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    /// Counts the duties that a write shows to be done, however briefly they were open.
    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let has_ended = write.became(jobs::has_ended).is_some_and(|it| now.is_queued(it));
        let is_freed = write.new.is_some() && write.holder.is_none();
        if has_ended || is_freed && write.former_holder.is_some_and(|it| it.is("Evicted")) {
            out.exercise(Check::QuotaReturned);
        }
    }

    fn owed_for(&self, now: Moment, workload: &Value, duties: &mut Vec<Duty>) {
        if workload.kind() == "Workload" {
            let cause = held_in_vain(now, workload).or_else(|| held_for_ended_pods(now, workload));
            duties.extend(cause.map(|it| Duty::new(workload.id(), it)));
        }
    }
}

/// Why a Workload should give its quota back, if it should.
fn held_in_vain(now: Moment, workload: &Value) -> Option<Cause> {
    let owner = now.cluster.job_ref(workload).filter(|_| work::holds_quota(workload))?;
    let job = now.cluster.job(owner);
    if job.is_some_and(|job| grace::retains(now, job)) {
        return None;
    }
    let all_pods = || now.cluster.parts(&owner.uid, "Pod");
    let (pods, has_none) =
        (|| now.cluster.live_pods(&owner.uid), now.cluster.pod_totals(&owner.uid).live == 0);
    let of_pods = || {
        let is_overdue = |job| {
            grace::gives_up_ms(now, job, &Vec::from_iter(pods())).is_some_and(|ms| now.ms >= ms)
        };
        if has_none {
            Some(HolderPods::NoneRunning)
        } else if pods().any(work::pod_goes_on) {
            Some(HolderPods::NotStopped)
        } else {
            job.is_some_and(is_overdue).then_some(HolderPods::Overdue)
        }
    };
    // The Apache operator keeps an evicted Workload for as long as Kueue's backoff lasts.
    let backs_off = owner.kind.makes_own_workloads()
        && workload.has(REQUEUE_AT)
        && !now.cluster.backoff_is_over(workload, now.ms);
    // A StatefulSet cannot make a pod again, nor let its Workload go, while the old pod is there.
    let is_stuck = has_none
        && now
            .cluster
            .parent_ref(workload)
            .is_some_and(|it| it.kind.hold == Hold::Children(POD_GROUP.title))
        && all_pods().any(|it| it.is_terminating() && pods::has_finalizer(it));
    let (state, pods) = match (Stage::of(job), job) {
        _ if is_stuck => (Holder::BeingDeleted, HolderPods::NoneRunning),
        // A finalizer keeps the job for as long as its owner likes, and Kueue does not stop the pods
        // of a job that has ended or gone.
        (Stage::BeingDeleted, _) if !owner.kind.makes_own_workloads() => return None,
        (Stage::Ended | Stage::Gone, _) if !owner.kind.makes_own_workloads() && !has_none => {
            return None;
        }
        (Stage::Gone, _) if awaits_pods(now, workload) && !workload.is("Evicted") => return None,
        (Stage::Ended, _) => (Holder::Ended, of_pods()?),
        (Stage::BeingDeleted, _) => (Holder::BeingDeleted, of_pods()?),
        (Stage::Gone, _) => (Holder::Gone, of_pods()?),
        _ if backs_off => return None,
        _ if workload.is("Evicted") => (Holder::Evicted, of_pods()?),
        (Stage::Stopping, _) if owner.kind.makes_own_workloads() => (Holder::Stopping, of_pods()?),
        (_, Some(job))
            if work::is_admitted(workload)
                && has_none
                && !now.runs_elsewhere(workload)
                && cannot_start(now, job, &Vec::from_iter(all_pods())) =>
        {
            (Holder::Admitted, HolderPods::NoneStarted)
        }
        _ => return None,
    };
    Some(Cause::QuotaHeld {
        queue: work::cluster_queue(workload).into(),
        kind: owner.kind.title,
        job: owner.id.name.clone(),
        state,
        pods,
        amount: work::in_words(&work::by_resource(work::charge(workload))),
        obstacle: is_stuck.then_some(Obstacle::PodFinalizer).or(job.and_then(obstacle)),
    })
}

/// The group of a StatefulSet or the like has its Workload before its pods, and between them.
fn awaits_pods(now: Moment, workload: &Value) -> bool {
    let Some(parent) = now.cluster.parent_ref(workload) else {
        return pods::is_group_workload(workload)
            && jobs::owners(workload).iter().any(|it| !POD.is_kind_of(it));
    };
    parent.kind.hold == Hold::Children(POD_GROUP.title)
        && now.cluster.job(parent).is_some_and(|it| jobs::pod_count(it) > 0)
}

/// A Job that has fewer completions left than pods that it is charged for.
fn held_for_ended_pods(now: Moment, workload: &Value) -> Option<Cause> {
    let job = now
        .cluster
        .job_of(workload)
        .filter(|it| BATCH_JOB.is_kind_of(it) && work::is_admitted(workload))?;
    let count = |path| job.at(path).as_i64();
    let done = count("status.succeeded")
        .unwrap_or(0)
        .saturating_add(indexes(job.text("status.failedIndexes")));
    let left = count("spec.completions").or(count("spec.parallelism"))?.saturating_sub(done);
    let live = now.cluster.pod_totals(job.uid()).live;
    let (charged, needed) = (work::charged_pods(workload), left.max(live));
    let is_owed =
        done > 0 && needed > 0 && charged > needed && now.gate("ReclaimablePods") != Some(false);
    let counts = |path| workload.list(path).iter().filter_map(|it| it["count"].as_i64()).max();
    let partly_admitted = counts("status.admission.podSetAssignments") < counts("spec.podSets");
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
fn cannot_start(now: Moment, job: &Value, ended_pods: &[&Value]) -> bool {
    let has_tried =
        !ended_pods.is_empty() || job.has("status.failed") || job.has("status.succeeded");
    let will_retry = matches!(jobs::state(job), "FAILING" | "SUBMISSION_FAILED");
    let runs_elsewhere = job.text("spec.managedBy").ends_with("/multikueue");
    // Once it is resumed, its pods are for its own controller to make. In a user's cluster that may
    // be slow, as `spark-submit` is, or be refused by a quota or a policy.
    let is_not_up_to_kueue = now.intents.are_unscripted && !has_unreadable_version(job)
        || now.cluster.in_namespace("ResourceQuota", job.namespace()).next().is_some()
            && !jobs::is_spark(job);
    is_suspended(job) || !(has_tried || will_retry || runs_elsewhere || is_not_up_to_kueue)
}

/// Kubeflow's operator then never submits an application that Kueue has resumed.
fn has_unreadable_version(job: &Value) -> bool {
    KUBEFLOW_APPLICATION.is_kind_of(job) && job.text("spec.sparkVersion").split('.').count() > 3
}

/// What is known to make Kueue lose its hold on a job.
fn obstacle(job: &Value) -> Option<Obstacle> {
    let is_kubeflow = KUBEFLOW_APPLICATION.is_kind_of(job);
    if job.label(QUEUE_LABEL).is_none() {
        Some(Obstacle::LabelRemoved)
    } else if has_unreadable_version(job) {
        Some(Obstacle::SparkVersion)
    } else if is_kubeflow && !job.has("spec.executor.instances") {
        Some(Obstacle::InstancesUnset)
    } else {
        None
    }
}
