//! The figure for `explore`: many histories in a cluster, beside a cluster for each.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use queueproof_explore::{Exploration, Given, Reached};

use super::Setup;

const RELEASE: &str = "0.20.3";

pub(super) async fn explore(setup: &Setup) -> Result<Vec<String>> {
    let exploration = Exploration {
        release: RELEASE.into(),
        to: None,
        seed: 1,
        duration: Duration::from_secs(setup.arguments.duration),
        given: Given::default(),
        settings: setup.settings.clone(),
    };
    let (together, fast) = hourly(exploration.reach(&setup.folder.join("together"))).await?;
    let (alone, slow) = hourly(exploration.reach_one_by_one(&setup.folder.join("alone"))).await?;
    ensure!(alone.long > 0, "no history of 20 acts was judged by itself; give a longer --duration");
    let mut lines = Vec::from_iter(together.subjects.iter().map(|it| format!("ran {it}")));
    lines.push(format!(
        "explore: {} of {} histories were judged after 20 acts or more, {fast:.0} an hour; one by one {} of {}, {slow:.0} an hour: {:.1} times as many (at least 15: {})",
        together.long, together.histories(), alone.long, alone.histories(), fast / slow,
        if fast / slow >= 15.0 { "met" } else { "MISSED" }
    ));
    Ok(lines)
}

async fn hourly(search: impl Future<Output = Result<Reached>>) -> Result<(Reached, f64)> {
    let began = Instant::now();
    let reached = search.await?;
    let rate = reached.long as f64 * 3600.0 / began.elapsed().as_secs_f64();
    Ok((reached, rate))
}
