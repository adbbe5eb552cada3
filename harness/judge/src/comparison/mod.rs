//! Preservation between two dumps, with no history.

mod order;
mod spark;
mod surroundings;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

pub use order::wrong_order;
use serde_json::Value;

use crate::{
    Policy, Report,
    checks::{Intents, Tally, preservation},
    convert::Meaning,
    defaults,
    diff::differences,
    dump::{Packed, of_kind},
    folder::Manifest,
    health::SNAPSHOT_GROUP,
    intended::Intended,
    jobs::APACHE_GROUP,
    object::{GROUP, Object},
    verdict,
};

/// Whether two forms of one object mean the same.
pub(crate) fn is_same(left: &Value, right: &Value) -> bool {
    let are_live = !left.uid().is_empty() && !right.uid().is_empty();
    let state = |it: &Value| {
        (it.is_terminating(), are_live.then(|| (it.uid().to_owned(), it.is("Active"))))
    };
    if state(left) != state(right) {
        return false;
    }
    let [left, right] = [left, right].map(|object| {
        let mut fields = Meaning::of(object).fields;
        defaults::fill_in(object.kind(), &mut fields);
        fields
    });
    differences(&left, &right).is_empty()
}

/// What a snapshot says of itself and of the manager.
fn snapshot_status(all: &[Packed]) -> Option<Value> {
    let snapshot = of_kind(all, "Snapshot").find(|it| it.group == SNAPSHOT_GROUP)?;
    Some(snapshot.open()["status"].take())
}

/// A snapshot holds every object of the kinds that it holds. One of format 1 does not say what it
/// is, but is alone in having live objects beside namespaces with no UID.
fn is_snapshot(all: &[Packed]) -> bool {
    let mut namespaces = of_kind(all, "Namespace");
    snapshot_status(all).is_some()
        || namespaces.any(|it| it.id.name == "kube-system" && it.uid.is_empty()) && is_live(all)
}

fn is_live(all: &[Packed]) -> bool {
    all.iter().any(|it| !it.uid.is_empty())
}

/// The objects of a kind that `after` would show if they were still there, and does not.
fn lost<'a>(before: &'a [Packed], after: &[Packed], kind: &str) -> Vec<&'a Packed> {
    let kept = BTreeSet::from_iter(of_kind(after, kind).map(|it| (&it.id, &it.group)));
    let is_shown = |old: &Packed| {
        // A snapshot holds no job of the Apache operator's.
        is_snapshot(after) && old.group != APACHE_GROUP
            || kept.iter().any(|it| *it.1 == old.group)
            || !is_live(before) && !is_live(after)
    };
    let mut shown = BTreeMap::new();
    let is_lost = |old: &&Packed| {
        !kept.contains(&(&old.id, &old.group))
            && *shown.entry(old.group.clone()).or_insert_with(|| is_shown(old))
    };
    of_kind(before, kind).filter(is_lost).collect()
}

/// Both sides are as [`crate::dump::load_packed`] returns them.
pub fn compare(
    before: &[Packed],
    after: &[Packed],
    intended: Vec<Intended>,
    policy: &Policy,
) -> Report {
    let mut intents = Intents { are_unscripted: true, are_dumps: true, ..Intents::default() };
    let mut tally = Tally::new(true);
    workloads::follow(before, after, &mut intents, &mut tally);
    surroundings::compare(before, after, &mut tally);
    spark::compare(before, after, &mut tally);
    let remarks = Vec::from_iter(surroundings::manager(before, after, &mut tally));
    let [before, after] = [before, after]
        .map(|all| all.iter().filter(|it| it.group == GROUP).map(|it| (it.id.clone(), it)));
    let changes = preservation::compare_opened(before, after, Packed::open, &intents, &mut tally);
    tally.conversions = changes.conversions;
    verdict::weigh(
        tally,
        Manifest { scenario: "diff".into(), intended, remarks, ..Manifest::default() },
        policy,
    )
}
