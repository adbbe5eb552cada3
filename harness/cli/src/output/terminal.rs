//! The summary of one scenario, short enough for a screen.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_judge::{Check, Finding, Report, Severity, Verdict};
use queueproof_model::trial::Trial;

use super::{
    event_line, headline, left_out_row, preamble, subject_lines, tally_line, trial_row, weight,
};

/// For each check and weight. The report files have them all.
const MOST_FINDINGS: usize = 5;
const MOST_EVENTS: usize = 14;

/// With more scenarios than this, only those that do not pass are described.
const MOST_IN_FULL: usize = 2;
const MOST_TRIALS: usize = 10;
const MOST_REASONS: usize = 6;
const MOST_LINES: usize = 48;

pub(super) fn all(reports: &[Report], outcome: Verdict) -> String {
    if reports.len() <= MOST_IN_FULL {
        let head = (reports.len() > 1).then(|| tally_line(reports, outcome) + "\n");
        return head.into_iter().chain(reports.iter().map(|it| on_a_screen(summary(it)))).collect();
    }
    let mut lines = vec![tally_line(reports, outcome)];
    lines.extend(subject_lines(reports).map(|it| format!("  {it}")));
    let mut reports = Vec::from_iter(reports);
    reports.sort_by_key(|it| std::cmp::Reverse(it.outcome));
    for report in reports {
        lines.push(headline(report));
        let surprise =
            report.findings.iter().find(|it| it.severity == Severity::Violation && !it.expected);
        let cause = surprise.map(|it| format!("[{}] {}: {}", it.check, it.object, it.message));
        let cause = cause
            .or(report.doubts.first().cloned())
            .or(report.unmet.first().map(|it| format!("not found: {it}")));
        lines.extend(cause.map(|it| format!("  {}", it.replace('\n', " "))));
    }
    on_a_screen(lines.join("\n") + "\n")
}

/// The worst comes first, so it is the rest that is cut.
fn on_a_screen(text: String) -> String {
    match text.lines().count().checked_sub(MOST_LINES).filter(|it| *it > 1) {
        None => text,
        Some(more) => {
            text.split_inclusive('\n').take(MOST_LINES).collect::<String>()
                + &format!("  and {more} more lines; report.html has all\n")
        }
    }
}

/// A line for each job. A queue that has changed has its finding.
fn trials(report: &Report) -> Vec<String> {
    let (contests, others): (Vec<_>, Vec<_>) =
        report.trials.iter().partition(|it| matches!(it, Trial::Contest { .. }));
    let (queues, jobs): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|it| matches!(it, Trial::Queue { .. }));
    let contests = (!contests.is_empty()).then(|| {
        let kept =
            contests.iter().map(|it| it.sides()).filter(|[before, after]| before == after).count();
        format!(
            "trials of preemption and priority: {}; that end the same now: {kept}",
            contests.len()
        )
    });
    let is_open =
        |it: &&&Trial| matches!(it, Trial::Queue { before, .. } if before.amount.is_some());
    let open = Vec::from_iter(queues.iter().filter(is_open).map(|it| it.sides()));
    let queues = (!queues.is_empty()).then(|| {
        let kept = open.iter().filter(|[before, after]| before == after).count();
        format!("quotas that admitted work before: {}; that admit the same now: {kept}", open.len())
    });
    let line = |trial: &&Trial| {
        let [object, before, after, remark] = trial_row(trial);
        format!("{object}: {remark}. Before: {before}. After: {after}.")
    };
    let more =
        jobs.get(MOST_TRIALS).map(|_| format!("  and {} more jobs", jobs.len() - MOST_TRIALS));
    queues
        .into_iter()
        .chain(contests)
        .chain(jobs.iter().take(MOST_TRIALS).map(line))
        .chain(more)
        .collect()
}

fn left_out(report: &Report) -> impl Iterator<Item = String> {
    let (first, rest) = report.left_out.split_at(report.left_out.len().min(MOST_REASONS));
    let more: usize = rest.iter().map(|it| it.objects.len()).sum();
    let more = (more > 0).then(|| format!("  and {more} more objects, which report.html names"));
    let line = |[objects, why]: [String; 2]| format!("not tried: {objects} ({why})");
    first.iter().map(left_out_row).map(line).chain(more)
}

/// Where to read what to do about the violations that nobody expected.
pub(super) fn causes_to_explain(report: &Report) -> Option<String> {
    let is_news =
        |it: &&Finding| it.severity == Severity::Violation && !it.expected && !it.consequence;
    let name = |it: &Finding| it.deviation.clone().unwrap_or_else(|| it.cause.code().to_string());
    let names =
        Vec::from_iter(BTreeSet::from_iter(report.findings.iter().filter(is_news).map(name)));
    (!names.is_empty())
        .then(|| format!("`queueproof explain NAME` says what to do about: {}", names.join(", ")))
}

pub(super) fn summary(report: &Report) -> String {
    let mut lines = preamble(report);
    let mut groups = BTreeMap::<_, Vec<&Finding>>::new();
    for finding in report.findings.iter().filter(|it| !it.consequence) {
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
    lines.extend(causes_to_explain(report));
    lines.extend(trials(report));
    lines.extend(left_out(report));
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
