//! Does each queue admit what it did, and does each of the user's jobs still start?

use queueproof_model::{
    history::Event,
    quantity::Quantity,
    trial::{Effect, JobOutcome, ProbeResult, Trial},
};
use serde_json::json;

use super::checker::*;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event, Topic::End],
    holds_when: "In a rehearsal, each queue admits as much as it did in each flavor, after the \
        same admission checks, and preempts as it did. New jobs rank in the same order, and each \
        of your jobs that started still starts. One that Kueue queued is still queued, and is \
        charged the same. No Workload of your backlog is evicted, or ceases to fit. No generated \
        history shows the new release stopping work that goes on under the old one. After an edit \
        of the queues, a queue may admit more than it did.",
    what_to_do: "Look for a changed field of the queue or its Cohorts, or a changed setting of the \
        manager, and keep it as it was. Declare a change that you mean with `--expect`.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct BehaviourKept {
    /// Whether any queue took a probe, once one has been tried.
    has_probed: Option<bool>,
}

impl Checker for BehaviourKept {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Event(Event::Trial(trial)) => self.judge(now, trial, out),
            Change::End if self.has_probed == Some(false) => {
                out.doubt("none of your queues took a probe, so nothing shows that they admit what they did".into());
            }
            _ => {}
        }
    }
}

impl BehaviourKept {
    fn judge(&mut self, now: Context, trial: &Trial, out: &mut Findings) {
        let (object, [was, is]) = (trial.object(), trial.sides());
        let is_edit = now.intents.edits_queues;
        match trial {
            Trial::Queue { resource, before, after, .. } => {
                *self.has_probed.get_or_insert_default() |= before.amount.is_some();
                if before.amount.is_some() {
                    out.exercise(Check::BehaviourKept);
                }
                let [old, new] = [before, after].map(|it| quantity(&it.nominal));
                if is_edit && new < old && !admits_less(before, after) {
                    let (resource, [before, after]) =
                        (resource.clone(), [old, new].map(|it| it.to_string()));
                    out.violation(object, Cause::QueueLosesOwnQuota { resource, before, after });
                } else if quantity(&before.amount) != quantity(&after.amount)
                    || before.checks != after.checks
                    || before.flavors != after.flavors
                {
                    let severity = note_if(is_edit && !admits_less(before, after));
                    let because = Some(after.because.clone()).filter(|it| !it.is_empty());
                    let after = if after.amount.is_some() { is } else { "nothing".into() };
                    out.say(
                        severity,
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
                    out.say(
                        note_if(is_edit),
                        object,
                        Cause::RankedOtherwise { what: what.clone(), before: was, after: is },
                    );
                }
            }
            Trial::History { steps, stops_work, .. } => {
                out.exercise(Check::BehaviourKept);
                let cause =
                    Cause::BehavesOtherwise { steps: steps.join("; "), before: was, after: is };
                out.say(note_if(!stops_work), object, cause);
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
                    && (after.fate, &after.charge) == (JobOutcome::Starts, &None)
                {
                    out.violation(object, Cause::JobLeavesQuota { before: was });
                } else if trial.restarts() {
                    let cause = Cause::JobRecharged { before: was, after: is };
                    out.say(note_if(!may_be_running), object, cause);
                }
            }
            Trial::Backlog { before, after, .. } => {
                out.exercise(Check::BehaviourKept);
                let [old, new] =
                    [before, after].map(|it| it.alone.charge.clone().unwrap_or_default());
                for effect in trial.effects() {
                    let (is_harmless, cause) = match effect {
                        Effect::Evicted => {
                            (false, Cause::BacklogEvicted { because: after.because.clone() })
                        }
                        Effect::NoLongerFits => (
                            false,
                            Cause::BacklogNoLongerFits { because: after.alone.because.clone() },
                        ),
                        Effect::Recharged => (
                            is_edit,
                            Cause::BacklogRecharged { before: old.clone(), after: new.clone() },
                        ),
                        Effect::Reordered => {
                            let [before, after] = [before, after].map(|it| it.place.unwrap_or(0));
                            (true, Cause::BacklogReordered { before, after })
                        }
                        Effect::Admitted => continue,
                    };
                    out.say(note_if(is_harmless), object, cause);
                }
            }
        }
    }
}

fn quantity(amount: &Option<String>) -> Quantity {
    Quantity::of(&json!(amount)).unwrap_or_default()
}

/// In one job, in all flavors together, or in one flavor.
fn admits_less(before: &ProbeResult, after: &ProbeResult) -> bool {
    // The names of its admission checks follow a flavor's amount.
    let of_flavor = |words: &String| quantity(&words.split(' ').next().map(String::from));
    let total = |it: &ProbeResult| {
        it.flavors
            .values()
            .map(of_flavor)
            .reduce(|sum, it| sum + it)
            .unwrap_or(quantity(&it.amount))
    };
    let has_shrunk =
        |(name, old)| after.flavors.get(name).is_some_and(|it| of_flavor(it) < of_flavor(old));
    quantity(&after.amount) < quantity(&before.amount)
        || total(after) < total(before)
        || before.flavors.iter().any(has_shrunk)
}
