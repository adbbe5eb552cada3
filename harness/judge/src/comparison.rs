//! `diff`: the checks on two dumps, with no history.

use std::{collections::BTreeMap, panic, thread};

use queueproof_model::{
    cause::{Cause, some_of},
    intended::Intended,
    manifest::{Manifest, Policy},
    object::{GROUP, Object},
};

use crate::{
    checks,
    dump::Packed,
    dump_pair::{DumpPair, Outcome, snapshot_status},
    findings::Findings,
    intents::Intents,
    report::Report,
    verdict,
};

const PARTS: usize = 8;
const LEAST_IN_A_PART: usize = 500;

/// Both sides are as [`crate::dump::load_packed`] returns them.
pub fn compare(
    before: &[Packed],
    after: &[Packed],
    intended: Vec<Intended>,
    policy: &Policy,
) -> Report {
    let (dumps, mut checkers, mut out) =
        (DumpPair { before, after }, checks::all(), Findings::new(true));
    let mut intents = Intents { are_unscripted: true, are_dumps: true, ..Intents::default() };
    let mut unexplained = Vec::new();
    // Opening a Workload is the costly part, so that is done once for all the checks.
    for (old, outcome) in dumps.workloads() {
        let why = match outcome {
            Outcome::GoneWithJob => Cause::GoneWithJob,
            Outcome::GoneUnexplained => {
                intents.stopped.insert(old.id());
                unexplained.push(old.id().to_string());
                continue;
            }
            Outcome::Preempted => Cause::Preempted,
            Outcome::GoesOn { new, evictions } => {
                checkers
                    .iter_mut()
                    .for_each(|it| it.on_dumped_workload(&old, &new, &evictions, &mut out));
                continue;
            }
        };
        if !old.uid().is_empty() {
            intents.stopped.insert(old.id());
            out.note(old.id(), why);
        }
    }
    if !unexplained.is_empty() {
        out.doubt(format!(
            "the dumps do not show whether a Workload was lost or went with its job: {}",
            some_of(&unexplained)
        ));
    }
    checkers.iter_mut().for_each(|it| it.on_dumps(&dumps, &mut out));
    let [before, after] = dumps
        .both(|all| all.iter().filter(|it| it.id.group == GROUP).map(|it| (it.id.clone(), it)));
    let pairs = checks::pair_up(before, after);
    let compare_some = |pairs: &[[Option<&Packed>; 2]]| {
        let (mut checkers, mut out) = (checks::all(), Findings::new(true));
        for opened in pairs.iter().map(|pair| pair.map(|it| it.map(Packed::open))) {
            checks::compare(
                &mut checkers,
                opened.each_ref().map(Option::as_ref),
                &intents,
                &mut out,
            );
        }
        out
    };
    // Objects are in the order of their kinds, which differ in size. So there are more parts than cores.
    thread::scope(|threads| {
        let parts = pairs.chunks(pairs.len().div_ceil(PARTS).max(LEAST_IN_A_PART));
        for part in Vec::from_iter(parts.map(|it| threads.spawn(move || compare_some(it)))) {
            out.take_in(part.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        }
    });
    let manifest = Manifest { scenario: "diff".into(), intended, ..Manifest::default() };
    verdict::conclude(out, manifest, policy)
}

/// Says why `before` must be the later of the two, if the dumps show that it is.
/// The wrong way round, every loss would look like a gain.
pub fn wrong_order(before: &[Packed], after: &[Packed]) -> Option<String> {
    let taken = |all| snapshot_status(all)?.text("takenAt").parse::<jiff::Timestamp>().ok();
    if let Some((first, second)) = taken(before).zip(taken(after)) {
        return (first > second)
            .then(|| format!("the first was taken at {first:.0}, and the second at {second:.0}"));
    }
    let earlier = BTreeMap::from_iter(before.iter().filter_map(|it| Some((&it.uid, it.revision?))));
    let mut gone_back = None;
    for object in after.iter().filter(|it| !it.uid.is_empty()) {
        match earlier.get(&object.uid).zip(object.revision) {
            Some((first, second)) if *first < second => return None,
            Some((first, second)) if *first > second => gone_back = Some((object, *first, second)),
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
