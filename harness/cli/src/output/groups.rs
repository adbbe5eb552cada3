//! A report's findings as every page shows them: worst first, by check, and equal notes as one.

use std::collections::BTreeMap;

use queueproof_judge::{Check, Finding, Severity, explain};
use queueproof_model::cause::first_of;

/// The findings of one check that weigh the same.
pub(super) struct Group<'a> {
    pub(super) severity: Severity,
    pub(super) check: Check,
    pub(super) rows: Vec<Row<'a>>,
}

pub(super) struct Row<'a> {
    pub(super) finding: &'a Finding,
    /// The finding's own, and those of the notes that say the same.
    pub(super) subjects: Vec<String>,
}

/// Returns the groups of violations, and then the others.
pub(super) fn of<'a>(findings: impl Iterator<Item = &'a Finding>) -> [Vec<Group<'a>>; 2] {
    let (mut groups, mut places) = (BTreeMap::<_, Vec<Row>>::new(), BTreeMap::new());
    for finding in findings {
        let key = (finding.severity, finding.expected, &finding.deviation, finding.check);
        let rows = groups.entry(key).or_default();
        let place = match finding.severity {
            Severity::Note => *places.entry((key, &finding.message)).or_insert(rows.len()),
            _ => rows.len(),
        };
        match rows.get_mut(place) {
            Some(row) => row.subjects.push(finding.subject()),
            None => rows.push(Row { finding, subjects: vec![finding.subject()] }),
        }
    }
    let all =
        groups.into_iter().map(|((severity, .., check), rows)| Group { severity, check, rows });
    let (violations, others) = all.partition(|it| it.severity == Severity::Violation);
    [violations, others]
}

impl Group<'_> {
    /// There is no next step for what does no harm, or what the scenario exists to show.
    pub(super) fn next_step(&self) -> Option<&'static str> {
        let is_news = self.severity == Severity::Violation && !self.rows[0].finding.expected;
        is_news.then(|| explain::check(self.check).what_to_do)
    }
}

impl Row<'_> {
    /// More names would push the message off the line.
    pub(super) fn some_subjects(&self) -> String {
        first_of(if self.subjects.len() > 3 { 2 } else { 3 }, &self.subjects)
    }
}
