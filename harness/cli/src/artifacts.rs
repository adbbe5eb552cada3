//! `artifacts`.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Result, ensure};
use queueproof_judge::Verdict;
use queueproof_lab::{Mirrors, Provider, Settings};
use queueproof_model::{
    BadInput,
    release::{Origin, Release},
};
use queueproof_store::{Entry, LocalBuild, Sources, Store, all_programs};

use crate::{arguments::Artifacts, output};

const TOOLS: &str = "tools";

pub(crate) async fn run(command: Artifacts) -> Result<Verdict> {
    let store = Store::open()?;
    match command {
        Artifacts::List => list(&store)?,
        Artifacts::Fetch { names, sources } => fetch(&store, names, sources.mirrors()?).await?,
        Artifacts::Export { file, names } => export(&store, &file, &names).await?,
        Artifacts::Import { file, digest } => {
            let held = store.import(&file, digest.as_deref())?;
            output::print(&format!("imported {}\n", held.join(", ")))?;
        }
        Artifacts::Add { release, binary, root, chart, manifests, label } => {
            let entry =
                store.add(&release, LocalBuild { binary, root, chart, manifests, label })?;
            let row = &store.table.release(&release)?;
            output::print(&format!("added {release}: {}\n", describe(row, &entry)))?;
            if store.entry(row, Origin::Pinned)?.is_some() {
                tracing::warn!(
                    "the store also holds the pinned {release}, which runs use in preference"
                );
            }
        }
    }
    Ok(Verdict::Pass)
}

/// The releases that a provider's scenarios need.
pub(crate) fn needed_releases(provider: &Provider) -> BTreeSet<String> {
    let scenarios = queueproof_suites::all().into_iter().filter(|it| it.can_run_on(provider));
    scenarios.flat_map(|it| it.releases().to_vec()).collect()
}

/// Describes the build that would play a release.
pub(crate) fn stored_build(store: &Store, release: &str) -> Result<Option<String>> {
    let release = store.table.release(release)?;
    Ok(store.best_entry(&release)?.map(|(row, entry)| describe(row, &entry)))
}

fn describe(row: &Release, entry: &Entry) -> String {
    let label = entry.label.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    match (entry.origin, &row.in_place_of) {
        (Origin::Pinned, _) => {
            format!("pinned, image {}", entry.pulled.get("image").map_or("", String::as_str))
        }
        (_, Some(replaced)) => format!("local build {} in place of {replaced}{label}", row.name),
        (_, None) => format!("local build{label}"),
    }
}

fn list(store: &Store) -> Result<()> {
    let mut text = format!("store: {}\n", store.home().display());
    for row in store.rows() {
        let stored =
            stored_build(store, &row.name).unwrap_or_else(|error| Some(format!("{error:#}")));
        text += &format!("{:14} {}\n", row.name, stored.as_deref().unwrap_or("not in the store"));
    }
    output::print(&text)
}

async fn fetch(store: &Store, mut names: Vec<String>, mirrors: Mirrors) -> Result<()> {
    let sources = Sources { mirrors, ..Sources::from_environment() };
    let offline = BadInput("QUEUEPROOF_OFFLINE is set, so nothing can be fetched".into());
    ensure!(!sources.offline, offline);
    let (provider, programs) = (Settings::default().provider()?, all_programs()?);
    if names.is_empty() {
        let is_published =
            |name: &String| store.table.release(name).is_ok_and(|it| it.image.is_some());
        names.push(TOOLS.into());
        names.extend(needed_releases(&provider).into_iter().filter(is_published));
    }
    let is_tool = |it: &&str| *it == TOOLS || programs.iter().any(|program| program == it);
    let (tools, releases): (Vec<_>, Vec<_>) = names.iter().map(String::as_str).partition(is_tool);
    let releases =
        releases.iter().map(|it| store.table.release(it)).collect::<Result<Vec<_>, _>>()?;
    if !tools.is_empty() {
        let of_provider = if tools.contains(&TOOLS) { provider.programs() } else { &[] };
        store.tools(&[&tools, of_provider].concat(), &sources).await?;
        output::print("tools: ready\n")?;
    }
    for release in &releases {
        let entry = store.fetch(release, &sources.mirrors).await?;
        output::print(&format!("{}: {}\n", release.name, describe(release, &entry)))?;
    }
    Ok(())
}

async fn export(store: &Store, file: &Path, names: &[String]) -> Result<()> {
    let (mut releases, rows) = (Vec::new(), store.rows());
    let named = names.iter().filter(|it| *it != TOOLS).map(|it| store.table.release(it));
    let named = named.collect::<Result<Vec<_>, _>>()?;
    for row in &named {
        let absent = || BadInput(format!("{} is not in the store", row.name));
        releases.push(store.best_entry(row)?.ok_or_else(absent)?.0);
    }
    if names.is_empty() {
        for row in &rows {
            releases.extend(store.best_entry(row)?.map(|it| it.0).filter(|it| it.name == row.name));
        }
    }
    let programs = all_programs()?;
    let has_tools = names.is_empty() || names.iter().any(|it| it == TOOLS);
    let programs = Vec::from_iter(programs.iter().map(String::as_str).filter(|_| has_tools));
    let mut tools = store.find_tools(&programs).await?;
    let missing = tools.missing().join(", ");
    tools.0.retain(|_, tool| tool.is_some());
    let held = releases.iter().map(|it| &it.name).chain(tools.0.keys());
    let held = Vec::from_iter(held.map(String::as_str));
    ensure!(!held.is_empty(), BadInput("there is nothing to export".into()));
    let digest = store.export(&releases, &tools, file)?;
    if !missing.is_empty() {
        tracing::warn!("left out, as this machine lacks them: {missing}");
    }
    output::print(&format!("exported {}\n{digest}  {}\n", held.join(", "), file.display()))
}
