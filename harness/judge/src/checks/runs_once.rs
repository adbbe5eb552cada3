//! Does a job of a MultiKueue fleet run in one place, and only once?

use std::collections::{BTreeMap, BTreeSet};

use super::checker::*;
use crate::{
    state::fleet::{CLOCK_MARGIN_MS, Remote},
    view::{
        ConditionType::{Evicted, Failed},
        Id, Job, Name,
    },
};

pub(super) const ABOUT: About = About::of_fleet(
    "A job that MultiKueue dispatches runs on one worker at a time, and never on the manager. It does \
        not start again once it has succeeded, and is not taken off its worker while the manager counts \
        it as running. A worker that the manager cannot reach may go on with \
        a job that has started again elsewhere.",
    "The job's work is done twice. If `lost-worker-retried` has found the same job, that is the cause. \
        Otherwise this is a fault of Kueue's.",
);

struct Success {
    /// The UID of the job on the manager, as a later job may have the same name.
    uid: Name,
    worker: usize,
    ms: u64,
}

#[derive(Default)]
pub(super) struct RunsOnce {
    /// The copies that have run, by their UIDs.
    started: BTreeSet<Name>,
    /// Since when a job has run on these workers at once.
    overlaps: BTreeMap<Id, (u64, Vec<String>)>,
    successes: BTreeMap<Id, Success>,
    /// For each job, the copy that began first under the quota that it now holds, with its worker's place.
    current: BTreeMap<Id, (Name, usize)>,
}

impl Checker for RunsOnce {
    fn across(&mut self, job: &Dispatched, duties: &mut Vec<Duty>, out: &mut Findings) {
        let running = Vec::from_iter(job.remotes.iter().filter(|it| it.is_running()));
        duties.extend(self.stopped_run(job));
        for (place, remote) in job.remotes.iter().enumerate().filter(|it| it.1.is_running()) {
            if let Some(copy) = remote.job.filter(|it| self.started.insert(it.uid.clone())) {
                out.exercise(Check::RunsOnce);
                self.current.entry(job.id.clone()).or_insert((copy.uid.clone(), place));
            }
        }
        let own = job.job.filter(|_| !job.workloads.is_empty());
        let mut pods = own.into_iter().flat_map(|it| job.manager.cluster.pods_of(&it.uid));
        if let Some(pod) = pods.find(|it| it.node().is_some()) {
            out.violation(job.id, Cause::RunsOnManager { pod: pod.name().into() });
        }
        self.follow_overlap(job, &running, out);
        self.follow_success(job, out);
    }
}

impl RunsOnce {
    /// The manager's record of an eviction may come a moment after the worker's, so this is a duty.
    fn stopped_run(&mut self, job: &Dispatched) -> Option<Duty> {
        let (uid, place) = self.current.remove(job.id)?;
        let remote = &job.remotes[place];
        let is_over = remote.job.is_some_and(Job::has_ended)
            || remote.workloads.iter().any(|it| it.is(Evicted))
            || remote.worker.now.intents.deletes(job.id, None);
        job.holder().filter(|_| !is_over && job.job.is_some_and(|it| !it.is_terminating()))?;
        let is_gone = remote.live_job().is_none_or(|it| it.uid != uid);
        self.current.insert(job.id.clone(), (uid, place));
        let duty = Duty::new(job.id, Cause::RunStopped { worker: remote.name() });
        is_gone.then_some(Duty { bound: Bound::StaleView, ..duty })
    }

    fn follow_overlap(&mut self, job: &Dispatched, running: &[&Remote], out: &mut Findings) {
        let last_ms = running.iter().filter_map(|it| it.began_ms()).max().unwrap_or(0);
        let reached = running.iter().filter(|it| !it.worker.link.was_lost_since(last_ms));
        let workers = Vec::from_iter(reached.map(|it| it.name()));
        let goes_on = workers.len() > 1;
        let begins = || goes_on.then_some((job.ms, workers));
        let Some((since_ms, workers)) = self.overlaps.remove(job.id).or_else(begins) else {
            return;
        };
        let cause = Cause::RunsOnTwoWorkers { workers: workers.clone() };
        if job.ms > since_ms + CLOCK_MARGIN_MS {
            out.violation(job.id, cause);
        } else if !goes_on {
            out.too_close(job.id, cause);
        }
        self.overlaps.extend(goes_on.then(|| (job.id.clone(), (since_ms, workers))));
    }

    fn follow_success(&mut self, job: &Dispatched, out: &mut Findings) {
        let Some(own) = job.job else { return };
        let Some(success) = self.successes.get(job.id).filter(|it| it.uid == own.uid) else {
            let worker = job.remotes.iter().position(has_succeeded);
            let success = worker.map(|worker| Success { uid: own.uid.clone(), worker, ms: job.ms });
            return self.successes.extend(success.map(|it| (job.id.clone(), it)));
        };
        let first = &job.remotes[success.worker];
        if first.worker.link.was_lost_since(success.ms) {
            return;
        }
        for (place, remote) in job.remotes.iter().enumerate() {
            let made = remote.pods().filter(|it| it.is_live()).filter_map(|it| remote.first_ms(it));
            let Some(made_ms) = made.max().filter(|ms| *ms > success.ms) else { continue };
            let cause = Cause::RanAgain { worker: remote.name(), succeeded_on: first.name() };
            match place == success.worker || made_ms > success.ms + CLOCK_MARGIN_MS {
                true => out.violation(job.id, cause),
                false => out.too_close(job.id, cause),
            }
        }
    }
}

fn has_succeeded(remote: &Remote) -> bool {
    remote.has_ended()
        && remote.job.is_some_and(|it| {
            !it.is(Failed) && remote.worker.now.cluster.pod_totals(&it.uid).succeeded > 0
        })
}
