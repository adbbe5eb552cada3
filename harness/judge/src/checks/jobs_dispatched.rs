//! Does a MultiKueue manager get its jobs to its workers?

use std::collections::BTreeSet;

use queueproof_model::object::ObjectId;

use super::checker::*;
use crate::view::{
    ConditionType::{Active, Finished},
    Name, Workload,
};

pub(super) const ABOUT: About = About::of_fleet(
    "Within the bound, a MultiKueue manager uses each worker that it can reach. It offers them a \
        Workload that has quota, and copies the job to the worker that admits it. It refuses no job, \
        and starts none before its other admission checks are ready.",
    "The manager and a worker may be of releases that cannot work together, which `queueproof plan` \
        names. The finding quotes Kueue's reason, if it gave one.",
);

#[derive(Default)]
pub(super) struct JobsDispatched {
    /// The Workloads that have been offered to a worker, by their UIDs.
    offered: BTreeSet<Name>,
}

impl Checker for JobsDispatched {
    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Worker(worker) = scope else { return };
        let cluster = now.cluster.get(&ObjectId::new("MultiKueueCluster", "", worker.name));
        if let Some(cluster) = cluster.filter(|it| !it.is(Active) && !worker.link.is_down) {
            let said = cluster.quote(Active).unwrap_or("the manager has said nothing of it").into();
            let duty = Duty::new(&cluster.id, Cause::WorkerUnusable { said });
            duties.push(duty.after(worker.link.backoff_ms(worker.ms)));
        }
    }

    fn across(&mut self, job: &Dispatched, duties: &mut Vec<Duty>, out: &mut Findings) {
        let unfinished = job.workloads.iter().filter(|it| !it.is(Finished));
        let mut checks = unfinished.filter_map(|it| job.check_of(it));
        if let Some(check) = checks.find(|it| it.state == "Rejected") {
            out.violation(job.id, Cause::DispatchRefused { said: check.quote().into() });
        }
        let Some(holder) = job.holder() else { return };
        let is_offered = job.remotes.iter().any(|it| !it.workloads.is_empty());
        if is_offered && self.offered.insert(holder.uid.clone()) {
            out.exercise(Check::JobsDispatched);
        }
        duties.extend(match unready_check(job, holder) {
            Some(admission_check) => {
                job.remotes.iter().find(|it| it.is_running() && !it.worker.link.is_down).map(|it| {
                    let cause = Cause::RanBeforeCheck { worker: it.name(), admission_check };
                    Duty { bound: Bound::StaleView, ..Duty::new(job.id, cause) }
                })
            }
            None if is_offered => not_copied(job),
            None => not_offered(job, holder),
        });
    }
}

/// One of the manager's other admission checks that is not ready.
fn unready_check(job: &Dispatched, holder: &Workload) -> Option<String> {
    let own = &job.manager.multikueue_check(holder)?.name;
    let mut others = holder.status.admission_checks.iter().filter(|it| it.name != *own);
    others.find(|it| it.state != "Ready").map(|it| it.name.to_string())
}

/// A Workload whose check is ready has been placed already, and is retried only after a timeout.
fn not_offered(job: &Dispatched, holder: &Workload) -> Option<Duty> {
    let check = job.manager.multikueue_check(holder).filter(|it| it.state == "Pending")?;
    let links = job.remotes.iter().map(|it| it.worker.link).filter(|it| !it.is_down);
    let backoff_ms = links.map(|it| it.backoff_ms(job.ms)).min()?;
    Some(Duty::new(job.id, Cause::NotDispatched { said: check.quote().into() }).after(backoff_ms))
}

fn not_copied(job: &Dispatched) -> Option<Duty> {
    let mut reached = job.remotes.iter().filter(|it| !it.worker.link.is_down);
    let admitting = reached.find(|it| it.workloads.iter().any(|it| it.may_run()))?;
    let cause = Cause::JobNotCopied {
        worker: admitting.name(),
        name_is_taken: admitting.foreign.is_some(),
    };
    let duty = Duty::new(job.id, cause).after(admitting.worker.link.backoff_ms(job.ms));
    job.copies().next().is_none().then_some(duty)
}
