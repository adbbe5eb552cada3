//! Do a MultiKueue manager and its worker say the same of a job?

use std::collections::BTreeMap;

use super::checker::*;
use crate::view::{ConditionType::*, Id, Job, Name};

pub(super) const ABOUT: About = About::of_fleet(
    "Within the bound, a dispatched job has one Workload on its worker, and the manager names that \
        worker. The job ends on the manager once it has ended on the worker, and its Workload is \
        finished only then.",
    "Quota is charged twice, or the job never ends for its user. The manager and the worker may be of \
        releases that cannot work together, which `queueproof plan` names.",
);

#[derive(Default)]
pub(super) struct SidesAgree {
    /// For each job that has ended on a worker, its UID on the manager and the place of that worker.
    /// The manager may clear the worker's copy away before it has taken over its status.
    ends: BTreeMap<Id, (Name, usize)>,
    /// By a job's UID, the release that has finished its Workload without ending the job. No later one goes back to it.
    finishers: BTreeMap<Name, Option<String>>,
}

impl Checker for SidesAgree {
    fn across(&mut self, job: &Dispatched, duties: &mut Vec<Duty>, out: &mut Findings) {
        let Some(own) = job.job.filter(|it| !it.is_terminating()) else { return };
        let is_finished = job.workloads.iter().all(|it| it.is(Finished));
        match (self.follow_end(job, own, out), job.workloads.first()) {
            (Some(place), _) => {
                let worker = job.remotes[place].worker;
                let is_reported = is_finished && (own.has_ended() || self.is_inherited(job, own));
                if !is_reported && !worker.link.is_down {
                    let cause = Cause::EndNotReported { worker: worker.name.into(), is_finished };
                    duties.push(Duty::new(job.id, cause).after(worker.link.backoff_ms(job.ms)));
                }
            }
            (None, Some(last)) if is_finished && !own.has_ended() => {
                duties.push(Duty::new(job.id, Cause::JobLost { finished: last.stated(Finished) }))
            }
            _ => duties.extend(disagreement(job).map(|it| Duty::new(job.id, it))),
        }
    }
}

impl SidesAgree {
    fn is_inherited(&mut self, job: &Dispatched, own: &Job) -> bool {
        let finisher = self.finishers.entry(own.uid.clone());
        finisher.or_insert_with(|| job.release().map(Into::into)).as_deref() != job.release()
    }

    /// The place of the worker on which the job has ended, unless the manager has queued it again.
    fn follow_end(&mut self, job: &Dispatched, own: &Job, out: &mut Findings) -> Option<usize> {
        let is_retried = job.holder().is_none() && job.workloads.iter().any(|it| !it.is(Finished));
        let known = self.ends.remove(job.id).filter(|it| it.0 == own.uid && !is_retried);
        let place = known.map(|it| it.1).or_else(|| {
            let (place, _) = job.only_copy().filter(|it| it.1.has_ended() && !is_retried)?;
            out.exercise(Check::SidesAgree);
            Some(place)
        })?;
        self.ends.insert(job.id.clone(), (own.uid.clone(), place));
        Some(place)
    }
}

fn disagreement(job: &Dispatched) -> Option<Cause> {
    let (holder, (_, remote)) = (job.holder()?, job.only_copy()?);
    // An elastic job has a Workload for its old size too, until the new one is admitted.
    let counted = remote.workloads.iter().filter(|it| !it.is(Finished));
    let counted = counted.filter(|it| it.slice_to_replace().is_none());
    let workloads = Vec::from_iter(counted.map(|it| it.name().to_owned()));
    if workloads.len() > 1 {
        return Some(Cause::ChargedTwice { worker: remote.name(), workloads });
    }
    let named = holder.status.cluster_name.as_ref().filter(|it| **it != remote.worker.name)?;
    let is_reached = !remote.worker.link.was_lost_since(job.ms);
    is_reached.then(|| Cause::WrongWorker { named: named.to_string(), worker: remote.name() })
}
