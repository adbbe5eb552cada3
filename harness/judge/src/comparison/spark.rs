//! What has happened to the Spark applications between two dumps.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{is_live, lost, surroundings::settings};
use crate::{
    Check,
    checks::Tally,
    dump::{Packed, of_kind},
    jobs::{self, Framework, SPARK_FRAMEWORK},
    object::{Object, QUEUE_LABEL},
};

pub(super) const KINDS: [&str; 3] =
    ["ScheduledSparkApplication", "SparkApplication", "SparkCluster"];

pub(super) fn compare(before: &[Packed], after: &[Packed], tally: &mut Tally) {
    for kind in KINDS {
        for gone in lost(before, after, kind) {
            match excuse_for_going(&gone.open(), is_live(after)) {
                Some(why) => tally.note(Check::ObjectsKept, &gone.id, format!("is gone, {why}")),
                None => tally.violation(Check::ObjectsKept, &gone.id, "is gone".into()),
            }
        }
    }
    restarts(before, after, tally);
}

/// A single run may be cleared away once it has ended. A schedule never is.
fn excuse_for_going(job: &Value, from_a_cluster: bool) -> Option<&'static str> {
    let is_cleared_away = job.has("spec.timeToLiveSeconds") || job.controller().is_some();
    if !from_a_cluster || job.kind() == "ScheduledSparkApplication" {
        None
    } else if jobs::has_ended(job) {
        Some("and had ended")
    } else if is_cleared_away {
        Some("as it would be once it had ended")
    } else {
        (job.uid().is_empty() && job.has("metadata.generateName"))
            .then_some("or runs under a generated name")
    }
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
