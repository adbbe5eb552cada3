//! Does each reservation fit?

use std::collections::BTreeMap;

use queueproof_model::cause::Shortage;

use super::checker::*;
use crate::{
    state::{cluster::Cluster, recent::surplus},
    view::{Charge, Id, Object, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::QueueEdited, Topic::WorkloadWritten, Topic::Checkpoint],
    holds_when: "Each new or larger reservation fits the nominal quota and the borrowing and \
        lending limits up the Cohort tree, by the harness's own arithmetic: both as they are, and \
        as they were at the last checkpoint. Quota lowered under admitted work is no violation.",
    what_to_do: "Look for a Cohort that was missing, or had lost its parent or its limits, at that \
        moment. If there is none, this is a fault of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct WithinQuota {
    /// The ClusterQueues and Cohorts of the last checkpoint.
    at_checkpoint: BTreeMap<Id, Object>,
    /// The queues of that checkpoint whose spec is no longer the same.
    changed: BTreeMap<Id, Object>,
}

impl Checker for WithinQuota {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::WorkloadWritten(write) if !now.is_early() => self.judge(now, write, out),
            // With no scenario, an edit may be meant. The next checkpoint judges it.
            Change::Checkpoint(_) if now.mode.is_scripted() => {
                let queues = ["ClusterQueue", "Cohort"]
                    .into_iter()
                    .flat_map(|it| now.cluster.all::<Object>(it));
                self.at_checkpoint = queues.map(|it| (it.id.clone(), it.clone())).collect();
                self.changed.clear();
            }
            Change::QueueEdited(write) if let Some(old) = self.at_checkpoint.get(write.id) => {
                match write.new.is_some_and(|it| it.has_spec_of(old)) {
                    true => self.changed.remove(write.id),
                    false => self.changed.insert(write.id.clone(), old.clone()),
                };
            }
            _ => {}
        }
    }
}

impl WithinQuota {
    fn judge(&self, now: Context, write: Write<Workload>, out: &mut Findings) {
        let Some(workload) = write.holder() else { return };
        let mut grown = surplus(workload, write.old);
        if grown.is_empty() {
            return;
        }
        grown.iter_mut().for_each(|(pool, amount)| *amount = workload.charge()[pool]);
        out.exercise(Check::WithinQuota);
        let current = now.in_every_view(|view| shortage(view, workload, &grown));
        let at_checkpoint = current.is_none();
        if let Some(shortage) =
            current.or_else(|| self.shortage_at_checkpoint(now, workload, &grown))
        {
            out.violation(write.id, Cause::OverQuota { shortage, at_checkpoint });
        }
    }

    /// A limit that is lost for a while, and is back by the next checkpoint, shows only here.
    fn shortage_at_checkpoint(
        &self,
        now: Context,
        workload: &Workload,
        grown: &Charge,
    ) -> Option<Shortage> {
        self.changed.first_key_value()?;
        now.in_every_view(|view| {
            let mut view = view.clone();
            for (id, queue) in &self.changed {
                view.set(id, Some(queue.clone()), now.ms);
            }
            shortage(&view, workload, grown)
        })
    }
}

fn shortage(view: &Cluster, workload: &Workload, grown: &Charge) -> Option<Shortage> {
    // An elastic job's new slice is admitted before the old one is finished, and takes its quota over.
    let mut ledger = view.ledger_without(workload);
    let replaced = |new: &Workload| {
        let old = view.workload(new.namespace(), new.slice_to_replace()?)?;
        (old.controller()?.uid == new.controller()?.uid && old.uid != workload.uid)
            .then_some((&old.uid, old))
    };
    for old in BTreeMap::from_iter(view.new_slices().filter_map(replaced)).into_values() {
        ledger.give_back(old.cluster_queue(), old.charge());
    }
    grown.iter().find_map(|(pool, amount)| ledger.shortage(workload.cluster_queue(), pool, *amount))
}
