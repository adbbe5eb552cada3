//! Does each queue admit what it did, and does each Spark application still start?

use serde_json::json;

use super::Tally;
use crate::{
    Check,
    object::ObjectId,
    quantity::Quantity,
    trial::{Intake, Trial},
};

const CHECK: Check = Check::BehaviourKept;

pub(crate) fn weigh(trial: &Trial, tally: &mut Tally) {
    let (object, [was, is]) = (trial.object(), trial.sides());
    match trial {
        Trial::Queue { before, after, .. } => {
            let amount = |it: &Intake| it.amount.as_ref().and_then(|it| Quantity::of(&json!(it)));
            if before.amount.is_some() {
                tally.exercise(CHECK);
            }
            if amount(before) != amount(after) || before.checks != after.checks {
                let is = if after.amount.is_some() { is } else { "nothing".into() };
                let because = if after.because.is_empty() { "" } else { ", because " };
                let message =
                    format!("admitted {was} before and {is} now{because}{}", after.because);
                tally.violation(CHECK, object, message);
            } else if before.amount.is_none() {
                let message =
                    format!("admitted {was} even before the upgrade, because {}", before.because);
                tally.note(CHECK, object, message);
            }
        }
        Trial::Spark { before, after, may_be_running, .. } => {
            tally.exercise(CHECK);
            if before.is_well() && !after.is_well() {
                tally.violation(
                    CHECK,
                    object,
                    format!("before the upgrade it {was}, and now it {is}"),
                );
            } else if !after.is_well() {
                tally.note(
                    CHECK,
                    object,
                    format!("did not start before the upgrade either, and now it {is}"),
                );
            }
            if trial.restarts() {
                let message = "WILL RESTART from its beginning if it runs during the upgrade, as its charge changes";
                match may_be_running {
                    true => tally.spark_restart(object, format!("{message}. Let it end first")),
                    false => tally.note(CHECK, object, message.into()),
                }
            }
        }
    }
}

pub(crate) fn new_job(object: &ObjectId, failure: Option<&str>, tally: &mut Tally) {
    tally.exercise(Check::NewJobRuns);
    if let Some(failure) = failure {
        tally.violation(
            Check::NewJobRuns,
            object,
            format!("is a new job in a queue of its own, and {failure}"),
        );
    }
}
