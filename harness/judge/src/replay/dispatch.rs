//! Calls the checks. One that panics is a doubt, and the others go on.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use crate::{
    checks::{self, checker::*},
    state::change::Compared,
};

struct Entry {
    check: Check,
    checker: Box<dyn Checker>,
    /// A bit for each topic that it follows.
    topics: u32,
    /// Whether it has been told of a change since it was asked what the whole cluster owes.
    is_stale: bool,
    /// What it said when it panicked. Its state may be broken, so it is not called again.
    panic: Option<String>,
}

impl Entry {
    fn call<T: Default>(&mut self, method: impl FnOnce(&mut dyn Checker) -> T) -> T {
        if self.panic.is_some() {
            return T::default();
        }
        catch_unwind(AssertUnwindSafe(|| method(&mut *self.checker))).unwrap_or_else(|panic| {
            let words = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            self.panic = Some(words.unwrap_or_default().into());
            T::default()
        })
    }
}

pub(super) struct Checks(Vec<Entry>);

fn bit(topic: Topic) -> u32 {
    1 << topic as u32
}

impl Checks {
    pub(super) fn all() -> Self {
        let entry = |(check, checker)| {
            let topics = checks::about(check).follows.iter().fold(0, |all, it| all | bit(*it));
            Entry { check, checker, topics, is_stale: true, panic: None }
        };
        Self(checks::all().into_iter().map(entry).collect())
    }

    /// Tells each check of those changes that it follows.
    pub(super) fn tell(&mut self, now: Context, changes: &[Change], out: &mut Findings) {
        let topics = changes.iter().fold(0, |all, it| all | bit(it.topic()));
        for entry in self.0.iter_mut().filter(|it| it.topics & topics != 0) {
            let followed = entry.topics;
            let own = changes.iter().filter(|it| followed & bit(it.topic()) != 0);
            entry.call(|checker| own.for_each(|it| checker.on(now, *it, out)));
            entry.is_stale = true;
        }
    }

    pub(super) fn compare(
        &mut self,
        now: Context,
        [old, new]: [Option<&Value>; 2],
        out: &mut Findings,
    ) {
        self.tell(now, &[Change::Compared(Compared { old, new, is_halfway: false })], out);
    }

    pub(super) fn owed(&mut self, now: Context, scope: Scope) -> Vec<Duty> {
        let mut duties = Vec::new();
        self.0.iter_mut().for_each(|entry| entry.call(|it| it.owed(now, scope, &mut duties)));
        duties
    }

    pub(super) fn across(&mut self, job: &Dispatched, out: &mut Findings) -> Vec<Duty> {
        let mut duties = Vec::new();
        self.0.iter_mut().for_each(|entry| entry.call(|it| it.across(job, &mut duties, out)));
        duties
    }

    /// What each check says that the whole cluster owes. With `only_stale`, a check that has been
    /// told of nothing since it was last asked is left out.
    pub(super) fn owed_by_cluster(
        &mut self,
        now: Context,
        only_stale: bool,
    ) -> impl Iterator<Item = (Check, Vec<Duty>)> {
        self.0.iter_mut().filter(move |it| it.is_stale || !only_stale).map(move |entry| {
            let mut duties = Vec::new();
            entry.call(|it| it.owed(now, Scope::Cluster, &mut duties));
            entry.is_stale = false;
            (entry.check, duties)
        })
    }

    pub(super) fn next_due_ms(&mut self, now: Context) -> Option<u64> {
        self.0.iter_mut().filter_map(|entry| entry.call(|it| it.next_due_ms(now))).min()
    }

    pub(super) fn awaited(&mut self, now: Context, ms: u64) -> impl Iterator<Item = String> {
        self.0.iter_mut().filter_map(move |entry| entry.call(|it| it.awaited(now, ms)))
    }

    /// A doubt for each check that has panicked.
    pub(super) fn doubts(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|Entry { check, panic, .. }| {
            Some(format!(
                "the check {check} broke down, which is a fault of queueproof's: {}",
                panic.as_ref()?
            ))
        })
    }
}

#[test]
fn a_check_that_panics_is_named_and_the_others_go_on() {
    struct Counting(Check);

    impl Checker for Counting {
        fn on(&mut self, _: Context, _: Change, out: &mut Findings) {
            out.exercise(self.0);
            assert!(self.0 != Check::HeldBack, "out of range");
        }
    }

    let mut checks = Checks::all();
    checks.0.retain(|it| [Check::HeldBack, Check::RightQueue].contains(&it.check));
    for entry in &mut checks.0 {
        (entry.checker, entry.topics) = (Box::new(Counting(entry.check)), bit(Topic::End));
    }
    let (state, mut out) = (crate::state::context::State::default(), Findings::default());
    (0..2).for_each(|_| checks.tell(state.now(), &[Change::NewLeader, Change::End], &mut out));
    assert_eq!(out.exercised, [(Check::HeldBack, 1), (Check::RightQueue, 2)].into());
    let doubt = "the check held-back broke down, which is a fault of queueproof's: out of range";
    assert_eq!(Vec::from_iter(checks.doubts()), [doubt]);
}
