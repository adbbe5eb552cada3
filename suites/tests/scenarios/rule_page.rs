//! Makes `docs/rules.md` from the list of rules and the recordings, so that it cannot claim a run
//! that there was not.

use std::fmt::Write;

use itertools::Itertools;
use queueproof_judge::Report;
use queueproof_model::yaml;
use serde::Deserialize;

use crate::{assert_page_is_current, kueues_in, live::TRUE_0_20, recordings};

const HEAD: &str = "# Rules

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from fixtures/rules.yaml and the recordings. -->

Each rule is a case of a scenario. The last column comes from the recordings, in which every Kueue
and Kubeflow operator is a local build, and 0.20-pre takes the place of 0.20.3.
[Spark](spark.md) says how cases are judged.
";

#[derive(Deserialize)]
struct Contract {
    title: String,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    id: String,
    says: String,
    /// Why no recording has it.
    not_run: Option<String>,
    /// The scenario that has it all the same.
    scenario: Option<String>,
}

/// `release-job-0.18.1` is one of `release-job-*`.
fn family(scenario: &str) -> String {
    match scenario.rsplit_once("-0.") {
        Some((family, _)) => format!("`{family}-*`"),
        None => format!("`{scenario}`"),
    }
}

fn row(rule: &Rule, reports: &[Report]) -> String {
    let runs = Vec::from_iter(reports.iter().filter(|it| it.rules.contains(&rule.id)));
    let id = &rule.id;
    assert_eq!(runs.is_empty(), rule.not_run.is_some(), "{id} needs a recording or a reason");
    assert!(rule.scenario.as_deref().is_none_or(|it| TRUE_0_20.contains(&it)));
    let scenarios = runs.iter().map(|it| &it.scenario).chain(&rule.scenario);
    let scenarios = scenarios.map(|it| family(it)).sorted().dedup().join(", ");
    let kueues = runs.iter().flat_map(|it| kueues_in(it)).sorted().dedup().join(", ");
    let ran = match &rule.not_run {
        Some(why) => format!("**Not run.** {why}"),
        None if runs.iter().all(|it| it.stand_ins) => {
            format!("**Stand-in only**, under real Kueue {kueues}")
        }
        None => format!("Real, on Kueue {kueues}"),
    };
    let scenarios = if scenarios.is_empty() { "none" } else { &scenarios };
    format!("| {} | {} | {scenarios} | {ran} |\n", rule.id, rule.says)
}

#[test]
fn the_page_is_current() {
    let contracts: Vec<Contract> =
        yaml::parse(include_str!("../../../fixtures/rules.yaml")).unwrap();
    let (reports, mut page) = (&*recordings::ALL, HEAD.to_owned());
    for Contract { title, rules } in &contracts {
        write!(page, "\n## {title}\n\n| Rule | Says | Scenario | Has run |\n|---|---|---|---|\n")
            .unwrap();
        page.extend(rules.iter().map(|rule| row(rule, reports)));
    }
    for id in reports.iter().flat_map(|it| &it.rules) {
        assert!(page.contains(&format!("\n| {id} |")), "fixtures/rules.yaml lacks {id}");
    }
    assert_page_is_current("rules.md", &page);
}
