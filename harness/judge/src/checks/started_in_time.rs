//! Does what is admitted start?

use std::collections::BTreeSet;

use queueproof_model::{
    cause::Progress,
    history::{Event, Intent},
    jobs::Stage,
    object::QUEUE_LABEL,
};

use super::checker::*;
use crate::{
    scheduler::domains,
    view::{ConditionType::*, Id, Job, Name, Phase, Place, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::Admitted, Topic::Event],
    holds_when: "Within the bound, an admitted job is resumed and its pods are ungated, and a job \
        that the scenario says must start is admitted and runs a pod. No labelled job stays \
        suspended in a namespace that Kueue leaves alone.",
    what_to_do: "The finding says how far the job came. Check that the manager still queues its \
        kind and its namespace, and read the manager's log.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct StartedInTime {
    /// The jobs that the scenario says must start, and that have not.
    must_start: BTreeSet<Id>,
}

impl Checker for StartedInTime {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Admitted(workload) if now.cluster.job_ref(workload).is_some() => {
                out.exercise(Check::StartedInTime)
            }
            Change::Event(Event::Intent(Intent::MustStart(job))) => {
                _ = self.must_start.insert(job.clone().into())
            }
            Change::Event(Event::End) if !now.mode.is_scripted() => {
                let lacks_pods = |job: &&Job| {
                    job.stage() == Stage::Active
                        && now.cluster.workloads_of(&job.uid).any(Workload::is_admitted)
                        && now.cluster.pods_of(&job.uid).next().is_none()
                };
                now.cluster
                    .open_jobs()
                    .filter(lacks_pods)
                    .for_each(|it| out.note(&it.id, Cause::NoPodYet));
            }
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        match scope {
            Scope::Cluster => self.must_start.retain(|id| {
                let progress = progress(now, id)
                    .map(|progress| Duty::of_anyone(id, Cause::NotStarted { progress }));
                progress.map(|it| duties.push(it)).is_some()
            }),
            Scope::Job(job) if job.wants_to_run() => {
                duties.extend(held_up(now, job).map(|it| Duty::new(&job.id, it)))
            }
            _ => {}
        }
    }
}

fn held_up(now: Context, job: &Job) -> Option<Cause> {
    let workloads = || now.cluster.workloads_of(&job.uid);
    let admitted = workloads().find(|it| it.may_run() && !now.runs_elsewhere(it));
    let is_ignored = || {
        job.label(QUEUE_LABEL).is_some()
            && workloads().next().is_none()
            && now.config().managed_jobs_namespace_selector.is_some()
            && !now.is_in_scope(job)
    };
    match admitted.filter(|_| now.is_queued(job)) {
        Some(_) if job.is_suspended() => Some(Cause::StillSuspended),
        Some(workload) => gated(now, job, workload),
        None => (job.is_suspended() && is_ignored()).then_some(Cause::SuspendedOutsideScope),
    }
}

/// Kueue gates the pods of an elastic job, or of one with a topology, until it has placed them.
fn gated(now: Context, job: &Job, workload: &Workload) -> Option<Cause> {
    let pods = now.cluster.pod_totals(&job.uid);
    if pods.gated == 0 || pods.going_on - pods.gated >= workload.charged_pods() {
        return None;
    }
    let pod = now.cluster.pods_of(&job.uid).find(|it| it.goes_on() && it.has_gate_of_kueue())?;
    let is_ruled_out = |Place { domain, .. }: Place| {
        let differs = |(key, value): &(_, _)| {
            pod.spec.node_selector.get(Name::as_str(key)).is_some_and(|it| it != value)
        };
        domains::is_above_hosts(domain) && domain.iter().any(differs)
    };
    let selects_other_domain = workload.places().any(is_ruled_out);
    Some(Cause::PodStillGated { pod: pod.name().into(), selects_other_domain })
}

/// How far a job has come, unless it has started.
fn progress(now: Context, job: &Id) -> Option<Progress> {
    let Some(job) = now.cluster.get(job) else { return Some(Progress::NoJob) };
    let (pods, workloads) = job.as_job().map(|it| now.cluster.parts_below(it)).unwrap_or_default();
    let has_run = pods.iter().any(|it| it.is_in(Phase::Running) || it.is_in(Phase::Succeeded));
    match workloads.first() {
        // Pods that run outside Kueue prove nothing about it.
        _ if has_run && workloads.iter().any(|it| it.is(Admitted)) => None,
        None => Some(Progress::NoWorkload),
        Some(workload) if workload.is_admitted() => Some(Progress::NoRunningPod),
        Some(workload) => Some(Progress::NotAdmitted { said: workload.why_waiting().into() }),
    }
}
