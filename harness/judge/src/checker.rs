//! What a check is. The judge calls each method of each check, and a check has those that it needs.

use std::sync::Arc;

use queueproof_model::{
    cause::Cause,
    check::Check,
    history::{Checkpoint, Event},
    manifest::Bounds,
    object::ObjectId,
    release::Subject,
};
use serde_json::Value;

use crate::{
    dump_pair::DumpPair,
    findings::Findings,
    intents::Intents,
    ledger::Ledger,
    moment::{Moment, Write},
};

#[allow(unused_variables)]
pub(crate) trait Checker: Send {
    fn about(&self) -> About;

    /// An object that was there before recording began.
    fn on_found(&mut self, now: Moment, object: &Value) {}

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {}

    /// Any other line of the history.
    fn on_event(&mut self, now: Moment, event: &Event, out: &mut Findings) {}

    fn on_new_leader(&mut self, now: Moment, out: &mut Findings) {}

    /// One of Kueue's objects at two checkpoints, or in two dumps.
    fn on_object(&mut self, object: Compared, out: &mut Findings) {}

    /// It follows the calls for the checkpoint's objects.
    fn on_checkpoint(&mut self, now: Moment, hop: Hop, out: &mut Findings) {}

    /// What `diff` has in place of a history.
    fn on_dumps(&mut self, dumps: &DumpPair, out: &mut Findings) {}

    /// A Workload that is in both dumps, with the reasons of its evictions in between.
    fn on_dumped_workload(
        &mut self,
        old: &Value,
        new: &Value,
        evictions: &[String],
        out: &mut Findings,
    ) {
    }

    /// The last call, however the history ends.
    fn conclude(&mut self, now: Moment, out: &mut Findings) {}

    /// What the controllers owe now. A duty that stays open past its bound is a violation.
    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {}

    /// The next time at which `owed` gives another answer with no write to show it.
    fn next_due_ms(&self, now: Moment) -> Option<u64> {
        None
    }

    /// As `owed`, for a job or a Workload. It is asked again only when that job or a setting changes.
    fn owed_for(&self, now: Moment, object: &Value, duties: &mut Vec<Duty>) {}

    /// The same for the Workloads that wait in a ClusterQueue. It is asked again only when they or
    /// the quota of its tree change.
    fn owed_by_quota(&self, now: Moment, ledger: &Ledger, queue: &Value, duties: &mut Vec<Duty>) {}

    /// The same for a queue that has changed, or whose Workloads have.
    fn owed_by_queue(&self, now: Moment, queue: &Value, duties: &mut Vec<Duty>) {}
}

pub(crate) type Checkers = [Box<dyn Checker>];

/// What to do about a decision that no step of an upgrade should be able to bring about.
pub(crate) const KUEUES_FAULT: &str = "Unless the upgrade changed the queues, this is a fault of Kueue's. The run \
    folder holds the writes that prove it.";

#[derive(Clone, Copy)]
pub(crate) struct About {
    pub(crate) check: Check,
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bound {
    Act,
    StaleView,
}

impl Bound {
    pub(crate) fn ms(self, bounds: Bounds) -> u64 {
        if self == Self::Act { bounds.act_ms } else { bounds.stale_ms }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Compared<'a> {
    pub(crate) intents: &'a Intents,
    pub(crate) old: Option<&'a Value>,
    pub(crate) new: Option<&'a Value>,
    /// Whether the scenario stopped halfway, so that only a loss can be judged.
    pub(crate) is_halfway: bool,
}

impl<'a> Compared<'a> {
    pub(crate) fn both(&self) -> Option<(&'a Value, &'a Value)> {
        self.old.zip(self.new).filter(|_| !self.is_halfway)
    }
}

/// The way from one checkpoint to the next.
#[derive(Clone, Copy)]
pub(crate) struct Hop<'a> {
    /// Kueue's objects at the last checkpoint, if there was one.
    pub(crate) before: Option<&'a [Arc<Value>]>,
    pub(crate) checkpoint: &'a Checkpoint,
    /// The release that should run.
    pub(crate) subject: &'a Subject,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Duty {
    pub(crate) check: Check,
    pub(crate) object: ObjectId,
    /// What is wrong if it is not done.
    pub(crate) cause: Cause,
    pub(crate) bound: Bound,
    /// Whether its time runs only while a manager leads.
    pub(crate) needs_leader: bool,
    /// Its time starts over when this changes.
    pub(crate) round: u64,
    /// For a Workload in a long line of others that are alike: that line, and since when it is in it.
    pub(crate) line: Option<(u64, u64)>,
}

/// What a duty was worked out from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Checks,
    Quota(String),
    Work(ObjectId),
    Queue(ObjectId),
}

impl Duty {
    /// One of the manager's.
    pub(crate) fn new(object: ObjectId, cause: Cause) -> Self {
        Self {
            check: cause.code().check(),
            object,
            cause,
            bound: Bound::Act,
            needs_leader: true,
            round: 0,
            line: None,
        }
    }
}
