//! `report.md`, short enough for a comment on a pull request.

use queueproof_judge::{Report, Verdict};
use queueproof_model::trial::Trial;

use super::{
    LEFT_OUT_COLUMNS, TRIAL_COLUMNS, at_most, context, coverage,
    groups::{self, Group, Row},
    headline, lead, left_out_row, printable, subject_lines, tally_line, title, trial_row, weight,
};

const MOST_ROWS: usize = 25;
/// GitHub takes 65,536 characters in a comment.
const MOST_BYTES: usize = 60_000;
const LONGEST_TEXT: usize = 500;

/// In a code span nothing is markup, a link or a mention.
fn code(text: &str) -> String {
    let text: String = printable(text).replace('\n', " ").chars().take(LONGEST_TEXT).collect();
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
    if text.is_empty() { text } else { format!("{fence} {text} {fence}") }
}

fn table<const N: usize>(head: [&str; N], rows: Vec<[String; N]>, most: usize) -> String {
    if rows.is_empty() {
        return String::new();
    }
    // A table is split at each bar before its cells are read, and a backslash would undo an escape.
    let cell = |text: &String| code(text).replace('|', "\u{a6}");
    let lines = rows.iter().map(|row| format!("| {} |\n", row.each_ref().map(cell).join(" | ")));
    let lines = at_most(most, lines, |count| format!("\nAnd {count} more, in `report.html`.\n"));
    format!("\n| {} |\n{}|\n{}", head.join(" | "), "|---".repeat(N), lines.concat())
}

fn list(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|it| format!("- {}\n", code(&it))).collect()
}

pub(super) fn page(reports: &[Report], outcome: Verdict) -> String {
    let mut page = format!("## queueproof {}\n\n", tally_line(reports, outcome));
    let mut reports = Vec::from_iter(reports);
    reports.sort_by_key(|it| std::cmp::Reverse(it.outcome));
    if reports.len() > 1 {
        let subjects = reports.iter().flat_map(|it| subject_lines(std::slice::from_ref(it)));
        page += &list(std::collections::BTreeSet::from_iter(subjects));
        let rows =
            reports.iter().map(|it| [title(it), it.outcome.to_string(), it.provider.clone()]);
        page += &table(["Scenario", "Outcome", "Provider"], rows.collect(), usize::MAX);
    }
    for report in reports.iter().filter(|it| reports.len() == 1 || it.outcome != Verdict::Pass) {
        let section = section(report);
        if page.len() + section.len() > MOST_BYTES {
            return page + "\nThe rest is in `report.html`.\n";
        }
        page += &section;
    }
    page
}

fn findings(groups: &[Group]) -> String {
    let row = |row @ Row { finding, .. }: &Row| {
        [weight(finding), finding.check.to_string(), row.some_subjects(), finding.message.clone()]
    };
    let rows = groups.iter().flat_map(|it| &it.rows).map(row).collect();
    let step = |it: &Group| Some(format!("\n**Next, for {}:** {}\n", it.check, it.next_step()?));
    table(["Finding", "Check", "Object", "Message"], rows, MOST_ROWS)
        + &String::from_iter(groups.iter().filter_map(step))
}

fn section(report: &Report) -> String {
    let [violations, others] = groups::of(report.findings.iter().filter(|it| !it.consequence));
    let is_news = |trial: &&Trial| match trial {
        Trial::Job { .. } | Trial::Spark { .. } => true,
        _ => matches!(trial.sides(), [before, after] if before != after),
    };
    let trials = report.trials.iter().filter(is_news).map(trial_row).collect();
    [
        format!("\n### {}\n\n", code(&headline(report))),
        list(lead(report)),
        findings(&violations),
        format!("\n{}", list(context(report).into_iter().chain(coverage(report)))),
        findings(&others),
        table(TRIAL_COLUMNS, trials, MOST_ROWS),
        table(LEFT_OUT_COLUMNS, report.left_out.iter().map(left_out_row).collect(), MOST_ROWS),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_leaves_its_code_span_or_its_cell() {
        let shown = table(["T"], vec![["a``b\n# <img> \\| @me".to_owned()]], 1);
        assert_eq!(shown, "\n| T |\n|---|\n| ``` a``b # <img> \\\u{a6} @me ``` |\n");
    }
}
