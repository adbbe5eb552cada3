//! `report.html`: one page that needs no other file.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use queueproof_judge::Report;

use super::{event_line, headline, preamble, weight};

const STYLE: &str = "
body { font: 15px/1.45 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { text-align: left; vertical-align: top; padding: .25rem .75rem .25rem 0; border-bottom: 1px solid #ccc }
li, pre { white-space: pre-wrap }
.pass { color: #17692e } .fail { color: #b3261e } .inconclusive { color: #8a5a00 }";

pub(super) fn page(reports: &[Report]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; title { "queueproof report" } style { (PreEscaped(STYLE)) } }
            body { h1 { "queueproof report" } @for report in reports { (section(report)) } }
        }
    };
    page.into_string()
}

fn section(report: &Report) -> Markup {
    html! {
        h2 class=(report.outcome) { (headline(report)) }
        ul { @for line in preamble(report) { li { (line) } } }
        @if !report.findings.is_empty() {
            table {
                tr { th { "Finding" } th { "Check" } th { "Object" } th { "Message" } th { "Step" } th { "Revision" } }
                @for it in &report.findings {
                    tr { td { (weight(it)) } td { (it.check) } td { (it.object) } td { (it.message) @if !it.events.is_empty() { ol { @for event in &it.events { li { (event_line(event)) } } } } } td { (it.step) } td { (it.revision) } }
                }
            }
        }
        table {
            tr { th { "Family" } th { "Check" } th { "Exercised" } }
            @for it in &report.checks {
                tr { td { (it.family) } td { (it.check) } td { @if it.exercised == 0 { "never" } @else { (it.exercised) } } }
            }
        }
        details { summary { "What each hop changed" } pre { (report.snapshots.changes) } }
        details { summary { "The objects at the last checkpoint" } pre { (report.snapshots.preserved) } }
    }
}
