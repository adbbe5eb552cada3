//! A manager that crashes or hangs fails all the histories of its cluster. This tells those from
//! the ones that fail by themselves, and finds the one that brought it about.

use futures::future::join_all;
use queueproof_judge::Verdict;
use queueproof_lab::steps::History;
use queueproof_model::cause::CauseCode;

use crate::{
    causes::first_violation, clusters::Clusters, group::Example, outcome::Outcome, runner::Purpose,
    shared_cluster::Breakdown, symptom::Symptom,
};

/// Into how many parts each round splits the histories. Each part needs a cluster.
const PARTS: usize = 3;

impl Breakdown {
    /// A hang shows only as some duty that is not done.
    pub(crate) fn shown_by(self, example: Example) -> Example {
        match (self, example.symptom) {
            (Self::Hang, Symptom::Violation(it)) => {
                Example { symptom: Symptom::Hang(it), ..example }
            }
            (_, symptom) => Example { symptom, ..example },
        }
    }
}

/// A wrong decision is Kueue's own, whatever happens to it later.
fn may_be_of_a_breakdown(outcome: &Outcome) -> bool {
    outcome.sides().any(|Outcome { report, .. }| {
        report.verdict != Verdict::Pass
            && first_violation(report).is_none_or(|it| {
                it.overdue_after_ms.is_some() || it.cause.code() == CauseCode::ManagerCrashes
            })
    })
}

pub(crate) async fn explains(clusters: &Clusters<'_>, outcome: &Outcome) -> bool {
    may_be_of_a_breakdown(outcome) && clusters.breakdown().await.is_some()
}

/// After a breakdown no history has an outcome, as any duty would seem never to be done.
pub(crate) async fn play_unbroken(
    clusters: &Clusters<'_>,
    histories: &[History],
    purpose: Purpose,
) -> Vec<Option<Outcome>> {
    let mut outcomes = clusters.play_all(histories, purpose).await;
    if outcomes.iter().flatten().any(may_be_of_a_breakdown) && clusters.breakdown().await.is_some()
    {
        outcomes.fill_with(|| None);
    }
    outcomes
}

/// What `breaks` says of the one suspect that breaks a manager by itself. It has no deadline: a
/// batch takes four rounds at most, and without the last an innocent history would be reported.
pub(crate) async fn culprit<T, U>(
    mut suspects: &[T],
    breaks: impl AsyncFn(&[T]) -> Option<U>,
) -> Option<U> {
    while !suspects.is_empty() {
        let parts = suspects.chunks(suspects.len().div_ceil(PARTS));
        let results = join_all(parts.clone().map(|it| breaks(it))).await;
        let (part, result) = parts.zip(results).find_map(|(part, it)| Some((part, it?)))?;
        if part.len() == 1 {
            return Some(result);
        }
        suspects = part;
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;

    use super::*;

    fn among(count: usize, needed: &[usize]) -> (Option<usize>, usize) {
        let (all, clusters) = (Vec::from_iter(0..count), Cell::new(0));
        let breaks = async |part: &[usize]| {
            clusters.update(|it| it + 1);
            needed.iter().all(|it| part.contains(it)).then(|| part[0])
        };
        (culprit(&all, breaks).now_or_never().unwrap(), clusters.get())
    }

    #[test]
    fn the_one_that_breaks_the_manager_is_found_in_few_clusters() {
        for guilty in 0..27 {
            assert_eq!(among(27, &[guilty]), (Some(guilty), 9));
        }
        assert_eq!(among(1, &[0]), (Some(0), 1));
    }

    #[test]
    fn none_is_blamed_that_does_not_break_it_alone() {
        assert_eq!(among(9, &[0, 1]).0, None);
        assert_eq!(among(9, &[10]), (None, 3));
    }
}
