//! The changes in the use of quota that the scheduler may not have seen yet.

use std::collections::VecDeque;

use queueproof_model::{
    object::Object,
    quantity::Quantity,
    work::{self, Charge},
};
use serde_json::Value;

use crate::ledger::Ledger;

struct Change {
    ms: u64,
    queue: String,
    amounts: Charge,
}

#[derive(Default)]
pub(crate) struct RecentUse {
    freed: VecDeque<Change>,
    taken: VecDeque<Change>,
    /// The UIDs of the Workloads that have been deleted.
    gone: VecDeque<(u64, String)>,
    /// When a Workload last ceased to hold quota with pods that are not ready.
    pub(crate) unblocked_ms: Option<u64>,
}

/// Whether a Workload stops all admission, where `blockAdmission` is set.
pub(crate) fn blocks(workload: &Value) -> bool {
    work::holds_quota(workload) && !workload.is("PodsReady")
}

/// What `more` has over `less`.
fn surplus(more: &Charge, less: &Charge) -> Charge {
    let over = |(pool, amount): (&_, &Quantity)| {
        (Clone::clone(pool), *amount - less.get(pool).copied().unwrap_or_default())
    };
    more.iter().map(over).filter(|it| it.1 > Quantity::ZERO).collect()
}

impl RecentUse {
    /// Takes a write to a Workload.
    pub(crate) fn follow(&mut self, old: Option<&Value>, new: Option<&Value>, ms: u64) {
        let [before, after] = [old, new].map(|it| it.map(work::charge).unwrap_or_default());
        let (has_moved, nothing) =
            (old.map(work::cluster_queue) != new.map(work::cluster_queue), Charge::new());
        for (changes, workload, more, less) in
            [(&mut self.freed, old, &before, &after), (&mut self.taken, new, &after, &before)]
        {
            let amounts = surplus(more, if has_moved { &nothing } else { less });
            if let Some(workload) = workload.filter(|_| !amounts.is_empty()) {
                changes.push_back(Change {
                    ms,
                    queue: work::cluster_queue(workload).into(),
                    amounts,
                });
            }
        }
        if old.is_some_and(blocks) && !new.is_some_and(blocks) {
            self.unblocked_ms = Some(ms);
        }
        self.gone.extend(old.filter(|_| new.is_none()).map(|it| (ms, it.uid().to_owned())));
    }

    pub(crate) fn forget_before(&mut self, ms: u64) {
        for changes in [&mut self.freed, &mut self.taken] {
            while changes.pop_front_if(|it| it.ms < ms).is_some() {}
        }
        while self.gone.pop_front_if(|it| it.0 < ms).is_some() {}
    }

    /// At least what was in use at any recent moment.
    pub(crate) fn most(&self, mut now: Ledger) -> Ledger {
        self.freed.iter().for_each(|it| now.take(&it.queue, it.amounts.clone()));
        now
    }

    /// At most what was in use at any recent moment from `since_ms` on.
    pub(crate) fn least(&self, mut now: Ledger, since_ms: u64) -> Ledger {
        self.taken
            .iter()
            .filter(|it| it.ms >= since_ms)
            .for_each(|it| now.give_back(&it.queue, &it.amounts));
        now
    }

    /// How often quota has been freed in a ClusterQueue's tree.
    pub(crate) fn releases(&self, ledger: &Ledger, queue: &str) -> usize {
        let root = ledger.root_of(queue);
        self.freed.iter().filter(|it| ledger.root_of(&it.queue) == root).count()
    }

    pub(crate) fn has_gone(&self, uid: &str) -> bool {
        self.gone.iter().any(|it| it.1 == uid)
    }
}
