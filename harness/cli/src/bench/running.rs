//! The figures of one upgrade, on real subjects.

use std::time::Duration;

use anyhow::{Result, ensure};
use queueproof_judge::{Report, Verdict};
use queueproof_lab::{Provider, Settings};
use queueproof_suites::bench;

use super::{
    Setup, against, by_hand,
    share::{self, Times},
};

/// A time counts only if the run passed.
async fn timed(
    setup: &Setup,
    copies: usize,
    settings: &Settings,
    name: &str,
) -> Result<(Report, Times)> {
    tracing::info!("{name}");
    let (scenario, folder) = (bench::upgrade(copies), setup.folder.join(name));
    let (report, times) = share::measure(scenario.run(settings, &folder)).await;
    let report = report?;
    let why = report.doubts.first().cloned().unwrap_or_default();
    ensure!(report.outcome == Verdict::Pass, "{} did not pass. {why}", folder.display());
    Ok((report, times))
}

pub(super) async fn upgrade(setup: &Setup) -> Result<Vec<String>> {
    let script = by_hand::seconds(&setup.settings, &setup.folder.join("by-hand")).await?;
    let (report, Times { whole, ours }) = timed(setup, 1, &setup.settings, "upgrade").await?;
    let mut lines = Vec::from_iter(report.subjects.iter().map(|it| format!("ran {it}")));
    let [ratio, share] = [against(whole / script, 0.7), against(ours / whole, 0.1)];
    lines.push(format!("upgrade: {whole:.1} s, the script {script:.1} s: {ratio}"));
    lines.push(format!("upgrade: {ours:.1} s in our code or idle: {share}"));
    Ok(lines)
}

pub(super) async fn on_kind(setup: &Setup) -> Result<Vec<String>> {
    let mut settings = setup.settings.clone();
    settings.provider =
        Some(Provider::with_overrides(|it| (it == "PROVIDER").then(|| "kind".into()))?);
    let kind = timed(setup, 1, &settings, "on-kind").await?.1.whole;
    let embedded = timed(setup, 1, &setup.settings, "embedded").await?.1.whole;
    Ok(vec![format!("kind: embedded {embedded:.1} s, on kind {kind:.1} s: {:.2}", embedded / kind)])
}

pub(super) async fn at_scale(setup: &Setup) -> Result<Vec<String>> {
    let (mut lines, mut shares) = (Vec::new(), Vec::new());
    for copies in [10, 100] {
        // Kueue limits its own requests, and so needs time in proportion.
        let mut settings = setup.settings.clone();
        settings.bound += Duration::from_secs(6 * copies as u64);
        let Times { whole, ours } =
            timed(setup, copies, &settings, &format!("scale-{copies}")).await?.1;
        let count = 106 * copies;
        let line =
            format!("scale: {count} objects pass in {whole:.1} s, of which ours {ours:.1} s");
        tracing::info!("{line}");
        lines.push(line);
        shares.push(ours);
    }
    lines.push(format!("scale: our time grows by {}", against(shares[1] / shares[0], 10.0)));
    Ok(lines)
}
