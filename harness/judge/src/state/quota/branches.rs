//! How one part of a Cohort tree stands against another: who borrows, and with which share.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::quantity::Quantity;

use super::ledger::Ledger;
use crate::view::{Charge, FlavorResource};

/// A ClusterQueue, or a Cohort with all that is below it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Branch(usize);

/// A branch's dominant resource share.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    /// The largest part that it borrows of what its parent can lend of any resource, in thousandths.
    borrowed: f64,
    weight: f64,
}

impl Share {
    /// The least and the most that it may be taken for. Older releases round it to thousandths,
    /// before and after the weight. With a weight of 0, any borrowing is infinite.
    fn range(self) -> (f64, f64) {
        match self.borrowed {
            0.0 => (0.0, 0.0),
            _ if self.weight == 0.0 => (f64::INFINITY, f64::INFINITY),
            it => ((it.floor() / self.weight).floor(), (it.ceil() / self.weight).ceil()),
        }
    }

    /// Whether it is the smaller in every release.
    pub(crate) fn is_below(self, other: Self) -> bool {
        self.range().1 < other.range().0
    }

    /// Whether it is the smaller in some release. From 0.14, of two infinite shares the one that
    /// borrows less is the smaller.
    pub(crate) fn may_be_below(self, other: Self) -> bool {
        self.range().0 < other.range().1
            || self.weight == other.weight && self.borrowed < other.borrowed
    }

    /// Whether it is the larger in no release.
    pub(crate) fn is_at_most(self, other: Self) -> bool {
        self.borrowed == 0.0
            || self.is_below(other)
            || self.weight == other.weight && self.borrowed <= other.borrowed
    }
}

impl Ledger {
    /// A ClusterQueue, and each Cohort above it that is not above `other` too.
    fn apart_from(&self, queue: &str, other: &str) -> impl Iterator<Item = usize> {
        let shared = BTreeSet::from_iter(self.ancestry(other));
        self.ancestry(queue).take_while(move |it| !shared.contains(it))
    }

    /// The largest branch that holds one ClusterQueue and not the other. Fair sharing compares two
    /// queues by the shares of these branches.
    pub(crate) fn branch_of(&self, queue: &str, other: &str) -> Option<Branch> {
        self.apart_from(queue, other).last().map(Branch)
    }

    pub(crate) fn is_in(&self, queue: &str, branch: Branch) -> bool {
        self.ancestry(queue).any(|it| it == branch.0)
    }

    pub(crate) fn is_cohort(&self, branch: Branch) -> bool {
        self.node(branch.0).id.kind == "Cohort"
    }

    pub(crate) fn is_root(&self, branch: Branch) -> bool {
        self.node(branch.0).parent.is_none()
    }

    /// Whether a branch is a part of another, and not all of it.
    pub(crate) fn is_inside(&self, inner: Branch, outer: Branch) -> bool {
        self.tree.way_up(inner.0).skip(1).any(|it| it == outer.0)
    }

    /// By how much a node is over its own quota of a pool, with what its children lend to it.
    fn borrowed(&self, number: usize, pool: &FlavorResource) -> Quantity {
        let balance = self.balance(number, pool);
        (balance.used - balance.quota).max(Quantity::ZERO)
    }

    /// Whether a branch is over its own quota in one of these pools.
    pub(crate) fn borrows_any<'a>(
        &self,
        branch: Branch,
        pools: impl IntoIterator<Item = &'a FlavorResource>,
    ) -> bool {
        pools.into_iter().any(|pool| self.borrowed(branch.0, pool) > Quantity::ZERO)
    }

    /// Whether a ClusterQueue is over its nominal quota in one of these pools, and so is each Cohort
    /// above it that is not above `other` too.
    pub(crate) fn borrows_from(&self, queue: &str, other: &str, pools: &[FlavorResource]) -> bool {
        self.apart_from(queue, other).all(|it| self.borrows_any(Branch(it), pools))
    }

    /// The part of a charge in a ClusterQueue that is borrowed at each level on the way to `other`.
    pub(crate) fn borrowed_part(&self, queue: &str, other: &str, charge: &Charge) -> Charge {
        let mut part = charge.clone();
        for number in self.apart_from(queue, other) {
            for (pool, amount) in &mut part {
                *amount = self.borrowed(number, pool).min(*amount).max(Quantity::ZERO);
            }
        }
        part
    }

    /// The smallest branch around a ClusterQueue whose own quota would cover a charge.
    pub(crate) fn covering(&self, queue: &str, charge: &Charge) -> Option<Branch> {
        let taken = self.with(queue, charge);
        self.ancestry(queue).map(Branch).find(|it| !taken.borrows_any(*it, charge.keys()))
    }

    /// How far up a ClusterQueue must go for a charge: to the largest of the branches that cover one
    /// of its pools each, or to the root.
    pub(crate) fn lender(&self, queue: &str, charge: &Charge) -> Option<Branch> {
        let (taken, way) = (self.with(queue, charge), Vec::from_iter(self.ancestry(queue)));
        let top = way.len().checked_sub(1)?;
        let level = |pool| way.iter().position(|it| taken.borrowed(*it, pool) == Quantity::ZERO);
        let highest = charge.keys().map(|pool| level(pool).unwrap_or(top)).max();
        Some(Branch(way[highest.unwrap_or(0)]))
    }

    pub(crate) fn share(&self, branch: Branch) -> Share {
        let node = self.node(branch.0);
        let mut by_resource = BTreeMap::<_, (Quantity, Quantity)>::new();
        for pool in node.pools() {
            by_resource.entry(&pool.1).or_default().0 += self.borrowed(branch.0, pool);
        }
        if let Some(parent) = node.parent {
            let empty = self.emptied();
            for pool in self.node(self.tree.top(parent)).pools() {
                by_resource.entry(&pool.1).or_default().1 += empty.headroom_at(parent, pool);
            }
        }
        let parts = by_resource.into_values().filter(|(_, lendable)| *lendable > Quantity::ZERO);
        let parts = parts.map(|(borrowed, all)| 1000.0 * borrowed.roughly() / all.roughly());
        Share { borrowed: parts.fold(0.0, f64::max), weight: node.weight }
    }
}
