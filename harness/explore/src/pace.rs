//! Lets histories begin only as fast as the clusters keep up. Every write passes through the API
//! server and the manager's webhooks, so the time that ours take shows how far behind they are.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// A write to an idle cluster takes a tenth of this.
const SLOW: Duration = Duration::from_millis(150);
/// The load of one history shows only after a moment.
const SPACING: Duration = Duration::from_millis(400);
/// A machine that is slow for other reasons still plays this many.
const LEAST_ACTIVE: usize = 6;
const MOST_ACTIVE: usize = 96;

#[derive(Default)]
pub(crate) struct Pace {
    /// A moving mean.
    write_time: Cell<Duration>,
    last_start: Cell<Option<Instant>>,
    active: Cell<usize>,
}

/// Lasts while a history takes steps.
pub(crate) struct Turn<'a>(&'a Pace);

impl Pace {
    pub(crate) fn wrote_in(&self, time: Duration) {
        self.write_time.set((self.write_time.get() * 9 + time.min(SLOW * 8)) / 10);
    }

    pub(crate) fn turn(&self, now: Instant) -> Option<Turn<'_>> {
        let is_spaced = self.last_start.get().is_none_or(|it| now >= it + SPACING);
        let most = if self.write_time.get() < SLOW { MOST_ACTIVE } else { LEAST_ACTIVE };
        (is_spaced && self.active.get() < most).then(|| {
            self.last_start.set(Some(now));
            self.active.update(|it| it + 1);
            Turn(self)
        })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.active.update(|it| it - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_writes_hold_new_histories_back_until_they_are_quick_again() {
        let (pace, start) = (Pace::default(), Instant::now());
        let turn = |number| pace.turn(start + SPACING * number);
        (0..30).for_each(|_| pace.wrote_in(SLOW * 2));
        let turns = Vec::from_iter((0..10).filter_map(turn));
        assert_eq!(turns.len(), LEAST_ACTIVE);
        (0..30).for_each(|_| pace.wrote_in(SLOW / 10));
        assert!(turn(10).is_some());
        assert!(turn(10).is_none());
    }
}
