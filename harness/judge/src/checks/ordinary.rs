//! In a cluster that no scenario drives, jobs fail, are deleted and are preempted, and none of that
//! is an upgrade's fault.

use serde_json::Value;

use super::{Moment, Tally, Write, disturbance::TAKEN_OVER};
use crate::{
    Check,
    object::Object,
    trial::PROBE_LABEL,
    work::{holds_quota, is_active, pod_has_ended},
};

/// The reasons for an eviction that follow from a policy or from someone's request.
const BY_POLICY: [&str; 8] = [
    "Preempted",
    "Deactivated",
    "InactiveWorkload",
    "ClusterQueueStopped",
    "LocalQueueStopped",
    "AdmissionCheck",
    "NodeFailures",
    NOT_READY,
];
const NOT_READY: &str = "PodsReadyTimeout";

fn eviction(workload: &Value) -> Option<&str> {
    Some(workload.condition("Evicted").filter(|_| workload.is("Evicted"))?.text("reason"))
}

/// Returns what is a disturbance even there. `problem` is what would be one in a scenario.
pub(super) fn sift(
    now: Moment,
    write: Write,
    problem: Option<String>,
    tally: &mut Tally,
) -> Option<String> {
    let old = write.old?;
    let job = now.world.job_of(old).filter(|it| !it.is_terminating());
    // Nobody has a reason to touch a rehearsal's own jobs.
    let mut pods = old.list("spec.podSets").iter().map(|it| &it["template"]).chain([old]);
    if pods.any(|it| it.label(PROBE_LABEL).is_some()) {
        return problem;
    }
    if old.kind() == "Pod" {
        return problem.filter(|it| it.contains(TAKEN_OVER));
    }
    let reason = write.new.and_then(eviction);
    if let Some(job) = job.filter(|_| reason == Some(NOT_READY) && eviction(old).is_none()) {
        let pods =
            Vec::from_iter(now.world.parts(job.uid(), "Pod").filter(|it| !pod_has_ended(it)));
        if pods.len() >= crate::jobs::pod_count(job).max(1) && pods.iter().all(|it| it.is("Ready"))
        {
            return Some(format!("was evicted for {NOT_READY}, though all its pods were ready"));
        }
    }
    let problem = problem?;
    // Nothing is known of an owner whose kind is not recorded.
    let goes_with_owner = job.is_none() && old.has("metadata.ownerReferences");
    let was_edited =
        !holds_quota(old) || job.and_then(|it| now.world.past(it)?.resized_ms).is_some();
    if goes_with_owner || was_edited {
        return None;
    }
    let is_by_policy = reason
        .or(eviction(old))
        .is_some_and(|it| BY_POLICY.iter().any(|known| it.starts_with(known)));
    if is_by_policy || write.new.is_some_and(|it| !is_active(it)) {
        tally.note(Check::WorkUndisturbed, write.id, problem);
        return None;
    }
    Some(problem)
}
