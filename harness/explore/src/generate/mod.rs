//! Makes histories from a seed. They depend on nothing else, not even on the release.

mod jobs;
mod queues;
mod rng;
mod settings;
mod steps;

pub(crate) use jobs::JOB_LABEL;
use queueproof_lab::steps::{Fault, History, Step};
use rng::{Feature, Rng};
use serde_json::Value;

use crate::given::Given;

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
pub(crate) fn batch(seed: u64, number: usize, given: &Given, to: Option<&str>) -> Batch {
    let mut rng = Rng::new(seed, number).with_fewer_features(0.85);
    let settings = given.settings.clone().unwrap_or_else(|| settings::draw(&mut rng));
    // An old Kueue reads every pod that is not in a topology again for each flavor that has one, in
    // each cycle. So the two are kept in different clusters.
    let has_topologies = number % 4 == 1;
    let restart = (number % 4 == 2).then_some(Step::Fault(Fault::Restart));
    let disruption = to.map(|release| Step::Upgrade(release.into())).or(restart);
    let history = |index: usize| {
        let rng = &mut rng.with_fewer_features(0.45);
        let objects = match given.trees.len() {
            0 => queues::draw(rng, has_topologies),
            trees => given.trees[(number * HISTORIES_IN_A_BATCH + index) % trees].clone(),
        };
        History { steps: steps::draw(rng, &objects, disruption.clone()), objects }
    };
    Batch { histories: (0..HISTORIES_IN_A_BATCH).map(history).collect(), settings }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use queueproof_lab::{
        ScenarioFile,
        steps::{JOB_KINDS, Name, references::references},
    };
    use queueproof_model::{object::Object, yaml};

    use super::*;

    fn histories(seed: u64) -> impl Iterator<Item = History> {
        (0..6).flat_map(move |it| {
            batch(seed, it, &Given::default(), (it == 5).then_some("0.19.2")).histories
        })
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
            BTreeSet::from_iter(all.iter().flat_map(|it| &it.steps).map(|it| it.step.verb()));
        assert_eq!(verbs.len(), 18, "{verbs:?}");
        let jobs = BTreeSet::from_iter(all.iter().flat_map(History::submitted).map(Object::kind));
        assert_eq!(jobs, JOB_KINDS.iter().map(|it| it.kind).collect());
        let objects = BTreeSet::from_iter(all.iter().flat_map(|it| &it.objects).map(Object::kind));
        assert_eq!(objects.len(), 8, "{objects:?}");
        assert!(all.iter().all(|it| it.acts().count() >= 20));
    }

    #[test]
    fn every_history_comes_back_from_its_file() {
        for history in histories(3) {
            let text = yaml::print(&ScenarioFile::new("0.18.1", history.clone())).unwrap();
            assert_eq!(ScenarioFile::read(yaml::parse(&text).unwrap()).unwrap().history(), history);
        }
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
