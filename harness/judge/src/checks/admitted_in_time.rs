//! Is what fits admitted?

use queueproof_model::history::Event;

use super::checker::*;
use crate::{
    scheduler::{demand, placement, waiting::Waiting},
    view::{ConditionType::*, Job, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten, Topic::Reserved, Topic::Event],
    holds_when: "Within the bound, a queued job gets a Workload, a Workload that fits gets quota, \
        and one with quota and no check to wait for is admitted.",
    what_to_do: "Admission has stalled. The finding quotes Kueue's reason, if it gave one. If it \
        gave none, look for `managed-fields` among the findings, and read the manager's log.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct AdmittedInTime;

impl Checker for AdmittedInTime {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::WorkloadWritten(Write { new: Some(new), .. }) if new.is_waiting() => {
                note_if_unmodelled(now, new, out);
            }
            Change::Reserved(workload, _) if !note_if_unmodelled(now, workload, out) => {
                out.exercise(Check::AdmittedInTime)
            }
            Change::Event(Event::End) if !now.mode.is_scripted() => {
                for workload in now.cluster.unfinished_workloads().filter(|it| it.is_waiting()) {
                    note_if_unmodelled(now, workload, out);
                }
            }
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        match scope {
            Scope::Job(job) if lacks_workload(now, job) => {
                duties.push(Duty::new(&job.id, Cause::WorkloadMissing))
            }
            Scope::Workload(workload) if awaits_admission(now, workload) => {
                duties.push(Duty::new(&workload.id, Cause::ReservedNotAdmitted));
            }
            Scope::Waiting(waiting) => owed_to_waiting(waiting, duties),
            _ => {}
        }
    }
}

/// Returns whether nothing can be demanded for this Workload.
fn note_if_unmodelled(now: Context, workload: &Workload, out: &mut Findings) -> bool {
    let question = "work is admitted in time, in order and on the right flavor";
    let queue = now.cluster.queue_named_by(workload);
    let gap = queue.and_then(|it| Some((it.name(), demand::unmodelled(now, workload, it)?)));
    gap.map(|(queue, gap)| out.leave_unjudged(question, queue, gap)).is_some()
}

fn lacks_workload(now: Context, job: &Job) -> bool {
    job.is_due_a_workload()
        && now.cluster.workloads_of(&job.uid).next().is_none()
        && !job.has_prebuilt_workload()
        && now.is_queued(job)
        && job.wants_to_run()
}

fn awaits_admission(now: Context, workload: &Workload) -> bool {
    let is_due = workload.holds_quota() && !workload.is(Admitted) && !workload.is(Evicted);
    // Kueue places such a Workload in a second pass, once its nodes have come.
    let awaits_nodes = workload
        .assignments()
        .iter()
        .any(|it| it.delayed_topology_request.as_deref() == Some("Pending"));
    is_due && !awaits_nodes && placement::unready_check(now.cluster, workload).is_none()
}

fn owed_to_waiting(waiting: &Waiting, duties: &mut Vec<Duty>) {
    let Waiting { queue, candidates, .. } = waiting;
    // What needs room on nodes as well is left to `topology-holds`.
    for (alike, demand) in
        candidates.iter().filter(|(_, it)| !it.is_on_nodes && waiting.may_fit(it))
    {
        for workload in
            alike.front().filter(|it| waiting.ledger_for(it).is_some_and(|it| demand.fits(it)))
        {
            let cause = Cause::FitsAndWaits {
                queue: queue.id.to_string(),
                said: workload.why_waiting().into(),
            };
            duties.push(alike.duty(workload, queue, cause));
        }
    }
}
