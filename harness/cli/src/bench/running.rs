//! The figures that need a cluster, and real subjects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_judge::{Report, Severity, Verdict};
use queueproof_lab::{Provider, Scenario, Settings, cluster::cluster_limit};
use queueproof_suites::bench;
use tracing::Instrument;

use super::{
    Bed, against, by_hand,
    share::{self, Times},
};
use crate::scenarios;

/// A time counts only if the run passed.
async fn timed(
    bed: &Bed,
    copies: usize,
    settings: &Settings,
    name: &str,
) -> Result<(Report, Times)> {
    tracing::info!("{name}");
    let (scenario, folder) = (bench::upgrade(copies), bed.folder.join(name));
    let (report, times) = share::measure(scenario.run(settings, &folder)).await;
    let report = report?;
    let why = report.doubts.first().cloned().unwrap_or_default();
    ensure!(report.outcome == Verdict::Pass, "{} did not pass. {why}", folder.display());
    Ok((report, times))
}

pub(super) async fn upgrade(bed: &Bed) -> Result<Vec<String>> {
    let script = by_hand::seconds(&bed.settings, &bed.folder.join("by-hand")).await?;
    let (report, Times { whole, ours }) = timed(bed, 1, &bed.settings, "upgrade").await?;
    let mut lines = Vec::from_iter(report.subjects.iter().map(|it| format!("ran {it}")));
    lines.extend([
        format!(
            "upgrade: {whole:.1} s, the script {script:.1} s: {}",
            against(whole / script, 0.7)
        ),
        format!("upgrade: {ours:.1} s in our code or idle: {}", against(ours / whole, 0.1)),
    ]);
    Ok(lines)
}

pub(super) async fn on_kind(bed: &Bed) -> Result<Vec<String>> {
    let mut settings = bed.settings.clone();
    settings.provider =
        Some(Provider::with_overrides(|it| (it == "PROVIDER").then(|| "kind".into()))?);
    let kind = timed(bed, 1, &settings, "on-kind").await?.1.whole;
    let embedded = timed(bed, 1, &bed.settings, "embedded").await?.1.whole;
    Ok(vec![format!("kind: embedded {embedded:.1} s, on kind {kind:.1} s: {:.2}", embedded / kind)])
}

pub(super) async fn at_scale(bed: &Bed) -> Result<Vec<String>> {
    let (mut lines, mut shares) = (Vec::new(), Vec::new());
    for copies in [10, 100] {
        // Kueue limits its own requests, and so needs time in proportion.
        let mut settings = bed.settings.clone();
        settings.bound += Duration::from_secs(6 * copies as u64);
        let Times { whole, ours } =
            timed(bed, copies, &settings, &format!("scale-{copies}")).await?.1;
        let line = format!(
            "scale: {} objects pass in {whole:.1} s, of which ours {ours:.1} s",
            106 * copies
        );
        tracing::info!("{line}");
        lines.push(line);
        shares.push(ours);
    }
    lines.push(format!("scale: our time grows by {}", against(shares[1] / shares[0], 10.0)));
    Ok(lines)
}

fn chosen(bed: &Bed, default: &[&str]) -> Result<Vec<Scenario>> {
    let patterns = match &bed.arguments.scenario[..] {
        [] => default.iter().map(|it| it.to_string()).collect(),
        own => own.to_vec(),
    };
    Ok(scenarios::select(&patterns, None, &Provider::Embedded)?)
}

async fn run_in(bed: &Bed, batch: &str, scenario: &Scenario) -> Result<Report> {
    let name = format!("{batch}/{}", scenario.name());
    let span = tracing::info_span!("", message = %name);
    let report = scenario.run(&bed.settings, &bed.folder.join(&name)).instrument(span).await?;
    tracing::info!("{name}: {} after {:.1} s", report.outcome, report.seconds);
    Ok(report)
}

pub(super) async fn suite(bed: &Bed) -> Result<Vec<String>> {
    let (all, mut lines, mut minutes) = (chosen(bed, &[])?, Vec::new(), Vec::new());
    for jobs in [cluster_limit()?, 1] {
        let (began, name) = (Instant::now(), format!("suite-{}", minutes.len()));
        let runs = stream::iter(&all).map(|it| run_in(bed, &name, it));
        let reports: Vec<_> = runs.buffer_unordered(jobs).try_collect().await?;
        let (took, passed) = (
            began.elapsed().as_secs_f64() / 60.0,
            reports.iter().filter(|it| it.outcome == Verdict::Pass),
        );
        let line = format!(
            "suite: {} of {} pass, {jobs} at a time, in {took:.1} min",
            passed.count(),
            all.len()
        );
        tracing::info!("{line}");
        lines.push(line);
        minutes.push(took);
    }
    let [together, alone] = [minutes[0], minutes[1]];
    lines.push(format!(
        "suite: {}; minutes: {}",
        against(together / alone, 0.5),
        against(together, 45.0)
    ));
    Ok(lines)
}

/// Keeps every core busy until it is dropped.
struct Load(Arc<AtomicBool>);

impl Load {
    fn start() -> Result<Self> {
        let is_on = Arc::new(AtomicBool::new(true));
        for _ in 0..thread::available_parallelism()?.get() {
            let is_on = is_on.clone();
            thread::spawn(move || {
                while is_on.load(Ordering::Relaxed) {
                    std::hint::black_box(());
                }
            });
        }
        Ok(Self(is_on))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// What must be the same in every run.
fn essence(report: Report) -> (Verdict, BTreeSet<String>, [String; 2]) {
    let weighty = report.findings.into_iter().filter(|it| it.severity != Severity::Note);
    let found = weighty.map(|it| it.deviation.unwrap_or(it.check.to_string())).collect();
    (report.outcome, found, [report.snapshots.preserved, report.snapshots.changes])
}

pub(super) async fn flakes(bed: &Bed, verdict: &mut Verdict) -> Result<Vec<String>> {
    let all = chosen(bed, &["upgrade-5.1", "release-job-*", "release-kubeflow-*"])?;
    let mut results = BTreeMap::<String, BTreeMap<_, BTreeSet<usize>>>::new();
    for is_busy in [false, true] {
        let _load = is_busy.then(Load::start).transpose()?;
        let rounds = (1..=bed.arguments.rounds.get()).filter(|it| (it % 3 == 0) == is_busy);
        let run = async |(round, it): (usize, &Scenario)| {
            anyhow::Ok((round, run_in(bed, &format!("round-{round}"), it).await?))
        };
        let runs = rounds.flat_map(|round| all.iter().map(move |it| (round, it)));
        let mut reports = stream::iter(runs).map(run).buffer_unordered(cluster_limit()?);
        while let Some((round, report)) = reports.try_next().await? {
            let ways = results.entry(report.scenario.clone()).or_default();
            ways.entry(essence(report)).or_default().insert(round);
        }
    }
    let line = |(name, ways): (&String, &BTreeMap<(Verdict, _, _), BTreeSet<usize>>)| {
        let worst = ways.keys().map(|it| it.0).max().unwrap_or(Verdict::Inconclusive);
        *verdict = (*verdict).max(if ways.len() > 1 { Verdict::Fail } else { worst });
        match Vec::from_iter(ways.values())[..] {
            [rounds] => {
                format!("flakes: {name}: {worst}, and the same in all {} rounds", rounds.len())
            }
            ref groups => format!("flakes: {name} DIFFERS between the rounds {groups:?}"),
        }
    };
    Ok(results.iter().map(line).collect())
}
