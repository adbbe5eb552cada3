//! What differs between Helm, plain manifests, and Flux or Argo CD.

mod charts;
mod commits;
mod helm;
pub mod manifests;

use anyhow::{Context, Result};
use queueproof_model::{
    installation::InstalledBy,
    object::{Object, kueue_kinds},
    yaml,
};
use serde_json::Value;

pub(crate) use commits::pause;

use crate::{
    edits::{self, Edit},
    prepared::Prepared,
    run::{Manager, Run},
    steps::crds,
};

/// The release that the cluster is on, with its manager and the edits that were made to it by hand.
pub(crate) struct Found<'a> {
    pub(crate) stop: usize,
    pub(crate) manager: &'a Manager,
    pub(crate) edits: Vec<Edit>,
}

/// The release that runs, and those after it up to `last`.
pub(crate) struct Survey {
    pub(crate) releases: Vec<Prepared>,
    /// The edits that one of them would undo.
    pub(crate) undone: Vec<String>,
}

pub(crate) async fn survey(
    run: &Run<'_>,
    manager: &Manager,
    stop: usize,
    last: usize,
) -> Result<Survey> {
    let installer = run.plan.installation.installed_by;
    let mut here = match installer {
        InstalledBy::Manifests => manifests::installed(run, manager, stop).await?,
        InstalledBy::Flux | InstalledBy::ArgoCd => commits::installed(run, stop).await?,
        _ => helm::installed(run, manager).await?,
    };
    let found = Found { stop, manager, edits: edits::find(run, &here.objects).await? };
    (here.config, here.replicas, here.crds) =
        (manager.config().into(), manager.replicas().max(1), Vec::new());
    for kind in kueue_kinds() {
        here.crds.push(crds::as_manifest(&*crds::live(run.cluster, kind).await?));
    }

    let mut releases = vec![here];
    for next in stop + 1..=last {
        let before = &releases[releases.len() - 1];
        let mut config: Value =
            yaml::parse(&before.config).context("the manager's configuration")?;
        json_patch::merge(&mut config, run.plan.document(&run.plan.stops[next].file("config")));
        let (config, replicas) = (yaml::print(&config)?, before.replicas);
        releases.push(Prepared { config, replicas, ..Prepared::default() });
    }
    match installer {
        InstalledBy::Manifests => manifests::prepare(run, &found, &mut releases).await?,
        InstalledBy::Flux | InstalledBy::ArgoCd => {
            commits::prepare(run, &found, &mut releases).await?
        }
        _ => helm::prepare(run, &found, &mut releases).await?,
    }
    let is_undone = |edit: &&Edit| releases[1..].iter().any(|it| edit.is_undone_by(&it.objects));
    let mut undone = Vec::from_iter(found.edits.iter().filter(is_undone).map(Edit::to_string));
    undone.sort();
    Ok(Survey { releases, undone })
}

/// Asks the installer, and the API server, whether they would take a release. `other` is the one before.
pub(crate) async fn try_out(run: &Run<'_>, release: &Prepared, other: &Prepared) -> Result<()> {
    match run.plan.installation.installed_by {
        InstalledBy::Manifests => manifests::try_out(run, release).await,
        InstalledBy::Flux | InstalledBy::ArgoCd => commits::try_out(run, release).await,
        _ => helm::try_out(run, release, other).await,
    }
}

/// Makes the cluster's CRDs those of a release.
pub(crate) async fn apply_crds(run: &Run<'_>, release: &Prepared) -> Result<()> {
    let own = &run.plan.installation;
    let mut wanted = release.crds.clone();
    if own.installed_by != InstalledBy::Manifests && !own.splits_crds {
        // Helm would refuse to adopt one that it has not made.
        wanted.retain(|crd| kueue_kinds().any(|it| it == crd.text("spec.names.kind")));
    }
    crds::apply(run.cluster, &wanted).await
}

/// Installs the release of a stop, in place of `other` or of what a failed attempt has left.
pub(crate) async fn install(
    run: &Run<'_>,
    (from, to): (usize, usize),
    release: &Prepared,
    other: &Prepared,
) -> Result<()> {
    match run.plan.installation.installed_by {
        InstalledBy::Manifests => manifests::install(run, release, other).await,
        InstalledBy::Flux | InstalledBy::ArgoCd => commits::install(run, (from, to), release).await,
        _ => helm::install(run, release, other).await,
    }
}

/// The objects that only `other` has.
fn dropped<'a>(release: &'a Prepared, other: &'a Prepared) -> impl Iterator<Item = &'a Value> {
    other.objects.iter().filter(|old| !release.objects.iter().any(|it| it.id() == old.id()))
}
