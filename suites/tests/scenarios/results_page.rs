//! Makes `docs/results.md` from the recordings, so that it cannot claim a run that there was not.

use std::{collections::BTreeMap, fmt::Write};

use queueproof_judge::{Report, Verdict};

use crate::{assert_page_is_current, kueues_in, recordings};

const RELEASES: [&str; 6] = ["0.12.2", "0.17.8", "0.18.1", "0.19.2", "0.20-pre", "0.20.3"];
const HEAD: &str = "# Results

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from the recordings. -->

The verdict of each scenario on real Kueue, under each release that led in it. Every Kueue and
real operator was a local build. **fail** is the failure that the scenario exists to show, and
pass† has [known deviations](subjects.md#known-deviations). A scenario whose name ends in `-*` is one
scenario for each release; 0.20-pre played the one named `-0.20.3`. In the `apache` scenarios the
operator was a stand-in, and in the `flux` ones source-controller and kustomize-controller were.
The `skew` scenarios have [a table of their own](skew.md).

";

struct Row<'a> {
    about: &'a str,
    cells: BTreeMap<&'a str, &'static str>,
}

fn cell(report: &Report) -> &'static str {
    match (report.verdict, report.findings.iter().any(|it| it.deviation.is_some())) {
        (Verdict::Pass, false) => "pass",
        (Verdict::Pass, true) => "pass†",
        (Verdict::Fail, _) => "**fail**",
        (Verdict::Inconclusive, _) => panic!("{} is inconclusive", report.scenario),
    }
}

#[test]
fn the_page_is_current() {
    let (scenarios, mut rows) = (queueproof_suites::all(), Vec::<(String, Row)>::new());
    for scenario in scenarios.iter().filter(|it| !it.name().starts_with("skew-")) {
        let own_release =
            RELEASES.into_iter().find(|it| scenario.name().ends_with(&format!("-{it}")));
        let name =
            own_release.map_or(scenario.name().into(), |it| scenario.name().replace(it, "*"));
        if !rows.iter().any(|(known, _)| *known == name) {
            rows.push((name.clone(), Row { about: scenario.about(), cells: BTreeMap::new() }));
        }
        let cells = &mut rows.iter_mut().find(|(known, _)| *known == name).unwrap().1.cells;
        let Some(report) = recordings::ALL.iter().find(|it| it.scenario == scenario.name()) else {
            cells.insert("0.20.3", "not run");
            continue;
        };
        // A scenario of one release may only start from another.
        let judges_all = own_release.is_none()
            || ["fleet-", "autoscaler-"].iter().any(|it| name.starts_with(it));
        let judged = kueues_in(report).rev().take(if judges_all { usize::MAX } else { 1 });
        cells.extend(judged.map(|it| (it, cell(report))));
    }
    let (columns, rule) = (RELEASES.join(" | "), "|---".repeat(RELEASES.len() + 2));
    let mut page = format!("{HEAD}| Scenario | {columns} | Shows |\n{rule}|\n");
    for (name, Row { about, cells }) in rows {
        let cells = RELEASES.map(|it| cells.get(it).copied().unwrap_or_default());
        writeln!(page, "| `{name}` | {} | {about} |", cells.join(" | ")).unwrap();
    }
    assert_page_is_current("results.md", &page);
}

#[test]
fn each_finding_has_its_row() {
    let page = include_str!("../../../docs/findings.md");
    for file in std::fs::read_dir("../fixtures/findings").unwrap() {
        let path = file.unwrap().path();
        let row = format!("\n| `{}` |", path.file_stem().unwrap().display());
        assert!(page.contains(&row), "{path:?}");
    }
}
