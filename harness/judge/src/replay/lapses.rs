//! The stretches of a history in which the checks may have missed writes.

use std::{collections::BTreeMap, ops::RangeInclusive};

use queueproof_model::{finding::Severity, history::Lapse, object::ObjectId};

use crate::{checks, report::findings::Findings, view::undecodable};

#[derive(Default)]
pub(crate) struct Lapses {
    revisions: Vec<RangeInclusive<i64>>,
    /// The objects whose last write did not decode, each with the revision since which none has.
    undecoded: BTreeMap<ObjectId, i64>,
}

impl Lapses {
    pub(crate) fn note(&mut self, Lapse { since, why }: &Lapse, out: &mut Findings) {
        self.revisions.push(*since..=out.revision);
        out.doubt(format!("the history has a gap: {why}"));
    }

    /// The checks go on with an older version of such an object, as if they had missed its writes.
    pub(crate) fn note_undecoded(
        &mut self,
        id: ObjectId,
        error: &serde_json::Error,
        out: &mut Findings,
    ) {
        out.doubt(undecodable(&id, error));
        self.undecoded.entry(id).or_insert(out.revision);
    }

    pub(crate) fn note_write(&mut self, id: &ObjectId, revision: i64) {
        self.revisions.extend(self.undecoded.remove(id).map(|since| since..=revision));
    }

    /// A write that was missed could explain what was found there.
    pub(crate) fn withdraw_findings(&self, out: &mut Findings) {
        for finding in &mut out.all {
            if finding.severity != Severity::Note
                && checks::about(finding.check).needs_every_write
                && (self.revisions.iter().any(|it| it.contains(&finding.revision))
                    || self.undecoded.values().any(|since| *since <= finding.revision))
            {
                (finding.severity, finding.deviation, finding.known_as) =
                    (Severity::Note, None, None);
                finding.message += ", as far as a history with a gap there shows";
            }
        }
    }
}
