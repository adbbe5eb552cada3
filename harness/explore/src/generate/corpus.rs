//! The histories that have reached a new kind of state. Later ones begin as they did.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_lab::steps::History;

use super::Rng;

/// A longer beginning would leave too few acts to go on with.
const LONGEST_START: usize = 14;
const MOST_STARTS: usize = 200;

#[derive(Default)]
pub(crate) struct Corpus {
    states: BTreeSet<String>,
    starts: Vec<History>,
}

impl Corpus {
    /// Keeps a history up to the last step that has reached a new state. `states` come with their steps.
    pub(crate) fn offer(&mut self, played: &History, states: &BTreeMap<String, usize>) {
        let early = states.iter().filter(|(_, step)| **step < LONGEST_START);
        let new = early.filter(|(state, _)| self.states.insert(state.to_string()));
        let Some(last) = new.map(|(_, step)| *step).max() else { return };
        let steps = played.steps.iter().take(last + 1).cloned().collect();
        self.starts.push(History { objects: played.objects.clone(), steps }.keeping_disruptions(0));
        // The states that the first histories reach are the common ones.
        self.starts.drain(..self.starts.len().saturating_sub(MOST_STARTS));
    }

    /// The later ones are likelier, as their states are rarer.
    pub(super) fn draw(&self, rng: &mut Rng, has_nodes: bool) -> Option<&History> {
        let all = Vec::from_iter(self.starts.iter().filter(|it| it.has_nodes() == has_nodes));
        let first = if rng.chance(0.7) { all.len() / 2 } else { 0 };
        rng.one_of(&all[first..]).copied()
    }
}
