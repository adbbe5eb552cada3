//! Lets the histories take steps only as fast as their clusters keep up.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use queueproof_model::history::CpuWait;

/// The part of its time that a cluster may lose waiting for a CPU. At the first figure the cores are
/// nearly full, and the manager is still no more than a second or two behind. The judge does not count
/// lost time, and past two thirds a deadline ends in doubt, so a verdict on a duty needs the second.
const MOST_LOST: f64 = 0.85;
const MOST_LOST_WHILE_CALM: f64 = 0.4;
/// A controller that lags on one of two clusters would look like a difference.
const MOST_LOST_WHILE_COMPARING: f64 = 0.65;
/// Steps a second. A machine that is busy with other work still takes the least.
const RATES: (f64, f64) = (0.5, 200.0);
/// About what one core can do.
const FIRST_RATE_BY_CORE: f64 = 2.0;
const PERIOD: Duration = Duration::from_secs(1);
/// So many objects cost as much to make as one step does to take.
const OBJECTS_IN_A_STEP: f64 = 3.0;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) struct RateLimiter {
    state: RefCell<State>,
    /// Held while the two clusters of a comparison start.
    pub(crate) pair_starts: tokio::sync::Mutex<()>,
}

struct State {
    rate: f64,
    /// The steps that may be taken at once.
    allowance: f64,
    filled_at: Instant,
    /// Since then, the most that any cluster has lost, and whether the rate has held anyone back.
    adjusted_at: Instant,
    lost: f64,
    was_short: bool,
    /// How many are waiting for a verdict.
    calm_for: usize,
    most_lost: f64,
}

impl Default for RateLimiter {
    fn default() -> Self {
        let now = Instant::now();
        let state = State {
            rate: FIRST_RATE_BY_CORE * cores() as f64,
            allowance: 0.0,
            filled_at: now,
            adjusted_at: now,
            lost: 0.0,
            was_short: false,
            calm_for: 0,
            most_lost: MOST_LOST,
        };
        Self { state: state.into(), pair_starts: Default::default() }
    }
}

pub(crate) struct Calm<'a>(&'a RateLimiter);

impl Drop for Calm<'_> {
    fn drop(&mut self) {
        self.0.state.borrow_mut().calm_for -= 1;
    }
}

impl RateLimiter {
    /// For histories that are played on two clusters.
    pub(crate) fn comparing(self) -> Self {
        self.state.borrow_mut().most_lost = MOST_LOST_WHILE_COMPARING;
        self
    }

    /// While this lasts, deadlines can pass.
    pub(crate) fn calm(&self) -> Calm<'_> {
        self.state.borrow_mut().calm_for += 1;
        Calm(self)
    }

    pub(crate) fn note(&self, wait: &CpuWait) {
        let state = &mut *self.state.borrow_mut();
        state.lost = state.lost.max(wait.lost_ms as f64 / wait.over_ms.max(1) as f64);
    }

    pub(crate) fn may_step(&self, now: Instant) -> bool {
        self.state.borrow_mut().spend(now, 1.0, 1.0)
    }

    /// Only from what the histories that have begun leave over, so that they come to their end.
    pub(crate) fn may_begin(&self, now: Instant, objects: usize) -> bool {
        self.state.borrow_mut().spend(now, 2.0, objects as f64 / OBJECTS_IN_A_STEP)
    }
}

impl State {
    fn spend(&mut self, now: Instant, needed: f64, cost: f64) -> bool {
        if now >= self.adjusted_at + PERIOD {
            let spare =
                if self.calm_for > 0 { MOST_LOST_WHILE_CALM } else { self.most_lost } - self.lost;
            let factor = if spare < 0.0 || self.was_short { 1.0 + spare / 4.0 } else { 1.0 };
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
    fn steps(lost_ms_each: u64, is_calm: bool) -> u64 {
        let (limiter, start, mut steps) = (RateLimiter::default(), Instant::now(), 0);
        limiter.state.borrow_mut().rate = 6.0;
        let _calm = is_calm.then(|| limiter.calm());
        for second in 0..60 {
            let lost_ms = (steps * lost_ms_each).min(1000);
            limiter.note(&CpuWait { over_ms: 1000, lost_ms, waited_ms: 0, ran_ms: 0 });
            let at = |tenth: u32| start + PERIOD * second + PERIOD * tenth / 10;
            let tries = (0..1000).map(|number| at(number / 100));
            steps = tries.filter(|now| limiter.may_step(*now)).count() as u64;
        }
        steps
    }

    #[test]
    fn the_rate_settles_where_the_cluster_still_keeps_up() {
        for (lost_ms_each, is_calm, wanted) in
            [(50, false, 16..=18), (50, true, 7..=9), (10, false, 80..=90), (1000, true, 0..=1)]
        {
            let steps = steps(lost_ms_each, is_calm);
            assert!(wanted.contains(&steps), "{steps} for {wanted:?}");
        }
    }
}
