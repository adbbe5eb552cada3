//! Does what is admitted start?

use std::collections::BTreeSet;

use queueproof_model::{
    cause::{Cause, Progress},
    check::Check,
    history::{Event, Intent},
    jobs::{Stage, is_suspended},
    object::{Object, ObjectId, QUEUE_LABEL},
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    cluster::is_gated_by_kueue,
    findings::Findings,
    moment::{Moment, Write, wants_to_run},
    scheduler::domains::{self, Place},
};

#[derive(Default)]
pub(super) struct StartedInTime {
    /// The jobs that the scenario says must start, and that have not.
    must_start: BTreeSet<ObjectId>,
}

impl Checker for StartedInTime {
    fn about(&self) -> About {
        About {
            check: Check::StartedInTime,
            holds_when: "Within the bound, an admitted job is resumed and its pods are ungated, and a job \
                that the scenario says must start is admitted and runs a pod. No labelled job \
                stays suspended in a namespace that Kueue leaves alone.",
            what_to_do: "The finding says how far the job came. Check that the manager still queues its \
                kind and its namespace, and read the manager's log.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if write.admits().is_some_and(|it| now.cluster.job_ref(it).is_some()) {
            out.exercise(Check::StartedInTime);
        }
    }

    fn on_event(&mut self, now: Moment, event: &Event, out: &mut Findings) {
        match event {
            Event::Intent(Intent::MustStart(job)) => drop(self.must_start.insert(job.clone())),
            Event::End if now.manifest.unscripted => {
                let lacks_pods = |job: &&Value| {
                    Stage::of(Some(job)) == Stage::Active
                        && now.cluster.parts(job.uid(), "Workload").any(work::is_admitted)
                        && now.cluster.parts(job.uid(), "Pod").next().is_none()
                };
                now.cluster
                    .open_jobs()
                    .filter(lacks_pods)
                    .for_each(|it| out.note(it.id(), Cause::NoPodYet));
            }
            _ => {}
        }
    }

    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        self.must_start.retain(|job| !has_started(now, job));
        for job in &self.must_start {
            let cause = Cause::NotStarted { progress: progress(now, job) };
            duties.push(Duty { needs_leader: false, ..Duty::new(job.clone(), cause) });
        }
    }

    fn owed_for(&self, now: Moment, job: &Value, duties: &mut Vec<Duty>) {
        if job.kind() == "Workload" || !wants_to_run(job) {
            return;
        }
        let workloads = || now.cluster.parts(job.uid(), "Workload");
        let admitted = workloads()
            .find(|it| work::is_admitted(it) && !it.is("Evicted") && !now.runs_elsewhere(it));
        let is_ignored = || {
            job.label(QUEUE_LABEL).is_some()
                && workloads().next().is_none()
                && now.config().has("managedJobsNamespaceSelector")
                && !now.is_in_scope(job)
        };
        let cause = match admitted.filter(|_| now.is_queued(job)) {
            Some(_) if is_suspended(job) => Some(Cause::StillSuspended),
            Some(workload) => gated(now, job, workload),
            None => (is_suspended(job) && is_ignored()).then_some(Cause::SuspendedOutsideScope),
        };
        duties.extend(cause.map(|it| Duty::new(job.id(), it)));
    }
}

fn has_started(now: Moment, job: &ObjectId) -> bool {
    let ran = |pod: &Value| matches!(pod.text("status.phase"), "Running" | "Succeeded");
    // Pods that run outside Kueue prove nothing about it.
    now.cluster.get(job).is_some_and(|job| {
        now.cluster.parts_below(job, "Pod").into_iter().any(ran)
            && now.cluster.parts_below(job, "Workload").iter().any(|it| it.is("Admitted"))
    })
}

/// Kueue gates the pods of an elastic job, or of one with a topology, until it has placed them.
fn gated(now: Moment, job: &Value, workload: &Value) -> Option<Cause> {
    if now.cluster.pod_totals(job.uid()).gated == 0 {
        return None;
    }
    let pods = now.cluster.parts(job.uid(), "Pod").filter(|it| work::pod_goes_on(it));
    let (gated, free): (Vec<_>, Vec<_>) = pods.partition(|it| is_gated_by_kueue(it));
    let pod = gated.first().filter(|_| (free.len() as i64) < work::charged_pods(workload))?;
    let is_ruled_out = |Place { domain, .. }: &Place| {
        let selector = pod.at("spec.nodeSelector");
        domains::is_above_hosts(domain)
            && domain.iter().any(|(key, value)| !selector[key].is_null() && selector[key] != *value)
    };
    let selects_other_domain = domains::places(workload).iter().any(is_ruled_out);
    Some(Cause::PodStillGated { pod: pod.name().into(), selects_other_domain })
}

fn progress(now: Moment, job: &ObjectId) -> Progress {
    let Some(job) = now.cluster.get(job) else { return Progress::NoJob };
    match now.cluster.parts_below(job, "Workload").first() {
        None => Progress::NoWorkload,
        Some(workload) if work::is_admitted(workload) => Progress::NoRunningPod,
        Some(workload) => Progress::NotAdmitted { said: work::why_waiting(workload).into() },
    }
}
