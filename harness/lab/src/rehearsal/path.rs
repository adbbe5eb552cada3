//! The releases of a rehearsal, and the built-in way from the first to the last.

use anyhow::{Result, bail, ensure};
use queueproof_judge::{
    object::{Object, QUEUE_LABEL, put},
    release::{Program, Release},
    yaml,
};
use serde_json::{Value, json};

use super::{Rehearsal, Story};
use crate::{
    BadInput, Kueue, Lab, Migration, Phase::*, Platform, chart::KueueChart, helm, kueue::CONFIG,
    phases::values::as_they_are, store::Store,
};

pub(super) struct Path {
    pub(super) from: Release,
    /// The release that reads the old API and stores the new, if the two ends differ in that.
    bridge: Option<String>,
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

impl Story {
    /// The user's values, with the configuration that their snapshot shows.
    fn values(&self, lab: &Lab) -> Result<Value> {
        let (mut values, from) = (self.input.values.clone(), &self.path.from);
        if let Some(settings) = &self.input.settings {
            let defaults = helm::default_values(&KueueChart::with_crds(lab, &from.name)?.folder)?;
            let mut config: Value = yaml::parse(defaults.text(CONFIG))?;
            json_patch::merge(&mut config, settings);
            put(&mut values, CONFIG, json!(yaml::print(&config)?));
        }
        Ok(values)
    }

    pub(super) async fn install(&self, lab: &Lab) -> Result<()> {
        let (values, from) = (self.values(lab)?, &self.path.from.name);
        if let Some(version) = &self.wanted.platform {
            let mut all = self.input.platform_values.clone();
            put(&mut all, "hw-kueue.kueue", values);
            return Platform::install_with(lab, version, &all).await.map(drop);
        }
        lab.step(&format!("install {}", lab.build(from)?.subject.short_name())).await?;
        let kueue = Kueue::new(from).with_values(values);
        match self.wanted.script.is_some() && !self.wanted.splits_crds {
            true => kueue.install_with_crds(lab).await,
            false => kueue.install(lab).await,
        }
    }

    pub(super) async fn run_phases(&self, lab: &Lab) -> Result<()> {
        let (from, platform) = (&self.path.from, Platform { lab });
        let to = self.wanted.to.as_ref().unwrap_or(&from.name);
        let bridge = self.path.bridge.as_ref().unwrap_or(&from.name);
        let has_labels =
            self.input.applications.iter().any(|it| it.run.label(QUEUE_LABEL).is_some());
        let queues_spark = has_labels && lab.build(to)?.subject.release.spark.is_some();
        let external = lab.store.table.platforms().find(|it| it.1.is_none()).map_or("", |it| it.0);

        let mut migration = Migration::new(&platform, bridge, to)?.allow_admitted();
        migration.keeps_topologies = from.topology_aware || self.input.turns_topology_on;
        migration.alone_with_spark = self.wanted.platform.is_none().then_some(queues_spark);
        if self.path.bridge.is_some() {
            let defaults = helm::default_values(&KueueChart::with_crds(lab, bridge)?.folder)?;
            migration.carried_values = as_they_are(
                self.values(lab)?,
                &defaults,
                &lab.build(bridge)?.subject.release,
                false,
            )?;
            if self.wanted.platform.is_some() {
                migration = migration.enabling(external);
                migration.run(&[Preflight, Backup, RemoveBundled]).await?;
            } else {
                Kueue::uninstall(lab).await?;
            }
            migration.run(&[ReplaceAlphaCrds, InstallKueue, MigrateStorage]).await?;
            if self.wanted.platform.is_some() {
                migration.run(&[EnablePlatform]).await?;
            }
            if to == bridge && !(queues_spark && self.wanted.platform.is_none()) {
                return Ok(());
            }
        }
        migration.run(&[UpgradeKueue]).await
    }
}
