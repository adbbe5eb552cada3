//! Is quota held by work that has ended, has no owner, or cannot start?

use serde_json::Value;

use super::{Moment, grace, settings};
use crate::{
    jobs::{self, Framework, Stage},
    object::{Object, QUEUE_LABEL},
    work,
    world::REQUEUE_AT,
};

/// Why a Workload should give its quota back, if it should.
pub(super) fn of(now: Moment, workload: &Value) -> Option<String> {
    let owner = now.world.job_ref(workload).filter(|_| work::holds_quota(workload))?;
    let job = now.world.job(owner);
    if job.is_some_and(|job| grace::retains(now, job)) {
        return None;
    }
    let all_pods: Vec<_> = now.world.parts(&owner.uid, "Pod").collect();
    let pods: Vec<_> = all_pods.iter().copied().filter(|it| !work::pod_has_ended(it)).collect();
    let of_pods = || {
        let is_overdue = |job| grace::gives_up_ms(now, job, &pods).is_some_and(|ms| now.ms >= ms);
        if pods.is_empty() {
            Some("no pod of it runs")
        } else if pods.iter().any(|it| work::pod_goes_on(it)) {
            Some("its pods have not been told to stop")
        } else {
            job.is_some_and(is_overdue).then_some("the time to wait for its pods is up")
        }
    };
    // The Apache operator keeps an evicted Workload for as long as Kueue's backoff lasts.
    let backs_off = owner.framework.is_apache()
        && workload.has(REQUEUE_AT)
        && !now.world.backoff_is_over(workload, now.ms);
    let why = match (Stage::of(job), job) {
        // A finalizer keeps the job for as long as its owner likes, and Kueue does not stop the pods
        // of a job that has ended or gone.
        (Stage::BeingDeleted, _) if !owner.framework.is_apache() => return None,
        (Stage::Ended | Stage::Gone, _) if !owner.framework.is_apache() && !pods.is_empty() => {
            return None;
        }
        (stage @ (Stage::Ended | Stage::BeingDeleted | Stage::Gone), _) => {
            format!("{stage} and {}", of_pods()?)
        }
        _ if backs_off => return None,
        _ if workload.is("Evicted") => format!("is evicted and {}", of_pods()?),
        (Stage::Stopping, _) if owner.framework.is_apache() => {
            format!("is stopping and {}", of_pods()?)
        }
        (_, Some(job))
            if work::is_admitted(workload)
                && pods.is_empty()
                && cannot_start(now, job, &all_pods) =>
        {
            "is admitted and has started no pod".into()
        }
        _ => return None,
    };
    let held = work::in_words(&work::by_resource(work::charge(workload)));
    Some(format!(
        "holds quota in ClusterQueue/{}, though {} {} {why} ({held}){}",
        work::cluster_queue(workload),
        owner.framework,
        owner.id.name,
        job.map_or("", oddity),
    ))
}

/// A Job that has fewer completions left than pods that it is charged for.
pub(super) fn of_ended_pods(now: Moment, workload: &Value) -> Option<String> {
    let job = now
        .world
        .job_of(workload)
        .filter(|it| it.kind() == "Job" && work::is_admitted(workload))?;
    let count = |path| job.at(path).as_i64();
    let done = count("status.succeeded")
        .unwrap_or(0)
        .saturating_add(indexes(job.text("status.failedIndexes")));
    let left = count("spec.completions").or(count("spec.parallelism"))?.saturating_sub(done);
    let live = now.world.parts(job.uid(), "Pod").filter(|it| !work::pod_has_ended(it)).count();
    let (charged, needed) = (work::charged_pods(workload), left.max(live as i64));
    let is_owed = done > 0
        && needed > 0
        && charged > needed
        && settings::gate(now, "ReclaimablePods") != Some(false);
    is_owed.then(|| {
        format!(
            "holds quota for {charged} pods, and Job {} has only {needed} left to run",
            job.name()
        )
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
        || now.world.in_namespace("ResourceQuota", job.namespace()).next().is_some()
            && job.kind() == "Job";
    job.at("spec.suspend") == true
        || !(has_tried || will_retry || runs_elsewhere || is_not_up_to_kueue)
}

/// Kubeflow's operator then never submits an application that Kueue has resumed.
fn has_unreadable_version(job: &Value) -> bool {
    Framework::of(job) == Some(Framework::Kubeflow)
        && job.text("spec.sparkVersion").split('.').count() > 3
}

/// What is known to make Kueue lose its hold on a job.
fn oddity(job: &Value) -> &'static str {
    let is_kubeflow = Framework::of(job) == Some(Framework::Kubeflow);
    if job.label(QUEUE_LABEL).is_none() {
        "; it has lost its queue label"
    } else if has_unreadable_version(job) {
        "; its sparkVersion has more than three parts"
    } else if is_kubeflow && !job.has("spec.executor.instances") {
        "; its spec.executor.instances is unset"
    } else {
        ""
    }
}
