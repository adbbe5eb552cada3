//! The summary of one scenario, short enough for a screen.

use std::collections::BTreeSet;

use queueproof_judge::{Check, Finding, Report, Severity, Verdict};
use queueproof_model::trial::Trial;

use super::{
    at_most, context, coverage, event_line,
    groups::{self, Group, Row},
    headline, lead, left_out_row, subject_lines, tally_line, trial_row, weight,
};

/// For each check and weight. The report files have them all.
const MOST_FINDINGS: usize = 5;
const MOST_NOTES: usize = 2;
const MOST_EVENTS: usize = 14;

/// With more scenarios than this, only those that do not pass are described.
const MOST_IN_FULL: usize = 2;
const MOST_TRIALS: usize = 10;
const MOST_REASONS: usize = 6;
const MOST_LINES: usize = 48;
/// This limit leaves room on the screen for the builds that ran.
const MOST_LINES_OF_VIOLATIONS: usize = 36;

pub(super) fn all(reports: &[Report], outcome: Verdict) -> String {
    if reports.len() <= MOST_IN_FULL {
        let head = (reports.len() > 1).then(|| tally_line(reports, outcome) + "\n");
        let summaries = reports.iter().map(|it| cut_to(summary(it), MOST_LINES));
        return head.into_iter().chain(summaries).collect();
    }
    let mut lines = vec![tally_line(reports, outcome)];
    lines.extend(subject_lines(reports).map(|it| format!("  {it}")));
    let mut reports = Vec::from_iter(reports);
    reports.sort_by_key(|it| std::cmp::Reverse(it.outcome));
    for report in reports {
        lines.push(headline(report));
        let surprise =
            report.findings.iter().find(|it| it.severity == Severity::Violation && !it.expected);
        let cause = surprise.map(|it| format!("[{}] {}: {}", it.check, it.subject(), it.message));
        let cause = cause
            .or(report.doubts.first().cloned())
            .or(report.unmet.first().map(|it| format!("not found: {it}")));
        lines.extend(cause.map(|it| format!("  {}", it.replace('\n', " "))));
    }
    cut_to(lines.join("\n") + "\n", MOST_LINES)
}

/// The worst comes first, so it is the rest that is cut.
fn cut_to(text: String, most: usize) -> String {
    match text.lines().count().checked_sub(most).filter(|it| *it > 1) {
        None => text,
        Some(more) => {
            text.split_inclusive('\n').take(most).collect::<String>()
                + &format!("  and {more} more lines; report.html has all\n")
        }
    }
}

/// Counts, a line for each queue if any has changed, and a line for each job.
fn trials(report: &Report) -> Vec<String> {
    let those = |is_wanted: fn(&Trial) -> bool| {
        Vec::from_iter(report.trials.iter().filter(|it| is_wanted(it)))
    };
    let is_same = |it: &Trial| matches!(it.sides(), [before, after] if before == after);
    let kept = |all: &[&Trial]| all.iter().filter(|it| is_same(it)).count();
    let (mut lines, mut queues) = (Vec::new(), those(|it| matches!(it, Trial::Queue { .. })));
    if !queues.is_empty() {
        let open = those(|it| matches!(it, Trial::Queue { before, .. } if before.amount.is_some()));
        let (all, same) = (open.len(), kept(&open));
        lines.push(format!(
            "quotas that admitted work before: {all}; that admit the same now: {same}"
        ));
    }
    if kept(&queues) < queues.len() {
        queues.sort_by_key(|it| is_same(it));
        lines.extend(some(&queues, "quotas", |[queue, before, after, _]| {
            format!("  {queue}: {before} -> {after}")
        }));
    }
    let contests = those(|it| matches!(it, Trial::Contest { .. }));
    lines.extend(contests.first().map(|_| {
        let (all, same) = (contests.len(), kept(&contests));
        format!("trials of preemption and priority: {all}; that end the same now: {same}")
    }));
    let jobs = those(|it| matches!(it, Trial::Job { .. } | Trial::Spark { .. }));
    lines.extend(some(&jobs, "jobs", |[job, before, after, remark]| {
        format!("{job}: {remark}. Before: {before}. After: {after}.")
    }));
    let histories = those(|it| matches!(it, Trial::History { .. }));
    lines.extend(some(&histories, "differences", |[queue, before, after, remark]| {
        format!("will behave differently in {queue}: {remark}. Before: {before}. After: {after}.")
    }));
    lines
}

fn some(trials: &[&Trial], what: &str, line: fn([String; 4]) -> String) -> Vec<String> {
    let lines = trials.iter().map(|it| line(trial_row(it)));
    at_most(MOST_TRIALS, lines, |count| format!("  and {count} more {what}"))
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
    let indented = |lines: Vec<String>| {
        String::from_iter(lines.iter().map(|line| format!("  {}\n", line.replace('\n', "\n    "))))
    };
    let [violations, others] = groups::of(report.findings.iter().filter(|it| !it.consequence));
    let worst = lead(report).into_iter().chain(findings(&violations));
    let mut rest = Vec::from_iter(causes_to_explain(report).into_iter().chain(context(report)));
    rest.extend(trials(report));
    rest.extend(findings(&others));
    rest.extend(left_out(report).chain(coverage(report)));
    let worst = cut_to(indented(worst.collect()), MOST_LINES_OF_VIOLATIONS);
    format!("{}\n{worst}{}", headline(report), indented(rest))
}

/// Only the first group is shown with its events, which would push the others off the screen.
fn findings(groups: &[Group]) -> impl Iterator<Item = String> {
    groups.iter().enumerate().flat_map(|(at, it)| lines_of(it, at == 0))
}

fn lines_of(group @ Group { severity, check, rows }: &Group, has_events: bool) -> Vec<String> {
    let most = match (severity, check) {
        (Severity::Note, Check::RefusalsHold) => usize::MAX,
        (Severity::Note, _) => MOST_NOTES,
        _ => MOST_FINDINGS,
    };
    let line = |it: &Row| {
        format!("{} [{check}] {}: {}", weight(it.finding), it.some_subjects(), it.finding.message)
    };
    let mut lines = Vec::from_iter(rows.iter().take(most).map(line));
    if has_events && *severity != Severity::Note {
        lines.splice(1..1, events(rows[0].finding));
    }
    lines.extend(rows.get(most).map(|_| format!("  and {} more of [{check}]", rows.len() - most)));
    lines.extend(group.next_step().map(|it| format!("  next: {it}")));
    lines
}

/// The last of them, which lead up to the finding.
fn events(finding: &Finding) -> impl Iterator<Item = String> {
    let left_out = finding.events.len().saturating_sub(MOST_EVENTS);
    let note = format!("({left_out} earlier events are in the report files)");
    let events = finding.events[left_out..].iter().map(event_line);
    (left_out > 0).then_some(note).into_iter().chain(events).map(|it| format!("    {it}"))
}
