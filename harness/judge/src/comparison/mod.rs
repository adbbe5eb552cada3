//! Preservation between two dumps, with no history.

mod order;
mod spark;
mod surroundings;
mod workloads;

use std::collections::BTreeSet;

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

/// Two dumps that someone made in the same way hold the same kinds.
fn are_alike(before: &[Packed], after: &[Packed]) -> bool {
    !is_snapshot(before) && !is_snapshot(after) && is_live(before) == is_live(after)
}

/// The objects of a kind that `after` lacks: those that it would show if they were still there, and
/// the others.
fn missing<'a>(before: &'a [Packed], after: &[Packed], kind: &str) -> [Vec<&'a Packed>; 2] {
    let kept = BTreeSet::from_iter(of_kind(after, kind).map(|it| (&it.id, &it.group)));
    let groups = BTreeSet::from_iter(kept.iter().map(|it| it.1));
    let (is_whole, are_alike) = (is_snapshot(after), are_alike(before, after));
    // A snapshot holds no job of the Apache operator's.
    let would_show = |old: &&Packed| {
        is_whole && old.group != APACHE_GROUP || are_alike || groups.contains(&old.group)
    };
    let missing = of_kind(before, kind).filter(|old| !kept.contains(&(&old.id, &old.group)));
    <[_; 2]>::from(missing.partition(would_show))
}

fn lost<'a>(before: &'a [Packed], after: &[Packed], kind: &str) -> Vec<&'a Packed> {
    let [lost, _] = missing(before, after, kind);
    lost
}

fn left_out(before: &[Packed], after: &[Packed]) -> impl Iterator<Item = String> {
    let kinds = ["PriorityClass"].into_iter().chain(spark::KINDS);
    kinds.filter(|kind| !missing(before, after, kind)[1].is_empty()).map(|kind| {
        format!("Not judged: whether each {kind} is still there. The later dump holds none.")
    })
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
    let mut remarks = Vec::from_iter(surroundings::manager(before, after, &mut tally));
    remarks.extend(left_out(before, after));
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
