//! The unfinished Workloads by their queues, so that a question about one queue does not cost them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use hashbrown::HashMap;

use crate::{
    state::quota::QuotaTree,
    view::{Charge, ConditionType::*, Id, Name, Queue, Workload},
};

/// What a queue's status counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) reserving: i64,
    pub(crate) admitted: i64,
    pub(crate) waiting: i64,
    /// With no quota.
    pub(crate) deactivated: i64,
}

impl Counts {
    fn add_holders(&mut self, other: Self, factor: i64) {
        self.reserving += factor * other.reserving;
        self.admitted += factor * other.admitted;
    }

    fn add_others(&mut self, other: Self, factor: i64) {
        self.waiting += factor * other.waiting;
        self.deactivated += factor * other.deactivated;
    }
}

/// The Workloads of one LocalQueue that wait, and differ in nothing that bears on their admission but
/// their age. The oldest is first. The age of one whose pods timed out counts from its eviction.
pub(crate) type Line = BTreeSet<(Name, Id)>;

/// The namespace and the name of a LocalQueue.
pub(super) type LocalName = (Name, Name);

#[derive(Clone, Default)]
pub(super) struct InLocalQueue {
    /// There is none while the LocalQueue does not exist.
    leads_to: Option<Name>,
    pub(super) counts: Counts,
    /// By the end of their backoff in milliseconds since 1970, and then by their key.
    pub(super) lines: BTreeMap<(Option<i64>, u64), Line>,
}

#[derive(Clone, Default)]
pub(super) struct InClusterQueue {
    pub(super) counts: Counts,
    /// By priority.
    pub(super) holders: BTreeSet<(i64, Id)>,
}

/// The fields of a Workload by which it is filed.
#[derive(PartialEq)]
struct Entry<'a> {
    id: &'a Id,
    local: &'a Name,
    queue: &'a Name,
    charge: &'a Charge,
    counts: Counts,
    priority: i64,
    /// The key of its line, if it waits.
    line: Option<(Option<i64>, u64)>,
    waits_since: &'a str,
}

#[derive(Clone, Default)]
pub(super) struct Queued {
    pub(super) locals: HashMap<LocalName, InLocalQueue>,
    pub(super) queues: HashMap<Name, InClusterQueue>,
    /// By ClusterQueue, the LocalQueues in which something waits. No set is empty.
    pub(super) waiting: BTreeMap<Name, BTreeSet<LocalName>>,
    /// The Workloads that hold quota, by priority.
    pub(super) holders: BTreeSet<(i64, Id)>,
    pub(super) tree: Arc<QuotaTree>,
}

impl Queued {
    pub(super) fn set_workload(&mut self, old: Option<&Workload>, new: Option<&Workload>) {
        let [old, new] = [old, new].map(|it| it.filter(|it| !it.is(Finished)).map(Entry::of));
        if old != new {
            old.iter().for_each(|it| self.file(it, -1));
            new.iter().for_each(|it| self.file(it, 1));
        }
    }

    fn file(&mut self, entry: &Entry, factor: i64) {
        self.change_local((Name::new(&entry.id.namespace), entry.local.clone()), |local| {
            local.counts.add_holders(entry.counts, factor);
            local.counts.add_others(entry.counts, factor);
            if let Some(key) = entry.line {
                let line = local.lines.entry(key).or_default();
                if !toggle(line, (entry.waits_since.into(), entry.id.clone()), factor) {
                    local.lines.remove(&key);
                }
            }
        });
        if entry.counts.reserving > 0 {
            Arc::make_mut(&mut self.tree).charge(entry.queue, entry.charge, factor);
            let queue = self.queues.entry_ref(entry.queue).or_default();
            queue.counts.add_holders(entry.counts, factor);
            for holders in [&mut queue.holders, &mut self.holders] {
                toggle(holders, (entry.priority, entry.id.clone()), factor);
            }
        }
    }

    pub(super) fn set_local(&mut self, id: &Id, local: Option<&Queue>) {
        let name = (Name::new(&id.namespace), Name::new(&id.name));
        self.change_local(name, |it| it.leads_to = local.map(|it| it.spec.cluster_queue.clone()));
    }

    /// Takes a LocalQueue's work out of its ClusterQueue, and puts it in again once it is changed.
    fn change_local(&mut self, name: LocalName, change: impl FnOnce(&mut InLocalQueue)) {
        let local = self.locals.entry(name.clone()).or_default();
        let mut pass_on = |local: &InLocalQueue, factor| {
            let Some(queue) = &local.leads_to else { return };
            self.queues.entry_ref(queue).or_default().counts.add_others(local.counts, factor);
            if !local.lines.is_empty()
                && !toggle(self.waiting.entry(queue.clone()).or_default(), name.clone(), factor)
            {
                self.waiting.remove(queue);
            }
        };
        pass_on(local, -1);
        change(local);
        pass_on(local, 1);
        if local.leads_to.is_none() && local.counts == Counts::default() {
            self.locals.remove(&name);
        }
    }
}

/// Adds an item, or with a factor of -1 removes it. Returns whether any is left.
fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, factor: i64) -> bool {
    let _ = if factor > 0 { set.insert(item) } else { set.remove(&item) };
    !set.is_empty()
}

impl<'a> Entry<'a> {
    fn of(workload: &'a Workload) -> Self {
        let counts = Counts {
            reserving: workload.holds_quota().into(),
            admitted: workload.is_admitted().into(),
            waiting: workload.is_waiting().into(),
            deactivated: (!workload.is_active() && workload.status.admission.is_none()).into(),
        };
        Self {
            id: &workload.id,
            local: &workload.spec.queue_name,
            queue: workload.cluster_queue(),
            charge: workload.charge(),
            counts,
            priority: workload.priority(),
            line: line_of(workload).map(|(.., key)| (workload.requeue_unix_ms(), key)),
            waits_since: workload.timed_out_at().unwrap_or(workload.created()),
        }
    }
}

/// The line in which a Workload waits: its namespace, its LocalQueue, and a hash of all else that
/// the module `scheduler` reads of it, but for its age and its name.
pub(crate) fn line_of(workload: &Workload) -> Option<(&str, &str, u64)> {
    let hasher = &mut workload.is_waiting().then(DefaultHasher::new)?;
    let held_back = workload.condition(Requeued).filter(|it| it.is_false()).map(|it| &it.reason);
    (workload.reason(Evicted), held_back, workload.requeue_at()).hash(hasher);
    ["Retry", "Rejected"].map(|state| workload.check_in(state).is_some()).hash(hasher);
    (workload.is_held(), workload.is_boosted(), workload.slice_to_replace()).hash(hasher);
    workload.is_refused_by_limit_range().hash(hasher);
    (workload.demand_hash(), &workload.status.reclaimable_pods).hash(hasher);
    Some((workload.namespace(), &workload.spec.queue_name, hasher.finish()))
}
