//! The changes to the queues, and to the use of quota, that a controller may not have seen yet.

use std::collections::VecDeque;

use queueproof_model::quantity::Quantity;

use super::{change::Write, quota::Ledger};
use crate::view::{Charge, Id, Name, Object, Workload};

/// A change to the spec or the labels of an object that decides where work may go.
pub(crate) struct Edit {
    pub(crate) ms: u64,
    pub(crate) id: Id,
    pub(crate) replaced: Option<Object>,
}

struct QuotaChange {
    ms: u64,
    queue: Name,
    amounts: Charge,
}

#[derive(Default)]
pub(crate) struct RecentChanges {
    pub(crate) edits: VecDeque<Edit>,
    freed: VecDeque<QuotaChange>,
    taken: VecDeque<QuotaChange>,
    /// The UIDs of the Workloads that have been deleted.
    gone: VecDeque<(u64, Name)>,
    /// When a Workload last ceased to hold quota with pods that are not ready.
    pub(crate) unblocked_ms: Option<u64>,
    /// The Workloads that have ceased to wait as they did, each as it was.
    left_line: VecDeque<(u64, Workload)>,
    /// Who last held the lease. A manager whose container restarts holds it under a new name.
    holder: Name,
    /// When a manager last took over from another.
    pub(crate) restart_ms: Option<u64>,
}

/// What a Workload holds beyond what another version of it holds in the same ClusterQueue.
pub(crate) fn surplus(workload: &Workload, other: Option<&Workload>) -> Charge {
    let other = other.filter(|it| it.cluster_queue() == workload.cluster_queue());
    let over = workload.charge().iter().filter_map(|(pool, amount)| {
        let more =
            *amount - other.and_then(|it| it.charge().get(pool).copied()).unwrap_or_default();
        (more > Quantity::ZERO).then(|| (pool.clone(), more))
    });
    over.collect()
}

impl RecentChanges {
    /// Takes in a write, and forgets the changes from before `since_ms`.
    pub(crate) fn follow(&mut self, write: Write<Object>, ms: u64, since_ms: u64) {
        while self.edits.pop_front_if(|it| it.ms < since_ms).is_some() {}
        while self.gone.pop_front_if(|(ms, _)| *ms < since_ms).is_some() {}
        for changes in [&mut self.freed, &mut self.taken] {
            while changes.pop_front_if(|it| it.ms < since_ms).is_some() {}
        }
        while self.left_line.pop_front_if(|(ms, _)| *ms < since_ms).is_some() {}
        let is_rule = match write.last() {
            Some(Object::Queue(_) | Object::Flavor(_) | Object::Topology(_)) => true,
            Some(Object::LimitRange(_) | Object::Node(_)) => true,
            Some(_) => write.is_to("Namespace"),
            None => false,
        };
        let is_relabelled =
            || write.old.zip(write.new).is_some_and(|(old, new)| !old.has_labels_of(new));
        if is_rule && (write.edits_spec() || is_relabelled()) {
            self.edits.push_back(Edit { ms, id: write.id.clone(), replaced: write.old.cloned() });
        }
        if let Some(Object::Lease(lease)) = write.new
            && let Some(holder) = Some(&lease.spec.holder_identity).filter(|it| !it.is_empty())
            && *holder != self.holder
        {
            self.restart_ms = Some(ms).filter(|_| !self.holder.is_empty());
            self.holder = holder.clone();
        }
        write.of().into_iter().for_each(|it| self.follow_workload(it, ms));
    }

    fn follow_workload(&mut self, write: Write<Workload>, ms: u64) {
        let Write { old, new, .. } = write;
        for (changes, workload, other) in [(&mut self.freed, old, new), (&mut self.taken, new, old)]
        {
            let Some(workload) = workload else { continue };
            let (queue, amounts) = (workload.cluster_queue().clone(), surplus(workload, other));
            changes.extend((!amounts.is_empty()).then_some(QuotaChange { ms, queue, amounts }));
        }
        let has_left = |old: &&Workload| {
            old.is_waiting() && new.is_none_or(|it| !it.is_waiting() || it.is_edit_of(old))
        };
        self.left_line.extend(old.filter(has_left).map(|it| (ms, it.clone())));
        if write.ceased(Workload::blocks) {
            self.unblocked_ms = Some(ms);
        }
        self.gone.extend(old.filter(|_| new.is_none()).map(|it| (ms, it.uid.clone())));
    }

    /// At least what was in use at any recent moment.
    pub(crate) fn most(&self, mut now: Ledger) -> Ledger {
        self.freed.iter().for_each(|it| now.take(&it.queue, &it.amounts));
        now
    }

    /// At most what was in use at any recent moment from `since_ms` on.
    pub(crate) fn least(&self, mut now: Ledger, since_ms: u64) -> Ledger {
        let taken = self.taken.iter().filter(|it| it.ms >= since_ms);
        taken.for_each(|it| now.give_back(&it.queue, &it.amounts));
        now
    }

    /// Whether quota has been freed just once in a ClusterQueue's tree.
    pub(crate) fn has_one_release(&self, ledger: &Ledger, queue: &str) -> bool {
        let root = ledger.root_of(queue);
        self.freed.iter().filter(|it| ledger.root_of(&it.queue) == root).take(2).count() == 1
    }

    /// The waiting Workloads that the scheduler may still see, and that no longer wait as they did.
    pub(crate) fn lost_waiting_work(&self) -> impl Iterator<Item = &Workload> {
        self.left_line.iter().map(|(_, workload)| workload)
    }

    pub(crate) fn has_gone(&self, uid: &str) -> bool {
        self.gone.iter().any(|(_, gone)| gone == uid)
    }
}
