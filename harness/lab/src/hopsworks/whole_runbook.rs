//! The runbook from end to end, on a user's own settings.

use anyhow::Result;
use queueproof_model::{
    object::{Object, put},
    values::CONFIG,
    yaml,
};
use serde_json::Value;

use super::{
    migration::{Migration, Phase},
    platform::Platform,
    values,
};
use crate::{chart::KueueChart, helm, lab::Lab};

/// The platform at a version that bundles Kueue, and the releases that its runbook leads to.
pub struct Runbook {
    pub version: String,
    /// The values of the platform's chart.
    pub values: Value,
    /// The values of Kueue's chart.
    pub kueue_values: Value,
    pub from: String,
    /// The release that reads the old API and stores the new, if the two ends differ in that.
    pub bridge: Option<String>,
    pub to: String,
    /// Whether the flavors' topologies are in effect already, and so must stay.
    pub keeps_topologies: bool,
}

impl Runbook {
    pub async fn install(&self, lab: &Lab) -> Result<()> {
        let mut values = self.values.clone();
        put(&mut values, "hw-kueue.kueue", self.kueue_values.clone());
        Platform::install_with(lab, &self.version, &values).await.map(drop)
    }

    pub async fn upgrade(&self, lab: &Lab) -> Result<()> {
        use Phase::*;
        let (platform, mut versions) = (Platform { lab }, lab.releases.store.table.platforms());
        let external = versions.find(|it| it.1.is_none()).map_or("", |it| it.0);
        let mut migration =
            Migration::new(&platform, self.bridge.as_ref().unwrap_or(&self.from), &self.to)?
                .allow_admitted()
                .enabling(external);
        if let Some(bridge) = &self.bridge {
            let defaults =
                |release| helm::default_values(&KueueChart::with_crds(lab, release)?.folder);
            let (mut own, new) = (self.kueue_values.clone(), defaults(bridge)?);
            let old_config = yaml::parse(defaults(&self.from)?.text(CONFIG))?;
            values::keep_frameworks(&mut own, &old_config, &new)?;
            let release = lab.releases.row(bridge)?;
            migration.steps.carried_values = values::carried_over(own, &new, release)?;
            migration.steps.keeps_topologies = self.keeps_topologies;
            migration.run(&[Preflight, Backup, RemoveBundled, ReplaceAlphaCrds]).await?;
            migration.run(&[InstallKueue, MigrateStorage, EnablePlatform]).await?;
        }
        let is_there = self.bridge.as_ref() == Some(&self.to);
        if is_there { Ok(()) } else { migration.run(&[UpgradeKueue]).await }
    }
}
