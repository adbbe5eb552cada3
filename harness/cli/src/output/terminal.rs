//! The summary of one scenario, short enough for a screen.

use std::collections::BTreeMap;

use queueproof_judge::{Check, Finding, Report, Severity};

use super::{event_line, headline, preamble, weight};

/// For each check and weight. The report files have them all.
const MOST_FINDINGS: usize = 5;
const MOST_EVENTS: usize = 14;

pub(super) fn summary(report: &Report) -> String {
    let mut lines = preamble(report);
    let mut groups = BTreeMap::<_, Vec<&Finding>>::new();
    for finding in &report.findings {
        groups
            .entry((finding.severity, finding.expected, &finding.deviation, finding.check))
            .or_default()
            .push(finding);
    }
    for ((severity, .., check), findings) in groups {
        let most = match (severity, check) {
            (Severity::Note, Check::RefusalsHold) => usize::MAX,
            (Severity::Note, _) => 1,
            _ => MOST_FINDINGS,
        };
        for (index, it) in findings.iter().take(most).enumerate() {
            lines.push(format!("{} [{check}] {}: {}", weight(it), it.object, it.message));
            if index == 0 && severity != Severity::Note {
                lines.extend(events(it));
            }
        }
        if findings.len() > most {
            lines.push(format!("  and {} more of [{check}]", findings.len() - most));
        }
    }
    let (exercised, idle): (Vec<_>, Vec<_>) = report.checks.iter().partition(|it| it.exercised > 0);
    if !exercised.is_empty() {
        lines.push(format!(
            "{} of {} checks exercised in {:.0} s",
            exercised.len(),
            report.checks.len(),
            report.seconds
        ));
        if !idle.is_empty() {
            lines.push(format!(
                "not exercised: {}",
                Vec::from_iter(idle.iter().map(|it| it.check.to_string())).join(", ")
            ));
        }
    }
    let body: String =
        lines.iter().map(|line| format!("  {}\n", line.replace('\n', "\n    "))).collect();
    format!("{}\n{body}", headline(report))
}

/// The last of them, which lead up to the finding.
fn events(finding: &Finding) -> impl Iterator<Item = String> {
    let left_out = finding.events.len().saturating_sub(MOST_EVENTS);
    let note =
        (left_out > 0).then(|| format!("({left_out} earlier events are in the report files)"));
    note.into_iter()
        .chain(finding.events[left_out..].iter().map(event_line))
        .map(|it| format!("    {it}"))
}
