//! How Kueue gets into a cluster, and from one release to another.

use anyhow::Result;
use async_trait::async_trait;
use queueproof_model::{object::Object, values::CONFIG, yaml};
use serde_json::Value;

use crate::{
    chart::KueueChart,
    frameworks, helm,
    kueue::Kueue,
    lab::Lab,
    upgrade::{Mistake, Upgrade},
    values,
};

/// The releases of an upgrade, and the user's settings that must come through it.
pub struct UpgradePath {
    pub from: String,
    /// The release that reads the old API and stores the new, if the two ends differ in that.
    pub bridge: Option<String>,
    pub to: String,
    /// Of Kueue's chart.
    pub values: Value,
    /// Whether the flavors' topologies are in effect already, and so must stay.
    pub keeps_topologies: bool,
    /// Whether the last release is to queue Kubeflow's applications.
    pub queues_spark: bool,
}

#[async_trait(?Send)]
pub trait Installer {
    /// Installs the first release, and waits until its manager leads.
    async fn install(&self, lab: &Lab, path: &UpgradePath) -> Result<()>;

    /// Takes the cluster to the last release.
    async fn upgrade(&self, lab: &Lab, path: &UpgradePath) -> Result<()>;
}

impl UpgradePath {
    pub(crate) fn steps<'a>(&self, lab: &'a Lab) -> Result<Upgrade<'a>> {
        let mut steps = Upgrade::new(lab, self.bridge.as_ref().unwrap_or(&self.from))?;
        steps.keeps_topologies = self.keeps_topologies;
        if let Some(bridge) = &self.bridge {
            let defaults = helm::default_values(&KueueChart::with_crds(lab, bridge)?.folder)?;
            let release = &lab.releases.build(bridge)?.subject.release;
            let old = helm::default_values(&KueueChart::with_crds(lab, &self.from)?.folder)?;
            let mut own = self.values.clone();
            frameworks::keep(&mut own, &yaml::parse(old.text(CONFIG))?, &defaults)?;
            steps.carried_values = values::carried_over(own, &defaults, release, false)?;
        }
        Ok(steps)
    }
}

/// Kueue's own chart, as release `kueue` in `kueue-system`.
pub struct HelmInstaller {
    /// Whether the CRDs are in the release, as upstream ships them. `upgrade` needs them outside.
    pub owns_crds: bool,
}

#[async_trait(?Send)]
impl Installer for HelmInstaller {
    async fn install(&self, lab: &Lab, path: &UpgradePath) -> Result<()> {
        lab.step(&format!("install {}", lab.releases.build(&path.from)?.subject.short_name()))
            .await?;
        let kueue = Kueue::new(&path.from).with_values(path.values.clone());
        if self.owns_crds { kueue.install_with_crds(lab).await } else { kueue.install(lab).await }
    }

    async fn upgrade(&self, lab: &Lab, path: &UpgradePath) -> Result<()> {
        self.upgrade_with(lab, path, None).await
    }
}

impl HelmInstaller {
    /// The upgrade, with an error that is made on purpose.
    pub async fn upgrade_with(
        &self,
        lab: &Lab,
        path: &UpgradePath,
        mistake: Option<Mistake>,
    ) -> Result<()> {
        let mut steps = path.steps(lab)?;
        steps.mistake = mistake;
        if let Some(bridge) = &path.bridge {
            Kueue::uninstall(lab).await?;
            lab.step("replace-alpha-crds").await?;
            steps.replace_alpha_crds().await?;
            lab.step("install-kueue").await?;
            steps.install_bridge().await?;
            lab.step("migrate-storage").await?;
            steps.migrate_storage().await?;
            if *bridge == path.to && !path.queues_spark {
                return Ok(());
            }
        }
        lab.step("upgrade-kueue").await?;
        let release = &lab.releases.build(&path.to)?.subject.release;
        steps
            .upgrade_to(&path.to, async |own, defaults| {
                values::carried_over(own, defaults, release, path.queues_spark)
            })
            .await
    }
}

/// The `kubectl` steps that come before a change of version alone.
pub async fn prepare_for(lab: &Lab, target: &str) -> Result<()> {
    lab.step("prepare the running work").await?;
    Upgrade::new(lab, target)?.prepare_for(target).await
}
