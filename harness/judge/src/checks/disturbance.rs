//! Was running work left alone? This looks at every write, as damage can heal between checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Moment, Tally, Write,
    duties::{Duties, Duty},
    ordinary,
    pods::is_queued,
};
use crate::{
    Check,
    jobs::{self, JobRef, ROLE_LABEL},
    object::{MADE, Object, ObjectId},
    work::{holds_quota, pod_goes_on, pod_has_ended, pod_is_running},
};

#[derive(Default)]
pub(crate) struct Disturbances {
    /// The UIDs of the pods that began while Kueue did not queue their application.
    unqueued: BTreeSet<String>,
    /// Executors that were stopped, each with the reference to its driver. A driver does that as it ends.
    dismissed: BTreeMap<ObjectId, Value>,
}

impl Disturbances {
    /// A pod that ran before recording began is unqueued if its application has no Workload.
    pub(crate) fn adopt(&mut self, now: Moment, found: &Value) {
        let is_unheeded = |job: &Value| now.world.parts(job.uid(), "Workload").next().is_none();
        if found.kind() == "Pod" && now.world.job_of(found).is_some_and(is_unheeded) {
            self.unqueued.insert(found.uid().into());
        }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write, tally: &mut Tally) {
        if let (None, Some(new)) = (write.old, write.new.filter(|it| it.kind() == "Pod")) {
            if now.world.job_of(new).is_some_and(|job| job.kind() != "Job" && !is_queued(now, job))
            {
                self.unqueued.insert(new.uid().into());
            }
        }
        let Some(old) = write.old.filter(|old| !is_excused(now, old)) else { return };
        let problem = match old.kind() {
            "Workload" => workload(now, old, write.new),
            "Pod" if is_running_work(now, old) => {
                pod(old, write.new).and_then(|it| self.blame(now, old, it))
            }
            _ => None,
        };
        let problem = match now.intents.are_unscripted {
            true => ordinary::sift(now, write, problem, tally),
            false => problem,
        };
        if let Some(problem) = problem {
            tally.violation(Check::WorkUndisturbed, write.id, problem);
        }
    }

    /// Spark's pods go with their job or their driver, so only the first to stop is the fault.
    fn blame(&mut self, now: Moment, pod: &Value, problem: &'static str) -> Option<String> {
        let job = now.world.job_of(pod).filter(|it| it.kind() != "Job");
        if job.is_some_and(jobs::has_ended) {
            return None;
        }
        if let Some(driver) =
            pod.controller().filter(|_| job.is_some() && pod.label(ROLE_LABEL) == Some("executor"))
            && (problem == STOPPED || !goes_on(now, pod.namespace(), driver))
        {
            // With dynamic allocation, that is a driver's everyday work.
            if !now.intents.are_unscripted {
                self.dismissed.insert(pod.id(), driver.clone());
            }
            return None;
        }
        let is_taken_over = |job: &Value| is_queued(now, job) && job.at("spec.suspend") == true;
        if self.unqueued.contains(pod.uid()) && job.is_some_and(is_taken_over) {
            return Some(format!("{problem}, {TAKEN_OVER}; its application starts over"));
        }
        Some(problem.into())
    }

    pub(crate) fn owe(&self, now: Moment, duties: &mut Duties) {
        for (executor, driver) in &self.dismissed {
            if goes_on(now, &executor.namespace, driver) {
                let problem = format!("{STOPPED}, and its driver goes on");
                let duty = Duty { problem, needs_leader: false, round: 0 };
                duties.insert((Check::WorkUndisturbed, executor.clone()), duty);
            }
        }
    }
}

fn goes_on(now: Moment, namespace: &str, driver: &Value) -> bool {
    let pod = now.world.find("Pod", namespace, driver.text("name"));
    pod.is_some_and(|it| it.uid() == driver.text("uid") && pod_goes_on(it))
}

pub(super) const TAKEN_OVER: &str = "because Kueue began to queue its kind";
const STOPPED: &str = "was stopped while it ran";

fn is_excused(now: Moment, object: &Value) -> bool {
    let intents = now.intents;
    let is_meant = |job: &JobRef| {
        [&intents.stopped, &intents.deleted, &intents.tried].iter().any(|it| it.contains(&job.id))
    };
    let home = now.world.find("Namespace", "", object.namespace());
    let is_others = intents.are_a_guests && home.is_some_and(|it| it.label(MADE).is_none());
    is_others || intents.deletes(object) || now.world.job_above(object).is_some_and(is_meant)
}

/// The check has its chance for each pod that runs when a hop begins.
pub(crate) fn running_pods(now: Moment) -> u64 {
    now.world.all("Pod").filter(|pod| is_running_work(now, pod)).count() as u64
}

/// The pods of Deployments and the like, the manager's and the control plane's among them,
/// are meant to be replaced.
fn is_running_work(now: Moment, pod: &Value) -> bool {
    let owner = pod.controller().map_or("", |owner| owner.text("kind"));
    let is_service = matches!(owner, "ReplicaSet" | "DaemonSet" | "StatefulSet" | "Node");
    pod_is_running(pod) && (!is_service || now.world.job_ref(pod).is_some())
}

fn workload(now: Moment, old: &Value, new: Option<&Value>) -> Option<String> {
    // Kueue may learn of the end from the Job's interim conditions.
    let is_over = |job: &Value| {
        jobs::has_ended(job) || job.is("SuccessCriteriaMet") || job.is("FailureTarget")
    };
    if old.is("Finished") || now.world.job_of(old).is_some_and(is_over) {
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
        // Only of the kinds that are recorded can the history tell that the work goes on.
        let has_job = now.world.job_ref(old).is_some();
        let state = match now.world.job_of(old).map_or("", jobs::state) {
            "" => String::new(),
            state => format!(", in state {state}"),
        };
        let never_ran = old.controller().is_none() && !new.has("status.admission");
        return (has_job || never_ran).then(|| {
            format!("was finished before its work had ended{state}: {}", cause("Finished"))
        });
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

fn pod(old: &Value, new: Option<&Value>) -> Option<&'static str> {
    let restarts = |pod: &Value| -> Vec<u64> {
        let statuses = pod.list("status.containerStatuses").iter();
        statuses.map(|it| it["restartCount"].as_u64().unwrap_or(0)).collect()
    };
    match new {
        Some(new) if new.text("status.phase") == "Succeeded" => None,
        Some(new) if pod_has_ended(new) => Some("failed while it ran"),
        Some(new) if pod_is_running(new) => {
            let restarted = restarts(old).iter().zip(restarts(new)).any(|(old, new)| new > *old);
            restarted.then_some("was restarted")
        }
        _ => Some(STOPPED),
    }
}
