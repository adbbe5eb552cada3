//! Makes a failing history smaller, in rounds of candidates that can be played side by side.
//!
//! proptest tries one candidate at a time, and here each takes many seconds. So this tries groups of
//! cuts together, and halves each group that loses the failure.

use std::collections::{BTreeSet, VecDeque};

use queueproof_lab::steps::{History, Name};

use crate::{
    causes::Clues,
    cuts::{self, Cut},
};

/// How many candidates a round has.
const WIDTH: usize = 8;
const WHOLE_TRIES: usize = 2;

#[derive(Default)]
pub(crate) struct Shrinker {
    found: History,
    /// What the finding is about, which no candidate can do without.
    subject: Option<Name>,
    /// For the rounds until one candidate has shown the failure. They are not halved.
    guesses: VecDeque<Vec<Vec<Cut>>>,
    made: BTreeSet<Cut>,
    /// The groups that are yet to be tried, and those of the round that is being played.
    untried: VecDeque<Vec<Cut>>,
    on_trial: Vec<(Vec<Cut>, History)>,
    /// The cuts that cannot be made until another has been, such as that of some queue's only flavor.
    blocked: Vec<Cut>,
    /// The smallest that has shown the failure.
    pub(crate) best: Option<History>,
    /// Those that were the best before it.
    larger: Vec<History>,
}

fn size(history: &History) -> (usize, usize, usize) {
    let other_kinds = history.submitted().filter(|it| it["kind"] != "Job").count();
    let text = serde_json::json!([history.objects, history.steps]).to_string();
    (history.steps.len() + history.objects.len(), other_kinds, text.len())
}

impl Shrinker {
    pub(crate) fn new(found: History, clues: Clues) -> Self {
        let [mut steps, jobs, objects, fields] = cuts::all(&found);
        // What came last is likeliest to be needed.
        let last = Vec::from_iter(steps.pop());
        let untried = [steps, jobs, objects, fields, last].into();
        // Unless a guess is right, the whole must show it, or no part will.
        let guesses =
            cuts::guesses(&found, &clues).into_iter().chain([vec![Vec::new(); WHOLE_TRIES]]);
        let (guesses, subject) = (guesses.collect(), clues.subject);
        Self { found, subject, guesses, untried, ..Self::default() }
    }

    fn with(&self, group: &[Cut]) -> Option<History> {
        let history = cuts::make(&self.found, &self.made.iter().chain(group).cloned().collect())?;
        let has = |name: &Name| {
            // A job keeps its name when it becomes a batch Job.
            history.objects.iter().any(|it| Name::of(it) == *name)
                || name.job_kind().is_some()
                    && history.submitted().any(|it| it["metadata"]["name"] == name.name)
        };
        let has_subject = self.subject.as_ref().is_none_or(has);
        (has_subject && !history.objects.is_empty()).then_some(history)
    }

    /// There are none once no cut is left to try.
    pub(crate) fn candidates(&mut self) -> Vec<History> {
        if self.best.is_none() {
            let groups = self.guesses.pop_front().unwrap_or_default();
            self.on_trial =
                groups.into_iter().filter_map(|it| Some((it.clone(), self.with(&it)?))).collect();
        }
        let unchanged = self.with(&[]);
        while self.on_trial.len() < WIDTH
            && self.best.is_some()
            && let Some(mut group) = self.untried.pop_front()
        {
            group.retain(|it| self.with(std::slice::from_ref(it)) != unchanged);
            match self.with(&group) {
                _ if group.is_empty() => {}
                Some(candidate) => self.on_trial.push((group, candidate)),
                None if group.len() == 1 => self.blocked.extend(group),
                None => self.halve(group),
            }
        }
        self.on_trial.iter().map(|it| it.1.clone()).collect()
    }

    /// For when the best has proved not to fail: a slow manager can look like one that fails. It goes
    /// half of the way back, and cuts no more. Returns whether there was a way back.
    pub(crate) fn retreat(&mut self) -> bool {
        self.larger.truncate(self.larger.len().div_ceil(2));
        let earlier = self.larger.pop().unwrap_or_else(|| self.found.clone());
        self.untried.clear();
        self.best.replace(earlier) != self.best
    }

    fn halve(&mut self, mut group: Vec<Cut>) {
        if group.len() > 1 {
            let later = group.split_off(group.len() / 2);
            self.untried.extend([group, later]);
        }
    }

    /// Takes, for each candidate, whether it showed the failure. Returns whether there is hope that one will.
    pub(crate) fn learn(&mut self, showed: impl IntoIterator<Item = bool>) -> bool {
        let (mut good, is_first) = (Vec::new(), self.best.is_none());
        let on_trial = std::mem::take(&mut self.on_trial);
        for ((group, candidate), showed) in on_trial.into_iter().zip(showed) {
            match showed {
                true => good.push((group, candidate)),
                false if is_first => {}
                false => self.halve(group),
            }
        }
        good.sort_by_key(|it| std::cmp::Reverse(size(&it.1)));
        if let Some((group, candidate)) = good.pop() {
            self.made.extend(group);
            self.untried.push_back(std::mem::take(&mut self.blocked));
            self.larger.extend(self.best.replace(candidate));
        }
        // Each of the others was needless by itself, and most likely they all are.
        self.untried.push_front(good.into_iter().flat_map(|it| it.0).collect());
        self.best.is_some() || !self.guesses.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use queueproof_model::object::Object;

    use super::*;
    use crate::{
        generate::{Corpus, Recipe, Style},
        given::Given,
    };
    use queueproof_lab::Step;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

        /// The made-up fault needs one job to be submitted and then ended or deleted.
        #[test]
        fn only_what_the_failure_needs_is_left(seed: u64) {
            let found = Recipe { seed, given: &Given::default(), to: None, style: Style::Comparable }.batch(0, &Corpus::default()).histories.remove(0);
            let ends = |it: &&Step| matches!(it, Step::End { .. } | Step::Delete(_)) && it.target().is_some_and(|it| it.job_kind().is_some());
            let end = found.acts().filter(ends).last().unwrap().clone();
            let key = |it: &Step| (it.verb(), it.target().map(|it| it.name), matches!(it, Step::End { pods: None, .. }));
            let fails = |it: &History| it.acts().any(|it| key(it) == key(&end));
            let (mut shrinker, mut rounds) = (Shrinker::new(found, Clues { subject: end.target(), ..Clues::default() }), 0);
            while let candidates @ [_, ..] = &shrinker.candidates()[..] {
                prop_assert!(shrinker.learn(candidates.iter().map(fails)));
                rounds += 1;
            }
            let best = shrinker.best.unwrap();
            let verbs = Vec::from_iter(best.steps.iter().map(|it| it.step.verb()));
            prop_assert_eq!(verbs, ["submit".into(), end.verb()]);
            let kinds = Vec::from_iter(best.objects.iter().map(Object::kind));
            prop_assert_eq!(kinds, ["ResourceFlavor", "ClusterQueue", "LocalQueue"]);
            prop_assert!(best.submitted().all(|it| it.kind() == "Job"));
            prop_assert!(rounds <= 14, "{rounds}");
        }
    }
}
