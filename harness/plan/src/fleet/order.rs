//! An order of a fleet's hops in which the manager works with each worker all the way.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::skew::{Drain, Obstacle, Role, Side};

/// The place of the manager among a fleet's clusters.
pub const MANAGER: usize = 0;

/// One hop of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub cluster: usize,
    /// The stop of that cluster's plan to which it leads.
    pub stop: usize,
    /// What must have ended on the manager, on the way there and on the way back.
    pub drain: Option<Drain>,
    #[serde(rename = "drainBack")]
    pub drain_back: Option<Drain>,
}

/// A gate that is off at one stop of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GateOff {
    pub(super) cluster: usize,
    pub(super) stop: usize,
    pub(super) gate: &'static str,
    pub(super) harm: &'static str,
}

pub(super) struct Order {
    pub(super) moves: Vec<Move>,
    pub(super) gates: BTreeSet<GateOff>,
    /// The clusters that install their last release once more, to take a gate off again.
    pub(super) again: BTreeSet<usize>,
}

/// The stops of each cluster, and the one at which it is.
#[derive(Clone)]
struct State<'a> {
    routes: &'a [Vec<Side<'a>>],
    at: Vec<usize>,
}

impl<'a> State<'a> {
    fn side(&self, cluster: usize) -> Side<'a> {
        self.routes[cluster][self.at[cluster]]
    }

    fn workers(&self) -> impl Iterator<Item = usize> + use<> {
        1..self.at.len()
    }

    fn obstacle(&self, worker: usize) -> Option<Obstacle> {
        Obstacle::between(self.side(MANAGER), self.side(worker))
    }

    /// No gate can be set on the release that runs today.
    fn gate(&self, worker: usize) -> Option<GateOff> {
        let obstacle = self.obstacle(worker)?;
        let (role, gate) = obstacle.gate()?;
        let cluster = if role == Role::Manager { MANAGER } else { worker };
        let can_be_set = self.side(cluster).release.gates.get(gate)?.state.can_be_set();
        let found = GateOff { cluster, stop: self.at[cluster], gate, harm: obstacle.harm() };
        (can_be_set && found.stop > 0).then_some(found)
    }

    fn gates(&self) -> impl Iterator<Item = GateOff> {
        self.workers().filter_map(|it| self.gate(it))
    }

    /// The state after a cluster's next hop, if that breaks no pair that works now.
    fn after(&self, cluster: usize) -> Option<Self> {
        let next = self.beyond(cluster)?;
        let works =
            |state: &Self, worker| state.obstacle(worker).is_none() || state.gate(worker).is_some();
        self.workers().all(|it| works(&next, it) || !works(self, it)).then_some(next)
    }

    fn beyond(&self, cluster: usize) -> Option<Self> {
        let mut next = self.clone();
        next.at[cluster] += 1;
        (next.at[cluster] < self.routes[cluster].len()).then_some(next)
    }

    /// The manager goes first where it can. The later its release, the better it bears a worker's hop.
    fn next_to_move(&self) -> Option<usize> {
        let ahead = self.beyond(MANAGER);
        let is_in_the_way =
            |worker: &usize| ahead.as_ref().is_some_and(|it| it.obstacle(*worker).is_some());
        let mut clusters =
            self.workers().filter(is_in_the_way).chain([MANAGER]).chain(self.workers());
        clusters.find(|it| self.after(*it).is_some())
    }

    fn move_of(&self, cluster: usize, to: Side) -> Move {
        let (from, stop) = (self.side(cluster), self.at[cluster] + 1);
        let [drain, drain_back] = [(from, to), (to, from)].map(|(old, new)| match cluster {
            MANAGER => Drain::for_manager(old, new),
            _ => Drain::for_worker(self.side(MANAGER).release),
        });
        Move { cluster, stop, drain, drain_back }
    }
}

impl Order {
    /// `routes` has the stops of the manager, and then of each worker. The error is a cluster that cannot go on.
    pub(super) fn find(routes: &[Vec<Side>]) -> Result<Self, usize> {
        let mut state = State { routes, at: vec![0; routes.len()] };
        let (mut moves, mut gates) = (Vec::new(), BTreeSet::new());
        while let Some(cluster) = state.next_to_move() {
            moves.push(state.move_of(cluster, routes[cluster][state.at[cluster] + 1]));
            state.at[cluster] += 1;
            gates.extend(state.gates());
        }
        if let Some(stuck) = (0..routes.len()).find(|it| state.beyond(*it).is_some()) {
            return Err(stuck);
        }
        let lasting = BTreeSet::from_iter(state.gates());
        let needless = gates.difference(&lasting).filter(|it| it.stop == state.at[it.cluster]);
        let again = BTreeSet::from_iter(needless.map(|it| it.cluster));
        moves.extend(again.iter().map(|it| state.move_of(*it, state.side(*it))));
        let kept = lasting.iter().filter(|it| again.contains(&it.cluster));
        gates.extend(kept.map(|it| GateOff { stop: it.stop + 1, ..*it }));
        Ok(Self { moves, gates, again })
    }
}
