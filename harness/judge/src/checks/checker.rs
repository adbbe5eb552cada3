//! What a check is.

pub(crate) use queueproof_model::{cause::Cause, check::Check};

pub(crate) use crate::{
    report::findings::{Findings, note_if},
    state::{
        change::{Change, Topic, Write},
        context::{Context, Mode},
        duty::{Bound, Duty},
        fleet::Dispatched,
    },
};
use crate::{
    scheduler::waiting::Waiting,
    state::fleet::Worker,
    view::{Job, Queue, Workload},
};

#[allow(unused_variables)]
pub(crate) trait Checker: Send {
    /// It is called for each change that [`About::follows`] names.
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {}

    /// In a MultiKueue fleet, it is called for a job after each write to it in any cluster, and as time
    /// passes. It gives all the duties that it has for that job.
    fn across(&mut self, job: &Dispatched, duties: &mut Vec<Duty>, out: &mut Findings) {}

    /// What the controllers owe now, within one scope.
    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {}

    /// The next time at which [`Scope::Cluster`] gets another answer with no write to show it.
    fn next_due_ms(&self, now: Context) -> Option<u64> {
        None
    }

    /// What looks wrong at `ms`, and needs more of the history to be judged. A live run waits for that.
    /// Unlike a duty, it becomes no violation by time alone.
    fn awaited(&self, now: Context, ms: u64) -> Option<String> {
        None
    }
}

/// The judge keeps the duties of each scope, and asks again only when they can have changed.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// Whatever the check keeps track of itself. It is asked again after a change that it follows.
    Cluster,
    /// It is asked again when the job, a part of the job or a setting changes.
    Job(&'a Job),
    Workload(&'a Workload),
    /// The Workloads that wait in a ClusterQueue. It is asked again when they, the quota or the room on
    /// the nodes change.
    Waiting(&'a Waiting<'a>),
    /// It is asked again when the queue or its Workloads change.
    Queue(&'a Queue),
    /// A worker of a MultiKueue fleet. It is asked again as time passes.
    Worker(Worker<'a>),
}

/// What to do about a decision that no step of an upgrade should be able to bring about.
pub(crate) const KUEUES_FAULT: &str = "Unless the upgrade changed the queues, this is a fault of Kueue's. The run \
    folder holds the writes that prove it.";

#[derive(Clone, Copy)]
pub(crate) struct About {
    /// The changes that it is told of. Each makes the judge ask for [`Scope::Cluster`] again.
    pub(crate) follows: &'static [Topic],
    /// `explain` and the page of checks print these two.
    pub(crate) holds_when: &'static str,
    pub(crate) what_to_do: &'static str,
    /// Whether a write that a watch has missed could explain what it finds.
    pub(crate) needs_every_write: bool,
    /// The bound that a starved machine could overrun, and so explain what it finds.
    pub(crate) timed_by: Option<Bound>,
    /// Whether it fails wherever the manager that should run does not.
    pub(crate) needs_manager: bool,
}

impl About {
    /// For a check that reads all the clusters of a fleet through [`Checker::across`].
    pub(crate) const fn of_fleet(holds_when: &'static str, what_to_do: &'static str) -> Self {
        let timed_by = Some(Bound::Act);
        Self {
            follows: &[],
            holds_when,
            what_to_do,
            needs_every_write: true,
            timed_by,
            needs_manager: true,
        }
    }
}
