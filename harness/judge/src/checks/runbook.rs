//! Did each step of the runbook complete, and was what must be refused refused cleanly?

use wildmatch::WildMatch;

use super::{Tally, Write};
use crate::{
    Check,
    history::{Event, Intent},
    object::Object,
    root_cause::Failure,
};

pub(crate) struct Runbook {
    bound_ms: u64,
    /// For how long the machine has stalled in this step.
    stalled_ms: u64,
    /// What has changed in the attempt that is under way.
    attempt: Option<Vec<String>>,
}

fn step(tally: &Tally) -> String {
    format!("Step/{}", tally.step)
}

impl Runbook {
    pub(crate) fn new(bound_ms: u64) -> Self {
        Self { bound_ms, stalled_ms: 0, attempt: None }
    }

    pub(crate) fn on_event(&mut self, event: &Event, tally: &mut Tally) {
        match event {
            Event::Step(_) => self.stalled_ms = 0,
            Event::Stall(for_ms) => self.stalled_ms = self.stalled_ms.saturating_add(*for_ms),
            Event::Setback { error, .. } if self.stalled_ms > self.bound_ms / 4 => {
                tally
                    .doubts
                    .push(format!("{} failed while the machine stalled: {error}", step(tally)));
            }
            Event::Setback { object, error } => {
                tally.exercise(Check::RunbookCompletes);
                let object = object.as_ref().map_or_else(|| step(tally), ToString::to_string);
                tally.violation(
                    Check::RunbookCompletes,
                    object,
                    format!("the runbook failed: {error}"),
                );
                let summary = format!("The upgrade did not come to its end: {error}");
                tally.root_cause(Failure::Step, summary, "");
            }
            Event::Touch(key) => self.attempt.iter_mut().for_each(|it| it.push(key.clone())),
            Event::Intent(Intent::Attempts) if self.attempt.is_none() => {
                self.attempt = Some(Vec::new())
            }
            Event::Intent(Intent::Attempted { refusal, wanted }) if self.attempt.is_some() => {
                self.judge_attempt(refusal.as_deref(), wanted, tally);
            }
            Event::Intent(Intent::Attempts | Intent::Attempted { .. }) => {
                tally
                    .doubts
                    .push("the history has an attempt with no beginning, or inside another".into());
            }
            Event::End if self.attempt.is_some() && tally.doubts.is_empty() => {
                tally.doubts.push("the history ends in the middle of an attempt".into());
            }
            _ => {}
        }
    }

    /// The one part of any status that a runbook writes.
    pub(crate) fn on_write(&mut self, write: Write) {
        let [old, new] =
            [write.old, write.new].map(|it| it.map(|it| it.at("status.storedVersions")));
        if write.id.kind == "CustomResourceDefinition" && old != new {
            self.attempt
                .iter_mut()
                .for_each(|it| it.push(format!("the stored versions of {}", write.id.name)));
        }
    }

    fn judge_attempt(&mut self, refusal: Option<&str>, wanted: &str, tally: &mut Tally) {
        let (check, mut changed) = (Check::RefusalsHold, self.attempt.take().unwrap_or_default());
        changed.dedup();
        tally.exercise(check);
        let problem = match (refusal, &changed[..]) {
            (None, _) => format!("must be refused with {wanted:?}, and went through"),
            (Some(said), _) if !WildMatch::new(wanted).matches(said) => {
                format!("must be refused with {wanted:?}, and was refused with: {said}")
            }
            (Some(said), []) => {
                return tally.note(
                    check,
                    step(tally),
                    format!("changed nothing, and said: {said}"),
                );
            }
            (Some(_), [first, ..]) => {
                format!("was refused only after {} changes, the first to {first}", changed.len())
            }
        };
        tally.violation(check, step(tally), problem);
    }
}
