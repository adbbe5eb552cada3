//! `diff`: the checks on two dumps, with no history.

use itertools::Itertools;
use queueproof_model::{
    cause::{Cause, some_of},
    intended::Intended,
    manifest::{Manifest, Policy},
    object::{GROUP, Object, take},
    packed::Packed,
};
use rayon::prelude::*;
use serde_json::Value;

use super::{dispatch::Checks, verdict};
use crate::{
    report::{Report, findings::Findings},
    state::{
        change::Change,
        context::{Mode, State},
        dump_pair::{DumpPair, Outcome, snapshot_status},
    },
    view::undecodable,
};

/// So many objects are compared at a time on one core.
const PART: usize = 1000;

/// Drops the bulky fields of an object that no check of two dumps reads.
pub fn trim(object: &mut Value) {
    take(object, "metadata.managedFields");
    if object.group() != GROUP || object.kind() == "Workload" {
        return;
    }
    for field in ["creationTimestamp", "finalizers", "generation"] {
        take(&mut object["metadata"], field);
    }
    if matches!(object.kind(), "ClusterQueue" | "LocalQueue")
        && let Some(Value::Object(status)) = object.get_mut("status")
    {
        status.retain(|field, _| field == "conditions");
        let conditions = status.values_mut().filter_map(Value::as_array_mut).flatten();
        for condition in conditions.filter_map(Value::as_object_mut) {
            condition.retain(|field, _| matches!(field.as_str(), "type" | "status" | "message"));
        }
    }
}

/// It panics unless the objects of each side are in the order of their ids.
pub fn compare(
    before: &[Packed],
    after: &[Packed],
    intended: Vec<Intended>,
    policy: &Policy,
) -> Report {
    assert!([before, after].iter().all(|side| side.is_sorted_by_key(|it| &it.id)));
    let (dumps, mut checks, mut out) =
        (DumpPair { before, after }, Checks::all(), Findings::new(Mode::Diff));
    let (mut state, mut unexplained) = (State { mode: Mode::Diff, ..State::default() }, Vec::new());
    for (Packed { id, uid, .. }, outcome) in dumps.workloads() {
        match outcome {
            Outcome::GoesOn { old, new, evictions } => {
                checks.tell(state.now(), &[Change::Dumped(&old, &new, &evictions)], &mut out);
                continue;
            }
            Outcome::Undecodable(error) => {
                out.doubt(undecodable(id, &error));
                continue;
            }
            Outcome::GoneUnexplained => unexplained.push(id.to_string()),
            _ if uid.is_empty() => continue,
            Outcome::GoneWithJob => out.note(id, Cause::GoneWithJob),
            Outcome::Preempted => out.note(id, Cause::Preempted),
        }
        state.intents.stopped.insert(id.clone());
    }
    if !unexplained.is_empty() {
        out.doubt(format!(
            "the dumps do not show whether a Workload was lost or went with its job: {}",
            some_of(&unexplained)
        ));
    }
    checks.tell(state.now(), &[Change::Dumps(&dumps)], &mut out);
    out.doubts.extend(checks.doubts());
    let pairs = pair_up_in_order(before, after);
    let compare_some = |pairs: &[[Option<&Packed>; 2]]| {
        let (mut checks, mut out) = (Checks::all(), Findings::new(Mode::Diff));
        for opened in pairs.iter().map(|pair| pair.map(|it| it.map(Packed::open))) {
            checks.compare(state.now(), opened.each_ref().map(Option::as_ref), &mut out);
        }
        out.doubts.extend(checks.doubts());
        out
    };
    let parts: Vec<_> = pairs.par_chunks(PART).map(compare_some).collect();
    parts.into_iter().for_each(|it| out.take_in(it));
    let manifest = Manifest { scenario: "diff".into(), intended, ..Manifest::default() };
    verdict::conclude(out, manifest, policy)
}

/// Each of Kueue's objects as it is in the two dumps. The new ones come last.
fn pair_up_in_order<'a>(before: &'a [Packed], after: &'a [Packed]) -> Vec<[Option<&'a Packed>; 2]> {
    let [before, after] = [before, after].map(|all| all.iter().filter(|it| it.id.group == GROUP));
    let pairs = before.merge_join_by(after, |old, new| old.id.cmp(&new.id));
    let mut pairs = Vec::from_iter(pairs.map(|it| it.left_and_right().into()));
    pairs.sort_by_key(|[old, _]: &[Option<_>; 2]| old.is_none());
    pairs
}

/// Says why `before` must be the later of the two, if the dumps show that it is.
/// The wrong way round, every loss would look like a gain.
pub fn wrong_order(before: &[Packed], after: &[Packed]) -> Option<String> {
    let taken = |all| snapshot_status(all)?.text("takenAt").parse::<jiff::Timestamp>().ok();
    if let Some((first, second)) = taken(before).zip(taken(after)) {
        return (first > second)
            .then(|| format!("the first was taken at {first:.0}, and the second at {second:.0}"));
    }
    let mut gone_back = None;
    let pairs = before.iter().merge_join_by(after, |old, new| old.id.cmp(&new.id));
    let is_same = |(old, new): &(&Packed, &Packed)| old.uid == new.uid && !old.uid.is_empty();
    for (old, new) in pairs.filter_map(|it| it.both()).filter(is_same) {
        match old.revision.zip(new.revision) {
            Some((first, second)) if first < second => return None,
            Some((first, second)) if first > second => gone_back = Some((new, first, second)),
            _ => {}
        }
    }
    gone_back.map(|(object, first, second)| {
        format!(
            "{} has resourceVersion {first} in the first, and {second} in the second",
            object.id
        )
    })
}
