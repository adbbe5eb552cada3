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
        let new = later(old.uid()).filter(|it| !it.is_terminating());
        let evictions = new.as_ref().map(|new| evictions(old, new)).unwrap_or_default();
        let is_preempted = !evictions.is_empty() && evictions.iter().all(|it| it == "Preempted");
        let why = match &new {
            None if old.is("Finished") || job_is_over => "has gone with its job",
            Some(_) if is_preempted => "has been preempted",
            // A job may have ended since it was made to start over.
            Some(new) if !job_is_over || !evictions.is_empty() => {
                tally.exercise(Check::WorkUndisturbed);
                let restart = || {
                    (!evictions.is_empty())
                        .then(|| format!("was evicted between the dumps: {}", evictions.join(", ")))
                };
                if let Some(problem) = disturbance(old, new).or_else(restart) {
                    tally.violation(Check::WorkUndisturbed, old.id(), problem);
                }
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

/// The reasons for which a Workload has been evicted since the first dump, even if it is admitted
/// again. Not every release keeps them all, so each trace is tried in turn.
fn evictions(old: &Value, new: &Value) -> Vec<String> {
    let [earlier, later] = [old, new].map(|it| it.list("status.schedulingStats.evictions"));
    let counted = later.iter().filter(|it| !earlier.contains(it));
    let mut counted = Vec::from_iter(counted.map(|it| it.text("reason").to_owned()));
    if !work::holds_quota(old) {
        // A check may send one back before it has ever run.
        counted.retain(|it| it != "AdmissionCheck");
        return counted;
    }
    let since = |workload: &Value, name| {
        let condition = workload.condition(name).filter(|_| workload.is(name));
        condition.map(|it| it.text("lastTransitionTime").to_owned())
    };
    let is_renewed =
        |name| since(old, name).zip(since(new, name)).is_some_and(|(old, new)| old != new);
    let state = |it: &Value| {
        it.condition("Evicted")
            .map(|it| ["status", "lastTransitionTime"].map(|field| it[field].clone()))
    };
    let reason = match new
        .condition("Evicted")
        .filter(|_| state(old) != state(new) && !old.is("Evicted"))
    {
        _ if !counted.is_empty() => return counted,
        Some(last) if last["status"] == "True" => last.text("reason"),
        Some(last) if last.text("message").contains("Preempted") => "Preempted",
        Some(_) => "it has been admitted again",
        None if !old.is("Evicted") && (is_renewed("QuotaReserved") || is_renewed("Admitted")) => {
            "it has been admitted again"
        }
        None => return Vec::new(),
    };
    vec![reason.into()]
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
