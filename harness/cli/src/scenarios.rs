//! `run`, `check` and `list`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_judge::{
    Policy, Verdict,
    folder::{FORMAT, INDEX, Index},
    release::Program,
};
use queueproof_lab::{
    BadInput, Provider, Scenario, Settings, Subjects, cluster, private, store::Store,
};
use serde_json::json;
use tracing::Instrument;
use wildmatch::WildMatch;

use crate::{
    arguments::{Check, Run, Running, Shard},
    artifacts, interruptible,
    output::{self, Results},
};

pub(crate) async fn run(arguments: Run) -> Result<Verdict> {
    let mut settings = arguments.running.settings()?;
    let scenarios = select(&arguments.patterns, arguments.shard, &settings.provider()?)?;
    match arguments {
        Run { stand_ins: true, .. } => settings.subjects = Subjects::StandIns,
        Run { allow_stand_ins: true, .. } => settings.subjects = Subjects::RealOrStandIns,
        _ => {}
    }
    settings.defect = arguments.defect;
    if settings.defect.is_some() {
        refuse_scenarios_without_apache(&scenarios, &Store::open()?)?;
    }
    run_all(&scenarios, &settings, &arguments.running).await
}

pub(crate) async fn run_all(
    scenarios: &[Scenario],
    settings: &Settings,
    running: &Running,
) -> Result<Verdict> {
    let provider = settings.provider()?;
    let limit = match provider {
        Provider::Embedded => cluster::embedded_limit()?,
        _ => cluster::cluster_limit()?,
    };
    let jobs = if matches!(provider, Provider::Existing(_)) {
        1
    } else {
        running.jobs.map_or(limit, Into::into)
    };
    refuse_unknown_deviations(&settings.policy, &Store::open()?)?;
    interruptible(provider.check(settings)).await??;
    let folder =
        new_run_folder(running.recording.out.clone(), scenarios.iter().map(Scenario::name))?;
    let run_one = async |scenario: &Scenario| {
        let span = tracing::info_span!("", message = %scenario.name());
        scenario.run(settings, &folder.join(scenario.name())).instrument(span).await
    };
    let runs = stream::iter(scenarios).map(run_one).buffer_unordered(jobs).try_collect::<Vec<_>>();
    let ending = interruptible(runs).await.and_then(|runs| runs);
    match (conclude(&folder)?, ending) {
        (outcome, Err(error)) if outcome != Verdict::Fail => Err(error),
        (outcome, _) => Ok(outcome),
    }
}

/// The verdict comes from the folder alone, as it does for `check`.
pub(crate) fn conclude(folder: &Path) -> Result<Verdict> {
    let results = Results::new(queueproof_judge::check(folder, &Policy::default())?);
    results.write_files(folder)?;
    output::print(&format!("{}run folder: {}\n", results.for_terminal(), folder.display()))?;
    Ok(results.outcome)
}

/// A pattern that selects nothing is an error, or a typo would pass for a green run.
pub(crate) fn select(
    patterns: &[String],
    shard: Option<Shard>,
    provider: &Provider,
) -> Result<Vec<Scenario>, BadInput> {
    let mut scenarios = queueproof_suites::all();
    let matches =
        |pattern: &str, scenario: &Scenario| WildMatch::new(pattern).matches(scenario.name());
    if let Some(idle) =
        patterns.iter().find(|pattern| !scenarios.iter().any(|it| matches(pattern, it)))
    {
        return Err(BadInput(format!(
            "no scenario matches {idle:?}; `queueproof list` shows them"
        )));
    }
    scenarios.retain(|it| {
        patterns.is_empty() && !it.is_nightly()
            || patterns.iter().any(|pattern| matches(pattern, it))
    });
    // One that is asked for by name runs, and says what it lacks.
    scenarios.retain(|it| {
        let stays = it.can_run_on(provider) || patterns.iter().any(|name| name == it.name());
        if !stays {
            tracing::warn!(
                "leaving out {}, which the {} provider cannot run",
                it.name(),
                provider.name()
            );
        }
        stays
    });
    let Shard { number, of } = shard.unwrap_or(Shard { number: 1, of: 1 });
    let chosen = Vec::from_iter(scenarios.into_iter().skip(number - 1).step_by(of));
    if chosen.is_empty() {
        return Err(BadInput("no scenario is left to run".into()));
    }
    Ok(chosen)
}

pub(crate) fn refuse_unknown_deviations(policy: &Policy, store: &Store) -> Result<(), BadInput> {
    let known = || store.table.releases.iter().flat_map(|row| &row.known_deviations);
    match policy.deny.iter().find(|id| !known().any(|it| it.id == **id)) {
        Some(id) => {
            Err(BadInput(format!("--deny: the release table has no known deviation {id:?}")))
        }
        None => Ok(()),
    }
}

/// They would pass, and seem to say that the defect does no harm.
fn refuse_scenarios_without_apache(scenarios: &[Scenario], store: &Store) -> Result<(), BadInput> {
    let is_apache = |name: &String| {
        store.table.release(name).is_ok_and(|it| it.program == Program::ApacheOperator)
    };
    match scenarios.iter().find(|it| !it.releases().iter().any(is_apache)) {
        Some(other) => {
            Err(BadInput(format!("--defect: {} does not run the Apache operator", other.name())))
        }
        None => Ok(()),
    }
}

pub(crate) fn new_run_folder<'a>(
    out: Option<PathBuf>,
    scenarios: impl Iterator<Item = &'a str>,
) -> Result<PathBuf> {
    let folder = empty_folder(out)?;
    let index = Index { format: FORMAT, scenarios: scenarios.map(Into::into).collect() };
    private::write(&folder.join(INDEX), serde_json::to_vec_pretty(&index)?)?;
    Ok(folder)
}

pub(crate) fn empty_folder(out: Option<PathBuf>) -> Result<PathBuf> {
    let folder = out.unwrap_or_else(|| {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        Path::new("queueproof-runs").join(format!("{time}-{}", std::process::id()))
    });
    let bad = |cause: String| {
        BadInput(format!("cannot use {} as the run folder: {cause}", folder.display()))
    };
    // One that is in use is left as it is.
    ensure!(
        !fs::read_dir(&folder).is_ok_and(|mut it| it.next().is_some()),
        bad("it is not empty".into())
    );
    let entries = private::create_folder(&folder).and_then(|()| fs::read_dir(&folder));
    entries.map_err(|error| bad(error.to_string()))?;
    Ok(folder)
}

pub(crate) fn check(Check { folder, json, judging }: Check) -> Result<Verdict> {
    let mut policy = Policy::from(judging);
    let results = Results::new(queueproof_judge::check(&folder, &policy)?);
    // The run may have had a release table that this machine lacks.
    let findings = || results.scenarios.iter().flat_map(|report| &report.findings);
    policy.deny.retain(|id| !findings().any(|it| it.deviation.as_ref() == Some(id)));
    if !policy.deny.is_empty() {
        refuse_unknown_deviations(&policy, &Store::open()?)?;
    }
    output::print(&if json { results.as_json()? } else { results.for_terminal() })?;
    Ok(results.outcome)
}

pub(crate) fn list(as_json: bool) -> Result<Verdict> {
    let store = Store::open()?;
    let (mut text, mut rows) = (String::new(), Vec::new());
    for scenario in queueproof_suites::all() {
        let nightly = if scenario.is_nightly() { " (runs only when selected)" } else { "" };
        text += &format!("{}{nightly}\n  {}\n", scenario.name(), scenario.about());
        let mut needs = Vec::new();
        for release in scenario.releases() {
            let stored = artifacts::stored_build(&store, release)?;
            text += &format!(
                "  needs {}: {}\n",
                store.table.release(release)?.title(),
                stored.as_deref().unwrap_or("not in the store")
            );
            needs.push(json!({"release": release, "stored": stored}));
        }
        rows.push(json!({"name": scenario.name(), "about": scenario.about(), "nightly": scenario.is_nightly(), "needs": needs}));
    }
    output::print(&if as_json { format!("{:#}\n", json!(rows)) } else { text })?;
    Ok(Verdict::Pass)
}
