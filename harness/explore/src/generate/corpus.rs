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
    /// Each with whether it is plain.
    starts: Vec<(History, bool)>,
}

impl Corpus {
    /// Keeps a history up to the last step that has reached a new state. `states` come with their steps.
    pub(crate) fn offer(
        &mut self,
        played: &History,
        is_plain: bool,
        states: &BTreeMap<String, usize>,
    ) {
        let early = states.iter().filter(|(_, step)| **step < LONGEST_START);
        let new = early.filter(|(state, _)| self.states.insert(state.to_string()));
        let Some(last) = new.map(|(_, step)| *step).max() else { return };
        let steps = played.steps.iter().take(last + 1).cloned().collect();
        let start = History { objects: played.objects.clone(), steps }.keeping_disruptions(0);
        self.starts.push((start, is_plain));
        // The states that the first histories reach are the common ones.
        self.starts.drain(..self.starts.len().saturating_sub(MOST_STARTS));
    }

    /// The later ones are likelier, as their states are rarer.
    pub(super) fn draw(&self, rng: &mut Rng, has_nodes: bool) -> Option<&History> {
        let suits = |(start, is_plain): &&(History, bool)| {
            start.has_nodes() == has_nodes && (*is_plain || !rng.is_plain)
        };
        let all = Vec::from_iter(self.starts.iter().filter(suits).map(|it| &it.0));
        let first = if rng.chance(0.7) { all.len() / 2 } else { 0 };
        rng.one_of(&all[first..]).copied()
    }
}
