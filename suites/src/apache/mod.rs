//! The rules of Apache's spark-kubernetes-operator, which makes its own Workloads: B1 to B23.

mod admission;
mod attempts;
mod clusters;
mod deadlines;
mod refusals;
mod suspension;

use anyhow::Result;
use queueproof_judge::Check::{self, *};
use queueproof_lab::{
    Job, Kueue, Scenario,
    rules::{Case, Predicate},
};

use crate::{
    cases::Cases,
    releases::{APACHE, TARGET},
};

const RELEASE_CHECKS: &[Check] = &[ReleaseRules, ReleasedAfterPods];

const GRACE: &str =
    "spec.applicationTolerations.applicationTimeoutConfig.forceTerminationGracePeriodMillis";

pub(crate) fn scenarios() -> [Scenario; 7] {
    [
        admission::scenario(),
        admission::under_pod_integration(),
        attempts::scenario(),
        deadlines::scenario(),
        refusals::scenario(),
        suspension::scenario(),
        clusters::scenario(),
    ]
}

/// Cases on Kueue's chart as it comes: the operator needs no setting there.
fn on_plain_kueue(check: Check) -> Cases {
    Cases::new(Kueue::new(TARGET), Some(APACHE), check)
}

/// The promise: after `first`, every pod goes, then the Workload, and only then comes `last`.
fn after_pods(job: &Job, first: Predicate, last: Predicate) -> [Predicate; 4] {
    [first, job.pod().none(), job.workload().none(), last]
}

/// Stops a running job while one of its pods is held, and claims that the quota outlasts that pod.
async fn stop_with_a_pod_held(
    case: &Case<'_>,
    job: &Job,
    role: &str,
    stop: impl Future<Output = Result<()>>,
) -> Result<()> {
    let gate = case.hold_one(job, role).await?;
    stop.await?;
    gate.open_after(job.workload().none()).await
}
