//! What a check of a MultiKueue fleet sees: one job, as the manager and each worker have it.

use queueproof_model::object::ORIGIN_LABEL;

use super::context::Context;
use crate::view::{CheckState, ConditionType::*, Id, Job, Meta, Name, Pod, Workload};

/// Each cluster has a recorder of its own, which may be this far behind the others. Which of two writes
/// in different clusters came first is known only if they are further apart.
pub(crate) const CLOCK_MARGIN_MS: u64 = 1_000;
/// The manager tries to connect again after this long, and doubles that pause each time.
const FIRST_RETRY_MS: u64 = 5_000;

/// Whether the manager can reach a worker.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub(crate) is_cut: bool,
    /// Whether it is cut, or no Kueue leads on the worker.
    pub(crate) is_down: bool,
    /// When it last went down.
    lost_ms: u64,
    /// By when the manager has tried to connect since it last came up.
    retried_ms: u64,
}

impl Link {
    /// Returns whether it has gone down or come up.
    pub(crate) fn follow(&mut self, has_leader: bool, ms: u64) -> bool {
        let was_down = std::mem::replace(&mut self.is_down, self.is_cut || !has_leader);
        match (was_down, self.is_down) {
            // The manager may not have noticed that it was up in between.
            (false, true) if ms >= self.retried_ms => self.lost_ms = ms,
            // No pause is longer than all those before it together.
            (true, false) => self.retried_ms = ms + (ms - self.lost_ms) + FIRST_RETRY_MS,
            _ => {}
        }
        was_down != self.is_down
    }

    /// Whether the manager may have been without it at any time from `ms` on.
    pub(crate) fn was_lost_since(self, ms: u64) -> bool {
        self.is_down || ms < self.retried_ms
    }

    /// For how long the manager may have been without it by `ms`.
    pub(crate) fn lost_for_ms(self, ms: u64) -> u64 {
        if self.was_lost_since(ms) { ms - self.lost_ms } else { 0 }
    }

    /// How long it may be from `ms` until the manager has connected again.
    pub(crate) fn backoff_ms(self, ms: u64) -> u64 {
        self.retried_ms.saturating_sub(ms)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Worker<'a> {
    pub(crate) name: &'a str,
    pub(crate) now: Context<'a>,
    pub(crate) link: Link,
    /// The time of the fleet, which may be later than this cluster's last write.
    pub(crate) ms: u64,
}

/// What one worker has of a job.
pub(crate) struct Remote<'a> {
    pub(crate) worker: Worker<'a>,
    /// The copy that the manager has made.
    pub(crate) job: Option<&'a Job>,
    /// A job of the same name that is somebody else's.
    pub(crate) foreign: Option<&'a Job>,
    /// The copies of the manager's Workloads, and any other Workload of the job's copy.
    pub(crate) workloads: Vec<&'a Workload>,
    /// The UIDs of all the copies of the job that it has had.
    pub(crate) runs: Vec<&'a Name>,
}

impl<'a> Remote<'a> {
    pub(crate) fn name(&self) -> String {
        self.worker.name.into()
    }

    /// The copy of the job, unless that is being deleted.
    pub(crate) fn live_job(&self) -> Option<&'a Job> {
        self.job.filter(|it| !it.is_terminating())
    }

    /// Whether its copy has a pod that may run, and has not been told to stop.
    pub(crate) fn is_running(&self) -> bool {
        let pods = self.live_job().map(|it| self.worker.now.cluster.pod_totals(&it.uid));
        pods.is_some_and(|it| it.going_on > it.unadmitted)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.live_job().is_some_and(Job::has_ended)
    }

    /// When its copy of the job was made.
    pub(crate) fn began_ms(&self) -> Option<u64> {
        self.first_ms(self.job?)
    }

    pub(crate) fn first_ms(&self, object: &Meta) -> Option<u64> {
        Some(self.worker.now.cluster.history_of(object)?.first_ms)
    }

    /// The pods of all the copies that it has had.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        let cluster = self.worker.now.cluster;
        self.runs.iter().flat_map(move |it| cluster.pods_of(it))
    }
}

pub(crate) struct Dispatched<'a> {
    /// The job's name, which is the same in each cluster.
    pub(crate) id: &'a Id,
    pub(crate) ms: u64,
    pub(crate) manager: Context<'a>,
    /// The job on the manager, unless it has gone.
    pub(crate) job: Option<&'a Job>,
    /// Its Workloads there that have MultiKueue's admission check.
    pub(crate) workloads: Vec<&'a Workload>,
    pub(crate) remotes: Vec<Remote<'a>>,
}

impl<'a> Dispatched<'a> {
    /// The Workload for which the manager means the job to run on some worker.
    pub(crate) fn holder(&self) -> Option<&'a Workload> {
        self.workloads.iter().copied().find(|it| it.holds_quota() && !it.is(Evicted))
    }

    /// The name of the manager's release, while one leads.
    pub(crate) fn release(&self) -> Option<&'a str> {
        self.manager.subjects.leader().map(|it| &*it.release.name)
    }

    pub(crate) fn check_of(&self, workload: &'a Workload) -> Option<&'a CheckState> {
        self.manager.multikueue_check(workload)
    }

    /// The workers that have a copy of the job, each with its place among all.
    pub(crate) fn copies(&self) -> impl Iterator<Item = (usize, &Remote<'a>)> {
        self.remotes.iter().enumerate().filter(|it| it.1.live_job().is_some())
    }

    /// The worker that has the job, if only one has.
    pub(crate) fn only_copy(&self) -> Option<(usize, &Remote<'a>)> {
        self.copies().next().filter(|_| self.copies().count() == 1)
    }
}

/// Whether some manager has made an object of a worker's.
pub(crate) fn is_dispatched(object: &Meta) -> bool {
    object.label(ORIGIN_LABEL).is_some()
}

/// Whether this manager has made an object of a worker's.
pub(crate) fn is_copy(manager: Context, object: &Meta) -> bool {
    object.label(ORIGIN_LABEL) == Some(manager.config().multi_kueue.origin())
}
