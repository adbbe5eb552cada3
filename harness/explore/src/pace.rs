//! Lets the histories take steps only as fast as their clusters keep up. The judge does not count the
//! time for which a cluster waits for a CPU, so on a full machine no deadline would ever pass.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use queueproof_model::history::CpuWait;

/// The part of its time that a cluster may lose. Past two thirds, a deadline ends in doubt.
const MOST_LOST: f64 = 0.45;
/// Steps a second. A machine that is busy with other work still takes the least.
const RATES: (f64, f64) = (2.0, 200.0);
const PERIOD: Duration = Duration::from_secs(1);
/// So many objects cost as much to make as one step does to take.
const OBJECTS_IN_A_STEP: f64 = 3.0;

pub(crate) struct Pace(RefCell<State>);

struct State {
    rate: f64,
    /// The steps that may be taken at once.
    allowance: f64,
    filled_at: Instant,
    /// Since then, the most that any cluster has lost, and whether the rate has held anyone back.
    adjusted_at: Instant,
    lost: f64,
    was_short: bool,
}

impl Default for Pace {
    fn default() -> Self {
        let now = Instant::now();
        Self(RefCell::new(State {
            rate: 3.0 * RATES.0,
            allowance: 0.0,
            filled_at: now,
            adjusted_at: now,
            lost: 0.0,
            was_short: false,
        }))
    }
}

impl Pace {
    pub(crate) fn note(&self, wait: &CpuWait) {
        let state = &mut *self.0.borrow_mut();
        state.lost = state.lost.max(wait.lost_ms as f64 / wait.over_ms.max(1) as f64);
    }

    pub(crate) fn may_step(&self, now: Instant) -> bool {
        self.0.borrow_mut().spend(now, 1.0, 1.0)
    }

    /// Only from what the histories that have begun leave over, so that they come to their end.
    pub(crate) fn may_begin(&self, now: Instant, objects: usize) -> bool {
        self.0.borrow_mut().spend(now, 2.0, objects as f64 / OBJECTS_IN_A_STEP)
    }
}

impl State {
    fn spend(&mut self, now: Instant, needed: f64, cost: f64) -> bool {
        if now >= self.adjusted_at + PERIOD {
            let factor = match self.lost - MOST_LOST {
                over if over > 0.0 => 1.0 - over / 4.0,
                under if self.was_short => 1.0 - under / 4.0,
                _ => 1.0,
            };
            self.rate = (self.rate * factor).clamp(RATES.0, RATES.1);
            (self.adjusted_at, self.lost, self.was_short) = (now, 0.0, false);
        }
        let passed = now.saturating_duration_since(std::mem::replace(&mut self.filled_at, now));
        self.allowance =
            (self.allowance + self.rate * passed.as_secs_f64()).min(2.0 + self.rate / 5.0);
        let may = self.allowance >= needed;
        self.allowance -= if may { cost } else { 0.0 };
        self.was_short |= !may;
        may
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps of the last of 60 seconds, on a cluster that loses so much of its time for each.
    fn steps(lost_ms_each: u64) -> u64 {
        let (pace, start, mut steps) = (Pace::default(), Instant::now(), 0);
        for second in 0..60 {
            pace.note(&CpuWait {
                over_ms: 1000,
                lost_ms: (steps * lost_ms_each).min(1000),
                waited_ms: 0,
                ran_ms: 0,
            });
            let at = |tenth: u32| start + PERIOD * second + PERIOD * tenth / 10;
            steps =
                (0..10).map(|it| (0..100).filter(|_| pace.may_step(at(it))).count() as u64).sum();
        }
        steps
    }

    #[test]
    fn the_rate_settles_where_the_cluster_still_keeps_up() {
        assert!((8..=10).contains(&steps(50)), "{}", steps(50));
        assert!((40..=50).contains(&steps(10)), "{}", steps(10));
        assert!((1..=3).contains(&steps(1000)), "{}", steps(1000));
    }
}
