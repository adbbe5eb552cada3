//! The stretches of a history in which a watch of the API may have missed writes.

use std::ops::RangeInclusive;

use queueproof_model::{finding::Severity, history::Lapse};

use crate::{checks, findings::Findings};

#[derive(Default)]
pub(crate) struct Lapses(Vec<RangeInclusive<i64>>);

impl Lapses {
    pub(crate) fn note(&mut self, Lapse { since, why }: &Lapse, out: &mut Findings) {
        self.0.push(*since..=out.revision);
        out.doubt(format!("the history has a gap: {why}"));
    }

    /// A write that was missed could explain what was found there.
    pub(crate) fn withdraw_findings(&self, out: &mut Findings) {
        let checks = checks::descriptions();
        for finding in &mut out.all {
            if finding.severity != Severity::Note
                && checks[&finding.check].needs_every_write
                && self.0.iter().any(|it| it.contains(&finding.revision))
            {
                (finding.severity, finding.deviation, finding.known_as) =
                    (Severity::Note, None, None);
                finding.message += ", as far as a history with a gap there shows";
            }
        }
    }
}
