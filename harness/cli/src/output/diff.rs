//! What `diff` prints, and the rows of the same on a page.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use anyhow::Result;
use queueproof_dump::PassedOver;
use queueproof_judge::{Family, Report, Severity};
use serde_json::{Value, json};

use super::{FORMAT, value_in_words};

pub(super) const GROUPS: [&str; 3] = ["violations", "expected conversions", "notes"];

pub(super) struct Row<'a> {
    pub(super) group: &'static str,
    pub(super) object: &'a str,
    /// The field's path, and what it held before and after.
    pub(super) change: Option<(&'a str, &'a Value, &'a Value)>,
    pub(super) message: &'a str,
}

/// In the order of the groups.
pub(super) fn rows(report: &Report) -> Vec<Row<'_>> {
    let found = report.findings.iter().filter(|it| it.family == Family::Preservation);
    let found = found.map(|it| Row {
        group: match it.severity {
            Severity::Note if it.expected => GROUPS[1],
            Severity::Violation => GROUPS[0],
            _ => GROUPS[2],
        },
        object: &it.object,
        change: it.field.as_deref().map(|field| {
            (field, it.before.as_ref().unwrap_or_default(), it.after.as_ref().unwrap_or_default())
        }),
        message: &it.message,
    });
    let converted = report.conversions.iter().map(|it| Row {
        group: GROUPS[1],
        object: &it.object,
        change: Some((&it.field, &it.before, &it.after)),
        message: &it.message,
    });
    let mut rows = Vec::from_iter(found.chain(converted));
    rows.sort_by_key(|it| GROUPS.iter().position(|group| *group == it.group));
    rows
}

pub(crate) fn as_text(report: &Report, passed_over: &BTreeSet<PassedOver>) -> String {
    let compared = report.checks.first().map_or(0, |it| it.exercised);
    let mut text =
        format!("{}: {compared} objects compared\n", report.outcome.to_string().to_uppercase());
    text.extend(report.remarks.iter().map(|it| format!("{it}\n")));
    text.extend(report.doubts.iter().map(|it| format!("inconclusive: {it}\n")));
    text.extend(super::terminal::causes_to_explain(report).map(|it| it + "\n"));
    for group in rows(report).chunk_by(|left, right| left.group == right.group) {
        let _ = writeln!(text, "\n{} ({})", group[0].group, group.len());
        // Every object changes its version, so those are counted.
        let mut versions = BTreeMap::<_, usize>::new();
        for Row { group, object, change, message } in group {
            let line = match change {
                Some(("apiVersion", before, after)) => {
                    let kind = object.split('/').next().unwrap_or_default();
                    *versions.entry((kind, before.as_str(), after.as_str())).or_default() += 1;
                    continue;
                }
                Some((field, before, after)) if *group != GROUPS[2] => {
                    format!(
                        "{object}  {field}: {} -> {}",
                        value_in_words(before),
                        value_in_words(after)
                    )
                }
                _ => format!("{object}  {message}"),
            };
            let _ = writeln!(text, "  {}", line.replace('\n', "\\n"));
        }
        for ((kind, before, after), count) in versions {
            let [before, after] = [before, after].map(|it| value_in_words(&it.into()));
            let _ = writeln!(text, "  {count} of kind {kind}  apiVersion: {before} -> {after}");
        }
    }
    if !passed_over.is_empty() {
        let _ = writeln!(text, "\npassed over ({})", passed_over.len());
    }
    text.extend(
        passed_over.iter().map(|it| format!("  {}\n", it.to_string().replace('\n', "\\n"))),
    );
    text
}

pub(crate) fn as_json(report: &Report, passed_over: &BTreeSet<PassedOver>) -> Result<String> {
    let Report { outcome, doubts, remarks, findings, conversions, checks, .. } = report;
    let result = json!({"format": FORMAT, "outcome": outcome, "doubts": doubts, "remarks": remarks, "findings": findings, "conversions": conversions, "checks": checks, "passed_over": passed_over});
    Ok(serde_json::to_string_pretty(&result)? + "\n")
}
