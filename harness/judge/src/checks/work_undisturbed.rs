//! Was running work left alone? This looks at every write, as damage can heal between checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Disruption,
    jobs::{self, Hold, KUBEFLOW_APPLICATION, ROLE_LABEL, SPARK_FRAMEWORK},
    object::{IMAGE_TRIAL, MADE, Object as _, ObjectId, PROBE_LABEL, QUEUE_LABEL},
    packed::{Packed, of_kind},
};
use serde_json::Value;

use super::checker::*;
use crate::{
    scheduler::timers::PodsReadyTimers,
    state::{
        dump_pair::{DumpPair, manager_config},
        fleet::is_dispatched,
    },
    view::{ConditionType::*, Id, Job, Meta, Name, Object, Owner, Phase, Pod, Workload, unix_ms},
};

pub(super) const ABOUT: About = About {
    follows: &[
        Topic::Found,
        Topic::PodWritten,
        Topic::WorkloadWritten,
        Topic::NewLeader,
        Topic::Forgotten,
        Topic::Checkpoint,
        Topic::Dumped,
        Topic::Dumps,
    ],
    holds_when: "At no revision is a Workload deleted, finished or stripped of its quota before \
        its work ends, or made to pass an admission check again. No running pod is stopped, \
        restarted or fails. No manager begins to wait for pods under old jobs that it could evict; \
        in `watch` that is a note. Pods of Deployments, DaemonSets and StatefulSets are exempt, \
        unless they are queued or belong to a job.",
    what_to_do: "Jobs would lose their progress. Look at the step in which it happened. Before a \
        move to 0.19 or later, mark the admitted Workloads `PodsReady`. Let Spark applications end \
        before Kueue begins to queue them.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: false,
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
    unqueued: BTreeSet<Name>,
    /// The UIDs of the pods of jobs that a MultiKueue manager has sent here, and may take away again.
    dispatched: BTreeSet<Name>,
    /// Executors that were stopped, each with the reference to its driver. A driver does that as it ends.
    stopped_executors: BTreeMap<Id, Owner>,
    /// Whether the last manager waited for pods, if there has been one.
    waited_for_pods: Option<bool>,
    /// How many pods ran at the last checkpoint. The check has its chance for each.
    running_pods: u64,
}

impl Checker for WorkUndisturbed {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        if let Change::Found(Object::Pod(pod))
        | Change::PodWritten(Write { old: None, new: Some(pod), .. }) = change
            && (is_dispatched(pod) || now.cluster.job_of(pod).is_some_and(|it| is_dispatched(it)))
        {
            self.dispatched.insert(pod.uid.clone());
        }
        match change {
            // A pod that ran before recording began is unqueued if its application has no Workload.
            Change::Found(Object::Pod(pod)) => {
                let job = now
                    .cluster
                    .job_of(pod)
                    .filter(|it| now.cluster.workloads_of(&it.uid).next().is_none());
                self.unqueued.extend(job.map(|_| pod.uid.clone()));
            }
            Change::PodWritten(Write { old: None, new: Some(pod), .. }) => {
                self.unqueued.extend(
                    now.cluster
                        .job_of(pod)
                        .filter(|it| !now.is_queued(it))
                        .map(|_| pod.uid.clone()),
                );
            }
            Change::PodWritten(Write { old: Some(old), new, .. }) if is_running_work(now, old) => {
                let is_recalled = |how: &Disruption| {
                    *how == Disruption::Stopped && self.dispatched.contains(&old.uid)
                };
                let how =
                    disruption(old, new).filter(|it| !is_excused(now, old) && !is_recalled(it));
                // Nobody has a reason to touch a rehearsal's own jobs.
                let is_judged = now.mode.is_scripted() || old.label(PROBE_LABEL).is_some();
                let cause = how.and_then(|it| self.blame(now, old, it));
                if let Some(cause) =
                    cause.filter(|it| is_judged || matches!(it, Cause::PodTakenOver { .. }))
                {
                    out.violation(&old.id, cause);
                }
            }
            Change::WorkloadWritten(Write { old: Some(old), new, .. }) => {
                judge_workload(now, old, new, out)
            }
            Change::NewLeader => self.on_new_leader(now, out),
            Change::Forgotten(uid) => {
                self.unqueued.remove(uid);
                self.dispatched.remove(uid);
            }
            Change::Checkpoint(_) => {
                *out.exercised.entry(Check::WorkUndisturbed).or_default() += self.running_pods;
                self.running_pods =
                    now.cluster.all("Pod").filter(|it| is_running_work(now, it)).count() as u64;
            }
            Change::Dumped(old, new, evictions) => {
                out.exercise(Check::WorkUndisturbed);
                let restart = (!evictions.is_empty())
                    .then(|| Cause::EvictedBetweenDumps { reasons: evictions.into() });
                by_conditions(old, new)
                    .or(restart)
                    .into_iter()
                    .for_each(|it| out.violation(&old.id, it));
            }
            Change::Dumps(dumps) => judge_applications(dumps, out),
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        if let Scope::Cluster = scope {
            let left_alone = self
                .stopped_executors
                .iter()
                .filter(|(id, driver)| goes_on(now, &id.namespace, driver));
            duties.extend(left_alone.map(|(id, _)| Duty::of_anyone(id, Cause::ExecutorStopped)));
        }
    }
}

impl WorkUndisturbed {
    /// A manager that begins to wait for pods times a Workload that was never marked ready from its
    /// admission, and evicts it unless its own mark happens to come first.
    fn on_new_leader(&mut self, now: Context, out: &mut Findings) {
        let Some(subject) = now.subjects.leader() else { return };
        let timeout = PodsReadyTimers::of(now).map(|it| it.timeout);
        let is_new = self.waited_for_pods.replace(timeout.is_some()) == Some(false);
        let Some(timeout) = timeout.filter(|_| is_new) else { return };
        let is_exposed = |workload: &&Workload| {
            let admitted = workload.condition(Admitted).filter(|_| workload.is_admitted());
            let since = admitted.and_then(|it| now.cluster.ms_at(unix_ms(it.since())?));
            workload.condition(PodsReady).is_none()
                && since.is_some_and(|it| i128::from(now.ms as i64 - it) >= timeout.as_millis())
        };

        // A watch sees the upgrade itself, where only an eviction that happens is harm.
        let severity = note_if(now.mode == Mode::Watch);
        let (release, timeout) = (subject.release.title(), format!("{timeout:#}"));
        for workload in now.cluster.unfinished_workloads().filter(is_exposed) {
            let (release, timeout) = (release.clone(), timeout.clone());
            out.say(severity, &workload.id, Cause::OldWorkExposed { release, timeout });
        }
        if now.intents.presumes_old_work {
            out.say(severity, "Configuration", Cause::OldWorkUnguarded { release, timeout });
        }
    }

    /// An operator's pods go with their job, and Spark's with their driver, so only the first to stop is the fault.
    fn blame(&mut self, now: Context, pod: &Pod, how: Disruption) -> Option<Cause> {
        let job = now.cluster.job_of(pod);
        if job.is_some_and(|it| it.row().is_custom() && it.has_ended()) {
            return None;
        }
        let is_executor =
            job.is_some_and(|it| it.row().is_spark) && pod.label(ROLE_LABEL) == Some("executor");
        if let Some(driver) = pod.controller().filter(|_| is_executor)
            && (how == Disruption::Stopped || !goes_on(now, pod.namespace(), driver))
        {
            // With dynamic allocation, that is a driver's everyday work.
            if now.mode.is_scripted() {
                self.stopped_executors.insert(pod.id.clone(), driver.clone());
            }
            return None;
        }
        let is_taken_over =
            |job: &&Job| job.row().hold != Hold::Gate && now.is_queued(job) && job.is_suspended();
        Some(match job.filter(is_taken_over).filter(|_| self.unqueued.contains(&pod.uid)) {
            Some(job) => Cause::PodTakenOver { how, kind: job.row().title },
            None => Cause::PodDisrupted { how },
        })
    }
}

fn goes_on(now: Context, namespace: &str, driver: &Owner) -> bool {
    now.cluster.pod(namespace, &driver.name).is_some_and(|it| it.uid == driver.uid && it.goes_on())
}

fn is_excused(now: Context, object: &Meta) -> bool {
    let intents = &now.intents;
    let is_meant = |job: &ObjectId| {
        [&intents.stopped, &intents.deleted, &intents.tried].iter().any(|it| it.contains(job))
    };
    // In a borrowed cluster, others have work too.
    let is_borrowed = now.manifest.through_api && now.mode != Mode::Watch;
    is_borrowed
        && now.cluster.namespace(object.namespace()).is_some_and(|it| it.label(MADE).is_none())
        || intents.deletes(&object.id, object.controller_id())
        || now.cluster.belongs_to(object, is_meant)
}

/// The pods of Deployments and the like, the manager's and the control plane's among them,
/// are meant to be replaced.
fn is_running_work(now: Context, pod: &Pod) -> bool {
    let is_service = pod
        .controller()
        .is_some_and(|it| matches!(&*it.kind, "ReplicaSet" | "DaemonSet" | "StatefulSet" | "Node"));
    pod.is_running()
        && pod.label(IMAGE_TRIAL).is_none()
        && (!is_service || now.cluster.job_ref(pod).is_some())
}

fn disruption(old: &Pod, new: Option<&Pod>) -> Option<Disruption> {
    match new {
        Some(new) if new.is_in(Phase::Succeeded) => None,
        Some(new) if new.has_ended() => Some(Disruption::Failed),
        Some(new) if new.is_running() => old
            .restarts()
            .zip(new.restarts())
            .any(|(old, new)| new > old)
            .then_some(Disruption::Restarted),
        _ => Some(Disruption::Stopped),
    }
}

fn judge_workload(now: Context, old: &Workload, new: Option<&Workload>, out: &mut Findings) {
    let mut templates = old.spec.pod_sets.iter().map(|it| &it.template.metadata);
    let is_probe = old.label(PROBE_LABEL).is_some()
        || templates.any(|it| it.labels.get(PROBE_LABEL).is_some());
    let is_judged = now.mode.is_scripted() || is_probe;
    let though_ready =
        new.filter(|_| !is_judged).and_then(|new| evicted_though_ready(now, old, new));
    let Some(cause) =
        though_ready.or_else(|| harm_to(now, old, new)).filter(|_| !is_excused(now, old))
    else {
        return;
    };
    if is_judged || matches!(cause, Cause::EvictedThoughReady { .. }) {
        out.violation(&old.id, cause);
    } else {
        in_ordinary_life(now, old, new, cause, out);
    }
}

fn harm_to(now: Context, old: &Workload, new: Option<&Workload>) -> Option<Cause> {
    // Kueue may learn of the end from the Job's interim conditions.
    let is_over =
        |job: &Job| job.has_ended() || job.is(SuccessCriteriaMet) || job.is(FailureTarget);
    if old.is(Finished) || now.cluster.job_of(old).is_some_and(is_over) {
        return None;
    }
    // A MultiKueue manager deletes and deactivates its copies, and `runs-once` judges whether it may.
    let is_recalled = new.is_none_or(|it| it.is_terminating() || !it.is_active());
    if is_dispatched(old) && is_recalled {
        return None;
    }
    // Kueue deletes queued pods along with their Workload, so by the time that it has gone, they
    // look like its cause.
    if let Some(job) = now.cluster.job_ref(old).filter(|it| it.kind.hold == Hold::Gate)
        && new.is_none_or(|it| it.is_terminating())
    {
        let is_harmed = now.cluster.pod_totals(&job.uid).going_on > 0
            && !old.is_terminating()
            && !now.parent_moves(old)
            && !now.cluster.namespace(old.namespace()).is_some_and(|it| it.is_terminating());
        return is_harmed.then_some(Cause::WorkloadDeleted);
    }
    let Some(new) = new else { return Some(Cause::WorkloadDeleted) };
    if new.is(Finished) {
        // Only of the kinds that are recorded can the history tell that the work goes on.
        // A job that MultiKueue has sent away ends in another cluster.
        let has_job = now.cluster.job_ref(old).is_some() && now.multikueue_check(old).is_none();
        let never_ran = old.controller().is_none() && new.status.admission.is_none();
        let state =
            now.cluster.job_of(old).map(Job::state).filter(|it| !it.is_empty()).map(Into::into);
        return (has_job || never_ran)
            .then(|| Cause::FinishedEarly { state, finished: new.stated(Finished) });
    }
    if old.holds_quota() && !new.holds_quota() {
        return Some(Cause::QuotaLost { evicted: new.stated(Evicted) });
    }
    reset_check(old, new)
}

/// A check's own controller may take back its approval, but never by way of Pending.
fn reset_check(old: &Workload, new: &Workload) -> Option<Cause> {
    let is_decided = |name: &Name| {
        new.status.admission_checks.iter().any(|it| it.name == *name && it.state != "Pending")
    };
    let reset = old
        .status
        .admission_checks
        .iter()
        .find(|it| it.state == "Ready" && !is_decided(&it.name))?;
    Some(Cause::AdmissionCheckReset { admission_check: reset.name.to_string() })
}

fn evicted_though_ready(now: Context, old: &Workload, new: &Workload) -> Option<Cause> {
    let is_evicted = new.reason(Evicted) == Some(NOT_READY) && !old.is(Evicted);
    let job = now.cluster.job_of(old).filter(|it| is_evicted && !it.is_terminating())?;
    let pods = Vec::from_iter(now.cluster.live_pods(&job.uid));
    let readied_ms = pods.iter().filter_map(|it| now.cluster.history_of(it)?.readied_ms).max();
    let was_ready = pods.len() >= job.status.pod_count.max(1)
        && pods.iter().all(|it| it.is(Ready) && !it.is_terminating())
        && readied_ms.is_none_or(|ms| !now.is_recent(ms));
    let lately = readied_ms.is_some_and(|ms| now.ms < ms + now.manifest.bounds.act_ms);
    was_ready.then_some(Cause::EvictedThoughReady { lately })
}

/// In a cluster that no scenario drives, jobs fail, are deleted and are preempted, and none of that
/// is an upgrade's fault. `cause` is what would be a violation in a scenario.
fn in_ordinary_life(
    now: Context,
    old: &Workload,
    new: Option<&Workload>,
    cause: Cause,
    out: &mut Findings,
) {
    let job = now.cluster.job_of(old).filter(|it| !it.is_terminating());
    // Nothing is known of an owner whose kind is not recorded.
    let goes_with_owner = job.is_none() && !old.owners().is_empty();
    let was_resized = job.and_then(|it| now.cluster.resized_ms(it)).is_some()
        || now.cluster.job_ref(old).is_some_and(|it| it.kind.hold == Hold::Gate)
            && now.parent_moves(old);
    // A resize explains that a Workload is replaced, and not that Kueue gives up on its job.
    let is_given_up = new.is_some_and(|it| it.reason(Finished) == Some("FailedToStart"));
    if !old.holds_quota() || goes_with_owner || was_resized && !is_given_up {
        return;
    }
    let reason = new.and_then(|it| it.reason(Evicted)).or(old.reason(Evicted)).unwrap_or_default();
    // One that only waits for its checks loses its quota with no eviction when its queue closes.
    let queues = [now.cluster.local_queue_of(old), now.cluster.cluster_queue_of(old)];
    let is_closed =
        queues.iter().any(|it| it.is_none_or(|it| it.is_stopped() || it.is_terminating()));
    let is_by_policy = BY_POLICY.iter().any(|it| reason.starts_with(it))
        || is_closed && !old.is(Admitted) && matches!(cause, Cause::QuotaLost { .. });
    out.say(note_if(is_by_policy || new.is_some_and(|it| !it.is_active())), &old.id, cause);
}

/// What only the conditions in two dumps show, while the admission is still there.
fn by_conditions(old: &Workload, new: &Workload) -> Option<Cause> {
    let became = |condition| new.reason(condition).filter(|_| !old.is(condition));
    if let Some(reason) = became(Finished) {
        return (!ENDINGS.contains(&reason))
            .then(|| Cause::FinishedEarly { state: None, finished: new.stated(Finished) });
    }
    if !old.holds_quota() || new.status.admission.is_none() {
        return None;
    }
    let evicted = became(Evicted).map(|_| Cause::Evicted { evicted: new.stated(Evicted) });
    let unadmitted = (old.is(Admitted) && !new.is(Admitted)).then_some(Cause::NoLongerAdmitted);
    evicted.or_else(|| reset_check(old, new)).or(unadmitted)
}

/// Kueue stops a running application for which it finds no Workload.
fn judge_applications(dumps: &DumpPair, out: &mut Findings) {
    let is_running = |it: &Value| {
        KUBEFLOW_APPLICATION.is_kind_of(it) && matches!(jobs::state(it), "SUBMITTED" | "RUNNING")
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
