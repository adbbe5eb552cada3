//! The runbook as an [`Installer`].

use anyhow::Result;
use async_trait::async_trait;
use queueproof_model::object::put;
use serde_json::Value;

use super::{
    migration::{Migration, Phase},
    platform::Platform,
};
use crate::{
    installer::{Installer, UpgradePath},
    lab::Lab,
};

/// The platform at a version that bundles Kueue.
pub struct PlatformInstaller {
    pub version: String,
    /// Of the platform's chart.
    pub values: Value,
}

#[async_trait(?Send)]
impl Installer for PlatformInstaller {
    async fn install(&self, lab: &Lab, path: &UpgradePath) -> Result<()> {
        let mut values = self.values.clone();
        put(&mut values, "hw-kueue.kueue", path.values.clone());
        Platform::install_with(lab, &self.version, &values).await.map(drop)
    }

    async fn upgrade(&self, lab: &Lab, path: &UpgradePath) -> Result<()> {
        use Phase::*;
        let (platform, mut versions) = (Platform { lab }, lab.releases.store.table.platforms());
        let external = versions.find(|it| it.1.is_none()).map_or("", |it| it.0);
        let mut migration =
            Migration::new(&platform, &path.from, &path.to)?.allow_admitted().enabling(external);
        migration.steps = path.steps(lab)?;
        if path.bridge.is_some() {
            migration.run(&[Preflight, Backup, RemoveBundled, ReplaceAlphaCrds]).await?;
            migration.run(&[InstallKueue, MigrateStorage, EnablePlatform]).await?;
        }
        if path.bridge.as_ref() == Some(&path.to) {
            Ok(())
        } else {
            migration.run(&[UpgradeKueue]).await
        }
    }
}
