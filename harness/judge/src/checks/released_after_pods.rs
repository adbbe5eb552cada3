//! Is quota freed only once the pods that it was for are gone?

use std::collections::BTreeSet;

use hashbrown::HashMap;
use queueproof_model::{
    cause::{Exemption, FreedBy, PodsLeft},
    finding::{Finding, Milestone},
    jobs::{BATCH_JOB, POD_GROUP, Stage},
};

use super::{
    checker::*,
    milestones,
    overlap::{OpenOverlap, RunningUse},
};
use crate::{
    scheduler::grace,
    state::cluster::JobRef,
    view::{ConditionType::*, Id, Job, Name, Object, Phase, Pod, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Found, Topic::Written, Topic::Forgotten, Topic::End],
    holds_when: "At the revision at which a Workload frees its quota, no pod of its job is left; \
        and pods that are left are told to stop within the bound.",
    what_to_do: "The next job is admitted while the last one's pods still hold the nodes. The \
        finding lists the writes in order, and how much ran over quota for how long. Do not delete \
        or deactivate Workloads during an upgrade.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: false,
};

/// A job's latest reservation.
struct Reservation {
    workload: Id,
    /// Whether a pod has been terminating, so that the order could have been wrong.
    had_chance: bool,
    /// The pods that were deleted with no grace period.
    forced: Vec<String>,
    /// Whether the quota is freed, with no leave for the pods to go on.
    is_over: bool,
}

#[derive(Default)]
pub(super) struct ReleasedAfterPods {
    /// By the job's UID.
    reservations: HashMap<Name, Reservation>,
    /// By UID, the Workloads whose milestones are kept.
    followed: HashMap<Name, Id>,
    /// The jobs among those with a pod that goes on, though the reservation is over.
    with_pods_left: BTreeSet<Name>,
    overlaps: Vec<OpenOverlap>,
    running: RunningUse,
}

impl Checker for ReleasedAfterPods {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            // Quota that was held before recording began must be freed in order too.
            Change::Found(Object::Workload(found)) if found.holds_quota() => {
                if let Some(job) = now.cluster.job_ref(found) {
                    self.reserve(job, found);
                    self.running.touch(now, &job.uid);
                }
            }
            Change::Written(write) => self.on_write(now, write, out),
            Change::Forgotten(uid) => {
                self.reservations.remove(uid);
                if let Some(workload) =
                    self.followed.remove(uid).filter(|it| now.cluster.get(it).is_none())
                {
                    out.milestones.remove(&workload.to_string());
                }
            }
            Change::End => {
                self.overlaps.drain(..).for_each(|overlap| overlap.cut_short(now.ms, out))
            }
            _ => {}
        }
    }

    /// Pods that outlive their quota for a moment are one fault. Never to stop them is another.
    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Cluster = scope else { return };
        duties.extend(self.with_pods_left.iter().filter_map(|uid| {
            let pod = now.cluster.live_pods(uid).find(|it| it.goes_on())?;
            let owner = now.cluster.job_ref(pod)?;
            let (kind, job) =
                (owner.kind.title, now.cluster.job(owner).map_or(Stage::Gone, Job::stage));
            let cause = Cause::PodsNotStopped { pod: pod.name().into(), kind, job };
            Some(Duty::new(&self.reservations.get(uid)?.workload, cause))
        }));
    }
}

impl ReleasedAfterPods {
    fn reserve(&mut self, job: &JobRef, workload: &Workload) {
        self.followed.insert(workload.uid.clone(), workload.id.clone());
        let (workload, forced) = (workload.id.clone(), Vec::new());
        self.reservations.insert(
            job.uid.clone(),
            Reservation { workload, had_chance: false, forced, is_over: false },
        );
    }

    fn on_write(&mut self, now: Context, write: Write<Object>, out: &mut Findings) {
        if let Some(pod) = write.of() {
            self.overlaps.iter_mut().for_each(|overlap| overlap.follow_pod(pod));
        }
        let Some((object, job)) = write.last().and_then(|it| Some((it, now.cluster.job_ref(it)?)))
        else {
            return;
        };
        self.running.touch(now, &job.uid);
        if !now.intents.tried.is_empty()
            && now.cluster.belongs_to(object, |job| now.intents.tried.contains(job))
        {
            return;
        }
        let workload = write.of::<Workload>();
        if let Some(holder) = workload.and_then(|it| it.became(Workload::holds_quota)) {
            out.milestones.remove(&write.id.to_string());
            self.reserve(job, holder);
        }
        let text = milestones::describe(write, job);
        let milestone = text.map(|text| Milestone { revision: out.revision, ms: now.ms, text });
        for overlap in &self.overlaps {
            overlap.add_milestone(now, job, milestone.as_ref(), out);
        }
        if let Some(reservation) = self.reservations.get_mut(&job.uid) {
            milestone.into_iter().for_each(|it| {
                out.milestones.entry(reservation.workload.to_string()).or_default().push(it)
            });
            write.of().into_iter().for_each(|it| reservation.watch_pod(it));
        }
        if let Some(Write { old: Some(old), new, .. }) =
            workload.filter(|it| it.ceased(Workload::holds_quota))
        {
            self.judge(now, job, old, new, out);
        }
        let (pods, is_over) = (
            now.cluster.pod_totals(&job.uid),
            self.reservations.get(&job.uid).is_some_and(|it| it.is_over),
        );
        match is_over && pods.going_on > pods.unadmitted {
            true => self.with_pods_left.insert(job.uid.clone()),
            false => self.with_pods_left.remove(&job.uid),
        };
        if matches!(object, Object::Pod(_) | Object::Workload(_)) {
            OpenOverlap::measure_all(&mut self.overlaps, &mut self.running, now, out);
        }
    }

    fn judge(
        &mut self,
        now: Context,
        job: &JobRef,
        old: &Workload,
        new: Option<&Workload>,
        out: &mut Findings,
    ) {
        let Some(reservation) = self.reservations.get_mut(&job.uid) else { return };
        // A pod that is deleted before it has a node never gets one.
        let never_runs = |it: &Pod| {
            it.is_terminating() && it.is_in(Phase::Pending) && it.spec.node_name.is_none()
        };
        let pods = Vec::from_iter(now.cluster.live_pods(&job.uid).filter(|it| !never_runs(it)));
        let has_other = now.cluster.workloads_of(&job.uid).any(Workload::holds_quota);
        if has_other {
            // An elastic job goes on under the Workload that replaces this one.
            return;
        }
        if reservation.had_chance {
            out.exercise(Check::ReleasedAfterPods);
        }
        if !reservation.forced.is_empty() {
            out.note(&old.id, Cause::PodsForceDeleted { pods: reservation.forced.clone() });
        }
        let owner = now.cluster.job(job);
        let is_retained = new.is_some_and(|it| it.is(Finished))
            && owner.is_some_and(|it| grace::retains(now, it));
        reservation.is_over = !is_retained;
        if pods.is_empty() {
            return;
        }
        let level = if pods.iter().any(|it| it.goes_on()) {
            PodsLeft::Running
        } else {
            PodsLeft::Terminating
        };
        let deleted_ms = owner.and_then(|it| now.cluster.history_of(it)?.deletion_ms);
        let on_takeover = new.is_some_and(|it| it.is(Finished))
            && deleted_ms
                .zip(now.subjects.takeover_ms)
                .is_some_and(|(deleted, takeover)| deleted < takeover);
        let resized_ms = owner.and_then(|it| now.cluster.resized_ms(it));
        let on_resize = new.is_none() && resized_ms.is_some_and(|ms| now.is_within_bound(ms));
        let gives_up = owner.and_then(|it| grace::gives_up_ms(now, it, &pods));
        let exemption = if is_retained {
            Some(Exemption::Retained)
        } else {
            gives_up
                .filter(|ms| now.ms + grace::CLOCK_SLACK_MS >= *ms)
                .map(|_| Exemption::GracePeriodOver)
        };
        let severity = note_if(exemption.is_some());
        let cause = Cause::EarlyRelease {
            pods: level,
            kind: job.kind.title,
            job: owner.map_or(Stage::Gone, Job::stage),
            freed_by: freed_by(old, new),
            on_takeover,
            on_resize,
            just_started: have_just_started(now, job, old, &pods),
            exemption,
            overlap: None,
        };
        let finding =
            out.add(severity, Finding::new(Check::ReleasedAfterPods, old.id.to_string(), cause));
        self.overlaps.push(OpenOverlap::begin(
            now,
            job,
            old,
            &pods,
            finding,
            reservation.had_chance,
        ));
    }
}

impl Reservation {
    fn watch_pod(&mut self, write: Write<Pod>) {
        let Some(pod) = write.new.filter(|it| it.is_terminating() && !it.has_ended()) else {
            return;
        };
        if pod.grace_seconds() != Some(0) {
            self.had_chance = true;
        } else if write.old.is_some_and(Pod::is_running) {
            self.forced.push(pod.name().into());
        }
    }
}

/// Kueue takes a Job's word for how many pods it has, and counts only the running pods of a group.
fn have_just_started(now: Context, job: &JobRef, workload: &Workload, pods: &[&Pod]) -> bool {
    if *job.kind == POD_GROUP {
        let evicted_ms = now
            .cluster
            .history_of(workload)
            .and_then(|it| it.evicted_ms)
            .filter(|_| workload.is(Evicted));
        let began_since = |pod| {
            now.cluster.history_of(pod).is_some_and(|it| {
                now.is_recent(it.state_ms) && evicted_ms.is_some_and(|ms| ms < it.state_ms)
            })
        };
        return pods.iter().all(|it| it.is_in(Phase::Pending) || began_since(it));
    }
    // Its controller has yet to write that it has resumed. If it first counts a pod after the Job was
    // suspended again, Kueue may still go by the status from before.
    now.cluster.job(job).filter(|it| *it.row() == BATCH_JOB && it.is(Suspended)).is_some_and(|it| {
        let idle_ms = now.cluster.history_of(it).and_then(|it| it.idle_ms);
        it.status.batch.active < Some(1) || idle_ms.is_some_and(|ms| now.is_recent(ms))
    })
}

fn freed_by(old: &Workload, new: Option<&Workload>) -> FreedBy {
    let last = new.unwrap_or(old);
    match (last.reason(Finished).map(String::from), last.reason(Evicted).map(String::from)) {
        (Some(reason), _) => FreedBy::Finish { reason },
        _ if !last.is_active() => FreedBy::Deactivation,
        _ if new.is_none() => FreedBy::Deletion,
        (_, Some(reason)) => FreedBy::Eviction { reason },
        _ if last.is_on_hold() => FreedBy::Hold,
        _ => FreedBy::Unstated,
    }
}
