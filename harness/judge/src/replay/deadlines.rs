//! Keeps the time on open duties.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    check::Check,
    finding::{Finding, Severity},
    history::CpuWait,
    manifest::Bounds,
};

use super::duty_cache::{News, Source};
use crate::{report::findings::Findings, state::duty::Duty};

/// How much time has counted since recording began.
#[derive(Clone, Copy, Default)]
struct Time {
    ms: u64,
    /// The part of it in which the machine let nothing run.
    stalled_ms: u64,
}

struct Clock {
    duty: Duty,
    bound_ms: u64,
    began: Time,
    /// The part of its age in which the cluster's programs waited for a CPU. It does not count.
    waited_ms: u64,
    /// For how long it may have been open before it `began`.
    unseen_ms: u64,
    reported: bool,
}

impl Clock {
    /// The last moment that is in time. However starved the machine, there is one.
    fn due_ms(&self) -> u64 {
        let longest = self.bound_ms.saturating_mul(Bounds::MOST_STRETCH.into());
        self.began.ms.saturating_add(self.bound_ms.saturating_add(self.waited_ms).min(longest))
    }

    /// Which of the two times it goes by.
    fn time(&self) -> usize {
        self.duty.needs_leader.into()
    }
}

pub(super) struct Deadlines {
    bounds: Bounds,
    now_ms: u64,
    pub(super) has_leader: bool,
    is_paused: bool,
    /// For all duties, and for the manager's. That one pauses while none leads and does not start
    /// over, or a manager that keeps losing its lease would never be late.
    times: [Time; 2],
    clocks: BTreeMap<Source, Vec<Clock>>,
    /// By each time, when to look at a source's clocks again. They may have gone by then.
    reminders: [BTreeSet<(u64, Source)>; 2],
}

impl Deadlines {
    pub(super) fn new(bounds: Bounds) -> Self {
        let (times, clocks, reminders) = Default::default();
        Self { bounds, now_ms: 0, has_leader: false, is_paused: false, times, clocks, reminders }
    }

    /// Of one source, these duties and no others are open now. Of several that one check has for one
    /// object, the first counts.
    pub(super) fn set(&mut self, News { source, duties, unseen_ms }: News, out: &mut Findings) {
        let earlier = self.clocks.remove(&source).unwrap_or_default();
        let by_object =
            BTreeMap::from_iter(earlier.iter().map(|it| (it.duty.check, &it.duty.object)).zip(0..));
        let mut clocks = BTreeMap::new();
        for duty in duties {
            let running =
                by_object.get(&(duty.check, &duty.object)).copied().map(|it: usize| &earlier[it]);
            let running = running.filter(|it| it.duty.round == duty.round);
            clocks.entry((duty.check, duty.object.clone())).or_insert_with(|| match running {
                Some(running) => Clock { duty, ..*running },
                None => self.start(&source, duty, unseen_ms, &earlier),
            });
        }
        for clock in earlier.iter().filter(|it| it.unseen_ms > 0 && !it.reported) {
            let Duty { check, object, cause, .. } = &clock.duty;
            let may_be_late = self.times[clock.time()].ms + clock.unseen_ms > clock.due_ms();
            if may_be_late && !clocks.contains_key(&(*check, object.clone())) {
                out.doubt(format!("{object}: {cause}. That lasted for about the bound, and among so many busy queues the judge cannot tell whether it was longer"));
            }
        }
        if !clocks.is_empty() {
            self.clocks.insert(source, clocks.into_values().collect());
        }
    }

    fn start(&mut self, source: &Source, duty: Duty, unseen_ms: u64, earlier: &[Clock]) -> Clock {
        let (bound_ms, now) = (
            duty.bound.ms(self.bounds).saturating_add(duty.delay_ms),
            self.times[usize::from(duty.needs_leader)],
        );
        let mut clock =
            Clock { duty, bound_ms, began: now, waited_ms: 0, unseen_ms, reported: false };
        // One that moves up in a long line has been owed the same as those before it.
        if let Some((line, since_ms)) = clock.duty.line {
            let is_alike = |it: &&Clock| {
                it.duty.check == clock.duty.check && it.duty.line.is_some_and(|it| it.0 == line)
            };
            if let Some(first) = earlier.iter().filter(is_alike).min_by_key(|it| it.began.ms) {
                let ms =
                    first.began.ms.max(now.ms.saturating_sub(self.now_ms.saturating_sub(since_ms)));
                (clock.began, clock.waited_ms) =
                    (Time { ms, ..first.began }, first.waited_ms.min(now.ms - ms));
                clock.unseen_ms = first.unseen_ms;
            }
        }
        self.reminders[clock.time()].insert((clock.due_ms(), source.clone()));
        clock
    }

    /// After an outage of the API server, the controllers have the whole bound again.
    pub(super) fn follow_outage(&mut self, is_down: bool) {
        self.is_paused = is_down;
        for clock in self.clocks.values_mut().flatten() {
            (clock.began, clock.waited_ms, clock.unseen_ms) = (self.times[clock.time()], 0, 0);
        }
    }

    /// Lets time pass until `ms`, of which the machine was stalled for `stalled_ms`.
    pub(super) fn advance(&mut self, ms: u64, stalled_ms: u64) {
        let passed = ms - std::mem::replace(&mut self.now_ms, ms);
        let running = if self.is_paused { 0 } else { 1 + usize::from(self.has_leader) };
        for time in &mut self.times[..running] {
            time.ms += passed;
            time.stalled_ms += stalled_ms.min(passed);
        }
    }

    /// Takes the time that the cluster's programs have just waited off each clock.
    pub(super) fn allow_for(&mut self, wait: &CpuWait) {
        for clock in self.clocks.values_mut().flatten() {
            let age_ms = self.times[clock.time()].ms - clock.began.ms;
            clock.waited_ms = age_ms.min(clock.waited_ms.saturating_add(wait.lost_ms));
        }
    }

    /// Reports each duty whose time is up.
    pub(super) fn expire(&mut self, out: &mut Findings) {
        let mut overdue = Vec::new();
        for (index, (reminders, now)) in self.reminders.iter_mut().zip(self.times).enumerate() {
            while reminders.first().is_some_and(|it| it.0 < now.ms)
                && let Some((_, source)) = reminders.pop_first()
            {
                let clocks = self.clocks.get_mut(&source).into_iter().flatten();
                for clock in clocks.filter(|it| it.time() == index && !it.reported) {
                    clock.reported = clock.due_ms() < now.ms;
                    match clock.reported {
                        true => overdue.push((now, Clock { duty: clock.duty.clone(), ..*clock })),
                        false => drop(reminders.insert((clock.due_ms(), source.clone()))),
                    }
                }
            }
        }
        overdue.sort_by_cached_key(|it| (it.1.duty.check, it.1.duty.object.clone()));
        for (now, Clock { duty, bound_ms, began, waited_ms, .. }) in overdue {
            let mut late = Finding::new(duty.check, duty.object.to_string(), duty.cause);
            late.overdue_after_ms = Some(bound_ms);
            let but = |why| format!("{}: {}, but the machine {why}", late.object, late.describe());
            let stalled_ms = now.stalled_ms - began.stalled_ms;
            if stalled_ms > bound_ms / 4 {
                out.doubts.push(but(format!("stalled for {} s", stalled_ms / 1000)));
            } else if now.ms - began.ms - waited_ms <= bound_ms {
                let waited = waited_ms / 1000;
                out.doubts
                    .push(but(format!("was starved: the cluster waited {waited} s for a CPU")));
            } else {
                out.add_once(Severity::Violation, late);
            }
        }
    }

    /// The duties that have not been found late. A manager that is known to be missing owes none.
    pub(super) fn undecided(&self, lacks_manager: bool) -> impl Iterator<Item = (Check, String)> {
        let is_excused = lacks_manager && !self.has_leader;
        self.describe(move |clock| !(clock.reported || is_excused && clock.duty.needs_leader))
    }

    pub(super) fn has_undecided(&self) -> bool {
        self.clocks.values().flatten().any(|it| !it.reported)
    }

    /// The duties whose time runs, and is not up at `ms`.
    pub(super) fn running_at(&self, ms: u64) -> impl Iterator<Item = String> {
        let more_ms = ms.saturating_sub(self.now_ms);
        self.describe(move |it| {
            (self.has_leader || !it.duty.needs_leader)
                && !it.reported
                && self.times[it.time()].ms.saturating_add(more_ms) <= it.due_ms()
        })
        .map(|it| it.1)
    }

    fn describe(&self, chosen: impl Fn(&Clock) -> bool) -> impl Iterator<Item = (Check, String)> {
        let mut duties = Vec::from_iter(
            self.clocks.values().flatten().filter(|it| chosen(it)).map(|it| &it.duty),
        );
        duties.sort_by_key(|it| (it.check, &it.object));
        duties.into_iter().map(|it| (it.check, format!("{} {}", it.object, it.cause)))
    }
}
