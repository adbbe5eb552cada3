//! Makes histories from a seed. They depend on nothing else, not even on the release.

mod acts;
mod dice;
mod jobs;
mod queues;
mod settings;

use dice::{Dice, Feature};
pub(crate) use jobs::JOB_LABEL;
use serde_json::Value;

use crate::{
    given::Given,
    history::{Fault, History},
};

/// Enough to make up for a cluster's start, and few enough that many settings get their turn.
const HISTORIES_IN_A_BATCH: usize = 36;

/// The histories of one cluster.
#[derive(Debug, PartialEq)]
pub(crate) struct Batch {
    pub(crate) settings: Value,
    pub(crate) histories: Vec<History>,
}

/// Each batch, and then each history, goes without some features. With all of them at once, the
/// common faults would end every history before a rare one could show.
pub(crate) fn batch(seed: u64, number: usize, given: &Given, upgrades: bool) -> Batch {
    let mut dice = Dice::new(seed, number).with_fewer_features(0.85);
    let settings = given.settings.clone().unwrap_or_else(|| settings::draw(&mut dice));
    // An old Kueue reads every pod that is not in a topology again for each flavor that has one, in
    // each cycle. So the two are kept in different clusters.
    let has_topologies = number % 4 == 1;
    let fault = match upgrades {
        true => Some(Fault::Upgrade),
        false => (number % 4 == 2).then_some(Fault::Restart),
    };
    let history = |index: usize| {
        let dice = &mut dice.with_fewer_features(0.45);
        let objects = match given.trees.len() {
            0 => queues::draw(dice, has_topologies),
            trees => given.trees[(number * HISTORIES_IN_A_BATCH + index) % trees].clone(),
        };
        History { steps: acts::draw(dice, &objects, fault), objects }
    };
    Batch { histories: (0..HISTORIES_IN_A_BATCH).map(history).collect(), settings }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use queueproof_model::object::Object;

    use super::*;
    use crate::{
        history::{JOB_KINDS, Name},
        references::references,
    };

    fn histories(seed: u64) -> impl Iterator<Item = History> {
        (0..6).flat_map(move |it| batch(seed, it, &Given::default(), it == 5).histories)
    }

    #[test]
    fn a_seed_gives_the_same_steps_and_another_gives_others() {
        assert!(histories(7).eq(histories(7)));
        assert!(histories(7).zip(histories(8)).all(|(left, right)| left != right));
    }

    #[test]
    fn a_few_batches_hold_every_act_and_kind() {
        let all = Vec::from_iter(histories(1));
        let verbs =
            BTreeSet::from_iter(all.iter().flat_map(|it| &it.steps).map(|it| it.act.verb()));
        assert_eq!(verbs.len(), 18, "{verbs:?}");
        let jobs = BTreeSet::from_iter(all.iter().flat_map(History::submitted).map(Object::kind));
        assert_eq!(jobs, JOB_KINDS.iter().map(|it| it.kind).collect());
        let objects = BTreeSet::from_iter(all.iter().flat_map(|it| &it.objects).map(Object::kind));
        assert_eq!(objects.len(), 8, "{objects:?}");
        assert!(all.iter().all(|it| it.acts().count() >= 20));
    }

    #[test]
    fn all_that_is_named_is_there() {
        for history in histories(2) {
            let all = || history.objects.iter().chain(history.submitted());
            let names = BTreeSet::from_iter(all().map(Name::of));
            let named =
                all().flat_map(references).filter(|it| it.dependent.is_some()).map(|it| it.to);
            for name in named.chain(history.acts().filter_map(|it| it.target())) {
                assert!(names.contains(&name), "{name} in {history:?}");
            }
        }
    }
}
