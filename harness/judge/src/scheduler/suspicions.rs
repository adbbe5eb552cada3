//! Decisions that look wrong, until the scheduler's other writes have had the time to come.
//!
//! The scheduler counts a reservation before it has written it, and its writes land in any order. So
//! a reservation that shows within the stale-view bound may be what explains an earlier decision.

use queueproof_model::cause::Cause;

use crate::{
    state::{
        change::Change,
        context::Context,
        duty::{Bound, Duty},
        quota::Ledger,
    },
    view::{Id, Name, Workload},
};

/// Whether a decision is wrong with this much in use. More use never makes it so.
type IsWrong = Box<dyn Fn(&Ledger) -> bool + Send>;

/// Whether it explains a decision that this Workload has got quota too.
type Explains = Box<dyn Fn(&Workload) -> bool + Send>;

pub(crate) struct Suspicion {
    pub(crate) cause: Cause,
    ledger: Ledger,
    is_wrong: IsWrong,
    explains: Explains,
    /// The UID of the Workload for which the decision was made, whose reservation explains nothing.
    winner: Name,
}

impl Suspicion {
    pub(crate) fn if_wrong(
        cause: Cause,
        winner: &Workload,
        ledger: Ledger,
        is_wrong: impl Fn(&Ledger) -> bool + Send + 'static,
    ) -> Option<Self> {
        is_wrong(&ledger).then(|| Self {
            cause,
            ledger,
            is_wrong: Box::new(is_wrong),
            explains: Box::new(|_| false),
            winner: winner.uid.clone(),
        })
    }

    /// No harm is done if the Workload that was passed over gets quota too.
    pub(crate) fn passing(self, passed: &Workload) -> Self {
        let uid = passed.uid.clone();
        self.unless(move |it| it.uid == uid)
    }

    pub(crate) fn unless(self, explains: impl Fn(&Workload) -> bool + Send + 'static) -> Self {
        Self { explains: Box::new(explains), ..self }
    }
}

struct Raised {
    object: Id,
    ms: u64,
    suspicion: Suspicion,
}

#[derive(Default)]
pub(crate) struct Suspicions(Vec<Raised>);

impl Suspicions {
    pub(crate) fn raise(&mut self, now: Context, object: &Id, suspicion: Suspicion) {
        if !self.0.iter().any(|it| it.object == *object && it.suspicion.cause == suspicion.cause) {
            self.0.push(Raised { object: object.clone(), ms: now.ms, suspicion });
        }
    }

    /// Drops the suspicions that a new reservation explains.
    pub(crate) fn follow(&mut self, now: Context, change: Change) {
        let Change::Reserved(workload, _) = change else { return };
        // By then a suspicion has been reported, however starved the machine.
        let bounds = now.manifest.bounds;
        self.0.retain(|it| now.ms <= it.ms + 10 * bounds.stale_ms.max(bounds.act_ms));
        self.0.retain_mut(|Raised { ms, suspicion: it, .. }| {
            if !now.is_recent(*ms) || it.winner == workload.uid {
                return true;
            }
            it.ledger.take(workload.cluster_queue(), workload.charge());
            !(it.explains)(workload) && (it.is_wrong)(&it.ledger)
        });
    }

    /// Each is a violation once it has stood for the stale-view bound.
    pub(crate) fn duties(&self) -> Vec<Duty> {
        let duty = |it: &Raised| Duty::of_anyone(&it.object, it.suspicion.cause.clone());
        self.0.iter().map(|it| Duty { bound: Bound::StaleView, ..duty(it) }).collect()
    }
}
