//! Compares the behaviour of two histories of the same steps.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::{
    order,
    record::{Behaviour, Difference},
    ties,
    traces::{self, SAME_TIME_MS},
};

const SIDES: [&str; 2] = ["first", "second"];

/// Where two histories differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// How many jobs the two have between them.
    pub jobs: usize,
    /// How many steps both have taken.
    pub steps: usize,
    /// The first for each object, in the order of time.
    pub differences: Vec<Difference>,
    /// The ties after which a part of the cluster was not compared.
    pub ties: Vec<String>,
    /// Why the two may differ although no difference was found.
    pub doubts: Vec<String>,
}

/// Says why two histories are not of the same steps. One that was stopped may lack the last ones.
pub fn other_steps(runs: [&Behaviour; 2]) -> Option<String> {
    if runs[0].script.as_ref().zip(runs[1].script.as_ref()).is_some_and(|(own, other)| own != other)
    {
        return Some("they ran different scripts".into());
    }
    let [first, second] = runs.map(|run| run.steps.iter().map(|it| &it.name));
    let mut pairs =
        first.zip_longest(second).map(|it| <[_; 2]>::from(it.left_and_right())).enumerate();
    let (number, names) = pairs.find(|(_, [own, other])| own != other)?;
    let is_excused = (0..2).any(|side| names[side].is_none() && runs[side].stopped.is_some());
    let [own, other] = names.map(|it| it.map_or("missing".into(), |name| format!("{name:?}")));
    (!is_excused).then(|| format!("step {number} is {own} in the first, and {other} in the second"))
}

/// Compares the steps that both histories have.
pub fn compare(runs: [&Behaviour; 2]) -> Comparison {
    let steps = runs[0].steps().min(runs[1].steps());
    let items = runs.iter().flat_map(|run| &run.items);
    let traces = items.flat_map(|(name, item)| item.traces.keys().map(move |it| (name, *it)));
    let each = BTreeSet::from_iter(traces).into_iter();
    let found =
        each.filter_map(|(name, aspect)| traces::first_difference(runs, name, aspect, steps));
    let mut by_object = BTreeMap::<_, Vec<_>>::new();
    for difference in found.chain(order::swaps(runs, steps)) {
        by_object.entry(difference.object.clone()).or_default().push(difference);
    }
    let mut differences = Vec::from_iter(by_object.into_values().filter_map(first_cause));
    // What begins at about the same time is sorted by what is likelier to be the cause.
    differences.sort_by_key(|it| (it.step, it.ms));
    for group in differences
        .chunk_by_mut(|own, next| own.step == next.step && next.ms - own.ms < SAME_TIME_MS)
    {
        group.sort_by(|own, other| (own.aspect, &own.object).cmp(&(other.aspect, &other.object)));
    }
    let (differences, ties) = ties::set_aside(runs, &differences);
    let jobs = runs[0].jobs.union(&runs[1].jobs).count();
    let stopped = SIDES.iter().zip(runs).filter_map(|(side, run)| {
        Some(format!("the {side} run stops at step {}: {}", run.steps(), run.stopped.as_ref()?))
    });
    let doubts = stopped.chain((jobs == 0).then(|| "neither run has a job".into())).collect();
    Comparison { jobs, steps, differences, ties, doubts }
}

impl Comparison {
    /// The difference that stands for the two histories. Of those that the earliest step has brought
    /// about, it is the first that stops work in the second history, or else the first of all.
    pub fn main_difference(&self) -> Option<&Difference> {
        let first = self.differences.first()?;
        let mut of_its_step = self.differences.iter().take_while(|it| it.step == first.step);
        of_its_step.find(|it| it.stops_work_in == Some(1)).or(Some(first))
    }
}

/// Of one object's differences, the earliest, or one of about the same time that explains it. It stops
/// work if anything that follows from it within its step does.
fn first_cause(mut all: Vec<Difference>) -> Option<Difference> {
    let (step, ms) = all.iter().map(|it| (it.step, it.ms)).min()?;
    all.retain(|it| it.step == step);
    all.sort_by_key(|it| (it.ms > ms + SAME_TIME_MS, it.aspect));
    let stops_work_in = all.iter().find_map(|it| it.stops_work_in);
    all.into_iter().next().map(|first| Difference { stops_work_in, ..first })
}
