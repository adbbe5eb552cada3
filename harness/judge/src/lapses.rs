//! The stretches of a history in which a watch of the API may have missed writes.

use std::ops::RangeInclusive;

use crate::{Check, Severity, checks::Tally, history::Lapse};

/// These rest on what the API server returned at a checkpoint, or on the scenario's own steps.
const INDEPENDENT_OF_WRITES: [Check; 8] = [
    Check::ObjectsKept,
    Check::MeaningKept,
    Check::QueuesStayActive,
    Check::StoredVersions,
    Check::SettingsKept,
    Check::WebhooksReachable,
    Check::NewJobRuns,
    Check::RunbookCompletes,
];

#[derive(Default)]
pub(crate) struct Lapses(Vec<RangeInclusive<i64>>);

impl Lapses {
    pub(crate) fn note(&mut self, Lapse { since, why }: &Lapse, tally: &mut Tally) {
        self.0.push(*since..=tally.revision);
        let doubt = format!("the history has a gap: {why}");
        if !tally.doubts.contains(&doubt) {
            tally.doubts.push(doubt);
        }
    }

    /// A write that was missed could explain what was found there.
    pub(crate) fn withdraw_findings(&self, tally: &mut Tally) {
        for finding in &mut tally.findings {
            if finding.severity != Severity::Note
                && !INDEPENDENT_OF_WRITES.contains(&finding.check)
                && self.0.iter().any(|it| it.contains(&finding.revision))
            {
                (finding.severity, finding.deviation, finding.known_as) =
                    (Severity::Note, None, None);
                finding.message += ", as far as a history with a gap there shows";
            }
        }
    }
}
