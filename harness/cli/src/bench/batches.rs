//! The figures of many runs, on real subjects.

use std::{sync::Arc, thread, time::Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_cluster::embedded_limit;
use queueproof_judge::{Report, Verdict};
use queueproof_lab::{Provider, Scenario, Settings, Subjects};
use tracing::Instrument;

use super::{Setup, against, agreement::Agreement};
use crate::scenarios;

fn chosen(setup: &Setup, default: &[&str]) -> Result<Vec<Scenario>> {
    let patterns = match &setup.arguments.scenario[..] {
        [] => default.iter().map(|it| it.to_string()).collect(),
        own => own.to_vec(),
    };
    scenarios::select(&patterns, Vec::new(), None, &Provider::Embedded)
}

async fn run_in(
    setup: &Setup,
    settings: &Settings,
    batch: &str,
    scenario: &Scenario,
) -> Result<Report> {
    let name = format!("{batch}/{}", scenario.name());
    let span = tracing::info_span!("", message = %name);
    let report = scenario.run(settings, &setup.folder.join(&name)).instrument(span).await?;
    tracing::info!("{name}: {} after {:.1} s", report.outcome, report.seconds);
    Ok(report)
}

pub(super) async fn suite(setup: &Setup, verdict: &mut Verdict) -> Result<Vec<String>> {
    let (all, mut lines, mut minutes) = (chosen(setup, &[])?, Vec::new(), Vec::new());
    let (mut agreement, mut settings) = (Agreement::default(), setup.settings.clone());
    // So that its scenarios count on a machine that lacks the Apache operator.
    settings.subjects = Subjects::RealWithApacheStandIn;
    for (round, jobs) in [embedded_limit()?, 1].into_iter().enumerate() {
        let (began, name) = (Instant::now(), format!("suite-{round}"));
        let runs = stream::iter(&all).map(|it| run_in(setup, &settings, &name, it));
        let reports: Vec<_> = runs.buffer_unordered(jobs).try_collect().await?;
        let took = began.elapsed().as_secs_f64() / 60.0;
        let passed = reports.iter().filter(|it| it.outcome == Verdict::Pass).count();
        let line = format!(
            "suite: {passed} of {} pass, up to {jobs} at a time, in {took:.1} min; {} ran with a stand-in",
            all.len(),
            reports.iter().filter(|it| it.stand_ins).count()
        );
        tracing::info!("{line}");
        lines.push(line);
        minutes.push(took);
        reports.into_iter().for_each(|it| agreement.add(round, it));
    }
    let [ratio, together] = [against(minutes[0] / minutes[1], 0.5), against(minutes[0], 45.0)];
    lines.push(format!("suite: {ratio}; minutes: {together}"));
    // A run that ends early is quick, so the times mean little without these.
    for (own, line) in agreement.by_scenario().filter(|(it, _)| *it != Verdict::Pass) {
        *verdict = own.max(*verdict);
        lines.push(format!("suite: {line}"));
    }
    Ok(lines)
}

/// Keeps every core busy until what it returns is dropped.
fn start_load() -> Result<Arc<()>> {
    let guard = Arc::new(());
    for _ in 0..thread::available_parallelism()?.get() {
        let guard = Arc::downgrade(&guard);
        thread::spawn(move || while guard.strong_count() > 0 {});
    }
    Ok(guard)
}

pub(super) async fn flakes(setup: &Setup, verdict: &mut Verdict) -> Result<Vec<String>> {
    let all = chosen(setup, &["upgrade-5.1", "release-job-*", "release-kubeflow-*"])?;
    let mut agreement = Agreement::default();
    for is_busy in [false, true] {
        let _load = is_busy.then(start_load).transpose()?;
        let rounds = (1..=setup.arguments.rounds.get()).filter(|it| (it % 3 == 0) == is_busy);
        let run = async |(round, it): (usize, &Scenario)| {
            let report = run_in(setup, &setup.settings, &format!("round-{round}"), it).await?;
            anyhow::Ok((round, report))
        };
        let runs = rounds.flat_map(|round| all.iter().map(move |it| (round, it)));
        let mut reports = stream::iter(runs).map(run).buffer_unordered(embedded_limit()?);
        while let Some((round, report)) = reports.try_next().await? {
            agreement.add(round, report);
        }
    }
    let line = |(own, line): (Verdict, String)| {
        *verdict = own.max(*verdict);
        format!("flakes: {line}")
    };
    Ok(agreement.by_scenario().map(line).collect())
}
