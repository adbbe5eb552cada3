//! Compares one aspect of one object in two histories, whatever their speed.
//!
//! Controllers pass through states that differ from run to run, such as two of three pods running. So
//! only a fact that *lasts* counts: one that holds for long, or until the cluster is at rest. Such a
//! fact must be there in the same step of the other history, however briefly.

use std::cmp::Ordering;

use super::record::{Aspect, Behaviour, Difference, Entry, Fact};

/// One fact, within one step.
struct Piece<'a> {
    fact: &'a Fact,
    /// From the step's start.
    ms: u64,
    lasts: bool,
}

fn pieces<'a>(run: &Behaviour, trace: &'a [Entry], first: &'a Fact, step: usize) -> Vec<Piece<'a>> {
    let [from, until] = [step, step + 1].map(|step| trace.partition_point(|it| it.step < step));
    let (times, own) = (&run.steps[step], &trace[from..until]);
    let inherited = trace[..from].last().map_or(first, |it| &it.fact);
    let starts =
        [(inherited, times.from_ms)].into_iter().chain(own.iter().map(|it| (&it.fact, it.ms)));
    let ends = own.iter().map(|it| (it.ms, false)).chain([(times.until_ms, times.ends_at_rest)]);
    let piece = |((fact, ms), (end_ms, is_at_rest)): ((_, u64), (u64, bool))| {
        let lasts = is_at_rest || end_ms.saturating_sub(ms) >= run.lasting_ms;
        Piece { fact, ms: ms - times.from_ms, lasts }
    };
    starts.zip(ends).map(piece).collect()
}

/// The first lasting piece of `own` that `other` does not have in that order, with what that has in
/// its place.
fn unmatched<'a, 'b>(
    own: &'a [Piece<'b>],
    mut other: &'a [Piece<'b>],
) -> Option<[&'a Piece<'b>; 2]> {
    let mut has_matched = false;
    for piece in own.iter().filter(|it| it.lasts) {
        if let Some(index) = other.iter().position(|it| it.fact == piece.fact) {
            (other, has_matched) = (&other[index..], true);
            continue;
        }
        let later = &other[usize::from(has_matched && other.len() > 1)..];
        let instead = later.iter().rfind(|it| it.lasts && it.ms <= piece.ms + SAME_TIME_MS);
        return Some([piece, instead.or(later.iter().find(|it| it.lasts)).or(later.last())?]);
    }
    None
}

/// Two runs of one script are about this far apart at the most.
pub(super) const SAME_TIME_MS: u64 = 5_000;

/// Looks at the first `steps` steps, and at the time before them.
pub(super) fn first_difference(
    runs: [&Behaviour; 2],
    object: &str,
    aspect: Aspect,
    steps: usize,
) -> Option<Difference> {
    let first = aspect.at_first();
    let traces = runs.map(|run| {
        run.items.get(object).and_then(|it| it.traces.get(&aspect)).map_or(&[][..], Vec::as_slice)
    });
    let mut step = traces.iter().filter_map(|it| Some(it.first()?.step)).min()?;
    while step <= steps {
        let [left, right] = [0, 1].map(|side| pieces(runs[side], traces[side], &first, step));
        let ends = [left.last()?, right.last()?];
        let is_alike = ends[0].fact == ends[1].fact;
        // A refusal or a crash is over at once, and may be the last thing that a history holds.
        let is_settled = aspect <= Aspect::Refusal
            || ends.iter().all(|it| it.lasts)
            // A history that ends at rest would never have gone where the other has.
            || step == steps && runs.iter().any(|it| it.steps[step].ends_at_rest);
        let found = [
            unmatched(&left, &right),
            unmatched(&right, &left).map(|[own, other]| [other, own]),
            Some(ends).filter(|_| is_settled && !is_alike),
        ];
        let began = |pair: &[&Piece; 2]| pair[0].ms.max(pair[1].ms);
        if let Some(pair) = found.into_iter().flatten().min_by_key(began) {
            return Some(Difference {
                object: object.into(),
                aspect,
                step,
                after: runs[0].steps[step].name.clone(),
                sides: pair.map(|it| it.fact.words.clone()),
                stops_work_in: match pair[0].fact.progress.cmp(&pair[1].fact.progress) {
                    Ordering::Less => Some(0),
                    Ordering::Equal => None,
                    Ordering::Greater => Some(1),
                },
                ms: began(&pair),
            });
        }
        // Two traces that are alike stay so until one of them changes.
        let next =
            |trace: &[Entry]| Some(trace.get(trace.partition_point(|it| it.step <= step))?.step);
        step = if is_alike { traces.into_iter().filter_map(next).min()? } else { step + 1 };
    }
    None
}
