//! The Apache operator's contract: for how long it waits for pods, and when it need not.

use serde_json::Value;

use super::Moment;
use crate::{
    jobs::{self, Framework, RETAINED_STATE, Stage},
    object::Object,
    work::pod_has_ended,
};

const DEFAULT_GRACE_MS: u64 = 300_000;
/// The operator counts from timestamps of whole seconds, which it takes before it writes them.
pub(super) const CLOCK_SLACK_MS: u64 = 2_000;

fn tolerations(job: &Value) -> &Value {
    job.at("spec.applicationTolerations")
}

/// When retained resources are due to go, if ever.
fn retention_ends_ms(now: Moment, job: &Value) -> Option<u64> {
    let limits = ["resourceRetainDurationMillis", "ttlAfterStopMillis"];
    let shortest = limits.iter().filter_map(|it| tolerations(job)[it].as_u64()).min()?;
    Some(now.world.past(job)?.state_ms.saturating_add(shortest))
}

/// Whether the application keeps the resources of its last attempt on purpose.
pub(super) fn retains(now: Moment, job: &Value) -> bool {
    let state = jobs::state(job);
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
    Framework::of(job) == Some(Framework::ApacheApplication)
        && Stage::of(Some(job)) == Stage::Ended
        && by_policy
        && is_in_force
}

/// The time from which the operator no longer waits for these pods, if there is one yet.
pub(super) fn gives_up_ms(now: Moment, job: &Value, pods: &[&Value]) -> Option<u64> {
    let framework = Framework::of(job).filter(|it| it.is_apache())?;
    let past = now.world.past(job)?;
    let last_pod = || {
        let each = pods.iter().map(|pod| now.world.past(pod)?.deletion_ms);
        each.collect::<Option<Vec<_>>>()?.into_iter().max()
    };
    let attempt_end = || match jobs::state(job) {
        RETAINED_STATE => retention_ends_ms(now, job),
        _ => Some(past.state_ms),
    };
    let from = match (framework, Stage::of(Some(job))) {
        (Framework::ApacheApplication, Stage::BeingDeleted) => past.deletion_ms,
        (Framework::ApacheApplication, Stage::Ended) => attempt_end(),
        (_, Stage::Stopping | Stage::Ended) => last_pod(),
        _ => None,
    };
    let grace = tolerations(job).at("applicationTimeoutConfig.forceTerminationGracePeriodMillis");
    Some(from?.saturating_add(grace.as_u64().unwrap_or(DEFAULT_GRACE_MS)))
}

/// The next time at which a retention, a wait for pods or a backoff ends.
pub(crate) fn next_end_ms(now: Moment) -> Option<u64> {
    let ends = |job: &Value| {
        let pods = now.world.parts(job.uid(), "Pod").filter(|it| !pod_has_ended(it));
        let retention = retention_ends_ms(now, job).filter(|_| jobs::state(job) == RETAINED_STATE);
        [retention, gives_up_ms(now, job, &Vec::from_iter(pods))]
    };
    let of_jobs = now.world.timed_jobs().flat_map(ends).flatten();
    of_jobs.chain(now.world.backoff_ends_ms()).filter(|ms| *ms > now.ms).min()
}
