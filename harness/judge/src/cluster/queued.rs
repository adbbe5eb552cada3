//! The unfinished Workloads by their queues, so that a question about one queue does not cost them all.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use queueproof_model::{
    object::{Object, ObjectId},
    work::{self, Charge, REQUEUE_AT},
};
use serde_json::Value;

use super::requeue_unix_ms;
use crate::ledger::Books;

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
/// their age. The oldest is first.
pub(crate) type Line = BTreeSet<(String, ObjectId)>;

#[derive(Clone, Default)]
pub(super) struct Local {
    /// There is none while the LocalQueue does not exist.
    leads_to: Option<String>,
    pub(super) counts: Counts,
    /// By the end of their backoff in milliseconds since 1970, and then by their key.
    pub(super) lines: BTreeMap<(Option<i64>, u64), Line>,
}

#[derive(Clone, Default)]
pub(super) struct Queue {
    pub(super) counts: Counts,
    /// By priority.
    pub(super) holders: BTreeSet<(i64, ObjectId)>,
}

/// All that a Workload is filed by.
#[derive(Clone, PartialEq)]
struct Entry {
    local: ObjectId,
    queue: String,
    charge: Charge,
    counts: Counts,
    priority: i64,
    /// Its line, if it waits, and its age.
    line: Option<(Option<i64>, u64)>,
    age: String,
}

#[derive(Clone, Default)]
pub(super) struct Queued {
    entries: HashMap<ObjectId, Entry>,
    pub(super) locals: BTreeMap<ObjectId, Local>,
    pub(super) queues: BTreeMap<String, Queue>,
    /// By ClusterQueue, the LocalQueues in which something waits. No set is empty.
    pub(super) waiting: BTreeMap<String, BTreeSet<ObjectId>>,
    pub(super) books: Arc<Books>,
}

impl Queued {
    pub(super) fn set_workload(&mut self, id: &ObjectId, workload: Option<&Value>) {
        let new = workload.filter(|it| !it.is("Finished")).map(Entry::of);
        if self.entries.get(id) == new.as_ref() {
            return;
        }
        if let Some(old) = self.entries.remove(id) {
            self.file(id, &old, -1);
        }
        if let Some(new) = new {
            self.file(id, &new, 1);
            self.entries.insert(id.clone(), new);
        }
    }

    /// The line in which a Workload waits.
    pub(super) fn line_of(&self, id: &ObjectId) -> Option<(&ObjectId, u64)> {
        let entry = self.entries.get(id)?;
        Some((&entry.local, entry.line?.1))
    }

    fn file(&mut self, id: &ObjectId, entry: &Entry, factor: i64) {
        self.change_local(&entry.local, |local| {
            local.counts.add_holders(entry.counts, factor);
            local.counts.add_others(entry.counts, factor);
            if let Some(key) = entry.line {
                let line = local.lines.entry(key).or_default();
                if !toggle(line, (entry.age.clone(), id.clone()), factor) {
                    local.lines.remove(&key);
                }
            }
        });
        if entry.counts.reserving > 0 {
            Arc::make_mut(&mut self.books).charge(&entry.queue, &entry.charge, factor);
            let queue = self.queues.entry(entry.queue.clone()).or_default();
            queue.counts.add_holders(entry.counts, factor);
            toggle(&mut queue.holders, (entry.priority, id.clone()), factor);
        }
    }

    pub(super) fn set_local(&mut self, id: &ObjectId, local: Option<&Value>) {
        let leads_to = local.map(|it| it.text("spec.clusterQueue"));
        if self.locals.get(id).and_then(|it| it.leads_to.as_deref()) != leads_to {
            self.change_local(id, |it| it.leads_to = leads_to.map(Into::into));
        }
    }

    /// Takes a LocalQueue's work out of its ClusterQueue, and puts it in again once it is changed.
    fn change_local(&mut self, id: &ObjectId, change: impl FnOnce(&mut Local)) {
        let local = self.locals.entry(id.clone()).or_default();
        let mut pass_on = |local: &Local, factor| {
            let Some(queue) = &local.leads_to else { return };
            self.queues.entry(queue.clone()).or_default().counts.add_others(local.counts, factor);
            if !local.lines.is_empty()
                && !toggle(self.waiting.entry(queue.clone()).or_default(), id.clone(), factor)
            {
                self.waiting.remove(queue);
            }
        };
        pass_on(local, -1);
        change(local);
        pass_on(local, 1);
    }
}

/// Adds an item, or with a factor of -1 removes it. Returns whether any is left.
fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, factor: i64) -> bool {
    if factor > 0 {
        set.insert(item)
    } else {
        set.remove(&item)
    };
    !set.is_empty()
}

impl Entry {
    fn of(workload: &Value) -> Self {
        let (holds, waits) = (work::holds_quota(workload), work::is_waiting(workload));
        let counts = Counts {
            reserving: holds.into(),
            admitted: (holds && workload.is("Admitted")).into(),
            waiting: waits.into(),
            deactivated: (!work::is_active(workload) && !workload.has("status.admission")).into(),
        };
        Self {
            local: ObjectId::new(
                "LocalQueue",
                workload.namespace(),
                workload.text("spec.queueName"),
            ),
            queue: work::cluster_queue(workload).into(),
            charge: work::charge(workload),
            counts,
            priority: work::priority(workload),
            line: waits.then(|| (requeue_unix_ms(workload), line_key(workload))),
            age: workload.text("metadata.creationTimestamp").into(),
        }
    }
}

/// A hash of all that `scheduler` reads of a waiting Workload, but for its age and its name.
fn line_key(workload: &Value) -> u64 {
    let hasher = &mut DefaultHasher::new();
    let has_own_times = workload.has(REQUEUE_AT)
        || workload.condition("Requeued").is_some_and(|it| it["status"] == "False")
        || ["Retry", "Rejected"].iter().any(|it| work::check_in(workload, it).is_some())
        || work::reason(workload, "Evicted").is_some_and(|it| it != "Preempted");
    has_own_times.then(|| workload.uid()).hash(hasher);
    (work::is_held(workload), work::is_boosted(workload), work::slice_to_replace(workload))
        .hash(hasher);
    (workload.is("Evicted"), work::why_waiting(workload).contains("LimitRange")).hash(hasher);
    ["spec.priority", "spec.preemptionGates", "status.reclaimablePods"]
        .map(|it| workload.at(it))
        .hash(hasher);
    for set in workload.list("spec.podSets") {
        let pod = set.at("template.spec");
        ["name", "count", "minCount", "topologyRequest"].map(|it| &set[it]).hash(hasher);
        let fields = [
            "nodeSelector",
            "affinity",
            "tolerations",
            "resources",
            "overhead",
            "runtimeClassName",
            "resourceClaims",
        ];
        fields.map(|it| &pod[it]).hash(hasher);
        for list in ["initContainers", "containers"] {
            Vec::from_iter(
                pod.list(list).iter().map(|it| (&it["resources"], &it["restartPolicy"])),
            )
            .hash(hasher);
        }
    }
    hasher.finish()
}
