//! What has happened to the Workloads between two dumps.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    Check,
    checks::{Intents, Tally},
    dump::{Packed, of_kind},
    jobs::{self, Framework},
    object::{GROUP, Object},
    work,
};

/// The reasons with which a Workload finishes because its job has.
const ENDINGS: [&str; 4] = ["Succeeded", "Failed", "JobFinished", "WorkloadSliceReplaced"];

/// A Workload may go, or lose its quota, only if the dumps themselves show why.
pub(super) fn follow(
    before: &[Packed],
    after: &[Packed],
    intents: &mut Intents,
    tally: &mut Tally,
) {
    let by_uid = |all| {
        BTreeMap::from_iter(
            <[Packed]>::iter(all).filter(|it| !it.uid.is_empty()).map(|it| (it.uid.as_str(), it)),
        )
    };
    let (earlier, later) = (by_uid(before), by_uid(after));
    // A dump without jobs does not show that one has gone.
    let mut others = after.iter().filter(|it| it.group != GROUP).map(Packed::open);
    let shows_jobs = others.any(|it| Framework::of(&it).is_some() || it.kind() == "Namespace");
    let later = |uid: &str| later.get(uid).map(|it| it.open());
    for old in of_kind(before, "Workload") {
        let old = &old.open();
        let owner = old.controller().map_or("", |it| it.text("uid"));
        let job_is_over = match later(owner) {
            Some(job) => jobs::has_ended(&job) || job.is_terminating(),
            None => shows_jobs && earlier.contains_key(owner),
        };
        let is_preempted = |new: &Value| {
            let last = new.condition("Evicted").filter(|it| Some(*it) != old.condition("Evicted"));
            last.is_some_and(|it| {
                it.text("reason") == "Preempted" || it.text("message").contains("Preempted")
            })
        };
        let why = match later(old.uid()).as_ref().filter(|it| !it.is_terminating()) {
            None if old.is("Finished") || job_is_over => "has gone with its job",
            Some(new) if work::holds_quota(old) && is_preempted(new) => "has been preempted",
            Some(new) if !job_is_over => {
                tally.exercise(Check::WorkUndisturbed);
                disturbance(old, new)
                    .into_iter()
                    .for_each(|it| tally.violation(Check::WorkUndisturbed, old.id(), it));
                continue;
            }
            _ => continue,
        };
        if !old.uid().is_empty() {
            intents.stopped.insert(old.id());
            tally.note(Check::ObjectsKept, old.id(), why.into());
        }
    }
}

/// What only the conditions show, while the admission is still there.
fn disturbance(old: &Value, new: &Value) -> Option<String> {
    let became = |name| new.condition(name).filter(|_| new.is(name) && !old.is(name));
    let why = |it: &Value| format!("{}, {}", it.text("reason"), it.text("message"));
    if let Some(end) = became("Finished") {
        let is_early = !ENDINGS.contains(&end.text("reason"));
        return is_early.then(|| format!("was finished before its work had ended: {}", why(end)));
    }
    if !work::holds_quota(old) || !new.has("status.admission") {
        return None;
    }
    let is_pending = |passed: &&Value| {
        let mut states = new.list("status.admissionChecks").iter();
        passed["state"] == "Ready"
            && !states.any(|it| it["name"] == passed["name"] && it["state"] != "Pending")
    };
    match (became("Evicted"), old.list("status.admissionChecks").iter().find(is_pending)) {
        (Some(eviction), _) => Some(format!("was evicted: {}", why(eviction))),
        (_, Some(check)) => {
            Some(format!("had passed admission check {}, and has to again", check.text("name")))
        }
        _ => (old.is("Admitted") && !new.is("Admitted")).then(|| "is no longer admitted".into()),
    }
}
