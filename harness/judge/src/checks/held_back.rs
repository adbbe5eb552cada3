//! Does a job that must wait get no quota?

use queueproof_model::{cause::Cause, check::Check, work};
use serde_json::Value;

use crate::{
    checker::{About, Checker, Hop},
    findings::Findings,
    moment::{Moment, Write},
};

pub(super) struct HeldBack;

impl Checker for HeldBack {
    fn about(&self) -> About {
        About {
            check: Check::HeldBack,
            holds_when: "A Job that the scenario says must wait gets no quota. In a rehearsal, that is a \
                probe which is larger than its queue.",
            what_to_do: "The queue admits more than it did. Look for a lost borrowing limit, or a \
                resource that the manager now leaves out of quota.",
            needs_every_write: true,
            timed_by: None,
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let must_wait =
            |it: &&Value| now.cluster.belongs_to(it, |job| now.intents.must_wait.contains(job));
        if let Some(workload) = write.reserves().filter(must_wait) {
            out.violation(
                write.id,
                Cause::NotHeldBack { queue: work::cluster_queue(workload).into() },
            );
        }
    }

    fn on_checkpoint(&mut self, now: Moment, _: Hop, out: &mut Findings) {
        for _ in now.intents.must_wait.iter().filter_map(|job| now.cluster.get(job)) {
            out.exercise(Check::HeldBack);
        }
    }
}
