//! Preservation between two dumps, with no history.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::{
    Check, Policy, Report,
    checks::{Intents, Tally, preservation},
    convert::Meaning,
    defaults,
    diff::differences,
    folder::Manifest,
    intended::Intended,
    jobs::{self, Framework},
    object::{GROUP, Object},
    verdict, work,
};

/// Whether two forms of one object mean the same.
pub(crate) fn is_same(left: &Value, right: &Value) -> bool {
    let [left, right] = [left, right].map(|object| {
        let mut fields = Meaning::of(object).fields;
        defaults::fill_in(object.kind(), &mut fields);
        fields
    });
    differences(&left, &right).is_empty()
}

/// Both sides are as [`crate::dump::load`] returns them.
pub fn compare(
    before: Vec<Value>,
    after: Vec<Value>,
    intended: Vec<Intended>,
    policy: &Policy,
) -> Report {
    let mut intents = Intents { are_unscripted: true, are_dumps: true, ..Intents::default() };
    let mut tally = Tally::default();
    allow_for_work(&before, &after, &mut intents, &mut tally);
    let [before, after] = [before, after]
        .map(|all| Vec::from_iter(all.into_iter().filter(|it| it.group() == GROUP).map(Arc::new)));
    tally.conversions = preservation::compare(&before, &after, &intents, &mut tally).conversions;
    verdict::weigh(
        tally,
        Manifest { scenario: "diff".into(), intended, ..Manifest::default() },
        policy,
    )
}

/// A Workload may go, or lose its quota, only if the dumps themselves show why.
fn allow_for_work(before: &[Value], after: &[Value], intents: &mut Intents, tally: &mut Tally) {
    let by_uid = |all| {
        BTreeMap::from_iter(
            <[Value]>::iter(all).filter(|it| !it.uid().is_empty()).map(|it| (it.uid(), it)),
        )
    };
    let (earlier, later) = (by_uid(before), by_uid(after));
    // A dump without jobs does not show that one has gone.
    let has_jobs = |all: &[Value]| {
        all.iter().any(|it| Framework::of(it).is_some() || it.kind() == "Namespace")
    };
    let shows_jobs = has_jobs(after);
    for old in before.iter().filter(|it| it.kind() == "Workload") {
        let owner = old.controller().map_or("", |it| it.text("uid"));
        let job_is_over = match later.get(owner) {
            Some(job) => jobs::has_ended(job) || job.is_terminating(),
            None => shows_jobs && earlier.contains_key(owner),
        };
        let is_preempted = |new: &Value| {
            let last = new.condition("Evicted").filter(|it| Some(*it) != old.condition("Evicted"));
            last.is_some_and(|it| {
                it.text("reason") == "Preempted" || it.text("message").contains("Preempted")
            })
        };
        let why = match later.get(old.uid()) {
            None if old.is("Finished") || job_is_over => "has gone with its job",
            Some(new) if work::holds_quota(old) && is_preempted(new) => "has been preempted",
            _ => continue,
        };
        if !old.uid().is_empty() {
            intents.stopped.insert(old.id());
            tally.note(Check::ObjectsKept, old.id(), why.into());
        }
    }
}
