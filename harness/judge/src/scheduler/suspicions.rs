//! Decisions that look wrong, until the scheduler's other writes have had the time to come.
//!
//! The scheduler counts a reservation before it has written it, and its writes land in any order. So
//! a reservation that shows within the stale-view bound may be what explains an earlier decision.

use queueproof_model::{
    cause::Cause,
    object::{Object, ObjectId},
    work,
};

use crate::{
    checker::{Bound, Duty},
    ledger::Ledger,
    moment::{Moment, Write},
};

/// Whether a decision is wrong with this much in use. More use never makes it so.
type IsWrong = Box<dyn Fn(&Ledger) -> bool + Send>;

pub(crate) struct Suspicion {
    pub(crate) cause: Cause,
    ledger: Ledger,
    is_wrong: IsWrong,
    /// The UID of the Workload that was passed over. If it gets quota too, no harm is done.
    passed: Option<String>,
    /// That of the Workload for which the decision was made, whose reservation explains nothing.
    winner: String,
}

impl Suspicion {
    pub(crate) fn if_wrong(
        cause: Cause,
        winner: &str,
        ledger: Ledger,
        is_wrong: impl Fn(&Ledger) -> bool + Send + 'static,
    ) -> Option<Self> {
        is_wrong(&ledger).then(|| Self {
            cause,
            ledger,
            is_wrong: Box::new(is_wrong),
            passed: None,
            winner: winner.into(),
        })
    }

    pub(crate) fn passing(self, uid: &str) -> Self {
        Self { passed: Some(uid.into()), ..self }
    }
}

#[derive(Default)]
pub(crate) struct Suspicions(Vec<(ObjectId, u64, Suspicion)>);

impl Suspicions {
    pub(crate) fn raise(&mut self, now: Moment, object: ObjectId, suspicion: Suspicion) {
        if !self.0.iter().any(|it| it.0 == object && it.2.cause == suspicion.cause) {
            self.0.push((object, now.ms, suspicion));
        }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write) {
        let Some(workload) = write.reserves() else { return };
        self.0.retain_mut(|(_, ms, it)| {
            if !now.is_recent(*ms) || it.winner == workload.uid() {
                return true;
            }
            it.ledger.take(work::cluster_queue(workload), work::charge(workload));
            it.passed.as_deref() != Some(workload.uid()) && (it.is_wrong)(&it.ledger)
        });
    }

    /// Each is a violation once it has stood for the stale-view bound.
    pub(crate) fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        // By then it has been reported, however starved the machine.
        let bounds = now.manifest.bounds;
        self.0.retain(|it| now.ms <= it.1 + 10 * bounds.stale_ms.max(bounds.act_ms));
        duties.extend(self.0.iter().map(|(object, _, it)| Duty {
            bound: Bound::StaleView,
            needs_leader: false,
            ..Duty::new(object.clone(), it.cause.clone())
        }));
    }
}
