//! Questions about queues, and about the work that is in them.

use std::collections::BTreeSet;

use queueproof_model::object::GROUP;

use super::{
    queued::{Counts, Line},
    store::Cluster,
};
use crate::{
    state::quota::{Ledger, Root},
    view::{Name, Queue, Workload},
};

impl Cluster {
    /// The quotas, as the Workloads use them.
    pub(crate) fn ledger(&self) -> Ledger {
        Ledger::new(self.queued.tree.clone())
    }

    /// The quotas, as all other Workloads than this one use them.
    pub(crate) fn ledger_without(&self, workload: &Workload) -> Ledger {
        let mut ledger = self.ledger();
        ledger.give_back(workload.cluster_queue(), workload.charge());
        ledger
    }

    pub(crate) fn cluster_queue(&self, name: &str) -> Option<&Queue> {
        self.find(GROUP, "ClusterQueue", "", name)
    }

    /// The LocalQueue that a Workload names.
    pub(crate) fn local_queue_of(&self, workload: &Workload) -> Option<&Queue> {
        self.find(GROUP, "LocalQueue", workload.namespace(), &workload.spec.queue_name)
    }

    /// The ClusterQueue to which a Workload's LocalQueue leads.
    pub(crate) fn queue_named_by(&self, workload: &Workload) -> Option<&Queue> {
        self.cluster_queue(&self.local_queue_of(workload)?.spec.cluster_queue)
    }

    /// The ClusterQueue in which a Workload has quota.
    pub(crate) fn cluster_queue_of(&self, workload: &Workload) -> Option<&Queue> {
        self.cluster_queue(workload.cluster_queue())
    }

    /// The queues whose status counts a Workload.
    pub(crate) fn queues_of(&self, workload: &Workload) -> impl Iterator<Item = &Queue> + use<'_> {
        let local = self.local_queue_of(workload);
        let named = local.and_then(|it| self.cluster_queue(&it.spec.cluster_queue));
        let other =
            Some(workload.cluster_queue()).filter(|own| named.is_none_or(|it| it.name() != *own));
        [other.and_then(|it| self.cluster_queue(it)), named, local].into_iter().flatten()
    }

    /// The other queues say that they have nothing, and are right unless a Workload names them.
    pub(crate) fn queues_with_claims(&self) -> impl Iterator<Item = &Queue> {
        self.index.queues.values()
    }

    pub(crate) fn strict_queues(&self) -> impl Iterator<Item = &Queue> {
        self.index.strict_queues.values()
    }

    pub(crate) fn counts(&self, queue: &Queue) -> Counts {
        let counts = match queue.kind() {
            "LocalQueue" => self
                .queued
                .locals
                .get(&(Name::new(queue.namespace()), Name::new(queue.name())))
                .map(|it| it.counts),
            _ => self.queued.queues.get(queue.name()).map(|it| it.counts),
        };
        counts.unwrap_or_default()
    }

    /// The Workloads that hold quota in a ClusterQueue with at most this priority.
    pub(crate) fn holders_in(
        &self,
        queue: &str,
        priority: i64,
    ) -> impl Iterator<Item = &Workload> + use<'_> {
        let all = self.queued.queues.get(queue).into_iter().flat_map(|it| &it.holders);
        all.take_while(move |(own, _)| *own <= priority).filter_map(|(_, id)| self.get(id)?.as_a())
    }

    /// Whether any Workload holds quota with at most this priority.
    pub(crate) fn has_holder_within(&self, priority: i64) -> bool {
        self.queued.holders.first().is_some_and(|(lowest, _)| *lowest <= priority)
    }

    /// The lines of the LocalQueues that lead to a ClusterQueue, each with its key. The Workloads whose
    /// backoff goes on at `now_ms` are left out.
    pub(crate) fn lines_in(
        &self,
        queue: &str,
        now_ms: u64,
    ) -> impl Iterator<Item = (u64, &Line)> + use<'_> {
        let locals = self.queued.waiting.get(queue).into_iter().flatten();
        let now = self.unix_ms(now_ms);
        let due = locals.flat_map(move |it| self.queued.locals[it].lines.range(..=(now, u64::MAX)));
        due.map(|((_, key), line)| (*key, line))
    }

    /// The ClusterQueues in which something waits.
    pub(crate) fn busy_queues(&self) -> impl Iterator<Item = &str> {
        self.queued.waiting.keys().map(Name::as_str)
    }

    pub(crate) fn is_busy(&self, queue: &str) -> bool {
        self.queued.waiting.contains_key(queue)
    }

    /// The busy queues of one tree. Either the tree or the list of busy queues may be the long one.
    pub(crate) fn busy_queues_under(&self, root: Root) -> Vec<&str> {
        let (tree, busy) = (&self.queued.tree, &self.queued.waiting);
        let Some(root) = root else { return Vec::new() };
        if tree.below(root).nth(busy.len()).is_none() {
            return tree.below(root).flatten().filter(|it| busy.contains_key(*it)).collect();
        }
        let is_under = |it: &&str| {
            tree.number("ClusterQueue", it).is_some_and(|it| it == root || tree.top(it) == root)
        };
        self.busy_queues().filter(is_under).collect()
    }

    /// The busy queues of one tree, unless both the tree and the list of all busy queues are longer
    /// than `most`.
    pub(crate) fn few_busy_queues_under(&self, root: Root, most: usize) -> Option<Vec<&str>> {
        let is_short =
            self.queued.waiting.len() <= most || self.queued.tree.below(root?).nth(most).is_none();
        is_short.then(|| self.busy_queues_under(root))
    }

    /// The trees, as they are now, of which a ClusterQueue, a Cohort or a LocalQueue is a part or was.
    pub(crate) fn trees_of<'a>(&self, versions: impl Iterator<Item = &'a Queue>) -> BTreeSet<Root> {
        let tree = &self.queued.tree;
        let nodes = versions.flat_map(|it| match it.kind() {
            "LocalQueue" => [tree.number("ClusterQueue", &it.spec.cluster_queue), None],
            kind => {
                [tree.number(kind, it.name()), it.parent().and_then(|it| tree.number("Cohort", it))]
            }
        });
        // A node that was a root is none once it has a parent, and the reverse.
        nodes.flatten().flat_map(|it| [Some(it), Some(tree.top(it))]).collect()
    }
}
