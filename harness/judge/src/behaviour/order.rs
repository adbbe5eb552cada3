//! Finds the jobs that got their quota in another order.

use itertools::Itertools;

use super::record::{Aspect, Behaviour, Difference, Reservation};

/// One reservation of one job, as each of the two histories has it.
struct Pair<'a> {
    job: &'a str,
    sides: [&'a Reservation; 2],
}

/// Two jobs have changed places if both waited, and each history gave quota to one of them that the
/// other got only after more had been freed. Each such case gives a difference for both jobs.
pub(super) fn swaps(runs: [&Behaviour; 2], steps: usize) -> Vec<Difference> {
    let in_both =
        runs[0].items.iter().filter_map(|(job, own)| Some((job, own, runs[1].items.get(job)?)));
    let pairs = in_both.flat_map(|(job, own, other)| {
        let each = own.reservations.iter().zip(&other.reservations);
        each.map(move |sides| ((own.tree, other.tree), Pair { job, sides: sides.into() }))
    });
    let pairs = pairs.filter(|(_, pair)| pair.sides.iter().all(|it| it.step <= steps));
    let mut found = Vec::new();
    for mut tree in pairs.into_group_map().into_values() {
        tree.sort_by_key(|it| it.sides[0].round);
        // Of those that the first history served earlier, the one that the second served last.
        let mut latest = None::<&Pair>;
        for round in tree.chunk_by(|left, right| left.sides[0].round == right.sides[0].round) {
            for (early, late) in latest.into_iter().cartesian_product(round) {
                let both_waited = late.sides[0].waited_from_ms < early.sides[0].ms
                    && early.sides[1].waited_from_ms < late.sides[1].ms;
                if early.job != late.job
                    && late.sides[1].round < early.sides[1].round
                    && both_waited
                {
                    found.extend(differences(runs[0], early, late));
                }
            }
            latest = latest.into_iter().chain(round).max_by_key(|it| it.sides[1].round);
        }
    }
    found
}

fn differences(first_run: &Behaviour, early: &Pair, late: &Pair) -> [Difference; 2] {
    let Reservation { step, ms, .. } = *early.sides[0];
    let times = &first_run.steps[step];
    [(early, late, ["before", "after"]), (late, early, ["after", "before"])].map(
        |(own, other, when)| Difference {
            object: own.job.into(),
            aspect: Aspect::Order,
            step,
            after: times.name.clone(),
            sides: when.map(|when| format!("gets quota {when} {}", other.job)),
            stops_work_in: None,
            ms: ms - times.from_ms,
        },
    )
}
