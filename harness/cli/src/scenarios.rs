//! `run` and `list`.

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_cluster as cluster;
use queueproof_judge::Verdict;
use queueproof_lab::{Provider, Scenario, ScenarioFile, Settings, Subjects};
use queueproof_model::{BadInput, release::Program};
use queueproof_store::Store;
use serde_json::json;
use tracing::Instrument;
use wildmatch::WildMatch;

use crate::{
    arguments::{Run, Shard},
    artifacts,
    folders::{conclude, new_run_folder, refuse_unknown_deviations},
    output,
    signals::interruptible,
};

pub(crate) async fn run(arguments: Run) -> Result<Verdict> {
    let mut settings = arguments.running.settings()?;
    let (files, patterns): (Vec<_>, Vec<_>) =
        arguments.patterns.iter().cloned().partition(|word| is_file(word));
    let mut own = Vec::new();
    for path in files.iter().map(Path::new) {
        let file = ScenarioFile::load(path, &settings.sources(), |_| Ok(())).await?;
        own.extend(file.scenarios(&path.file_stem().unwrap_or_default().to_string_lossy()));
    }
    let scenarios = select(&patterns, own, arguments.shard, &settings.provider()?)?;
    if arguments.stand_ins {
        settings.subjects = Subjects::StandIns;
    } else if arguments.allow_stand_ins {
        settings.subjects = Subjects::RealOrStandIns;
    }
    settings.defect = arguments.defect;
    if settings.defect.is_some() {
        refuse_scenarios_without_apache(&scenarios, &Store::open()?)?;
    }
    run_all(&scenarios, &settings, arguments.running.jobs, arguments.running.judged.recording.out)
        .await
}

/// The name of a built-in scenario has no slash, and no such ending.
fn is_file(word: &str) -> bool {
    word.contains('/') || [".yaml", ".yml", ".json"].iter().any(|ending| word.ends_with(ending))
}

pub(crate) async fn run_all(
    scenarios: &[Scenario],
    settings: &Settings,
    jobs: Option<NonZeroUsize>,
    out: Option<PathBuf>,
) -> Result<Verdict> {
    let provider = settings.provider()?;
    let limit = match provider {
        Provider::Embedded => cluster::embedded_limit()?,
        _ => cluster::cluster_limit()?,
    };
    let jobs =
        if matches!(provider, Provider::Existing(_)) { 1 } else { jobs.map_or(limit, Into::into) };
    refuse_unknown_deviations(&settings.policy)?;
    interruptible(cluster::check(&provider, &settings.sources())).await??;
    let folder = new_run_folder(out, scenarios.iter().map(Scenario::name))?;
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

/// The built-in scenarios that match, and then the user's `own`. A pattern that selects nothing
/// is an error, or a typo would pass for a green run.
pub(crate) fn select(
    patterns: &[String],
    own: Vec<Scenario>,
    shard: Option<Shard>,
    provider: &Provider,
) -> Result<Vec<Scenario>> {
    let mut scenarios = queueproof_suites::all();
    let mut idle = Vec::from_iter(patterns.iter().map(|pattern| WildMatch::new(pattern)));
    let (all, is_default) = (idle.clone(), patterns.is_empty() && own.is_empty());
    scenarios.retain_mut(|scenario| {
        idle.retain(|pattern| !scenario.names().any(|name| pattern.matches(name)));
        is_default && !scenario.is_nightly()
            || scenario.select(|name| all.iter().any(|pattern| pattern.matches(name)))
    });
    if let Some(idle) = idle.first().map(ToString::to_string) {
        bail!(BadInput(format!("no scenario matches {idle:?}; `queueproof list` shows them")));
    }
    // One that is asked for by name runs, and says what it lacks.
    let is_named = |it: &Scenario| patterns.iter().any(|name| name == it.name());
    for left_out in scenarios.extract_if(.., |it| !it.can_run_on(provider) && !is_named(it)) {
        let (name, provider) = (left_out.name(), provider.name());
        tracing::warn!("leaving out {name}, which the {provider} provider cannot run");
    }
    scenarios.extend(own);
    let mut names = BTreeSet::new();
    if let Some(twin) = scenarios.iter().map(Scenario::name).find(|name| !names.insert(*name)) {
        bail!(BadInput(format!("two scenarios are called {twin}; give a file another `name`")));
    }
    let Shard { number, of } = shard.unwrap_or(Shard { number: 1, of: 1 });
    let chosen = Vec::from_iter(scenarios.into_iter().skip(number - 1).step_by(of));
    ensure!(!chosen.is_empty(), BadInput("no scenario is left to run".into()));
    Ok(chosen)
}

/// They would pass, and seem to say that the defect does no harm.
fn refuse_scenarios_without_apache(scenarios: &[Scenario], store: &Store) -> Result<()> {
    let is_apache = |name: &String| {
        store.table.release(name).is_ok_and(|it| it.program == Program::ApacheOperator)
    };
    if let Some(other) = scenarios.iter().find(|it| !it.releases().iter().any(is_apache)) {
        bail!(BadInput(format!("--defect: {} does not run the Apache operator", other.name())));
    }
    Ok(())
}

pub(crate) fn list(as_json: bool) -> Result<Verdict> {
    let store = Store::open()?;
    let (mut text, mut rows) = (String::new(), Vec::new());
    let scenarios = queueproof_suites::all();
    let width = scenarios.iter().map(|it| it.name().len()).max().unwrap_or(0);
    for scenario in scenarios {
        let (mut needs, mut missing) = (Vec::new(), Vec::new());
        for release in scenario.releases() {
            let stored = artifacts::stored_build(&store, release)?;
            missing.extend(stored.is_none().then_some(release.as_str()));
            needs.push(json!({"release": release, "stored": stored}));
        }
        let (name, about, is_nightly) = (scenario.name(), scenario.about(), scenario.is_nightly());
        let nightly = if is_nightly { " (runs only when selected)" } else { "" };
        let lacks = if missing.is_empty() { "" } else { "; not in the store: " };
        text += &format!("{name:width$}  {about}{nightly}{lacks}{}\n", missing.join(", "));
        rows.push(json!({"name": name, "about": about, "nightly": is_nightly, "needs": needs}));
    }
    output::print(&if as_json { format!("{:#}\n", json!(rows)) } else { text })?;
    Ok(Verdict::Pass)
}
