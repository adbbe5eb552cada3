//! `report.html`: one page that needs no other file.

mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use queueproof_judge::{Family, Report, Severity, Verdict};

use super::{
    LEFT_OUT_COLUMNS, TRIAL_COLUMNS, context, coverage, diff, event_line,
    groups::{self, Group, Row},
    headline, lead, subject_lines, tally_line, title, trial_row, value_in_words, weight,
};

const FAMILIES: [Family; 3] = [Family::Preservation, Family::Admission, Family::Release];
/// Even text that got past the escaping could load and send nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(super) fn page(reports: &[Report], outcome: Verdict) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "queueproof " (tally_line(reports, outcome)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 class=(outcome) { "queueproof " (tally_line(reports, outcome)) }
                @if reports.len() > 1 { ul { @for line in subject_lines(reports) { li { (line) } } } }
                (matrix(reports))
                @for (number, report) in reports.iter().enumerate() {
                    details.scenario id={ "s" (number) } open[reports.len() == 1 || report.outcome != Verdict::Pass] { (section(report)) }
                }
                script { (PreEscaped(FILTER)) }
            }
        }
    };
    page.into_string()
}

/// Hides the rows of a section that lack a word of its filter, and opens the scenario of a link.
const FILTER: &str = "
document.addEventListener('input', ({target}) => {
  const words = target.value.toLowerCase().split(/\\s+/);
  for (const row of target.closest('section').querySelectorAll('.row')) {
    const text = row.textContent.toLowerCase();
    row.hidden = !words.every(word => text.includes(word));
  }
});
document.addEventListener('click', ({target}) => {
  if (target.hash) document.querySelector(target.hash).open = true;
});";

fn filter(hint: &str) -> Markup {
    html! { input type="search" placeholder={ "Filter by " (hint) } aria-label={ "Filter by " (hint) }; }
}

fn matrix(reports: &[Report]) -> Markup {
    html! {
        table {
            tr { th { "Scenario" } th { "Provider" } th { "Outcome" } @for family in FAMILIES { th { (family) } } th { "Time" } }
            @for (number, report) in reports.iter().enumerate() {
                tr {
                    td { a href={ "#s" (number) } { (title(report)) } }
                    td { (report.provider) }
                    td class=(report.outcome) { (report.outcome) }
                    @for family in FAMILIES { (cell(report, family)) }
                    td { (format!("{:.0} s", report.seconds)) }
                }
            }
        }
    }
}

fn cell(report: &Report, family: Family) -> Markup {
    let count = |severity, expected| {
        report
            .findings
            .iter()
            .filter(|it| (it.family, it.severity, it.expected) == (family, severity, expected))
            .count()
    };
    let is_exercised = report.checks.iter().any(|it| it.family == family && it.exercised > 0);
    let (class, words) = match [
        count(Severity::Violation, false),
        count(Severity::Violation, true),
        count(Severity::Deviation, false),
    ] {
        [0, 0, 0] if !is_exercised => ("idle", "not exercised".into()),
        [0, 0, 0] if !report.doubts.is_empty() => ("inconclusive", "not settled".into()),
        [0, 0, 0] => ("pass", "holds".into()),
        [0, 0, known] => ("inconclusive", format!("known deviations: {known}")),
        [0, expected, _] => ("inconclusive", format!("expected violations: {expected}")),
        [found, ..] => ("fail", format!("violations: {found}")),
    };
    html! { td class=(class) { (words) } }
}

fn section(report: &Report) -> Markup {
    let changes = diff::rows(report);
    let [[violations, others], [folded, _]] = [false, true]
        .map(|follows| groups::of(report.findings.iter().filter(|it| it.consequence == follows)));
    html! {
        summary { h2 class=(report.outcome) { (headline(report)) } }
        ul { @for line in lead(report) { li { (line) } } }
        @if !violations.is_empty() { (findings("Violations", &violations)) }
        ul { @for line in context(report).into_iter().chain(coverage(report)) { li { (line) } } }
        @if !others.is_empty() { (findings("Other findings", &others)) }
        @if !folded.is_empty() { details { summary { "What follows from the root cause" } (findings("Violations", &folded)) } }
        @if !report.trials.is_empty() {
            section {
                h3 { "Behaviour" } (filter("queue or job"))
                div.scroll { table {
                    tr { @for name in TRIAL_COLUMNS { th { (name) } } }
                    @for row in report.trials.iter().map(trial_row) {
                        tr.row.changed[row[1] != row[2]] { @for text in &row { td { (text) " " } } }
                    }
                } }
            }
        }
        @if !report.left_out.is_empty() {
            section {
                h3 { "Left out" } (filter("object or reason"))
                div.scroll { table {
                    tr { @for name in LEFT_OUT_COLUMNS { th { (name) } } }
                    @for group in &report.left_out {
                        @for object in &group.objects { tr.row { td { (object) " " } td { (group.why) } } }
                    }
                } }
            }
        }
        @if !report.timeline.steps.is_empty() { (timeline::section(report)) }
        @if !changes.is_empty() {
            section {
                h3 { "Object diff" } (filter("group, object or field"))
                div.scroll { table {
                    tr { th { "Group" } th { "Object" } th { "Field" } th { "Before" } th { "After" } }
                    @for row in &changes {
                        tr.row title=(row.message) {
                            td.fail[row.group == diff::GROUPS[0]] { (row.group) " " } td { (row.object) " " }
                            @match &row.change {
                                Some((field, before, after)) => { td { (field) " " } td { code { (value_in_words(before)) } " " } td { code { (value_in_words(after)) } } }
                                None => td colspan="3" { (row.message) },
                            }
                        }
                    }
                } }
            }
        }
        details {
            summary { "How often each check was exercised" }
            table {
                @for it in &report.checks {
                    tr { td { (it.family) } td { (it.check) } td { @if it.exercised == 0 { "never" } @else { (it.exercised) } } }
                }
            }
        }
        details { summary { "What each hop changed" } pre { (report.snapshots.changes) } }
        details { summary { "The objects at the last checkpoint" } pre { (report.snapshots.preserved) } }
    }
}

fn findings(heading: &str, groups: &[Group]) -> Markup {
    html! {
        section {
            h3 { (heading) } (filter("check, object or words"))
            div.scroll { table {
                tr { th { "Finding" } th { "Check" } th { "Object" } th { "Message" } th { "Step" } }
                @for group in groups { @for row in &group.rows {
                    @let Row { finding: it, subjects } = row;
                    tr.row {
                        td.fail[it.severity == Severity::Violation] { (weight(it)) " " } td.whole { (it.check) " " }
                        td {
                            (row.some_subjects()) " "
                            @if subjects.len() > 1 { details { summary { "All " (subjects.len()) } (subjects.join(", ")) } }
                        }
                        td {
                            (it.message) " "
                            @if !it.events.is_empty() {
                                details { summary { "The writes that show it" } ol { @for event in &it.events { li { (event_line(event)) } } } }
                            }
                        }
                        td { (it.step) ", revision " (it.revision) }
                    }
                }
                @if let Some(step) = group.next_step() { tr { td { "Next" } td colspan="4" { (step) } } }
                }
            } }
        }
    }
}
