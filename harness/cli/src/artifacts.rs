//! `artifacts`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use queueproof_judge::{
    Verdict,
    release::{Origin, Release},
};
use queueproof_lab::{
    BadInput, Settings,
    store::{Entry, LocalBuild, Store},
};

use crate::{arguments::Artifacts, output};

const TOOLS: &str = "tools";

pub(crate) async fn run(command: Artifacts) -> Result<Verdict> {
    let store = Store::open()?;
    match command {
        Artifacts::List => list(&store)?,
        Artifacts::Fetch { names } => fetch(&store, names).await?,
        Artifacts::Add { release, binary, root, chart, label } => {
            let entry = store.add(&release, LocalBuild { binary, root, chart, label })?;
            let row = store.table.release(&release)?;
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

/// The releases that the scenarios need.
pub(crate) fn needed_releases() -> BTreeSet<String> {
    queueproof_suites::all().iter().flat_map(|it| it.releases().to_vec()).collect()
}

/// Describes the build that would play a release.
pub(crate) fn stored_build(store: &Store, release: &str) -> Result<Option<String>> {
    let best = store.best_entry(store.table.release(release)?)?;
    Ok(best.map(|(row, entry)| describe(row, &entry)))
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
    for row in &store.table.releases {
        let stored =
            stored_build(store, &row.name).unwrap_or_else(|error| Some(format!("{error:#}")));
        text += &format!("{:14} {}\n", row.name, stored.as_deref().unwrap_or("not in the store"));
    }
    output::print(&text)
}

async fn fetch(store: &Store, mut names: Vec<String>) -> Result<()> {
    ensure!(
        !Settings::default().offline,
        BadInput("QUEUEPROOF_OFFLINE is set, so nothing can be fetched".into())
    );
    if names.is_empty() {
        let is_published =
            |name: &String| store.table.release(name).is_ok_and(|it| it.image.is_some());
        names = [TOOLS.to_owned()]
            .into_iter()
            .chain(needed_releases().into_iter().filter(is_published))
            .collect();
    }
    let releases = names.iter().filter(|name| *name != TOOLS).map(|name| store.table.release(name));
    let releases = releases.collect::<Result<Vec<_>, _>>()?;
    if names.iter().any(|name| name == TOOLS) {
        store.tools(false).await?;
        output::print("tools: ready\n")?;
    }
    for release in releases {
        let entry = store.fetch(release).await?;
        output::print(&format!("{}: {}\n", release.name, describe(release, &entry)))?;
    }
    Ok(())
}
