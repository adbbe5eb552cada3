//! Preservation between two dumps, with no history.

mod surroundings;
mod workloads;

use serde_json::Value;

use crate::{
    Policy, Report,
    checks::{Intents, Tally, preservation},
    convert::Meaning,
    defaults,
    diff::differences,
    dump::Packed,
    folder::Manifest,
    intended::Intended,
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

/// Both sides are as [`crate::dump::load_packed`] returns them.
pub fn compare(
    before: &[Packed],
    after: &[Packed],
    intended: Vec<Intended>,
    policy: &Policy,
) -> Report {
    let mut intents = Intents { are_unscripted: true, are_dumps: true, ..Intents::default() };
    let mut tally = Tally::default();
    workloads::follow(before, after, &mut intents, &mut tally);
    surroundings::compare(before, after, &mut tally);
    let [before, after] = [before, after]
        .map(|all| all.iter().filter(|it| it.group == GROUP).map(|it| (it.id.clone(), it)));
    let changes = preservation::compare_opened(before, after, Packed::open, &intents, &mut tally);
    tally.conversions = changes.conversions;
    verdict::weigh(
        tally,
        Manifest { scenario: "diff".into(), intended, ..Manifest::default() },
        policy,
    )
}
