//! What `compare` prints.

use anyhow::Result;
use queueproof_judge::{
    Report, Verdict,
    behaviour::{Comparison, Difference},
};
use serde::Serialize;

use super::{FORMAT, at_most};

const SIDES: [&str; 2] = ["A", "B"];
const MOST_DIFFERENCES: usize = 50;

#[derive(Serialize)]
struct Side<'a> {
    scenario: &'a str,
    subjects: &'a [String],
}

/// Two runs of one scenario.
#[derive(Serialize)]
pub(crate) struct Compared<'a> {
    outcome: Verdict,
    runs: [Side<'a>; 2],
    #[serde(flatten)]
    comparison: Comparison,
}

#[derive(Serialize)]
pub(crate) struct Comparisons<'a> {
    format: u32,
    pub(crate) outcome: Verdict,
    scenarios: Vec<Compared<'a>>,
}

impl<'a> Compared<'a> {
    pub(crate) fn new(reports: [&'a Report; 2], comparison: Comparison) -> Self {
        let outcome = match (&comparison.differences[..], &comparison.doubts[..]) {
            ([], []) => Verdict::Pass,
            ([], _) => Verdict::Inconclusive,
            _ => Verdict::Fail,
        };
        let runs = reports.map(|it| Side { scenario: &it.scenario, subjects: &it.subjects });
        Self { outcome, runs, comparison }
    }

    fn lines(&self) -> Vec<String> {
        let Comparison { jobs, steps, differences, ties, doubts } = &self.comparison;
        let headline = match self.outcome {
            Verdict::Pass if ties.is_empty() => "ALIKE",
            Verdict::Pass => "ALIKE UP TO A TIE",
            Verdict::Inconclusive => "INCONCLUSIVE",
            Verdict::Fail => "DIFFERENT",
        };
        let mut lines = vec![format!("{headline}: {jobs} jobs compared over {steps} steps")];
        lines.extend(SIDES.iter().zip(&self.runs).map(|(side, Side { scenario, subjects })| {
            format!("  {side}: {scenario}, which ran {}", subjects.join(", then "))
        }));
        let each = differences.iter().map(|Difference { object, step, after, sides, .. }| {
            let [own, other] = sides;
            format!("\n{object}, after step {step} ({after})\n  A: {own}\n  B: {other}")
        });
        let more = |count| format!("\nand {count} more differences, which --json lists");
        lines.extend(at_most(MOST_DIFFERENCES, each, more));
        lines.extend(ties.iter().map(|it| format!("\ntie: {it}")));
        lines.extend(doubts.iter().map(|it| format!("\ndoubt: {it}")));
        lines
    }
}

impl<'a> Comparisons<'a> {
    pub(crate) fn new(scenarios: Vec<Compared<'a>>) -> Self {
        let outcome = scenarios.iter().map(|it| it.outcome).max().unwrap_or(Verdict::Inconclusive);
        Self { format: FORMAT, outcome, scenarios }
    }

    pub(crate) fn as_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn as_text(&self) -> String {
        Vec::from_iter(self.scenarios.iter().map(|it| it.lines().join("\n") + "\n")).join("\n")
    }
}
