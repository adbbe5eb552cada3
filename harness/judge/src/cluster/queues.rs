//! Questions about queues, and about the work that is in them.

use std::collections::BTreeSet;

use queueproof_model::{
    object::{Object, ObjectId},
    work,
};
use serde_json::Value;

use super::{Cluster, Counts, Line};
use crate::ledger::{Ledger, Root, parent_of};

impl Cluster {
    /// The quotas, as the Workloads use them.
    pub(crate) fn ledger(&self) -> Ledger {
        Ledger::new(self.queued.books.clone())
    }

    /// The same, leaving out one of those Workloads.
    pub(crate) fn ledger_without(&self, workload: &Value) -> Ledger {
        let mut ledger = self.ledger();
        ledger.give_back(work::cluster_queue(workload), &work::charge(workload));
        ledger
    }

    /// The LocalQueue that a Workload names.
    pub(crate) fn local_queue_of(&self, workload: &Value) -> Option<&Value> {
        self.find("LocalQueue", workload.namespace(), workload.text("spec.queueName"))
    }

    /// The ClusterQueue to which that leads.
    pub(crate) fn queue_named_by(&self, workload: &Value) -> Option<&Value> {
        self.find("ClusterQueue", "", self.local_queue_of(workload)?.text("spec.clusterQueue"))
    }

    /// The ClusterQueue in which a Workload has quota.
    pub(crate) fn cluster_queue_of(&self, workload: &Value) -> Option<&Value> {
        self.find("ClusterQueue", "", work::cluster_queue(workload))
    }

    /// That queue, the LocalQueue that it names and where that leads: those whose status counts it.
    pub(crate) fn queues_of<'a>(&'a self, workload: &'a Value) -> impl Iterator<Item = ObjectId> {
        let local = self.local_queue_of(workload);
        let names =
            [Some(work::cluster_queue(workload)), local.map(|it| it.text("spec.clusterQueue"))];
        let queues = names.into_iter().flatten().filter(|it| !it.is_empty());
        queues.map(|it| ObjectId::new("ClusterQueue", "", it)).chain(local.map(Object::id))
    }

    pub(crate) fn counts(&self, queue: &ObjectId) -> Counts {
        let counts = match queue.kind.as_str() {
            "LocalQueue" => self.queued.locals.get(queue).map(|it| it.counts),
            _ => self.queued.queues.get(&queue.name).map(|it| it.counts),
        };
        counts.unwrap_or_default()
    }

    /// The Workloads that hold quota in a ClusterQueue with at most this priority.
    pub(crate) fn holders_in(
        &self,
        queue: &str,
        priority: i64,
    ) -> impl Iterator<Item = &Value> + use<'_> {
        let all = self.queued.queues.get(queue).into_iter().flat_map(|it| &it.holders);
        all.take_while(move |it| it.0 <= priority).filter_map(|it| self.get(&it.1))
    }

    /// The lines of the LocalQueues that lead to a ClusterQueue, each with its key. The Workloads whose
    /// backoff goes on at `now_ms` are left out.
    pub(crate) fn lines_in(
        &self,
        queue: &str,
        now_ms: u64,
    ) -> impl Iterator<Item = (u64, &Line)> + use<'_> {
        let locals = self.queued.waiting.get(queue).into_iter().flatten();
        let now = self.epoch_ms.map(|it| it.saturating_add_unsigned(now_ms));
        let due = locals.flat_map(move |it| self.queued.locals[it].lines.range(..=(now, u64::MAX)));
        due.map(|((_, key), it)| (*key, it))
    }

    pub(crate) fn line_of(&self, workload: &ObjectId) -> Option<(&ObjectId, u64)> {
        self.queued.line_of(workload)
    }

    /// The ClusterQueues in which something waits.
    pub(crate) fn busy_queues(&self) -> impl Iterator<Item = &str> {
        self.queued.waiting.keys().map(String::as_str)
    }

    /// Those of one tree. Either the tree or that list may be the long one.
    pub(crate) fn busy_queues_under(&self, root: Root) -> Vec<&str> {
        let (books, busy) = (&self.queued.books, &self.queued.waiting);
        let Some(root) = root else { return Vec::new() };
        if books.below(root).nth(busy.len()).is_none() {
            return books.below(root).flatten().filter(|it| busy.contains_key(*it)).collect();
        }
        let is_under = |it: &&str| {
            books.number("ClusterQueue", it).is_some_and(|it| it == root || books.top(it) == root)
        };
        self.busy_queues().filter(is_under).collect()
    }

    /// The trees, as they are now, of which a ClusterQueue, a Cohort or a LocalQueue is a part or was.
    pub(crate) fn trees_of<'a>(&self, versions: impl Iterator<Item = &'a Value>) -> BTreeSet<Root> {
        let books = &self.queued.books;
        let nodes = versions.flat_map(|it| match it.kind() {
            "LocalQueue" => [books.number("ClusterQueue", it.text("spec.clusterQueue")), None],
            kind => [
                books.number(kind, it.name()),
                parent_of(it).and_then(|it| books.number("Cohort", it)),
            ],
        });
        // A node that was a root is none once it has a parent, and the reverse.
        nodes.flatten().flat_map(|it| [Some(it), Some(books.top(it))]).collect()
    }
}
