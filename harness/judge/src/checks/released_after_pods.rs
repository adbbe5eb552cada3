//! Is quota freed only once the pods that it was for are gone?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, Exemption, FreedBy, PodsLeft},
    check::Check,
    finding::{Finding, Milestone},
    jobs::{BATCH_JOB, JobRef, POD_GROUP, Stage},
    object::{Object, ObjectId},
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Checker, Duty},
    findings::{Findings, note_if},
    grace, milestones,
    moment::{Moment, Write},
    overlap::{OpenOverlap, RunningUse},
};

/// A job's latest reservation.
struct Reservation {
    workload: ObjectId,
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
    reservations: BTreeMap<String, Reservation>,
    /// The jobs among those with a pod that goes on, though the reservation is over.
    with_pods_left: BTreeSet<String>,
    overlaps: Vec<OpenOverlap>,
    running: RunningUse,
}

impl Checker for ReleasedAfterPods {
    fn about(&self) -> About {
        About {
            check: Check::ReleasedAfterPods,
            holds_when: "At the revision at which a Workload frees its quota, no pod of its job is left; \
                and pods that are left are told to stop within the bound.",
            what_to_do: "The next job is admitted while the last one's pods still hold the nodes. The \
                finding lists the writes in order, and how much ran over quota for how long. Do \
                not delete or deactivate Workloads during an upgrade.",
            needs_every_write: true,
            timed_by: None,
            needs_manager: false,
        }
    }

    /// Quota that was held before recording began must be freed in order too.
    fn on_found(&mut self, now: Moment, found: &Value) {
        if let Some(job) = now.cluster.job_ref(found).filter(|_| work::holds_quota(found)) {
            self.reservations.insert(job.uid.clone(), Reservation::of(found.id()));
            self.running.touch(now, &job.uid);
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let Some(job) = write.new.or(write.old).and_then(|it| now.cluster.job_ref(it)) else {
            return;
        };
        self.running.touch(now, &job.uid);
        if write
            .new
            .or(write.old)
            .is_some_and(|it| now.cluster.belongs_to(it, |job| now.intents.tried.contains(job)))
        {
            return;
        }
        let (held, holds) = (write.former_holder.is_some(), write.holder.is_some());
        if holds && !held {
            out.milestones.remove(&write.id.to_string());
            self.reservations.insert(job.uid.clone(), Reservation::of(write.id.clone()));
        }
        let text = milestones::describe(write, job);
        let milestone = text.map(|text| Milestone { revision: out.revision, ms: now.ms, text });
        if let Some(reservation) = self.reservations.get_mut(&job.uid) {
            out.milestones
                .entry(reservation.workload.to_string())
                .or_default()
                .extend(milestone.clone());
            reservation.watch_pod(write);
        }
        for overlap in &self.overlaps {
            overlap.add_milestone(now, job, milestone.as_ref(), out);
        }
        if let Some(old) = write.old.filter(|_| held && !holds) {
            self.judge(now, job, old, write.new, out);
        }
        let is_over = self.reservations.get(&job.uid).is_some_and(|it| it.is_over);
        match is_over && now.cluster.live_pods(&job.uid).any(work::pod_goes_on) {
            true => self.with_pods_left.insert(job.uid.clone()),
            false => self.with_pods_left.remove(&job.uid),
        };
        if matches!(write.id.kind.as_str(), "Pod" | "Workload") {
            OpenOverlap::measure_all(&mut self.overlaps, &mut self.running, now, out);
        }
    }

    fn conclude(&mut self, now: Moment, out: &mut Findings) {
        self.overlaps.drain(..).for_each(|overlap| overlap.cut_short(now.ms, out));
    }

    /// Pods that outlive their quota for a moment are one fault. Never to stop them is another.
    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        for (uid, reservation) in
            self.with_pods_left.iter().filter_map(|it| self.reservations.get_key_value(it))
        {
            let pod = now.cluster.live_pods(uid).find(|it| work::pod_goes_on(it));
            let cause = pod.and_then(|pod| {
                let owner = now.cluster.job_ref(pod)?;
                let (kind, job) = (owner.kind.title, Stage::of(now.cluster.job(owner)));
                Some(Cause::PodsNotStopped { pod: pod.name().into(), kind, job })
            });
            duties.extend(cause.map(|it| Duty::new(reservation.workload.clone(), it)));
        }
    }
}

impl ReleasedAfterPods {
    fn judge(
        &mut self,
        now: Moment,
        job: &JobRef,
        old: &Value,
        new: Option<&Value>,
        out: &mut Findings,
    ) {
        let Some(reservation) = self.reservations.get_mut(&job.uid) else { return };
        // A pod that is deleted before it has a node never gets one.
        let never_runs = |it: &Value| {
            it.is_terminating() && it.text("status.phase") == "Pending" && !it.has("spec.nodeName")
        };
        let pods = Vec::from_iter(now.cluster.live_pods(&job.uid).filter(|it| !never_runs(it)));
        let has_other = now.cluster.parts(&job.uid, "Workload").any(work::holds_quota);
        if has_other {
            // An elastic job goes on under the Workload that replaces this one.
            return;
        }
        if reservation.had_chance {
            out.exercise(Check::ReleasedAfterPods);
        }
        if !reservation.forced.is_empty() {
            out.note(old.id(), Cause::PodsForceDeleted { pods: reservation.forced.clone() });
        }
        let owner = now.cluster.job(job);
        let is_retained = new.is_some_and(|it| it.is("Finished"))
            && owner.is_some_and(|it| grace::retains(now, it));
        reservation.is_over = !is_retained;
        if pods.is_empty() {
            return;
        }
        let level = if pods.iter().any(|it| work::pod_goes_on(it)) {
            PodsLeft::Running
        } else {
            PodsLeft::Terminating
        };
        let deleted_ms = owner.and_then(|it| now.cluster.history_of(it)?.deletion_ms);
        let on_takeover = new.is_some_and(|it| it.is("Finished"))
            && deleted_ms
                .zip(now.subjects.takeover_ms)
                .is_some_and(|(deleted, takeover)| deleted < takeover);
        let resized_ms = owner.and_then(|it| now.cluster.history_of(it)?.resized_ms);
        let on_resize =
            new.is_none() && resized_ms.is_some_and(|ms| now.ms <= ms + now.manifest.bounds.act_ms);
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
            job: Stage::of(owner),
            freed_by: freed_by(old, new),
            on_takeover,
            on_resize,
            just_started: have_just_started(job, owner, &pods),
            exemption,
            overlap: None,
        };
        let finding =
            out.add(severity, Finding::new(Check::ReleasedAfterPods, old.id().to_string(), cause));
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
    fn of(workload: ObjectId) -> Self {
        Self { workload, had_chance: false, forced: Vec::new(), is_over: false }
    }

    fn watch_pod(&mut self, write: Write) {
        let is_dying =
            |pod: &&Value| pod.kind() == "Pod" && pod.is_terminating() && !work::pod_has_ended(pod);
        let Some(pod) = write.new.filter(is_dying) else { return };
        if pod.at("metadata.deletionGracePeriodSeconds") != 0 {
            self.had_chance = true;
        } else if write.old.is_some_and(work::pod_is_running) {
            self.forced.push(pod.name().into());
        }
    }
}

/// Kueue takes a Job's word for how many pods it has, and counts only the running pods of a group.
fn have_just_started(job: &JobRef, owner: Option<&Value>, pods: &[&Value]) -> bool {
    if *job.kind == POD_GROUP {
        return pods.iter().all(|it| it.text("status.phase") == "Pending");
    }
    // Its controller has yet to write that it has resumed.
    owner.is_some_and(|it| {
        BATCH_JOB.is_kind_of(it) && it.is("Suspended") && it.at("status.active").as_u64() < Some(1)
    })
}

fn freed_by(old: &Value, new: Option<&Value>) -> FreedBy {
    let reason = |workload: &Value, name| work::reason(workload, name).map(str::to_owned);
    let last = new.unwrap_or(old);
    match (reason(last, "Finished"), reason(last, "Evicted")) {
        (Some(reason), _) => FreedBy::Finish { reason },
        _ if !work::is_active(last) => FreedBy::Deactivation,
        _ if new.is_none() => FreedBy::Deletion,
        (_, Some(reason)) => FreedBy::Eviction { reason },
        _ if work::is_on_hold(last) => FreedBy::Hold,
        _ => FreedBy::Unstated,
    }
}
