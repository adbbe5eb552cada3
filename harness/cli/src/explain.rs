//! `explain`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use queueproof_judge::{CauseCode, Check, Verdict, explain};
use queueproof_model::{BadInput, release::Release};
use queueproof_plan::{Rule, rules};
use queueproof_store::{Store, Table};

use crate::output;

pub(crate) fn explain(name: Option<&str>) -> Result<Verdict> {
    let table = Store::open()?.table;
    let Some(name) = name else { return output::print(&index(&table)).map(|()| Verdict::Pass) };
    let check = Check::ALL.iter().find(|it| it.to_string() == name).map(|it| of_check(*it));
    let cause = CauseCode::ALL.iter().find(|it| it.to_string() == name).map(|it| of_cause(*it));
    let warning = rules().find(|it| it.id.to_string() == name).map(of_warning);
    // A warning may have the name of the fault that it foresees.
    let all =
        Vec::from_iter([check, cause, of_deviation(&table, name), warning].into_iter().flatten());
    let unknown = "is no check, cause, known deviation or warning; `queueproof explain` lists them";
    ensure!(!all.is_empty(), BadInput(format!("{name:?} {unknown}")));
    output::print(&all.join("\n"))?;
    Ok(Verdict::Pass)
}

fn join(names: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(names.into_iter().map(|it| it.to_string())).join(", ")
}

fn index(table: &Table) -> String {
    let line = |check: &Check| format!("  {check}: {}\n", join(explain::check(*check).causes));
    let rows = table.samples();
    let deviations = rows.iter().flat_map(|it| &it.known_deviations);
    format!(
        "Checks, each with the causes of its findings:\n{}\nKnown deviations:\n  {}\n\nWarnings of a plan:\n  {}\n",
        String::from_iter(Check::ALL.iter().map(line)),
        join(BTreeSet::from_iter(deviations.map(|it| &it.id))),
        join(rules().map(|it| it.id))
    )
}

fn of_warning(Rule { id, harm, handling, notes, .. }: &Rule) -> String {
    let notes = notes.iter().map(|it| format!("\nFrom {}: {}\n", join(it.since), it.says));
    format!(
        "{id} is a warning of a plan.\n\n{harm}\n\nWhat the upgrade does: {handling}\n{}",
        String::from_iter(notes)
    )
}

fn of_check(check: Check) -> String {
    let explain::Explanation { holds_when, what_to_do, causes } = explain::check(check);
    let causes = String::from_iter(causes.iter().map(|it| format!("  {it}: {}\n", it.meaning())));
    format!(
        "{check} is a check of {}.\n\nIt holds when: {holds_when}\n\nWhat to do: {what_to_do}\n\nCauses:\n{causes}",
        check.family()
    )
}

fn of_cause(cause: CauseCode) -> String {
    let (check, meaning) = (cause.check(), cause.meaning());
    let fields = if cause.fields().is_empty() { "none".into() } else { join(cause.fields()) };
    format!(
        "{cause} is a cause that the check {check} finds.\n\n{meaning}\n\nWhat to do: {}\n\nFields: {fields}\n",
        explain::check(check).what_to_do
    )
}

/// The releases that have a deviation, such as `Kueue 0.18.0 to 0.20-pre`.
fn spans_of(rows: &[Release], id: &str) -> String {
    let runs =
        rows.chunk_by(|a, b| a.program == b.program && a.deviates_by(id) == b.deviates_by(id));
    join(runs.filter(|it| it[0].deviates_by(id)).map(|run| match run {
        [first, .., last] => format!("{} to {}", first.title(), last.name),
        _ => run[0].title(),
    }))
}

fn of_deviation(table: &Table, id: &str) -> Option<String> {
    let rows = table.samples();
    let own = || {
        let all = rows.iter().flat_map(|row| row.known_deviations.iter().map(move |it| (row, it)));
        all.filter(|it| it.1.id == id)
    };
    let first = own().next()?.1;
    let harm = match own().any(|it| it.1.harms_upgrade) {
        true => {
            " Where an upgrade sets it off, it fails `rehearse`, `watch` and `diff`: prevent it, or declare it with `--expect`."
        }
        false => "",
    };
    let patterns =
        BTreeSet::from_iter(own().map(|it| format!("  {} on {}\n", it.1.cause, it.1.object)));
    Some(format!(
        "{id} is a known deviation of {}.\n\n{} See {}.\n\nWhat to do: It is reported and passes, unless you give `--deny {id}` or `--strict`.{harm}\n\nIt matches:\n{}",
        spans_of(&rows, id),
        first.about,
        first.reference,
        String::from_iter(patterns)
    ))
}
