//! The Apache operator's contract: for how long it waits for pods, and when it need not.

use queueproof_model::{
    jobs::{APACHE_APPLICATION, RETAINED_STATE, Stage},
    object::Object,
};
use serde_json::Value;

use crate::{
    state::context::Context,
    view::{Job, Pod},
};

const DEFAULT_GRACE_MS: u64 = 300_000;
/// The operator counts from timestamps of whole seconds, which it takes before it writes them.
pub(crate) const CLOCK_SLACK_MS: u64 = 2_000;

fn tolerations(job: &Job) -> &Value {
    job.tree().at("spec.applicationTolerations")
}

/// When retained resources are due to go, if ever.
fn retention_ends_ms(now: Context, job: &Job) -> Option<u64> {
    let limits = ["resourceRetainDurationMillis", "ttlAfterStopMillis"];
    let shortest = limits.iter().filter_map(|it| tolerations(job)[it].as_u64()).min()?;
    Some(now.cluster.history_of(job)?.state_ms.saturating_add(shortest))
}

/// Whether the application keeps the resources of its last attempt on purpose.
pub(crate) fn retains(now: Context, job: &Job) -> bool {
    if *job.row() != APACHE_APPLICATION || job.stage() != Stage::Ended {
        return false;
    }
    let state = job.state();
    let by_policy = match tolerations(job).text("resourceRetainPolicy") {
        "Always" => true,
        "OnFailure" => state != "Succeeded",
        _ => false,
    };
    let may_restart = !matches!(tolerations(job).text("restartConfig.restartPolicy"), "" | "Never");
    let is_in_force = match state {
        RETAINED_STATE => retention_ends_ms(now, job).is_none_or(|ms| now.ms < ms),
        _ => !may_restart && state != "ResourceReleased",
    };
    by_policy && is_in_force
}

/// The time from which the operator no longer waits for these pods, if there is one yet.
pub(crate) fn gives_up_ms(now: Context, job: &Job, pods: &[&Pod]) -> Option<u64> {
    let kind = Some(job.row()).filter(|it| it.makes_own_workloads())?;
    let history = now.cluster.history_of(job)?;
    let last_pod = || {
        let each = pods.iter().map(|pod| now.cluster.history_of(pod)?.deletion_ms);
        each.collect::<Option<Vec<_>>>()?.into_iter().max()
    };
    let attempt_end = || match job.state() {
        RETAINED_STATE => retention_ends_ms(now, job),
        _ => Some(history.state_ms),
    };
    let from = match (*kind == APACHE_APPLICATION, job.stage()) {
        (true, Stage::BeingDeleted) => history.deletion_ms,
        (true, Stage::Ended) => attempt_end(),
        (_, Stage::Stopping | Stage::Ended) => last_pod(),
        _ => None,
    };
    let grace = tolerations(job).at("applicationTimeoutConfig.forceTerminationGracePeriodMillis");
    Some(from?.saturating_add(grace.as_u64().unwrap_or(DEFAULT_GRACE_MS)))
}

/// The next time at which a retention, a wait for pods or a backoff ends.
pub(crate) fn next_end_ms(now: Context) -> Option<u64> {
    let ends = |job: &Job| {
        let pods = now.cluster.live_pods(&job.uid);
        let retention = retention_ends_ms(now, job).filter(|_| job.state() == RETAINED_STATE);
        [retention, gives_up_ms(now, job, &Vec::from_iter(pods))]
    };
    let backoff = now.cluster.backoffs_after(now.cluster.unix_ms(now.ms)).next();
    let of_jobs = now.cluster.timed_jobs().flat_map(ends).flatten();
    of_jobs.chain(backoff.map(|(_, ms)| ms)).filter(|ms| *ms > now.ms).min()
}
