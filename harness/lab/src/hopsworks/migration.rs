//! The phases that move a platform from its bundled Kueue to an external one, and upgrade that.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use queueproof_api::{Kind, manager};
use queueproof_model::{
    history::Intent,
    object::{Object, kueue_kinds},
    release::Release,
    yaml,
};
use queueproof_upgrade::as_manifest;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    guards::{refuse_admitted, refuse_downgrade, refuse_gitops},
    kueue_steps::{KueueSteps, Mistake},
    platform::{BUNDLED, KUEUE_ON, Platform},
    values,
};
use crate::{
    flux::Flux,
    helm::{KUEUE, PLATFORM},
    lab::Lab,
    session::Refusal,
};

const OBJECTS: &str = "objects.json";
const EXPORT: &str = "kueue-queues.yaml";

/// One step of the runbook. Each can be run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// Checks the release, and refuses what the migration cannot handle.
    Preflight,
    /// Saves every Kueue object, the CRDs and the release's values.
    Backup,
    /// Upgrades the platform with Kueue off. CRDs and objects stay.
    RemoveBundled,
    /// Saves Cohorts, Topologies and ResourceFlavors, and replaces the two alpha CRDs.
    ReplaceAlphaCrds,
    /// Installs the external Kueue, and restores what was replaced.
    InstallKueue,
    /// Rewrites every object at the stored version, then prunes `status.storedVersions`.
    MigrateStorage,
    /// Upgrades the platform with Kueue on and external.
    EnablePlatform,
    /// Checks the end state as the runbook does. The verdict does not rest on it.
    Verify,
    /// Writes the cluster-scoped queue objects as manifests.
    ExportQueues,
    /// Upgrades the external Kueue to the target release.
    UpgradeKueue,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The runbook, applied to one platform.
pub struct Migration<'a> {
    pub(super) lab: &'a Lab,
    platform: &'a Platform<'a>,
    pub(super) steps: KueueSteps<'a>,
    target: String,
    allow_admitted: bool,
    by_commits: bool,
    next_platform: Option<String>,
}

impl<'a> Migration<'a> {
    /// `install-kueue` installs release `bridge`, and `upgrade-kueue` moves on to `target`.
    pub fn new(platform: &'a Platform<'a>, bridge: &str, target: &str) -> Result<Self> {
        let (lab, steps) = (platform.lab, KueueSteps::new(platform.lab, bridge)?);
        Ok(Self {
            lab,
            platform,
            steps,
            target: target.into(),
            allow_admitted: false,
            by_commits: false,
            next_platform: None,
        })
    }

    /// Lets `preflight` pass while admitted work runs.
    pub fn allow_admitted(self) -> Self {
        Self { allow_admitted: true, ..self }
    }

    /// The runbook's `--gitops` mode, for Flux: each change to a release is a commit, and a phase
    /// waits for its effect. Without it, the phases refuse a release that Flux manages.
    pub fn gitops(self) -> Self {
        Self { by_commits: true, ..self }
    }

    /// Makes `enable-platform` move to this version of the platform.
    pub fn enabling(self, platform: &str) -> Self {
        Self { next_platform: Some(platform.into()), ..self }
    }

    /// Makes a mistake on purpose.
    pub fn with(mut self, mistake: Mistake) -> Self {
        self.steps.mistake = Some(mistake);
        self
    }

    /// Runs phases in order, and stops at the first that fails or refuses.
    pub async fn run(&self, phases: &[Phase]) -> Result<()> {
        for phase in phases {
            self.lab.step(&phase.to_string()).await?;
            self.run_phase(*phase).await?;
        }
        Ok(())
    }

    pub(super) async fn run_phase(&self, phase: Phase) -> Result<()> {
        use Phase::*;
        if matches!(phase, Preflight | RemoveBundled | InstallKueue | EnablePlatform | UpgradeKueue)
        {
            let mut owned = self.lab.api.list(&Kind::core("ConfigMap"), PLATFORM.namespace).await?;
            owned.extend(self.lab.api.list(&Kind::deployment(), PLATFORM.namespace).await?);
            refuse_gitops(&owned, self.by_commits)?;
        }
        match phase {
            Preflight => self.preflight().await,
            Backup => self.back_up().await,
            RemoveBundled => self.remove_bundled().await,
            ReplaceAlphaCrds => self.replace_alpha_crds().await,
            InstallKueue => self.steps.install_bridge().await,
            MigrateStorage => self.steps.migrate_storage().await,
            EnablePlatform => self.enable_platform().await,
            Verify => self.verify().await,
            ExportQueues => self.export_queues().await,
            UpgradeKueue => self.upgrade_kueue().await,
        }
    }

    async fn preflight(&self) -> Result<()> {
        self.lab.releases.build(&self.steps.bridge)?;
        self.require_deployed_platform().await?;
        if !self.allow_admitted {
            refuse_admitted(&self.lab.api.list_stored("Workload").await?)?;
        }
        Ok(())
    }

    /// Returns the platform's version.
    async fn require_deployed_platform(&self) -> Result<String> {
        match self.platform.state().await? {
            Some((version, status)) if status == "deployed" => Ok(version),
            Some((_, status)) => {
                bail!(Refusal(format!("release {} is {status}, not deployed", PLATFORM.name)))
            }
            None => bail!(Refusal(format!("there is no Helm release {}", PLATFORM.name))),
        }
    }

    async fn back_up(&self) -> Result<()> {
        let (lab, backup) = (self.lab, &self.steps.backup);
        backup.save_once("crds.json", self.crds().await?).await?;
        backup.save_once("values.json", lab.releases.helm.own_values(PLATFORM).await?).await?;
        backup.save_once(OBJECTS, lab.api.list_kinds(kueue_kinds()).await?).await
    }

    async fn crds(&self) -> Result<Vec<Option<Arc<Value>>>> {
        try_join_all(kueue_kinds().map(|kind| self.lab.api.crd_of(kind))).await
    }

    async fn remove_bundled(&self) -> Result<()> {
        // With `--wait`, Helm would hang on the roles that come back.
        self.platform.apply(&self.platform.version().await?, &[(KUEUE_ON, json!(false))]).await?;
        self.lab.releases.until_gone(PLATFORM.namespace).await?;
        self.lab.releases.remove_leftover_roles().await
    }

    async fn replace_alpha_crds(&self) -> Result<()> {
        let running = manager::pods(&self.lab.api, PLATFORM.namespace).await?;
        ensure!(running.is_empty(), Refusal("the bundled Kueue still runs".into()));
        self.steps.replace_alpha_crds().await
    }

    async fn enable_platform(&self) -> Result<()> {
        let version = match &self.next_platform {
            Some(next) => next.clone(),
            None => self.platform.version().await?,
        };
        self.platform.apply(&version, &[(KUEUE_ON, json!(true)), (BUNDLED, json!(false))]).await
    }

    async fn verify(&self) -> Result<()> {
        let api = &self.lab.api;
        let mut managers = api.list(&Kind::deployment(), "").await?;
        managers.retain(manager::is_manager);
        let homes: Vec<_> = managers.iter().map(Object::namespace).collect();
        let home = KUEUE.namespace;
        ensure!(homes == [home], "there must be one manager, in {home}; found {homes:?}");
        if let Some(problem) = self.unmigrated_crd().await? {
            bail!(problem);
        }
        let live = api.list_kinds(kueue_kinds()).await?;
        let live: BTreeSet<_> =
            live.iter().filter(|it| !it.is_terminating()).map(Object::id).collect();
        // Workloads come and go with their jobs.
        for saved in self.steps.backup.saved(OBJECTS)?.iter().filter(|it| it.kind() != "Workload") {
            let id = saved.id();
            ensure!(live.contains(&id), "{id} was saved, and is gone or terminating");
        }
        let is_external = self.is_on_external_kueue().await?;
        ensure!(is_external, "the platform's values do not choose the external Kueue");
        Ok(())
    }

    /// Describes the first CRD that stores anything but the new version.
    async fn unmigrated_crd(&self) -> Result<Option<String>> {
        let version = self.steps.new_version()?;
        for (kind, crd) in kueue_kinds().zip(self.crds().await?) {
            let crd = crd.with_context(|| format!("{kind} has no CRD"))?;
            let (name, stored) = (crd.name(), crd.at("status.storedVersions"));
            if *stored != json!([version]) {
                return Ok(Some(format!("{name} stores {stored}, and must store only {version}")));
            }
        }
        Ok(None)
    }

    async fn is_on_external_kueue(&self) -> Result<bool> {
        let values = self.lab.releases.helm.own_values(PLATFORM).await?;
        let bundles =
            self.lab.releases.store.table.bundled_by(&self.platform.version().await?)?.is_some();
        Ok(values.at(KUEUE_ON) == true && !values.at(BUNDLED).as_bool().unwrap_or(bundles))
    }

    async fn export_queues(&self) -> Result<()> {
        let cluster_scoped =
            kueue_kinds().filter(|kind| !["LocalQueue", "Workload"].contains(kind));
        let mut text = String::new();
        for object in self.lab.api.list_kinds(cluster_scoped).await? {
            text += &format!("---\n{}", yaml::print(&as_manifest(&object))?);
        }
        self.steps.backup.save(EXPORT, &text).await
    }

    /// Applies the manifests that `export-queues` wrote, or under Flux commits them.
    pub async fn import_queues(&self) -> Result<()> {
        self.lab.step("apply the exported queues").await?;
        let text = self.steps.backup.text(EXPORT).context("export-queues has not run")?;
        let Some(flux) = Flux::of(self.lab) else {
            return self.lab.objects.create_all(&yaml::parse_all(&text)?).await;
        };
        self.lab.session.intend(Intent::PutsInGit).await?;
        flux.write_queues(yaml::parse_all(&text)?);
        flux.commit().await
    }

    async fn upgrade_kueue(&self) -> Result<()> {
        let (lab, release) = (self.lab, self.lab.releases.row(&self.target)?);
        self.refuse_unready_cluster(release).await?;
        let queues = lab.api.list_kinds(["ClusterQueue", "Cohort"]).await?;
        let with_spark_and_no_disk = async |own, defaults: &Value| {
            let values = values::for_upgrade(own, defaults, &queues, release)?;
            lab.session.intend(Intent::Excludes(values::DISK.into())).await.map(|()| values)
        };
        self.steps.upgrade_to(&self.target, with_spark_and_no_disk).await
    }

    async fn refuse_unready_cluster(&self, target: &Release) -> Result<()> {
        let version = self.require_deployed_platform().await?;
        if let Some(bundled) = self.lab.releases.store.table.bundled_by(&version)? {
            let why = format!("platform {version} still bundles Kueue {bundled}; upgrade it first");
            bail!(Refusal(why));
        }
        let is_external = self.is_on_external_kueue().await?;
        ensure!(is_external, Refusal("the platform does not use the external Kueue".into()));
        let status = self.lab.releases.helm.find(KUEUE).await?;
        ensure!(status.is_some(), Refusal(format!("there is no Helm release {}", KUEUE.name)));
        if let Some(problem) = self.unmigrated_crd().await? {
            bail!(Refusal(problem));
        }
        let deployment =
            self.lab.api.get(&Kind::deployment(), KUEUE.namespace, manager::DEPLOYMENT).await?;
        let image = deployment.at("spec.template.spec.containers")[0].text("image");
        Ok(refuse_downgrade(image, target)?)
    }
}
