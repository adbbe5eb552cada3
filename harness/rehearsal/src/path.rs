//! The releases of a rehearsal.

use anyhow::{Result, bail, ensure};
use queueproof_model::{
    BadInput,
    release::{Program, Release},
};
use queueproof_store::Store;

use super::request::Rehearsal;

pub(super) struct Path {
    pub(super) from: Release,
    /// The release that reads the old API and stores the new, if the two ends differ in that.
    pub(super) bridge: Option<String>,
    /// All that the cluster can run.
    pub(super) releases: Vec<String>,
}

impl Path {
    pub(super) fn of(wanted: &Rehearsal, store: &Store) -> Result<Self> {
        let kueues = || store.table.releases.iter().filter(|it| it.program == Program::Kueue);
        let row = |name: &str| match store.table.release(name)? {
            row if row.program == Program::Kueue => Ok(row),
            row => Err(BadInput(format!("{} is not a release of Kueue", row.title()))),
        };
        let (from, to) = (row(&wanted.from)?, wanted.to.as_deref().map(row).transpose()?);
        ensure!(
            to.is_some() || wanted.script.is_some(),
            BadInput("give --to, --script or both".into())
        );
        if let Some(to) = to.filter(|it| it.version < from.version) {
            bail!(BadInput(format!("{} is older than {}", to.name, from.name)));
        }
        if let Some(platform) = &wanted.platform {
            let bundled = store.table.bundled_by(platform)?;
            let problem = format!(
                "platform {platform} bundles Kueue {}, and not {}",
                bundled.unwrap_or("at no release"),
                from.name
            );
            ensure!(bundled == Some(&from.name), BadInput(problem));
        }
        let converts = |it: &&Release| it.api.converts.contains(&from.api.stored);
        let bridge = to.filter(|it| it.api.stored != from.api.stored).map(|to| {
            let none = || {
                BadInput(format!("no release in the table leads from {} to {}", from.name, to.name))
            };
            Some(to).filter(converts).or(kueues().find(converts)).ok_or_else(none)
        });
        let bridge = bridge.transpose()?.map(|it| it.name.clone());
        let mut releases = Vec::from_iter(
            [Some(from.name.clone()), wanted.to.clone(), bridge.clone()].into_iter().flatten(),
        );
        // A script may pass through any release that the store has.
        for row in kueues().filter(|it| wanted.script.is_some() && it.in_place_of.is_none()) {
            let stored = store.best_entry(row)?.filter(|(own, _)| !releases.contains(&own.name));
            releases.extend(stored.map(|_| row.name.clone()));
        }
        releases.sort();
        releases.dedup();
        Ok(Self { from: from.clone(), bridge, releases })
    }
}
