//! The harness's own quota arithmetic, up the Cohort tree.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use queueproof_model::{
    cause::Shortage,
    object::{Object, ObjectId},
    quantity::Quantity,
    work::{self, Charge},
};
use serde_json::Value;

/// A flavor and a resource.
pub(crate) type Pool = (String, String);

#[derive(Clone, Copy, Default)]
struct Quota {
    nominal: Quantity,
    borrowing_limit: Option<Quantity>,
    lending_limit: Option<Quantity>,
}

/// A ClusterQueue or a Cohort.
#[derive(Clone, Default)]
struct Node {
    parent: Option<ObjectId>,
    children: Vec<ObjectId>,
    quotas: BTreeMap<Pool, Quota>,
    /// By which a ledger knows its usage.
    number: usize,
}

/// The ClusterQueues and the Cohorts above them. A Cohort that is only named exists too, with no
/// quota of its own.
#[derive(Clone, Default)]
pub(crate) struct Tree {
    nodes: BTreeMap<ObjectId, Arc<Node>>,
}

impl Node {
    /// The most that it may use of a pool in which it has `quota`, unless only its parent limits it.
    fn ceiling(&self, pool: &Pool, quota: Quantity) -> Option<Quantity> {
        match self.parent {
            None => Some(quota),
            Some(_) => Some(quota + self.quotas.get(pool)?.borrowing_limit?),
        }
    }
}

/// A node's share of one pool, with what its children lend to it and take from it.
struct Balance {
    quota: Quantity,
    used: Quantity,
    /// The part of `quota` that a lending limit keeps from the parent.
    kept: Quantity,
}

/// Whether a ClusterQueue has room.
#[derive(Debug, PartialEq)]
pub(crate) enum Fit {
    Yes,
    /// Only in what it keeps for itself, under a Cohort that is already over its quota. A
    /// controller may admit or not.
    Doubtful,
    No(Shortage),
}

#[derive(Clone)]
pub(crate) struct Ledger {
    tree: Arc<Tree>,
    used: BTreeMap<usize, Charge>,
}

fn parent_of(object: &Value) -> Option<ObjectId> {
    let fields: &[&str] = match object.kind() {
        "Cohort" => &["spec.parentName", "spec.parent"],
        _ => &["spec.cohortName", "spec.cohort"],
    };
    let name = fields.iter().map(|field| object.text(field)).find(|name| !name.is_empty())?;
    Some(ObjectId::new("Cohort", "", name))
}

fn quotas_of(object: &Value) -> BTreeMap<Pool, Quota> {
    let mut quotas = BTreeMap::new();
    for flavor in object.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors")) {
        for resource in flavor.list("resources") {
            let quota = Quota {
                nominal: Quantity::of(&resource["nominalQuota"]).unwrap_or_default(),
                borrowing_limit: Quantity::of(&resource["borrowingLimit"]),
                lending_limit: Quantity::of(&resource["lendingLimit"]),
            };
            quotas.insert((flavor.text("name").into(), resource.text("name").into()), quota);
        }
    }
    quotas
}

impl Tree {
    /// Writes or deletes a ClusterQueue or a Cohort.
    pub(crate) fn set(&mut self, id: &ObjectId, object: Option<&Value>) {
        let (node, parent) = (self.node(id), object.and_then(parent_of));
        node.quotas = object.map(quotas_of).unwrap_or_default();
        if let Some(former) = std::mem::replace(&mut node.parent, parent.clone()) {
            self.node(&former).children.retain(|it| it != id);
        }
        if let Some(parent) = parent {
            self.node(&parent).children.push(id.clone());
        }
    }

    /// None is ever removed: one with no quota and no parent has no effect.
    fn node(&mut self, id: &ObjectId) -> &mut Node {
        let number = self.nodes.len();
        let fresh = || Arc::new(Node { number, ..Node::default() });
        Arc::make_mut(self.nodes.entry(id.clone()).or_insert_with(fresh))
    }
}

impl Ledger {
    pub(crate) fn new<'a>(tree: Arc<Tree>, workloads: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut ledger = Self { tree, used: BTreeMap::new() };
        workloads.into_iter().for_each(|it| ledger.take(work::cluster_queue(it), work::charge(it)));
        ledger
    }

    /// Adds to what a ClusterQueue uses.
    pub(crate) fn take(&mut self, queue: &str, charge: Charge) {
        let Some(queue) = self.tree.nodes.get(&queue_id(queue)) else { return };
        for (pool, amount) in charge {
            *self.used.entry(queue.number).or_default().entry(pool).or_default() += amount;
        }
    }

    /// Takes from what a ClusterQueue uses, down to nothing.
    pub(crate) fn give_back(&mut self, queue: &str, charge: &Charge) {
        let number = self.tree.nodes.get(&queue_id(queue)).map(|it| it.number);
        for (pool, used) in number.and_then(|it| self.used.get_mut(&it)).into_iter().flatten() {
            *used = (*used - charge.get(pool).copied().unwrap_or_default()).max(Quantity::ZERO);
        }
    }

    /// The same quotas, with nothing in use.
    pub(crate) fn emptied(&self) -> Self {
        Self::new(self.tree.clone(), [])
    }

    /// What a ClusterQueue uses of a pool, and its nominal quota.
    pub(crate) fn standing(&self, queue: &str, pool: &Pool) -> (Quantity, Quantity) {
        self.tree.nodes.get(&queue_id(queue)).map_or_else(Default::default, |node| {
            (self.used(node, pool), node.quotas.get(pool).map(|it| it.nominal).unwrap_or_default())
        })
    }

    pub(crate) fn has_room(&self, queue: &str, charge: &Charge) -> bool {
        charge.iter().all(|(pool, amount)| self.fits(queue, pool, *amount) == Fit::Yes)
    }

    /// Whether a ClusterQueue would be over its nominal quota in a pool of this charge, once it had it.
    pub(crate) fn borrows_with(&self, queue: &str, charge: &Charge) -> bool {
        charge.iter().any(|(pool, amount)| {
            let (used, nominal) = self.standing(queue, pool);
            used + *amount > nominal
        })
    }

    /// Whether a ClusterQueue is over its nominal quota in one of these pools, and so is each Cohort
    /// above it that is not above `other` too.
    pub(crate) fn borrows_from(&self, queue: &str, other: &str, pools: &[Pool]) -> bool {
        let [own, other] = [queue, other].map(queue_id);
        let path = |id| {
            self.tree
                .nodes
                .contains_key(id)
                .then(|| self.ancestry(id))
                .flatten()
                .unwrap_or_default()
        };
        let shared = BTreeSet::from_iter(path(&other).into_iter().map(|it| it.0));
        path(&own).into_iter().take_while(|it| !shared.contains(it.0)).all(|(_, node)| {
            pools.iter().map(|pool| self.balance(node, pool)).any(|it| it.used > it.quota)
        })
    }

    /// A ClusterQueue's Cohort, if that is alone in its tree.
    fn only_cohort(&self, queue: &str) -> Option<&Node> {
        let cohort = &self.tree.nodes[self.tree.nodes.get(&queue_id(queue))?.parent.as_ref()?];
        (cohort.parent.is_none() && cohort.children.iter().all(|it| it.kind != "Cohort"))
            .then_some(cohort)
    }

    pub(crate) fn is_in_flat_cohort(&self, queue: &str) -> bool {
        self.only_cohort(queue).is_some()
    }

    /// The largest part that a ClusterQueue borrows of what its flat Cohort can lend of any resource,
    /// in thousandths. This is its dominant resource share, before its weight.
    pub(crate) fn share(&self, queue: &str) -> f64 {
        let Some(cohort) = self.only_cohort(queue) else { return 0.0 };
        let members = cohort.children.iter().map(|it| &*self.tree.nodes[it]);
        let pools = BTreeSet::from_iter(members.chain([cohort]).flat_map(|it| it.quotas.keys()));
        let mut by_resource = BTreeMap::<_, (Quantity, Quantity)>::new();
        for pool in pools {
            let ((used, nominal), (borrowed, lendable)) =
                (self.standing(queue, pool), by_resource.entry(&pool.1).or_default());
            *borrowed += (used - nominal).max(Quantity::ZERO);
            *lendable += self.balance(cohort, pool).quota;
        }
        let parts = by_resource.into_values().filter(|it| it.1 > Quantity::ZERO);
        parts
            .map(|(borrowed, lendable)| 1000.0 * borrowed.roughly() / lendable.roughly())
            .fold(0.0, f64::max)
    }

    fn used(&self, node: &Node, pool: &Pool) -> Quantity {
        self.used.get(&node.number).and_then(|it| it.get(pool)).copied().unwrap_or_default()
    }

    /// The pools of a ClusterQueue in which it, or a Cohort above it, uses more than it may.
    pub(crate) fn excess(&self, queue: &str) -> Charge {
        let id = queue_id(queue);
        let over = |(pool, _): (&Pool, _)| {
            let at = |(_, node): (_, &Node)| {
                let Balance { quota, used, .. } = self.balance(node, pool);
                Some(used - node.ceiling(pool, quota)?)
            };
            let most = self.ancestry(&id)?.into_iter().filter_map(at).max()?;
            (most > Quantity::ZERO).then(|| (pool.clone(), most))
        };
        self.usage(queue).filter_map(over).collect()
    }

    /// How much is used of each pool in which a ClusterQueue has quota.
    pub(crate) fn usage(&self, queue: &str) -> impl Iterator<Item = (&Pool, Quantity)> {
        self.tree
            .nodes
            .get(&queue_id(queue))
            .into_iter()
            .flat_map(|node| node.quotas.keys().map(|pool| (pool, self.used(node, pool))))
    }

    fn balance(&self, node: &Node, pool: &Pool) -> Balance {
        let own = node.quotas.get(pool).copied().unwrap_or_default();
        let mut quota = own.nominal;
        let mut used = self.used(node, pool);
        for child in &node.children {
            let child = self.balance(&self.tree.nodes[child], pool);
            quota += child.quota - child.kept;
            used += (child.used - child.kept).max(Quantity::ZERO);
        }
        let kept = own.lending_limit.map_or(Quantity::ZERO, |limit| quota - limit);
        Balance { quota, used, kept: kept.max(Quantity::ZERO) }
    }

    /// The ClusterQueue and its Cohorts up to the root, or nothing if they form a cycle.
    fn ancestry<'a>(&'a self, mut id: &'a ObjectId) -> Option<Vec<(&'a ObjectId, &'a Node)>> {
        let (mut chain, mut seen) = (Vec::new(), BTreeSet::new());
        while seen.insert(id) {
            let node = &*self.tree.nodes[id];
            chain.push((id, node));
            match &node.parent {
                Some(parent) => id = parent,
                None => return Some(chain),
            }
        }
        None
    }

    /// The top of a ClusterQueue's tree, which may be the queue itself.
    pub(crate) fn root_of(&self, queue: &str) -> String {
        let id = queue_id(queue);
        let ancestry = self.tree.nodes.contains_key(&id).then(|| self.ancestry(&id)).flatten();
        ancestry.and_then(|it| it.last().map(|it| it.0)).unwrap_or(&id).to_string()
    }

    /// How much more of a pool fits in a ClusterQueue.
    pub(crate) fn headroom(&self, queue: &str, pool: &Pool) -> Quantity {
        let id = queue_id(queue);
        let has_pool = self.tree.nodes.get(&id).is_some_and(|node| node.quotas.contains_key(pool));
        let from_root =
            has_pool.then(|| self.ancestry(&id)).flatten().unwrap_or_default().into_iter().rev();
        let narrow = |above: Option<Quantity>, (_, node): (_, &Node)| {
            let Balance { quota, used, kept } = self.balance(node, pool);
            let own = (kept - used).max(Quantity::ZERO);
            let limits = [above.map(|it| it + own), node.ceiling(pool, quota).map(|it| it - used)];
            limits.into_iter().flatten().min().map(|it| it.max(Quantity::ZERO))
        };
        from_root.fold(None, narrow).unwrap_or_default()
    }

    /// Whether `amount` more of a pool fits in a ClusterQueue.
    pub(crate) fn fits(&self, queue: &str, pool: &Pool, amount: Quantity) -> Fit {
        let (queue, (flavor, resource)) = (queue_id(queue), (|| pool.0.clone(), || pool.1.clone()));
        if !self.tree.nodes.get(&queue).is_some_and(|node| node.quotas.contains_key(pool)) {
            return Fit::No(Shortage::NoQuota {
                queue: queue.to_string(),
                flavor: flavor(),
                resource: resource(),
            });
        }
        let Some(ancestry) = self.ancestry(&queue) else {
            return Fit::No(Shortage::CohortCycle { queue: queue.to_string() });
        };
        let mut asked = amount;
        for (id, node) in ancestry {
            let Balance { quota, used, kept } = self.balance(node, pool);
            match node.ceiling(pool, quota).filter(|ceiling| used + asked > *ceiling) {
                Some(_) if asked == Quantity::ZERO => return Fit::Doubtful,
                Some(limit) => {
                    let (node, flavor, resource, used) =
                        (id.to_string(), flavor(), resource(), used + asked);
                    return Fit::No(Shortage::OverLimit { node, flavor, resource, used, limit });
                }
                None => asked = (asked - (kept - used).max(Quantity::ZERO)).max(Quantity::ZERO),
            }
        }
        Fit::Yes
    }
}

fn queue_id(name: &str) -> ObjectId {
    ObjectId::new("ClusterQueue", "", name)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn write((number, spec): (u8, Option<(u8, u8)>)) -> (ObjectId, Option<Arc<Value>>) {
        let kind = if number < 4 { "Cohort" } else { "ClusterQueue" };
        let object = spec.map(|(parent, cpu)| {
            let parent = if parent < 4 { parent.to_string() } else { String::new() };
            let flavor = json!({"name": "f", "resources": [{"name": "cpu", "nominalQuota": cpu}]});
            let spec = json!({
                "parentName": parent, "cohortName": parent, "resourceGroups": [{"flavors": [flavor]}],
            });
            json!({"kind": kind, "metadata": {"name": number.to_string()}, "spec": spec}).into()
        });
        (ObjectId::new(kind, "", &number.to_string()), object)
    }

    fn answers(writes: impl Iterator<Item = (u8, Option<(u8, u8)>)>) -> Vec<(String, Quantity)> {
        let mut tree = Tree::default();
        for (id, object) in writes.map(write) {
            tree.set(&id, object.as_deref());
        }
        let (ledger, pool) = (Ledger::new(tree.into(), []), ("f".into(), "cpu".into()));
        let queues = (4..8).map(|it| it.to_string());
        queues.map(|it| (ledger.root_of(&it), ledger.headroom(&it, &pool))).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn earlier_writes_leave_no_trace_in_the_tree(
            writes in vec((0..8u8, option::weighted(0.8, (0..7u8, 0..50u8))), 0..30),
        ) {
            let last = BTreeMap::from_iter(writes.iter().copied());
            prop_assert_eq!(answers(writes.into_iter()), answers(last.into_iter()));
        }
    }
}
