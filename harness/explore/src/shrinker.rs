//! Makes a failing history smaller, in rounds of candidates that can be played side by side.
//!
//! proptest tries one candidate at a time, and here each takes many seconds. So this tries groups of
//! cuts together, and halves each group that loses the failure.

use std::collections::{BTreeSet, VecDeque};

use crate::{
    cuts::{self, Cut},
    history::History,
};

/// How many candidates a round has.
const WIDTH: usize = 8;

pub(crate) struct Shrinker {
    found: History,
    made: BTreeSet<Cut>,
    /// The groups that are yet to be tried, and those of the round that is being played.
    untried: VecDeque<Vec<Cut>>,
    on_trial: Vec<(Vec<Cut>, History)>,
    /// The smallest that has shown the failure.
    pub(crate) best: History,
}

fn size(history: &History) -> (usize, usize) {
    let text = serde_json::json!([history.objects, history.steps]).to_string();
    (history.steps.len() + history.objects.len(), text.len())
}

impl Shrinker {
    pub(crate) fn new(found: History) -> Self {
        let mut untried = VecDeque::new();
        let [mut steps, mut jobs, objects, fields] = cuts::all(&found);
        // What came last is likeliest to be needed.
        let last = [steps.pop(), jobs.pop()];
        untried.extend([steps, jobs, fields]);
        untried.extend(objects.into_iter().chain(last.into_iter().flatten()).map(|it| vec![it]));
        Self { best: found.clone(), found, made: BTreeSet::new(), untried, on_trial: Vec::new() }
    }

    fn with(&self, group: &[Cut]) -> Option<History> {
        cuts::make(&self.found, &self.made.iter().chain(group).cloned().collect())
    }

    /// There are none once no cut is left to try.
    pub(crate) fn candidates(&mut self) -> Vec<History> {
        let unchanged = self.with(&[]);
        while self.on_trial.len() < WIDTH
            && let Some(mut group) = self.untried.pop_front()
        {
            group.retain(|it| self.with(std::slice::from_ref(it)) != unchanged);
            match self.with(&group) {
                _ if group.is_empty() => {}
                Some(candidate) if !candidate.objects.is_empty() => {
                    self.on_trial.push((group, candidate))
                }
                _ => self.halve(group),
            }
        }
        self.on_trial.iter().map(|it| it.1.clone()).collect()
    }

    fn halve(&mut self, mut group: Vec<Cut>) {
        if group.len() > 1 {
            let later = group.split_off(group.len() / 2);
            self.untried.extend([group, later]);
        }
    }

    /// Takes, for each candidate, whether it showed the failure.
    pub(crate) fn learn(&mut self, showed: impl IntoIterator<Item = bool>) {
        let mut good = Vec::new();
        for ((group, candidate), showed) in
            std::mem::take(&mut self.on_trial).into_iter().zip(showed)
        {
            match showed {
                true => good.push((group, candidate)),
                false => self.halve(group),
            }
        }
        good.sort_by_key(|it| std::cmp::Reverse(size(&it.1)));
        if let Some((group, candidate)) = good.pop() {
            self.made.extend(group);
            self.best = candidate;
        }
        // Each of the others was needless by itself, and most likely they all are.
        self.untried.push_front(good.into_iter().flat_map(|it| it.0).collect());
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use queueproof_model::object::Object;

    use super::*;
    use crate::{generate, given::Given, history::Act};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        /// The made-up fault needs one job to be submitted and then ended or deleted.
        #[test]
        fn only_what_the_failure_needs_is_left(seed: u64) {
            let found = generate::batch(seed, 0, &Given::default(), false).histories.remove(0);
            let ends = |it: &&Act| matches!(it, Act::End { .. } | Act::Delete(_)) && it.target().is_some_and(|it| it.job_kind().is_some());
            let end = found.acts().filter(ends).last().unwrap().clone();
            let fails = |it: &History| it.acts().any(|it| *it == end);
            let (mut shrinker, mut rounds) = (Shrinker::new(found), 0);
            while let candidates @ [_, ..] = &shrinker.candidates()[..] {
                shrinker.learn(candidates.iter().map(fails));
                rounds += 1;
            }
            let verbs = Vec::from_iter(shrinker.best.steps.iter().map(|it| it.act.verb()));
            prop_assert_eq!(verbs, ["submit", end.verb()]);
            let kinds = Vec::from_iter(shrinker.best.objects.iter().map(Object::kind));
            prop_assert_eq!(kinds, ["ResourceFlavor", "ClusterQueue", "LocalQueue"]);
            prop_assert!(rounds <= 14, "{rounds}");
        }
    }
}
