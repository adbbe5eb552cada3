//! Whether fair sharing surely makes room for a Workload, whichever victims it happens to take first.

use crate::{
    state::quota::Ledger,
    view::{Charge, Config, FlavorResource, Workload},
};

/// Past this many sorts of victim, or this many sets of victims, the model cannot tell.
const MOST_SORTS: usize = 8;
const MOST_SETS: usize = 512;

/// Possible victims that are in one ClusterQueue and hold the same.
struct Sort<'a> {
    queue: &'a str,
    charge: &'a Charge,
    /// How many of them have not been taken.
    left: usize,
    /// Whether the preemptor's policy surely allows it to take them.
    is_allowed: bool,
}

/// Kueue takes victims until there is room or its strategies spare all that are left. So a preemption
/// is owed if, from every set of victims that makes no room, it surely goes on.
pub(super) struct Search<'a> {
    config: &'a Config,
    queue: &'a str,
    wanted: &'a Charge,
    /// The pools of `wanted` in which there is no room.
    lacking: &'a [FlavorResource],
    /// The quota in use with `wanted`, and with no victim gone. The preemptor's share only falls from there.
    at_start: Ledger,
    sorts: Vec<Sort<'a>>,
    sets_tried: usize,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        config: &'a Config,
        ledger: &Ledger,
        queue: &'a str,
        wanted: &'a Charge,
        lacking: &'a [FlavorResource],
    ) -> Self {
        let at_start = ledger.with(queue, wanted);
        Self { config, queue, wanted, lacking, at_start, sorts: Vec::new(), sets_tried: 0 }
    }

    /// Each victim comes with whether the policy surely allows it. There is no answer if they are
    /// too many.
    pub(super) fn makes_room(
        mut self,
        ledger: &Ledger,
        victims: impl Iterator<Item = (&'a Workload, bool)>,
    ) -> Option<bool> {
        for (victim, is_allowed) in victims {
            let (queue, charge) = (victim.cluster_queue().as_str(), victim.charge());
            let is_its = |it: &&mut Sort| {
                (it.queue, it.charge, it.is_allowed) == (queue, charge, is_allowed)
            };
            match self.sorts.iter_mut().find(is_its) {
                Some(sort) => sort.left += 1,
                None => self.sorts.push(Sort { queue, charge, left: 1, is_allowed }),
            }
            if self.sorts.len() > MOST_SORTS {
                return None;
            }
        }
        self.always_goes_on(ledger, 0)
    }

    /// Tries the victims that are gone from `ledger`, and each larger set with more of the sorts
    /// from `first` on.
    fn always_goes_on(&mut self, ledger: &Ledger, first: usize) -> Option<bool> {
        if ledger.has_room(self.queue, self.wanted) {
            return Some(true);
        }
        self.sets_tried += 1;
        if self.sets_tried > MOST_SETS {
            return None;
        }
        if !self.goes_on(ledger) {
            return Some(false);
        }
        for index in first..self.sorts.len() {
            if self.sorts[index].left > 0 {
                self.sorts[index].left -= 1;
                let answer = self.always_goes_on(&without(ledger, &self.sorts[index]), index);
                self.sorts[index].left += 1;
                if answer != Some(true) {
                    return answer;
                }
            }
        }
        Some(true)
    }

    fn goes_on(&self, ledger: &Ledger) -> bool {
        let left = || self.sorts.iter().filter(|it| it.left > 0);
        let by_initial_share = |it: &Sort| self.is_taken(it, ledger, ledger);
        if !self.config.compares_final_share() {
            return left().any(by_initial_share);
        }
        // As the second strategy, the initial share takes only one victim from each queue.
        let is_last = |it: &Sort| without(ledger, it).has_room(self.queue, self.wanted);
        left().any(|it| self.is_taken(it, ledger, &without(ledger, it)))
            || self.config.compares_initial_share()
                && left().any(by_initial_share)
                && left().all(is_last)
    }

    /// Whether one of a sort is surely taken, if its share is read from `compared`.
    fn is_taken(&self, sort: &Sort, ledger: &Ledger, compared: &Ledger) -> bool {
        let own = ledger.branch_of(self.queue, sort.queue);
        sort.is_allowed
            && own.zip(ledger.branch_of(sort.queue, self.queue)).is_none_or(|(own, other)| {
                ledger.borrows_from(sort.queue, self.queue, self.lacking)
                    && self.at_start.share(own).is_below(compared.share(other))
            })
    }
}

fn without(ledger: &Ledger, sort: &Sort) -> Ledger {
    let mut ledger = ledger.clone();
    ledger.give_back(sort.queue, sort.charge);
    ledger
}
