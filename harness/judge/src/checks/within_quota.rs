//! Does each reservation fit?

use std::{collections::BTreeMap, sync::Arc};

use queueproof_model::{
    cause::{Cause, Shortage},
    check::Check,
    object::Object,
    work::{self, Charge},
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Hop},
    cluster::Cluster,
    findings::Findings,
    ledger::Fit,
    moment::{Moment, Write},
};

#[derive(Default)]
pub(super) struct WithinQuota {
    /// The ClusterQueues and Cohorts of the last checkpoint.
    at_checkpoint: Vec<Arc<Value>>,
}

impl Checker for WithinQuota {
    fn about(&self) -> About {
        About {
            check: Check::WithinQuota,
            holds_when: "Each new or larger reservation fits the nominal quota and the borrowing and \
                lending limits up the Cohort tree, by the harness's own arithmetic: both as they \
                are, and as they were at the last checkpoint. Quota lowered under admitted work \
                is no violation.",
            what_to_do: "Look for a Cohort that was missing, or had lost its parent or its limits, at \
                that moment. If there is none, this is a fault of Kueue's.",
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let Some(workload) = write.holder.filter(|_| !now.is_early) else { return };
        let (mut grown, held) =
            (work::charge(workload), write.held_before().map(work::charge).unwrap_or_default());
        grown.retain(|pool, amount| *amount > held.get(pool).copied().unwrap_or_default());
        if grown.is_empty() {
            return;
        }
        out.exercise(Check::WithinQuota);
        let current = now.in_every_view(|view| shortage(view, workload, &grown));
        let at_checkpoint = current.is_none();
        if let Some(shortage) =
            current.or_else(|| self.shortage_at_checkpoint(now, workload, &grown))
        {
            out.violation(write.id, Cause::OverQuota { shortage, at_checkpoint });
        }
    }

    fn on_checkpoint(&mut self, now: Moment, _: Hop, _: &mut Findings) {
        let queues = now.cluster.shared("ClusterQueue").chain(now.cluster.shared("Cohort"));
        self.at_checkpoint = queues.cloned().collect();
    }
}

impl WithinQuota {
    /// A limit that is lost for a while, and is back by the next checkpoint, shows only here.
    fn shortage_at_checkpoint(
        &self,
        now: Moment,
        workload: &Value,
        grown: &Charge,
    ) -> Option<Shortage> {
        let has_changed = |old: &&Arc<Value>| {
            now.cluster.get(&old.id()).is_none_or(|it| it["spec"] != old["spec"])
        };
        let changed: Vec<_> = self.at_checkpoint.iter().filter(has_changed).collect();
        // With no scenario, an edit may be meant. The next checkpoint judges it.
        if changed.is_empty() || now.intents.are_unscripted {
            return None;
        }
        now.in_every_view(|view| {
            let mut view = view.clone();
            for &queue in &changed {
                view.set(&queue.id(), Some(queue.clone()), now.ms);
            }
            shortage(&view, workload, grown)
        })
    }
}

fn shortage(view: &Cluster, workload: &Value, grown: &Charge) -> Option<Shortage> {
    // An elastic job's new slice is admitted before the old one is finished, and takes its quota over.
    let mut ledger = view.ledger_without(workload);
    let replaced = |new: &Value| {
        let old = view.find("Workload", new.namespace(), work::replaced_slice(new)?)?;
        let is_of_its_job = old.controller()?["uid"] == new.controller()?["uid"];
        (is_of_its_job && old.uid() != workload.uid()).then_some((old.uid(), old))
    };
    for old in BTreeMap::from_iter(view.new_slices().filter_map(replaced)).into_values() {
        ledger.give_back(work::cluster_queue(old), &work::charge(old));
    }
    grown.iter().find_map(|(pool, amount)| {
        match ledger.fits(work::cluster_queue(workload), pool, *amount) {
            Fit::No(why) => Some(why),
            Fit::Yes | Fit::Doubtful => None,
        }
    })
}
