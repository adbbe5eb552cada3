//! Does each queue admit what it did, and does each of the user's jobs still start?

use queueproof_model::{
    cause::Cause,
    check::Check,
    history::Event,
    quantity::Quantity,
    trial::{Fate, ProbeResult, Trial},
};
use serde_json::json;

use crate::{
    checker::{About, Bound, Checker},
    findings::{Findings, note_if},
    moment::Moment,
};

pub(super) struct BehaviourKept;

impl Checker for BehaviourKept {
    fn about(&self) -> About {
        About {
            check: Check::BehaviourKept,
            holds_when: "In a rehearsal, each queue admits as much as it did in each flavor, after the same \
                admission checks, and preempts as it did. New jobs rank in the same order, and each of your jobs that started still starts. One that Kueue queued is still \
                queued, and is charged the same.",
            what_to_do: "The finding gives both results, and Kueue's reason. Look first for a changed \
                field of the queue or its Cohorts. Declare a change that you mean with \
                `--expect`.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_event(&mut self, _: Moment, event: &Event, out: &mut Findings) {
        let Event::Trial(trial) = event else { return };
        let (object, [was, is]) = (trial.object(), trial.sides());
        match trial {
            Trial::Queue { resource, before, after, .. } => {
                let amount =
                    |it: &ProbeResult| it.amount.as_ref().and_then(|it| Quantity::of(&json!(it)));
                if before.amount.is_some() {
                    out.exercise(Check::BehaviourKept);
                }
                if amount(before) != amount(after)
                    || before.checks != after.checks
                    || before.flavors != after.flavors
                {
                    let because = Some(after.because.clone()).filter(|it| !it.is_empty());
                    let after = if after.amount.is_some() { is } else { "nothing".into() };
                    out.violation(
                        object,
                        Cause::QueueAdmitsOtherwise { before: was, after, because },
                    );
                } else if before.amount.is_none() {
                    let (resource, because) = (resource.clone(), before.because.clone());
                    out.note(object, Cause::QueueAdmittedNothing { resource, because });
                }
            }
            Trial::Contest { what, .. } => {
                out.exercise(Check::BehaviourKept);
                if was != is {
                    out.violation(
                        object,
                        Cause::RankedOtherwise { what: what.clone(), before: was, after: is },
                    );
                }
            }
            Trial::Spark { before, after, may_be_running, .. } => {
                out.exercise(Check::BehaviourKept);
                if before.has_started() && !after.has_started() {
                    out.violation(object, Cause::ApplicationBroken { before: was, after: is });
                } else if !after.has_started() {
                    out.note(object, Cause::ApplicationNeverStarted { after: is });
                }
                if trial.restarts() && *may_be_running {
                    out.spark_restart(object, Cause::ApplicationWillRestart);
                } else if trial.restarts() {
                    out.note(object, Cause::ApplicationRecharged);
                }
            }
            Trial::Job { before, after, may_be_running, .. } => {
                if before.has_started() {
                    out.exercise(Check::BehaviourKept);
                }
                if before.has_started() && !after.has_started() {
                    out.violation(object, Cause::JobBroken { before: was, after: is });
                } else if !after.has_started() {
                    out.note(object, Cause::JobNeverStarted { after: is });
                } else if before.charge.is_some()
                    && (after.fate, &after.charge) == (Fate::Starts, &None)
                {
                    out.violation(object, Cause::JobLeavesQuota { before: was });
                } else if trial.restarts() {
                    let cause = Cause::JobRecharged { before: was, after: is };
                    out.say(note_if(!may_be_running), object, cause);
                }
            }
        }
    }
}
