//! Makes `docs/skew.md` from the recordings of each pair of a manager and a worker.

use std::fmt::Write;

use queueproof_judge::Verdict;
use queueproof_plan::skew::{Obstacle, Role};
use queueproof_suites::skew::{Pair, RELEASES, pairs};

use crate::{assert_page_is_current, judge_recording};

const HEAD: &str = "# Which releases work together

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from the recordings. -->

Each cell is a run of a [MultiKueue](multikueue.md) manager and one worker, both local builds of real Kueue with their default gates. A pair works
if a Job and a pod run once on the worker, and their ends reach the manager. `queueproof run 'skew-*'` runs them all.

";

/// 0.20.3 itself has not been run.
fn as_run(release: &str) -> &str {
    if release == "0.20.3" { "0.20-pre" } else { release }
}

fn cell(pair: &Pair) -> String {
    let works = |is_mended| judge_recording(&pair.name(is_mended)).verdict == Verdict::Pass;
    assert_eq!(works(false), pair.obstacle().is_none(), "{}", pair.name(false));
    let Some(obstacle) = pair.obstacle() else { return "Works".into() };
    let remedy = obstacle.gate().map_or("No gate mends that".into(), |(role, gate)| {
        assert!(works(true), "{}", pair.name(true));
        let side = if role == Role::Manager { "manager" } else { "worker" };
        format!("It works with `{gate}=false` on the {side}")
    });
    let name = match obstacle {
        Obstacle::NoConnection => "No connection",
        Obstacle::Orphans => "Jobs are lost",
        Obstacle::SecondWorkload => "Jobs are charged twice",
    };
    format!("**{name}:** {}. {remedy}", obstacle.harm())
}

#[test]
fn the_page_is_current() {
    let workers = RELEASES.map(|it| format!("Worker on {}", as_run(it))).join(" | ");
    let mut page =
        format!("{HEAD}| Manager | {workers} |\n{}|\n", "|---".repeat(RELEASES.len() + 1));
    for row in pairs().chunks(RELEASES.len()) {
        let cells = Vec::from_iter(row.iter().map(cell)).join(" | ");
        writeln!(page, "| {} | {cells} |", as_run(&row[0].manager.name)).unwrap();
    }
    page += "\nA manager on 0.12.2 finishes a Job's Workload, but leaves the Job itself suspended. That is the known deviation `dispatched-job-never-ends`.\n\
        Even between pairs that work, some hops need [a drain](multikueue.md#what-must-drain).\n";
    assert_page_is_current("skew.md", &page);
}
