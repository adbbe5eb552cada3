//! Was running work left alone? This looks at every write, as damage can heal between checkpoints.

use serde_json::Value;

use super::{Moment, Tally, Write};
use crate::{
    Check,
    object::Object,
    work::{holds_quota, job_has_ended, pod_has_ended, pod_is_running},
};

pub(crate) fn on_write(now: Moment, write: Write, tally: &mut Tally) {
    let Some(old) = write.old.filter(|old| !now.intents.deletes(old)) else { return };
    let problem = match old.kind() {
        "Workload" => workload(now, old, write.new),
        "Pod" if is_running_work(old) => pod(old, write.new),
        _ => None,
    };
    if let Some(problem) = problem {
        tally.violation(Check::WorkUndisturbed, write.id, problem);
    }
}

/// The check has its chance for each pod that runs when a hop begins.
pub(crate) fn running_pods(now: Moment) -> u64 {
    now.world.all("Pod").filter(|pod| is_running_work(pod)).count() as u64
}

/// The pods of Deployments and the like, the manager's among them, are meant to be replaced.
fn is_running_work(pod: &Value) -> bool {
    let owner = pod.controller().map_or("", |owner| owner.text("kind"));
    pod_is_running(pod) && !matches!(owner, "ReplicaSet" | "DaemonSet" | "StatefulSet")
}

fn workload(now: Moment, old: &Value, new: Option<&Value>) -> Option<String> {
    // Kueue may learn of the end from the Job's interim conditions.
    let is_over =
        |job: &Value| job_has_ended(job) || job.is("SuccessCriteriaMet") || job.is("FailureTarget");
    if old.is("Finished") || now.world.owner_of(old).is_some_and(is_over) {
        return None;
    }
    let Some(new) = new else { return Some("was deleted before its work had ended".into()) };
    let cause = |name| {
        let condition = new.condition(name).filter(|_| new.is(name));
        condition.map_or("no condition says why".into(), |it| {
            format!("{}, {}", it.text("reason"), it.text("message"))
        })
    };
    if new.is("Finished") {
        // Only of a Job can the history tell that its work goes on.
        let has_job = old.controller().is_some_and(|owner| owner["kind"] == "Job");
        let never_ran = old.controller().is_none() && !new.has("status.admission");
        return (has_job || never_ran)
            .then(|| format!("was finished before its work had ended: {}", cause("Finished")));
    }
    if holds_quota(old) && !holds_quota(new) {
        return Some(format!("lost its quota before its work had ended: {}", cause("Evicted")));
    }
    // A check's own controller may take back its approval, but never by way of Pending.
    let is_decided = |passed: &Value| {
        new.list("status.admissionChecks")
            .iter()
            .any(|it| it["name"] == passed["name"] && it["state"] != "Pending")
    };
    let undone = old
        .list("status.admissionChecks")
        .iter()
        .find(|it| it["state"] == "Ready" && !is_decided(it));
    undone
        .map(|check| format!("had passed admission check {}, and has to again", check.text("name")))
}

fn pod(old: &Value, new: Option<&Value>) -> Option<String> {
    let restarts = |pod: &Value| -> Vec<u64> {
        let statuses = pod.list("status.containerStatuses").iter();
        statuses.map(|it| it["restartCount"].as_u64().unwrap_or(0)).collect()
    };
    match new {
        Some(new) if new.text("status.phase") == "Succeeded" => None,
        Some(new) if pod_has_ended(new) => Some("failed while it ran".into()),
        Some(new) if pod_is_running(new) => {
            let restarted = restarts(old).iter().zip(restarts(new)).any(|(old, new)| new > *old);
            restarted.then(|| "was restarted".into())
        }
        _ => Some("was stopped while it ran".into()),
    }
}
