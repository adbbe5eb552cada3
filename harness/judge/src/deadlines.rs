//! Keeps the time on open duties.

use std::collections::BTreeMap;

use queueproof_model::{
    check::Check,
    finding::{Finding, Severity},
    history::CpuWait,
    manifest::Bounds,
    object::ObjectId,
};

use crate::{checker::Duty, findings::Findings};

struct Clock {
    duty: Duty,
    bound_ms: u64,
    /// It pauses while no manager leads and does not start over, or one that keeps losing its lease
    /// would never be late.
    age_ms: u64,
    /// The part of that time in which the machine let nothing run.
    stalled_ms: u64,
    /// The part in which the cluster's programs waited for a CPU. It does not count.
    waited_ms: u64,
    reported: bool,
}

impl Clock {
    /// Whether its time is up after `more_ms`. However starved the machine, it is up in the end.
    fn is_up(&self, more_ms: u64) -> bool {
        let age_ms = self.age_ms.saturating_add(more_ms);
        age_ms - self.waited_ms > self.bound_ms
            || age_ms > self.bound_ms.saturating_mul(Bounds::MOST_STRETCH.into())
    }
}

pub(crate) struct Deadlines {
    bounds: Bounds,
    now_ms: u64,
    pub(crate) has_leader: bool,
    is_paused: bool,
    clocks: BTreeMap<(Check, ObjectId), Clock>,
}

impl Deadlines {
    pub(crate) fn new(bounds: Bounds) -> Self {
        Self { bounds, now_ms: 0, has_leader: false, is_paused: false, clocks: BTreeMap::new() }
    }

    /// These duties, and no others, are open now.
    pub(crate) fn set(&mut self, duties: BTreeMap<(Check, ObjectId), Duty>) {
        let mut earlier = std::mem::take(&mut self.clocks);
        for (key, duty) in duties {
            let bound_ms = duty.bound.ms(self.bounds);
            let clock = match earlier.remove(&key).filter(|it| it.duty.round == duty.round) {
                Some(running) => Clock { duty, ..running },
                None => Clock {
                    duty,
                    bound_ms,
                    age_ms: 0,
                    stalled_ms: 0,
                    waited_ms: 0,
                    reported: false,
                },
            };
            self.clocks.insert(key, clock);
        }
    }

    /// After an outage of the API server, the controllers have the whole bound again.
    pub(crate) fn follow_outage(&mut self, is_down: bool) {
        self.is_paused = is_down;
        for clock in self.clocks.values_mut() {
            (clock.age_ms, clock.stalled_ms, clock.waited_ms) = (0, 0, 0);
        }
    }

    /// Lets time pass until `ms`, of which the machine was stalled for `stalled_ms`.
    pub(crate) fn advance(&mut self, ms: u64, stalled_ms: u64) {
        let passed = ms - std::mem::replace(&mut self.now_ms, ms);
        if self.is_paused {
            return;
        }
        for clock in self.clocks.values_mut().filter(|it| self.has_leader || !it.duty.needs_leader)
        {
            clock.age_ms += passed;
            clock.stalled_ms += stalled_ms.min(passed);
        }
    }

    /// Takes the time that the cluster's programs have just waited off each clock.
    pub(crate) fn allow_for(&mut self, wait: &CpuWait) {
        for clock in self.clocks.values_mut() {
            clock.waited_ms = clock.age_ms.min(clock.waited_ms.saturating_add(wait.lost_ms));
        }
    }

    /// Reports each duty whose time is up.
    pub(crate) fn expire(&mut self, out: &mut Findings) {
        for ((check, object), clock) in &mut self.clocks {
            if clock.reported || !clock.is_up(0) {
                continue;
            }
            clock.reported = true;
            let mut late = Finding::new(*check, object.to_string(), clock.duty.cause.clone());
            late.overdue_after_ms = Some(clock.bound_ms);
            let but = |why| format!("{object}: {}, but the machine {why}", late.describe());
            if clock.stalled_ms > clock.bound_ms / 4 {
                out.doubts.push(but(format!("stalled for {} s", clock.stalled_ms / 1000)));
            } else if clock.age_ms - clock.waited_ms <= clock.bound_ms {
                let waited = clock.waited_ms / 1000;
                out.doubts
                    .push(but(format!("was starved: the cluster waited {waited} s for a CPU")));
            } else {
                out.add_once(Severity::Violation, late);
            }
        }
    }

    /// The duties that have not been found late. A manager that is known to be missing owes none.
    pub(crate) fn undecided(&self, lacks_manager: bool) -> impl Iterator<Item = (Check, String)> {
        let is_excused = lacks_manager && !self.has_leader;
        self.describe(move |clock| !(clock.reported || is_excused && clock.duty.needs_leader))
    }

    /// The duties whose time runs, and is not up at `ms`.
    pub(crate) fn running_at(&self, ms: u64) -> impl Iterator<Item = String> {
        self.describe(move |it| {
            (self.has_leader || !it.duty.needs_leader)
                && !it.reported
                && !it.is_up(ms.saturating_sub(self.now_ms))
        })
        .map(|it| it.1)
    }

    fn describe(&self, chosen: impl Fn(&Clock) -> bool) -> impl Iterator<Item = (Check, String)> {
        let clocks = self.clocks.iter().filter(move |(_, clock)| chosen(clock));
        clocks.map(|((check, object), clock)| (*check, format!("{object} {}", clock.duty.cause)))
    }
}
