//! Sets aside the differences that follow from a tie which Kueue has broken at random.
//!
//! Kueue sorts by priority and then by a time in whole seconds. Of two jobs that are alike in both,
//! either may get quota first, or be preempted first. All that follows in their tree of queues may
//! then differ too.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Aspect, Behaviour, Difference, SortKey};

/// A tree of queues, by the history that it is known from and its number there.
type Tree = (usize, usize);
/// Two jobs with the same rank were tied in that history, at the step at which they differ.
type Rank<'a> = (usize, usize, Option<Tree>, &'a SortKey);

fn tree(runs: [&Behaviour; 2], difference: &Difference) -> Option<Tree> {
    (0..2).find_map(|side| Some((side, runs[side].items.get(&difference.object)?.tree?)))
}

fn ranks<'a>(runs: [&'a Behaviour; 2], difference: &Difference) -> Vec<Rank<'a>> {
    let is_of_victims = match difference.aspect {
        Aspect::Eviction => true,
        Aspect::Quota | Aspect::Order | Aspect::Flavor => false,
        _ => return Vec::new(),
    };
    let items = (0..2).filter_map(|side| Some((side, runs[side].items.get(&difference.object)?)));
    let keys = items.flat_map(|(side, item)| item.sort_keys.iter().map(move |key| (side, key)));
    let keys = keys.filter(|(_, key)| key.is_of_victims == is_of_victims);
    keys.map(|(side, key)| (side, difference.step, tree(runs, difference), key)).collect()
}

/// Takes the differences in the order of time. Returns those that stay, and a remark for each tie.
pub(super) fn set_aside(
    runs: [&Behaviour; 2],
    differences: &[Difference],
) -> (Vec<Difference>, Vec<String>) {
    // Two jobs are kept for each direction, since a job is no partner of itself.
    let mut by_rank = BTreeMap::<_, Vec<&str>>::new();
    for difference in differences {
        for rank in ranks(runs, difference) {
            let jobs = by_rank.entry((rank, difference.stops_work_in)).or_default();
            jobs.extend((jobs.len() < 2).then_some(&*difference.object));
        }
    }
    let partner = |own: &Difference| {
        let opposite = own.stops_work_in.map(|side| 1 - side);
        let jobs = ranks(runs, own).into_iter().filter_map(|rank| by_rank.get(&(rank, opposite)));
        jobs.flatten().find(|job| **job != own.object).copied()
    };
    let (mut kept, mut differing, mut tied) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for difference in differences {
        let tree = tree(runs, difference);
        if let Some((_, _, followers)) = tied.get_mut(&tree) {
            *followers += 1;
        } else if let Some(other) = partner(difference).filter(|_| !differing.contains(&tree)) {
            tied.insert(tree, (difference, other, 1));
        } else {
            differing.insert(tree);
            kept.push(difference.clone());
        }
    }
    let remark = |(Difference { object, step, after, .. }, other, jobs): (
        &Difference,
        &str,
        i32,
    )| {
        format!(
            "After step {step} ({after}), {object} and {other} had the same priority and time, and \
            Kueue chose between them at random. From there on their tree of queues is not compared. \
            {jobs} of its jobs fared differently."
        )
    };
    (kept, tied.into_values().map(remark).collect())
}
