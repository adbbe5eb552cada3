//! The ClusterQueues and the Cohorts above them, with their quotas and what is in use. Each node has
//! the sums of all below it, so that a change or a question costs only the way up to the root.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use queueproof_model::{object::ObjectId, quantity::Quantity};

use crate::view::{Charge, FlavorResource, Name, Queue};

#[derive(Clone, Copy, Default)]
pub(super) struct Quota {
    nominal: Quantity,
    borrowing_limit: Option<Quantity>,
    lending_limit: Option<Quantity>,
}

/// A ClusterQueue or a Cohort.
#[derive(Clone)]
pub(super) struct Node {
    pub(super) id: ObjectId,
    /// There is none if the Cohort that it names would close a cycle.
    pub(super) parent: Option<usize>,
    pub(super) cohorts: BTreeSet<usize>,
    queues: BTreeSet<usize>,
    /// The ClusterQueues right below it that are over their nominal quota.
    pub(super) borrowers: BTreeSet<usize>,
    pub(super) quotas: BTreeMap<FlavorResource, Quota>,
    /// For each pool, how many of the nodes below it have a quota in it.
    pools_below: BTreeMap<FlavorResource, i64>,
    /// Its weight in fair sharing.
    pub(super) weight: f64,
    /// What its children lend to it.
    pub(super) lent: Charge,
    /// What a ClusterQueue's Workloads hold, or what a Cohort's children take from it.
    pub(super) used: Charge,
}

pub(super) fn amount(of: &Charge, pool: &FlavorResource) -> Quantity {
    of.get(pool).copied().unwrap_or_default()
}

fn add(to: &mut Charge, pool: &FlavorResource, more: Quantity) {
    match to.get_mut(pool) {
        Some(own) => *own += more,
        None => drop(to.insert(pool.clone(), more)),
    }
}

impl Node {
    /// The pools in which it, or a node below it, has a quota.
    pub(super) fn pools(&self) -> impl Iterator<Item = &FlavorResource> {
        let below = self.pools_below.keys().filter(|it| !self.quotas.contains_key(it));
        self.quotas.keys().chain(below)
    }

    pub(super) fn nominal(&self, pool: &FlavorResource) -> Quantity {
        self.quotas.get(pool).map_or(Quantity::ZERO, |it| it.nominal)
    }

    /// Its share of a pool with what its children lend to it, and the part of that which a lending
    /// limit keeps from the parent.
    pub(super) fn quota_and_kept(&self, pool: &FlavorResource) -> (Quantity, Quantity) {
        let own = self.quotas.get(pool).copied().unwrap_or_default();
        let quota = own.nominal + amount(&self.lent, pool);
        (quota, own.lending_limit.map_or(Quantity::ZERO, |it| quota - it).max(Quantity::ZERO))
    }

    /// The most that it may use of a pool in which it has `quota`, unless only its parent limits it.
    pub(super) fn ceiling(&self, pool: &FlavorResource, quota: Quantity) -> Option<Quantity> {
        match self.parent {
            None => Some(quota),
            Some(_) => Some(quota + self.quotas.get(pool)?.borrowing_limit?),
        }
    }

    /// What it lends to its parent, and what it takes from it.
    fn passes_up(&self, pool: &FlavorResource) -> [Quantity; 2] {
        let (quota, kept) = self.quota_and_kept(pool);
        [quota - kept, (amount(&self.used, pool) - kept).max(Quantity::ZERO)]
    }
}

/// A Cohort that is only named exists too, with no quota of its own. No node is ever removed: one
/// with no quota and no parent has no effect.
#[derive(Clone, Default)]
pub(crate) struct QuotaTree {
    pub(super) nodes: Vec<Node>,
    /// The numbers of the ClusterQueues, and of the Cohorts.
    numbers: [HashMap<Name, usize>; 2],
    /// The Cohorts whose parent would close a cycle, with that parent.
    in_cycles: BTreeMap<usize, usize>,
}

fn quotas_of(queue: &Queue) -> BTreeMap<FlavorResource, Quota> {
    let each =
        queue.flavors().flat_map(|flavor| flavor.resources.iter().map(move |it| (flavor, it)));
    each.map(|(flavor, it)| {
        let (borrowing_limit, lending_limit) = (it.borrowing_limit, it.lending_limit);
        (
            (flavor.name.clone(), it.name.clone()),
            Quota { nominal: it.nominal_quota, borrowing_limit, lending_limit },
        )
    })
    .collect()
}

impl QuotaTree {
    /// Writes or deletes a ClusterQueue or a Cohort.
    pub(crate) fn set(&mut self, id: &ObjectId, object: Option<&Queue>) {
        let number = self.add_node(&id.kind, &id.name);
        self.in_cycles.remove(&number);
        if let Some(parent) = self.nodes[number].parent.take() {
            self.nodes[parent].borrowers.remove(&number);
            self.link(number, parent, false);
        }
        self.nodes[number].quotas = object.map(quotas_of).unwrap_or_default();
        self.nodes[number].weight = object.map_or(1.0, Queue::weight);
        let parent = object.and_then(Queue::parent).map(|it| (number, self.add_node("Cohort", it)));
        // This write may have broken a cycle.
        for (child, parent) in parent.into_iter().chain(std::mem::take(&mut self.in_cycles)) {
            let is_leaf = self.nodes[child].cohorts.is_empty();
            if child == parent || !is_leaf && self.way_up(parent).any(|it| it == child) {
                self.in_cycles.insert(child, parent);
            } else {
                self.nodes[child].parent = Some(parent);
                self.link(child, parent, true);
            }
        }
        self.note_borrowing(number);
    }

    /// Adds a Workload's charge to what a ClusterQueue uses, or with a factor of -1 takes it off.
    pub(crate) fn charge(&mut self, queue: &str, charge: &Charge, factor: i64) {
        let number = self.add_node("ClusterQueue", queue);
        for (pool, amount) in charge {
            self.pass_up(number, pool, [Quantity::ZERO, amount.scaled(factor, 1)]);
        }
        self.note_borrowing(number);
    }

    fn note_borrowing(&mut self, number: usize) {
        let node = &self.nodes[number];
        let Some(parent) = node.parent.filter(|_| node.id.kind != "Cohort") else { return };
        match node.used.iter().any(|(pool, used)| *used > node.nominal(pool)) {
            true => self.nodes[parent].borrowers.insert(number),
            false => self.nodes[parent].borrowers.remove(&number),
        };
    }

    fn add_node(&mut self, kind: &str, name: &str) -> usize {
        self.number(kind, name).unwrap_or_else(|| {
            let (id, [lent, used]) = (ObjectId::new(kind, "", name), Default::default());
            let ([cohorts, queues, borrowers], quotas) = Default::default();
            self.numbers[usize::from(kind == "Cohort")].insert(name.into(), self.nodes.len());
            self.nodes.push(Node {
                id,
                parent: None,
                cohorts,
                queues,
                borrowers,
                quotas,
                pools_below: BTreeMap::new(),
                weight: 1.0,
                lent,
                used,
            });
            self.nodes.len() - 1
        })
    }

    fn link(&mut self, child: usize, parent: usize, is_joining: bool) {
        let own = &self.nodes[child];
        let pools =
            BTreeSet::from_iter(own.quotas.keys().chain(own.lent.keys()).chain(own.used.keys()));
        let factor = if is_joining { 1 } else { -1 };
        let change = |pool: &FlavorResource| {
            (pool.clone(), own.passes_up(pool).map(|it| it.scaled(factor, 1)))
        };
        let (changes, is_cohort) =
            (Vec::from_iter(pools.into_iter().map(change)), own.id.kind == "Cohort");
        changes.into_iter().for_each(|(pool, change)| self.pass_up(parent, &pool, change));
        self.count_pools(child, parent, factor);
        let Node { cohorts, queues, .. } = &mut self.nodes[parent];
        let children = if is_cohort { cohorts } else { queues };
        if is_joining {
            children.insert(child)
        } else {
            children.remove(&child)
        };
    }

    fn count_pools(&mut self, child: usize, parent: usize, factor: i64) {
        let Node { quotas, pools_below, .. } = &self.nodes[child];
        let own = quotas.keys().map(|pool| (pool.clone(), 1));
        let counts = Vec::from_iter(own.chain(pools_below.clone()));
        for number in Vec::from_iter(self.way_up(parent)) {
            let below = &mut self.nodes[number].pools_below;
            for (pool, count) in &counts {
                *below.entry(pool.clone()).or_default() += factor * count;
            }
            below.retain(|_, count| *count > 0);
        }
    }

    /// Changes what is lent to a node and what is used in it.
    fn pass_up(&mut self, number: usize, pool: &FlavorResource, mut change: [Quantity; 2]) {
        let mut next = Some(number);
        while let Some(node) =
            next.filter(|_| change != [Quantity::ZERO; 2]).map(|it| &mut self.nodes[it])
        {
            let before = node.passes_up(pool);
            add(&mut node.lent, pool, change[0]);
            add(&mut node.used, pool, change[1]);
            let after = node.passes_up(pool);
            (change, next) = ([after[0] - before[0], after[1] - before[1]], node.parent);
        }
    }

    pub(crate) fn number(&self, kind: &str, name: &str) -> Option<usize> {
        self.numbers[usize::from(kind == "Cohort")].get(name).copied()
    }

    /// From a node to the top of its tree.
    pub(super) fn way_up(&self, number: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(number), |it| self.nodes[*it].parent)
    }

    pub(crate) fn top(&self, number: usize) -> usize {
        self.way_up(number).last().unwrap_or(number)
    }

    pub(super) fn is_under_a_cycle(&self, number: usize) -> bool {
        !self.in_cycles.is_empty() && self.in_cycles.contains_key(&self.top(number))
    }

    /// A node, and each Cohort below it.
    pub(super) fn cohorts_from(&self, number: usize) -> impl Iterator<Item = &Node> {
        let mut cohorts = vec![number];
        std::iter::from_fn(move || {
            let node = &self.nodes[cohorts.pop()?];
            cohorts.extend(&node.cohorts);
            Some(node)
        })
    }

    /// Each node at or below one, with its name if it is a ClusterQueue.
    pub(crate) fn below(&self, number: usize) -> impl Iterator<Item = Option<&str>> {
        let nodes = self.cohorts_from(number).flat_map(|node| {
            [node].into_iter().chain(node.queues.iter().map(|it| &self.nodes[*it]))
        });
        nodes.map(|it| (it.id.kind != "Cohort").then_some(&*it.id.name))
    }
}
