//! Was running work left alone? This looks at every write, as damage can heal between checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, Condition, Disruption},
    check::Check,
    jobs::{self, Hold, JobKind, KUBEFLOW_APPLICATION, ROLE_LABEL, SPARK_FRAMEWORK, is_suspended},
    object::{IMAGE_TRIAL, MADE, Object, ObjectId, PROBE_LABEL, QUEUE_LABEL},
    queues::is_stopped,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Checker, Duty, Hop},
    dump::{Packed, of_kind},
    dump_pair::{DumpPair, manager_config},
    findings::{Findings, note_if},
    moment::{Moment, Write},
    scheduler::timers::PodsReady,
};

/// The reasons for an eviction that follow from a policy or from someone's request.
const BY_POLICY: [&str; 9] = [
    "Preempted",
    "Deactivated",
    "InactiveWorkload",
    "ClusterQueueStopped",
    "LocalQueueStopped",
    "AdmissionCheck",
    "NodeFailures",
    "FlavorMigration",
    NOT_READY,
];
const NOT_READY: &str = "PodsReadyTimeout";
/// The reasons with which a Workload finishes because its job has.
const ENDINGS: [&str; 4] = ["Succeeded", "Failed", "JobFinished", "WorkloadSliceReplaced"];

#[derive(Default)]
pub(super) struct WorkUndisturbed {
    /// The UIDs of the pods that began while Kueue did not queue their application.
    unqueued: BTreeSet<String>,
    /// Executors that were stopped, each with the reference to its driver. A driver does that as it ends.
    stopped_executors: BTreeMap<ObjectId, Value>,
    /// Whether the last manager waited for pods, if there has been one.
    waited_for_pods: Option<bool>,
    /// At the last checkpoint. The check has its chance for each.
    running_pods: u64,
}

impl Checker for WorkUndisturbed {
    fn about(&self) -> About {
        About {
            check: Check::WorkUndisturbed,
            holds_when: "At no revision is a Workload deleted, finished or stripped of its quota before \
                its work ends, or made to pass an admission check again. No running pod is \
                stopped, restarted or fails. No manager begins to wait for pods under old jobs \
                that it could evict; in `watch` that is a note. Pods of Deployments, DaemonSets \
                and StatefulSets are exempt, unless they are queued or belong to a job.",
            what_to_do: "Jobs would lose their progress. Look at the step in which it happened. Before a \
                move to 0.19 or later, mark the admitted Workloads `PodsReady`. Let Spark \
                applications end before Kueue begins to queue them.",
            needs_every_write: true,
            timed_by: None,
            needs_manager: false,
        }
    }

    /// A pod that ran before recording began is unqueued if its application has no Workload.
    fn on_found(&mut self, now: Moment, found: &Value) {
        let is_unqueued = |job: &Value| now.cluster.parts(job.uid(), "Workload").next().is_none();
        if found.kind() == "Pod" && now.cluster.job_of(found).is_some_and(is_unqueued) {
            self.unqueued.insert(found.uid().into());
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if !write.is_to("Pod") && !write.is_to("Workload") {
            return;
        }
        if let (None, Some(new)) = (write.old, write.new.filter(|_| write.is_to("Pod")))
            && now.cluster.job_of(new).is_some_and(|job| !now.is_queued(job))
        {
            self.unqueued.insert(new.uid().into());
        }
        let Some(old) = write.old.filter(|old| !is_excused(now, old)) else { return };
        let cause = if write.is_to("Workload") {
            of_workload(now, old, write.new)
        } else {
            let how = is_running_work(now, old).then(|| disruption(old, write.new)).flatten();
            how.and_then(|it| self.blame(now, old, it))
        };
        // Nobody has a reason to touch a rehearsal's own jobs.
        let mut pods = old.list("spec.podSets").iter().map(|it| &it["template"]).chain([old]);
        if now.intents.are_unscripted && !pods.any(|it| it.label(PROBE_LABEL).is_some()) {
            in_ordinary_life(now, write, old, cause, out);
        } else if let Some(cause) = cause {
            out.violation(write.id, cause);
        }
    }

    /// A manager that begins to wait for pods times a Workload that was never marked ready from its
    /// admission, and evicts it unless its own mark happens to come first.
    fn on_new_leader(&mut self, now: Moment, out: &mut Findings) {
        let Some(subject) = now.subjects.leader() else { return };
        let timeout = PodsReady::of(now).map(|it| it.timeout);
        let is_new = self.waited_for_pods.replace(timeout.is_some()) == Some(false);
        let Some(timeout) = timeout.filter(|_| is_new) else { return };
        let is_exposed = |workload: &&Value| {
            let admitted = workload.condition("Admitted").filter(|_| work::is_admitted(workload));
            let since = admitted.and_then(|it| now.cluster.ms_at(it.text("lastTransitionTime")));
            workload.condition("PodsReady").is_none()
                && since.is_some_and(|it| i128::from(now.ms as i64 - it) >= timeout.as_millis())
        };

        // A watch sees the upgrade itself, where only an eviction that happens is harm.
        let severity = note_if(now.manifest.is_watched());
        let (release, timeout) = (subject.release.title(), format!("{timeout:#}"));
        for workload in now.cluster.unfinished_workloads().filter(is_exposed) {
            let (release, timeout) = (release.clone(), timeout.clone());
            out.say(severity, workload.id(), Cause::OldWorkExposed { release, timeout });
        }
        if now.intents.presumes_old_work {
            out.say(severity, "Configuration", Cause::OldWorkUnguarded { release, timeout });
        }
    }

    fn on_checkpoint(&mut self, now: Moment, _: Hop, out: &mut Findings) {
        *out.exercised.entry(Check::WorkUndisturbed).or_default() += self.running_pods;
        self.running_pods =
            now.cluster.all("Pod").filter(|it| is_running_work(now, it)).count() as u64;
    }

    fn on_dumped_workload(
        &mut self,
        old: &Value,
        new: &Value,
        evictions: &[String],
        out: &mut Findings,
    ) {
        out.exercise(Check::WorkUndisturbed);
        let restart = || {
            (!evictions.is_empty())
                .then(|| Cause::EvictedBetweenDumps { reasons: evictions.into() })
        };
        if let Some(cause) = by_conditions(old, new).or_else(restart) {
            out.violation(old.id(), cause);
        }
    }

    /// Kueue stops a running application for which it finds no Workload.
    fn on_dumps(&mut self, dumps: &DumpPair, out: &mut Findings) {
        let is_running = |it: &Value| {
            KUBEFLOW_APPLICATION.is_kind_of(it)
                && matches!(jobs::state(it), "SUBMITTED" | "RUNNING")
        };
        let running = Vec::from_iter(
            of_kind(dumps.before, "SparkApplication").map(Packed::open).filter(is_running),
        );
        if running.is_empty() {
            return;
        }
        let [was_queued, is_queued] = dumps.both(|all| {
            let owner = |it: &Packed| Some(it.open().controller()?.text("uid").to_owned());
            BTreeSet::from_iter(of_kind(all, "Workload").filter_map(owner))
        });
        let [queued_spark, queues_spark] = dumps.both(|all| {
            manager_config(all)
                .map(|it| it.list("integrations.frameworks").iter().any(|it| it == SPARK_FRAMEWORK))
        });
        let is_turned_on = (queued_spark, queues_spark) == (Some(false), Some(true));
        let later = BTreeMap::from_iter(
            of_kind(dumps.after, "SparkApplication").map(|it| (it.uid.as_str(), it)),
        );
        for old in running.iter().filter(|it| !was_queued.contains(it.uid())) {
            let goes_on = later.get(old.uid()).is_some_and(|it| !jobs::has_ended(&it.open()));
            let is_next = is_turned_on && goes_on && old.label(QUEUE_LABEL).is_some();
            if is_next || queued_spark != Some(true) && is_queued.contains(old.uid()) {
                out.spark_restart(old.id(), Cause::ApplicationRestarted);
            }
        }
    }

    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        for (executor, driver) in &self.stopped_executors {
            if goes_on(now, &executor.namespace, driver) {
                duties.push(Duty {
                    needs_leader: false,
                    ..Duty::new(executor.clone(), Cause::ExecutorStopped)
                });
            }
        }
    }
}

impl WorkUndisturbed {
    /// An operator's pods go with their job, and Spark's with their driver, so only the first to stop is the fault.
    fn blame(&mut self, now: Moment, pod: &Value, how: Disruption) -> Option<Cause> {
        let job = now.cluster.job_of(pod);
        let kind = job.and_then(JobKind::of);
        if kind.is_some_and(JobKind::is_custom) && job.is_some_and(jobs::has_ended) {
            return None;
        }
        if let Some(driver) = pod.controller().filter(|_| {
            job.is_some_and(jobs::is_spark) && pod.label(ROLE_LABEL) == Some("executor")
        }) && (how == Disruption::Stopped || !goes_on(now, pod.namespace(), driver))
        {
            // With dynamic allocation, that is a driver's everyday work.
            if !now.intents.are_unscripted {
                self.stopped_executors.insert(pod.id(), driver.clone());
            }
            return None;
        }
        let is_taken_over = |job: &Value| now.is_queued(job) && is_suspended(job);
        if let Some(kind) = kind.filter(|it| it.hold != Hold::Gate)
            && self.unqueued.contains(pod.uid())
            && job.is_some_and(is_taken_over)
        {
            return Some(Cause::PodTakenOver { how, kind: kind.title });
        }
        Some(Cause::PodDisrupted { how })
    }
}

fn goes_on(now: Moment, namespace: &str, driver: &Value) -> bool {
    let pod = now.cluster.find("Pod", namespace, driver.text("name"));
    pod.is_some_and(|it| it.uid() == driver.text("uid") && work::pod_goes_on(it))
}

fn is_excused(now: Moment, object: &Value) -> bool {
    let intents = now.intents;
    let is_meant = |job: &ObjectId| {
        [&intents.stopped, &intents.deleted, &intents.tried].iter().any(|it| it.contains(job))
    };
    let namespace = now.cluster.find("Namespace", "", object.namespace());
    let is_others = intents.share_cluster && namespace.is_some_and(|it| it.label(MADE).is_none());
    is_others || intents.deletes(object) || now.cluster.belongs_to(object, is_meant)
}

/// The pods of Deployments and the like, the manager's and the control plane's among them,
/// are meant to be replaced.
fn is_running_work(now: Moment, pod: &Value) -> bool {
    let owner = pod.controller().map_or("", |owner| owner.text("kind"));
    let is_service = matches!(owner, "ReplicaSet" | "DaemonSet" | "StatefulSet" | "Node");
    work::pod_is_running(pod)
        && pod.label(IMAGE_TRIAL).is_none()
        && (!is_service || now.cluster.job_ref(pod).is_some())
}

fn of_workload(now: Moment, old: &Value, new: Option<&Value>) -> Option<Cause> {
    // Kueue may learn of the end from the Job's interim conditions.
    let is_over = |job: &Value| {
        jobs::has_ended(job) || job.is("SuccessCriteriaMet") || job.is("FailureTarget")
    };
    if old.is("Finished") || now.cluster.job_of(old).is_some_and(is_over) {
        return None;
    }

    // Kueue deletes queued pods along with their Workload, so by the time that it has gone, they
    // look like its cause.
    if let Some(job) = now.cluster.job_ref(old).filter(|it| it.kind.hold == Hold::Gate)
        && new.is_none_or(Object::is_terminating)
    {
        let namespace = now.cluster.find("Namespace", "", old.namespace());
        let is_harmed = now.cluster.parts(&job.uid, "Pod").any(work::pod_goes_on)
            && !old.is_terminating()
            && !now.parent_moves(old)
            && !namespace.is_some_and(Object::is_terminating);
        return is_harmed.then_some(Cause::WorkloadDeleted);
    }
    let Some(new) = new else { return Some(Cause::WorkloadDeleted) };
    if new.is("Finished") {
        // Only of the kinds that are recorded can the history tell that the work goes on.
        let has_job = now.cluster.job_ref(old).is_some();
        let never_ran = old.controller().is_none() && !new.has("status.admission");
        let state = now.cluster.job_of(old).map(jobs::state).filter(|it| !it.is_empty());
        let finished = Condition::of(new, "Finished");
        return (has_job || never_ran)
            .then(|| Cause::FinishedEarly { state: state.map(Into::into), finished });
    }
    if work::holds_quota(old) && !work::holds_quota(new) {
        return Some(Cause::QuotaLost { evicted: Condition::of(new, "Evicted") });
    }
    reset_check(old, new)
}

/// A check's own controller may take back its approval, but never by way of Pending.
fn reset_check(old: &Value, new: &Value) -> Option<Cause> {
    let is_decided = |passed: &Value| {
        let mut states = new.list("status.admissionChecks").iter();
        states.any(|it| it["name"] == passed["name"] && it["state"] != "Pending")
    };
    let mut states = old.list("status.admissionChecks").iter();
    let reset = states.find(|it| it["state"] == "Ready" && !is_decided(it))?;
    Some(Cause::AdmissionCheckReset { admission_check: reset.text("name").into() })
}

/// What only the conditions in two dumps show, while the admission is still there.
fn by_conditions(old: &Value, new: &Value) -> Option<Cause> {
    let became = |name| new.condition(name).filter(|_| new.is(name) && !old.is(name));
    if let Some(end) = became("Finished") {
        let finished = Condition::of(new, "Finished");
        return (!ENDINGS.contains(&end.text("reason")))
            .then_some(Cause::FinishedEarly { state: None, finished });
    }
    if !work::holds_quota(old) || !new.has("status.admission") {
        return None;
    }
    let evicted =
        became("Evicted").map(|_| Cause::Evicted { evicted: Condition::of(new, "Evicted") });
    let unadmitted = (old.is("Admitted") && !new.is("Admitted")).then_some(Cause::NoLongerAdmitted);
    evicted.or_else(|| reset_check(old, new)).or(unadmitted)
}

fn disruption(old: &Value, new: Option<&Value>) -> Option<Disruption> {
    let restarts = |pod: &Value| -> Vec<u64> {
        let statuses = pod.list("status.containerStatuses").iter();
        statuses.map(|it| it["restartCount"].as_u64().unwrap_or(0)).collect()
    };
    match new {
        Some(new) if new.text("status.phase") == "Succeeded" => None,
        Some(new) if work::pod_has_ended(new) => Some(Disruption::Failed),
        Some(new) if work::pod_is_running(new) => {
            let restarted = restarts(old).iter().zip(restarts(new)).any(|(old, new)| new > *old);
            restarted.then_some(Disruption::Restarted)
        }
        _ => Some(Disruption::Stopped),
    }
}

/// In a cluster that no scenario drives, jobs fail, are deleted and are preempted, and none of that
/// is an upgrade's fault. `cause` is what would be a violation in a scenario.
fn in_ordinary_life(
    now: Moment,
    write: Write,
    old: &Value,
    cause: Option<Cause>,
    out: &mut Findings,
) {
    fn eviction(workload: &Value) -> Option<&str> {
        work::reason(workload, "Evicted")
    }
    let (job, reason) =
        (now.cluster.job_of(old).filter(|it| !it.is_terminating()), write.new.and_then(eviction));
    if let Some(job) = job.filter(|_| reason == Some(NOT_READY) && eviction(old).is_none()) {
        let pods = Vec::from_iter(now.cluster.live_pods(job.uid()));
        let readied_ms = pods.iter().filter_map(|it| now.cluster.history_of(it)?.readied_ms).max();
        if pods.len() >= jobs::pod_count(job).max(1)
            && pods.iter().all(|it| it.is("Ready"))
            && readied_ms.is_none_or(|ms| !now.is_recent(ms))
        {
            let lately = readied_ms.is_some_and(|ms| now.ms < ms + now.manifest.bounds.act_ms);
            return out.violation(write.id, Cause::EvictedThoughReady { lately });
        }
    }
    let Some(cause) = cause else { return };
    // Nothing is known of an owner whose kind is not recorded.
    let goes_with_owner = job.is_none() && old.has("metadata.ownerReferences");
    let was_resized = job.and_then(|it| now.cluster.history_of(it)?.resized_ms).is_some()
        || now.cluster.job_ref(old).is_some_and(|it| it.kind.hold == Hold::Gate)
            && now.parent_moves(old);
    if matches!(cause, Cause::PodTakenOver { .. }) {
        out.violation(write.id, cause);
    } else if write.former_holder.is_some() && !goes_with_owner && !was_resized {
        let reason = reason.or(eviction(old)).unwrap_or_default();
        // One that only waits for its checks loses its quota with no eviction when its queue closes.
        let queues = [now.cluster.local_queue_of(old), now.cluster.cluster_queue_of(old)];
        let is_closed =
            queues.iter().any(|it| it.is_none_or(|it| is_stopped(it) || it.is_terminating()));
        let is_by_policy = BY_POLICY.iter().any(|it| reason.starts_with(it))
            || is_closed && !old.is("Admitted") && matches!(cause, Cause::QuotaLost { .. });
        out.say(
            note_if(is_by_policy || write.new.is_some_and(|it| !work::is_active(it))),
            write.id,
            cause,
        );
    }
}
