//! The figure for `explore`: many histories in a cluster, beside a cluster for each.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use queueproof_explore::{Exploration, Reached};
use queueproof_judge::Check;

use super::Setup;

const RELEASE: &str = "0.20.3";

pub(super) async fn explore(setup: &Setup) -> Result<Vec<String>> {
    let duration = Duration::from_secs(setup.arguments.duration);
    let exploration = Exploration::new(RELEASE, duration, setup.settings.clone());
    let (together, fast) = hourly(exploration.reach(&setup.folder.join("together"))).await?;
    let (alone, slow) = hourly(exploration.reach_one_by_one(&setup.folder.join("alone"))).await?;
    ensure!(alone.long > 0, "no history of 20 acts was judged by itself; give a longer --duration");
    let mut lines = Vec::from_iter(together.subjects.iter().map(|it| format!("ran {it}")));
    lines.push(format!(
        "explore: {} of {} histories were judged after 20 acts or more, {fast:.0} an hour; one by one {} of {}, {slow:.0} an hour: {:.1} times as many (at least 15: {})",
        together.long, together.histories(), alone.long, alone.histories(), fast / slow,
        if fast / slow >= 15.0 { "met" } else { "MISSED" }
    ));
    let preemptions = together.checks.get(&Check::PreemptionIsJust).copied().unwrap_or_default();
    let rate = preemptions * 1000 / together.acts.values().sum::<u64>().max(1);
    let met = if rate >= 50 { "met" } else { "MISSED" };
    lines.push(format!(
        "explore: {rate} judged preemptions for each 1,000 acts (at least 50: {met})"
    ));
    let listed = Vec::from_iter(together.known_findings.keys().cloned());
    lines.push(format!(
        "explore: {} listed findings showed again: {}",
        listed.len(),
        listed.join(", ")
    ));
    Ok(lines)
}

async fn hourly(search: impl Future<Output = Result<Reached>>) -> Result<(Reached, f64)> {
    let began = Instant::now();
    let reached = search.await?;
    let rate = reached.long as f64 * 3600.0 / began.elapsed().as_secs_f64();
    Ok((reached, rate))
}
