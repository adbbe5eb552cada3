//! The quotas with some amounts in use, and whether more fits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use queueproof_model::{cause::Shortage, quantity::Quantity};

use super::tree::{Node, QuotaTree, amount};
use crate::view::{Charge, FlavorResource};

/// Tells trees apart. A ClusterQueue that nothing has named has none.
pub(crate) type Root = Option<usize>;

/// A node's share of one pool, with what its children lend to it and take from it.
pub(super) struct Balance {
    pub(super) quota: Quantity,
    pub(super) used: Quantity,
    /// The part of `quota` that a lending limit keeps from the parent.
    kept: Quantity,
}

/// Why an amount does not surely fit in a ClusterQueue.
enum Lack {
    NoQuota,
    CohortCycle,
    /// It fits only in what the queue keeps for itself, under a Cohort that is already over its
    /// quota. A controller may admit it or not.
    Doubtful,
    OverLimit {
        node: usize,
        used: Quantity,
        limit: Quantity,
    },
}

/// The quota tree, as it would be with other amounts in use. It holds only what differs.
#[derive(Clone)]
pub(crate) struct Ledger {
    pub(super) tree: Arc<QuotaTree>,
    is_emptied: bool,
    used: BTreeMap<usize, Charge>,
    /// Older changes, which its copies share.
    shared: Option<Arc<BTreeMap<usize, Charge>>>,
}

impl Ledger {
    pub(crate) fn new(tree: Arc<QuotaTree>) -> Self {
        Self { tree, is_emptied: false, used: BTreeMap::new(), shared: None }
    }

    /// Makes the ledger cheap to copy, however many changes it holds.
    pub(crate) fn into_shared(self) -> Self {
        assert!(self.shared.is_none(), "a ledger is shared only once");
        Self { shared: Some(self.used.into()), used: BTreeMap::new(), ..self }
    }

    fn changes(&self) -> impl Iterator<Item = &BTreeMap<usize, Charge>> {
        [&self.used].into_iter().chain(self.shared.as_deref())
    }

    /// Adds to what a ClusterQueue uses.
    pub(crate) fn take(&mut self, queue: &str, charge: &Charge) {
        let Some(queue) = self.number(queue) else { return };
        charge.iter().for_each(|(pool, amount)| self.add(queue, pool, *amount));
    }

    /// A copy of the ledger with one more charge in a ClusterQueue.
    pub(crate) fn with(&self, queue: &str, charge: &Charge) -> Self {
        let mut ledger = self.clone();
        ledger.take(queue, charge);
        ledger
    }

    /// Takes from what a ClusterQueue uses, down to nothing.
    pub(crate) fn give_back(&mut self, queue: &str, charge: &Charge) {
        let Some(queue) = self.number(queue) else { return };
        for (pool, amount) in charge {
            self.add(queue, pool, Quantity::ZERO - self.used(queue, pool).min(*amount));
        }
    }

    fn add(&mut self, number: usize, pool: &FlavorResource, mut more: Quantity) {
        let mut next = Some(number);
        while let Some(number) = next.filter(|_| more != Quantity::ZERO) {
            let Balance { used, kept, .. } = self.balance(number, pool);
            self.used.entry(number).or_default().insert(pool.clone(), used + more);
            more = (used + more).max(kept) - used.max(kept);
            next = self.node(number).parent;
        }
    }

    /// The same quotas, with nothing in use.
    pub(crate) fn emptied(&self) -> Self {
        Self { is_emptied: true, ..Self::new(self.tree.clone()) }
    }

    fn number(&self, queue: &str) -> Option<usize> {
        self.tree.number("ClusterQueue", queue)
    }

    pub(super) fn node(&self, number: usize) -> &Node {
        &self.tree.nodes[number]
    }

    fn used(&self, number: usize, pool: &FlavorResource) -> Quantity {
        match self.changes().find_map(|it| it.get(&number)?.get(pool)) {
            Some(own) => *own,
            None if self.is_emptied => Quantity::ZERO,
            None => amount(&self.node(number).used, pool),
        }
    }

    pub(super) fn balance(&self, number: usize, pool: &FlavorResource) -> Balance {
        let (quota, kept) = self.node(number).quota_and_kept(pool);
        Balance { quota, used: self.used(number, pool), kept }
    }

    /// A ClusterQueue and its Cohorts up to the root, or nothing if they form a cycle.
    pub(super) fn ancestry(&self, queue: &str) -> impl Iterator<Item = usize> {
        let number = self.number(queue).filter(|it| !self.tree.is_under_a_cycle(*it));
        number.into_iter().flat_map(|it| self.tree.way_up(it))
    }

    /// What a ClusterQueue uses of a pool, and its nominal quota.
    pub(crate) fn standing(&self, queue: &str, pool: &FlavorResource) -> (Quantity, Quantity) {
        self.number(queue)
            .map(|it| (self.used(it, pool), self.node(it).nominal(pool)))
            .unwrap_or_default()
    }

    /// The pools of a charge that have no room for it.
    pub(crate) fn lacking(&self, queue: &str, charge: &Charge) -> Vec<FlavorResource> {
        let lacking = charge.iter().filter(|it| self.lack(queue, it.0, *it.1).is_some());
        lacking.map(|(pool, _)| pool.clone()).collect()
    }

    pub(crate) fn has_room(&self, queue: &str, charge: &Charge) -> bool {
        charge.iter().all(|(pool, amount)| self.lack(queue, pool, *amount).is_none())
    }

    /// The ClusterQueues of a tree that are over their nominal quota in any pool.
    pub(crate) fn borrowers(&self, root: Root) -> impl Iterator<Item = &str> {
        let mut changed = BTreeSet::from_iter(self.changes().flat_map(BTreeMap::keys).copied());
        changed.retain(|it| self.node(*it).id.kind != "Cohort" && Some(self.tree.top(*it)) == root);
        let known =
            root.into_iter().flat_map(|it| self.tree.cohorts_from(it)).flat_map(|it| &it.borrowers);
        let unchanged = known.copied().filter(|it| !self.changes().any(|all| all.contains_key(it)));
        let borrows = |number: &usize| {
            let (node, changes) =
                (self.node(*number), self.changes().filter_map(|it| it.get(number)));
            let mut pools = changes.chain([&node.used]).flat_map(Charge::keys);
            pools.any(|pool| self.used(*number, pool) > node.nominal(pool))
        };
        unchanged.chain(changed).filter(borrows).map(|it| &*self.node(it).id.name)
    }

    /// Whether a ClusterQueue would be over its nominal quota in a pool of this charge, once it had it.
    pub(crate) fn borrows_with(&self, queue: &str, charge: &Charge) -> bool {
        charge.iter().any(|(pool, amount)| {
            let (used, nominal) = self.standing(queue, pool);
            used + *amount > nominal
        })
    }

    /// The pools of a ClusterQueue in which it, or a Cohort above it, uses more than it may.
    pub(crate) fn excess(&self, queue: &str) -> Charge {
        let over = |(pool, _): (&FlavorResource, _)| {
            let at = |number| {
                let Balance { quota, used, .. } = self.balance(number, pool);
                Some(used - self.node(number).ceiling(pool, quota)?)
            };
            let most = self.ancestry(queue).filter_map(at).max()?;
            (most > Quantity::ZERO).then(|| (pool.clone(), most))
        };
        self.usage(queue).filter_map(over).collect()
    }

    /// How much is used of each pool in which a ClusterQueue has quota.
    pub(crate) fn usage(&self, queue: &str) -> impl Iterator<Item = (&FlavorResource, Quantity)> {
        let pools =
            move |it| self.node(it).quotas.keys().map(move |pool| (pool, self.used(it, pool)));
        self.number(queue).into_iter().flat_map(pools)
    }

    /// The top of a ClusterQueue's tree, which may be the queue itself. Under a cycle, it is.
    pub(crate) fn root_of(&self, queue: &str) -> Root {
        self.ancestry(queue).last().or(self.number(queue))
    }

    /// The ClusterQueues of a tree.
    pub(crate) fn queues_under(&self, root: Root) -> impl Iterator<Item = &str> {
        root.into_iter().flat_map(|it| self.tree.below(it)).flatten()
    }

    fn has_pool(&self, queue: &str, pool: &FlavorResource) -> bool {
        self.number(queue).is_some_and(|it| self.node(it).quotas.contains_key(pool))
    }

    /// How much more of a pool fits in a ClusterQueue.
    pub(crate) fn headroom(&self, queue: &str, pool: &FlavorResource) -> Quantity {
        let number = self.ancestry(queue).next().filter(|_| self.has_pool(queue, pool));
        number.map(|it| self.headroom_at(it, pool)).unwrap_or_default()
    }

    pub(super) fn headroom_at(&self, number: usize, pool: &FlavorResource) -> Quantity {
        let to_root = Vec::from_iter(self.tree.way_up(number));
        let narrow = |above: Option<Quantity>, number| {
            let Balance { quota, used, kept } = self.balance(number, pool);
            let (own, ceiling) =
                ((kept - used).max(Quantity::ZERO), self.node(number).ceiling(pool, quota));
            let limits = [above.map(|it| it + own), ceiling.map(|it| it - used)];
            limits.into_iter().flatten().min().map(|it| it.max(Quantity::ZERO))
        };
        to_root.into_iter().rev().fold(None, narrow).unwrap_or_default()
    }

    fn lack(&self, queue: &str, pool: &FlavorResource, mut asked: Quantity) -> Option<Lack> {
        let Some(own) = self.number(queue).filter(|it| self.node(*it).quotas.contains_key(pool))
        else {
            return Some(Lack::NoQuota);
        };
        if self.tree.is_under_a_cycle(own) {
            return Some(Lack::CohortCycle);
        }
        for node in self.tree.way_up(own) {
            let Balance { quota, used, kept } = self.balance(node, pool);
            match self.node(node).ceiling(pool, quota).filter(|ceiling| used + asked > *ceiling) {
                Some(_) if asked == Quantity::ZERO => return Some(Lack::Doubtful),
                Some(limit) => return Some(Lack::OverLimit { node, used: used + asked, limit }),
                None => asked = (asked - (kept - used).max(Quantity::ZERO)).max(Quantity::ZERO),
            }
        }
        None
    }

    /// Why `amount` more of a pool surely does not fit in a ClusterQueue, if it does not.
    pub(crate) fn shortage(
        &self,
        queue: &str,
        pool: &FlavorResource,
        amount: Quantity,
    ) -> Option<Shortage> {
        let lack = self.lack(queue, pool, amount)?;
        let (queue, flavor, resource) =
            (format!("ClusterQueue/{queue}"), pool.0.to_string(), pool.1.to_string());
        match lack {
            Lack::NoQuota => Some(Shortage::NoQuota { queue, flavor, resource }),
            Lack::CohortCycle => Some(Shortage::CohortCycle { queue }),
            Lack::Doubtful => None,
            Lack::OverLimit { node, used, limit } => {
                let node = self.node(node).id.to_string();
                Some(Shortage::OverLimit { node, flavor, resource, used, limit })
            }
        }
    }

    /// Whether a charge is past a ClusterQueue's own limits, so that no other queue's use matters.
    pub(crate) fn exceeds_own_limit(&self, queue: &str, charge: &Charge) -> bool {
        charge.iter().any(|(pool, amount)| match self.lack(queue, pool, *amount) {
            Some(Lack::OverLimit { node, .. }) => Some(node) == self.number(queue),
            Some(Lack::NoQuota | Lack::CohortCycle) => true,
            Some(Lack::Doubtful) | None => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
    use queueproof_model::object::ObjectId;
    use serde_json::json;

    use super::*;
    use crate::view::Object;

    /// A node's number, and its parent, quota and lending limit unless it is deleted.
    type Write = (u8, Option<(u8, u8, Option<u8>)>);

    fn set(tree: &mut QuotaTree, (number, spec): Write) {
        let kind = if number < 4 { "Cohort" } else { "ClusterQueue" };
        let object = spec.map(|(parent, cpu, lent)| {
            let parent = if parent < 4 { parent.to_string() } else { String::new() };
            let resources = json!([{"name": "cpu", "nominalQuota": cpu, "lendingLimit": lent}]);
            let groups = json!([{"flavors": [{"name": "f", "resources": resources}]}]);
            let spec =
                json!({"parentName": parent, "cohortName": parent, "resourceGroups": groups});
            Object::decode(&json!({"kind": kind, "spec": spec}).to_string()).unwrap()
        });
        tree.set(
            &ObjectId::new(kind, "", &number.to_string()),
            object.as_ref().and_then(Object::as_a),
        );
    }

    fn pool() -> FlavorResource {
        ("f".into(), "cpu".into())
    }

    fn answers(ledger: &Ledger) -> Vec<(Quantity, Option<Shortage>, bool)> {
        let answer = |it: String| {
            let is_beside_4 = ledger.root_of(&it) == ledger.root_of("4");
            (
                ledger.headroom(&it, &pool()),
                ledger.shortage(&it, &pool(), Quantity::whole(20)),
                is_beside_4,
            )
        };
        (4..8).map(|it| answer(it.to_string())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        /// On one side the use is in the tree from the start, and on the other only in a ledger.
        #[test]
        fn earlier_writes_leave_no_trace_in_the_sums(
            writes in vec((0..8u8, option::weighted(0.8, (0..7u8, 0..50u8, option::of(0..50u8)))), 0..30),
            used in vec(0..40i64, 4),
        ) {
            let charges = || (4..).zip(&used).map(|(queue, it)| (queue.to_string(), Charge::from([(pool(), Quantity::whole(*it))])));
            let [mut all, mut last] = [QuotaTree::default(), QuotaTree::default()];
            for (queue, charge) in charges() {
                all.charge(&queue, &charge, 1);
                last.charge(&queue, &Charge::new(), 1);
            }
            writes.iter().for_each(|it| set(&mut all, *it));
            BTreeMap::from_iter(writes).into_iter().for_each(|it| set(&mut last, it));
            let mut last = Ledger::new(last.into());
            charges().for_each(|(queue, charge)| last.take(&queue, &charge));
            prop_assert_eq!(answers(&Ledger::new(all.into())), answers(&last));
        }
    }
}
