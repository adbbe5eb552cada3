//! What has happened to the Spark applications between two dumps.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{lost, surroundings::settings};
use crate::{
    Check,
    checks::Tally,
    dump::{Packed, of_kind},
    jobs::{self, Framework, SPARK_FRAMEWORK},
    object::{Object, QUEUE_LABEL},
};

pub(super) fn compare(before: &[Packed], after: &[Packed], tally: &mut Tally) {
    for kind in ["ScheduledSparkApplication", "SparkApplication", "SparkCluster"] {
        for gone in lost(before, after, kind) {
            // A run that was live may have ended and been cleared away. A definition does neither.
            let is_run = kind != "ScheduledSparkApplication" && !gone.uid.is_empty();
            match is_run {
                true if jobs::has_ended(&gone.open()) => {
                    tally.note(Check::ObjectsKept, &gone.id, "is gone, and had ended".into())
                }
                true => {
                    tally.note(Check::ObjectsKept, &gone.id, "is gone, and had not ended".into())
                }
                false => tally.violation(Check::ObjectsKept, &gone.id, "is gone".into()),
            }
        }
    }
    restarts(before, after, tally);
}

/// Kueue stops a running application for which it finds no Workload.
fn restarts(before: &[Packed], after: &[Packed], tally: &mut Tally) {
    let is_running = |it: &Value| {
        Framework::of(it) == Some(Framework::Kubeflow)
            && matches!(jobs::state(it), "SUBMITTED" | "RUNNING")
    };
    let running =
        Vec::from_iter(of_kind(before, "SparkApplication").map(Packed::open).filter(is_running));
    if running.is_empty() {
        return;
    }
    let [was_queued, is_queued] = [before, after].map(|all| {
        let owner = |it: &Packed| Some(it.open().controller()?.text("uid").to_owned());
        BTreeSet::from_iter(of_kind(all, "Workload").filter_map(owner))
    });
    let [queued_spark, queues_spark] = [before, after].map(|all| {
        settings(all)
            .map(|it| it.list("integrations.frameworks").iter().any(|it| it == SPARK_FRAMEWORK))
    });
    let is_turned_on = (queued_spark, queues_spark) == (Some(false), Some(true));
    let later =
        BTreeMap::from_iter(of_kind(after, "SparkApplication").map(|it| (it.uid.as_str(), it)));
    for old in running.iter().filter(|it| !was_queued.contains(it.uid())) {
        let goes_on = later.get(old.uid()).is_some_and(|it| !jobs::has_ended(&it.open()));
        let is_next = is_turned_on && goes_on && old.label(QUEUE_LABEL).is_some();
        if is_next || queued_spark != Some(true) && is_queued.contains(old.uid()) {
            let message = "ran when Kueue began to queue its kind, which starts it over";
            tally.spark_restart(old.id(), message.into());
        }
    }
}
