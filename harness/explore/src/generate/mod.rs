//! Makes histories from a seed, and from the beginnings of earlier ones. They do not depend on the release.

mod corpus;
mod jobs;
mod links;
mod queues;
mod rng;
mod settings;
mod steps;

pub(crate) use corpus::Corpus;
pub(crate) use jobs::JOB_LABEL;
pub(crate) use links::worker_name;
use queueproof_lab::steps::{Decision, Fault, History, Step};
pub(crate) use rng::Style;
use rng::{Feature, Rng};
use serde_json::{Value, json};

use crate::given::Given;

/// Enough to make up for a cluster's start, and few enough that many settings get their turn.
const HISTORIES_IN_A_BATCH: usize = 36;
/// These cost less than half as much. With more, each cycle of the scheduler has too many queues to copy.
const HISTORIES_IN_A_PLAIN_BATCH: usize = 72;
/// One history in so many goes on from an earlier one.
const MUTATED_EVERY: usize = 3;

pub(crate) struct Recipe<'a> {
    pub(crate) seed: u64,
    pub(crate) given: &'a Given,
    /// The release to which each history upgrades.
    pub(crate) to: Option<&'a str>,
    pub(crate) style: Style,
}

/// The histories of one cluster.
#[derive(Debug, PartialEq)]
pub(crate) struct Batch {
    pub(crate) settings: Value,
    pub(crate) histories: Vec<History>,
    /// Whether bare Workloads can stand for its jobs.
    pub(crate) is_plain: bool,
}

impl Recipe<'_> {
    /// Each batch, and then each history, goes without some features. With all of them at once, the
    /// common faults would end every history before a rare one could show.
    pub(crate) fn batch(&self, number: usize, corpus: &Corpus) -> Batch {
        let Self { seed, given, style, .. } = *self;
        let mut rng = Rng::new(seed, number, style).with_fewer_features(0.85);
        if let Style::Fleet { workers } = style {
            return fleet(&mut rng, workers);
        }
        let is_own = given.trees.is_empty() && given.settings.is_none() && self.to.is_none();
        let is_plain = is_own && number % 2 == 1;
        if is_plain {
            rng.make_plain();
        }
        let settings = given.settings.clone().unwrap_or_else(|| settings::draw(&mut rng));
        // An old Kueue reads every pod that is not in a topology again for each flavor that has one, in
        // each cycle. So the two are kept in different clusters.
        let has_topologies = number % 4 == 2;
        let disruption = self.disruption(&mut rng, number);
        let history = |index: usize| {
            let rng = &mut rng.with_fewer_features(0.45);
            let objects = match given.trees.len() {
                0 => queues::draw(rng, has_topologies, &settings),
                trees => given.trees[(number * HISTORIES_IN_A_BATCH + index) % trees].clone(),
            };
            let new = History { objects, steps: Vec::new() };
            let is_mutated = index % MUTATED_EVERY == MUTATED_EVERY - 1 && style != Style::Everyday;
            let start = is_mutated.then(|| corpus.draw(rng, new.has_nodes())).flatten();
            let mut history = steps::go_on(rng, start.unwrap_or(&new));
            if let Some(step) = &disruption {
                history.steps.insert(rng.number(6..=15) as usize, step.clone().into());
            }
            // A new manager that then does something shows that the old one had lost track.
            history
                .steps
                .extend((style == Style::Full).then(|| Step::Fault(Fault::RestartAtRest).into()));
            history
        };
        // With admission fair sharing, the manager works on every LocalQueue all the time.
        let is_cheap = is_plain && settings.get("admissionFairSharing").is_none();
        let count = match style {
            _ if is_cheap => HISTORIES_IN_A_PLAIN_BATCH,
            // A user waits for these, so there are more than a few only for the sake of more trees.
            Style::Everyday => {
                given.trees.len().clamp(HISTORIES_IN_A_BATCH / 2, HISTORIES_IN_A_BATCH)
            }
            _ => HISTORIES_IN_A_BATCH,
        };
        Batch { histories: (0..count).map(history).collect(), settings, is_plain }
    }

    /// What befalls all the histories of a batch in their middle.
    fn disruption(&self, rng: &mut Rng, number: usize) -> Option<Step> {
        let decision = rng.pick([Decision::Reservation, Decision::Eviction, Decision::Finish]);
        match (self.to, self.style, number % 7) {
            (Some(release), ..) => Some(Step::Upgrade(release.into())),
            (_, Style::Full, 4) => Some(Step::Fault(Fault::KillAfter(decision))),
            (_, Style::Full, 3) => Some(Step::Fault(Fault::CutOffAfter(decision))),
            (_, Style::Full, 5) => Some(Step::Fault(Fault::Restart)),
            _ => None,
        }
    }
}

/// One history, with timers that are short enough to run out in it.
fn fleet(rng: &mut Rng, workers: usize) -> Batch {
    let timeout = format!("{}s", links::LOST_AFTER);
    let settings = json!({"multiKueue": {"gcInterval": "5s", "workerLostTimeout": timeout}});
    let objects = queues::draw(rng, false, &settings);
    let mut history = steps::go_on(rng, &History { objects, steps: Vec::new() });
    links::add(rng, &mut history, workers);
    Batch { settings, histories: vec![history], is_plain: false }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use itertools::Itertools;
    use queueproof_lab::{
        ScenarioFile,
        steps::{JOB_KINDS, Name, references::references},
    };
    use queueproof_model::{object::Object, yaml};

    use super::*;
    use crate::setup::Setup;

    fn batch(seed: u64, number: usize, style: Style, corpus: &Corpus) -> Vec<History> {
        let to = (number == 4).then_some("0.19.2");
        Recipe { seed, given: &Given::default(), to, style }.batch(number, corpus).histories
    }

    fn histories(seed: u64) -> impl Iterator<Item = History> {
        (0..6).flat_map(move |it| batch(seed, it, Style::Full, &Corpus::default()))
    }

    #[test]
    fn a_history_goes_on_from_one_that_has_reached_a_new_state() {
        let (mut corpus, earlier) = (Corpus::default(), histories(4).take(2).collect::<Vec<_>>());
        earlier.iter().for_each(|it| corpus.offer(it, false, &[("rare".into(), 5)].into()));
        let later = batch(5, 0, Style::Full, &corpus);
        let count = |start: &History| {
            later.iter().filter(|it| it.steps.starts_with(&start.steps[..6])).count()
        };
        assert_eq!(
            [count(&earlier[0]), count(&earlier[1])],
            [HISTORIES_IN_A_BATCH / MUTATED_EVERY, 0]
        );
        assert!(later.iter().all(|it| it.submitted().map(Object::name).all_unique()));
    }

    #[test]
    fn what_is_compared_has_no_race_and_everyday_work_leaves_the_queues_alone() {
        let steps = |style| {
            (0..4)
                .flat_map(move |it| batch(6, it, style, &Corpus::default()))
                .flat_map(|it| it.steps)
        };
        assert!(steps(Style::Comparable).all(|it| !it.at_once && !it.step.is_disruption()));
        assert!(
            steps(Style::Everyday).filter_map(|it| it.step.target()).all(|it| it.kind == "Job")
        );
    }

    #[test]
    fn a_plain_batch_has_only_what_a_bare_workload_can_stand_for() {
        let mut corpus = Corpus::default();
        for (number, history) in histories(4).take(20).enumerate() {
            corpus.offer(&history, false, &[(number.to_string(), 9)].into());
        }
        let recipe = Recipe { seed: 3, given: &Given::default(), to: None, style: Style::Full };
        let Batch { settings, histories, is_plain } = recipe.batch(1, &corpus);
        assert!(is_plain && !settings.has("waitForPodsReady"));
        assert!(histories.iter().flat_map(History::submitted).all(|it| it.kind() == "Job"));
        let on_jobs = histories.iter().flat_map(History::acts);
        let on_jobs = on_jobs.filter(|it| it.target().is_some_and(|it| it.kind == "Job"));
        let verbs = Vec::from_iter(on_jobs.map(Step::verb).sorted().dedup());
        assert_eq!(verbs, ["activate", "answer", "deactivate", "delete", "end", "submit"]);
    }

    #[test]
    fn a_fleets_history_mends_each_link_that_it_cuts_and_is_a_valid_file() {
        let setup = Setup { workers: vec!["0.18.1".into(); 2], ..Setup::new("0.18.1", json!({})) };
        let all =
            (0..20).flat_map(|it| batch(9, it, Style::Fleet { workers: 2 }, &Corpus::default()));
        let mut cuts = 0;
        for history in all {
            let links = Vec::from_iter(history.acts().filter(|it| it.link().is_some()));
            assert!(matches!(links[..], [] | [Step::Cut(_), Step::Mend(_)]));
            cuts += links.len() / 2;
            ScenarioFile::read(json!(setup.file(history))).unwrap();
        }
        assert!(cuts >= 10, "{cuts}");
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
        assert_eq!(verbs.len(), 20, "{verbs:?}");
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
            let created = history.acts().filter(|it| matches!(it, Step::Create { .. }));
            let names =
                BTreeSet::from_iter(all().map(Name::of).chain(created.filter_map(Step::target)));
            let named =
                all().flat_map(references).filter(|it| it.dependent.is_some()).map(|it| it.to);
            for name in named.chain(history.acts().filter_map(|it| it.target())) {
                assert!(names.contains(&name), "{name} in {history:?}");
            }
        }
    }
}
