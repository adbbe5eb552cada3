//! What the runbook's phases do to Kueue itself. They are the engine's steps, but for two things: the
//! runbook deletes and restores what the engine converts in place, and drops the managedFields
//! entries that the engine moves.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use queueproof_api::{Kind, manager, write_each};
use queueproof_model::{
    config::manager_settings,
    history::Intent,
    object::{Object, kueue_kinds, take},
    release::{Release, Trait},
};

use queueproof_upgrade::{
    Client, as_manifest,
    steps::{crds, storage, work},
};
use serde_json::{Value, json};

use super::{backup::Backup, values};
use crate::{
    chart::KueueChart,
    flux::Flux,
    helm::{self, KUEUE},
    lab::Lab,
    objects::from_alpha,
};

/// The objects that `install_bridge` restores.
const REPLACED: &str = "replaced.json";
const ALPHA_KINDS: [&str; 2] = ["Cohort", "Topology"];
/// This field did nothing under the old Kueue, and would take effect under the new one.
const TOPOLOGY_NAME: &str = "spec.topologyName";
const RESTORED: &str = "restored";

/// An error made on purpose, to prove that the checks find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mistake {
    /// `upgrade-kueue` leaves the old `managedFields` entries.
    KeepManagedFields,
    /// `install-kueue` restores Cohorts without their parents, and goes on when Kueue refuses one
    /// for that, as `kubectl apply` does.
    ForgetCohortParents,
    /// `install-kueue` leaves `topologyName` on the flavors.
    KeepTopologyName,
    /// `install-kueue` deletes flavors without removing their finalizers, and restores over them.
    RestoreOverTerminating,
    /// `install-kueue` applies the CRDs server-side, so that fields of the old ones stay.
    MergeCrds,
    /// `migrate-storage` prunes `status.storedVersions` and rewrites nothing.
    PruneBeforeRewrite,
    /// `migrate-storage` rewrites ClusterQueues without their admission checks.
    DropAdmissionChecks,
    /// `upgrade-kueue` starts from the chart's defaults, and not from the release's own values.
    ResetValues,
    /// `upgrade-kueue` leaves Kueue's finalizer on the pods of StatefulSets.
    KeepPodFinalizers,
}

pub(crate) struct KueueSteps<'a> {
    lab: &'a Lab,
    engine: Client<'a>,
    /// The release that serves both the old API and the new.
    pub(crate) bridge: String,
    pub(crate) mistake: Option<Mistake>,
    /// What the bridge is installed with.
    pub(crate) carried_values: Value,
    /// Whether the flavors' topologies were in effect already, and so must stay.
    pub(crate) keeps_topologies: bool,
    pub(crate) backup: Backup,
}

impl<'a> KueueSteps<'a> {
    pub(crate) fn new(lab: &'a Lab, bridge: &str) -> Result<Self> {
        Ok(Self {
            lab,
            engine: lab.session.engine(),
            bridge: bridge.into(),
            mistake: None,
            carried_values: json!({}),
            keeps_topologies: false,
            backup: Backup::new(&lab.session)?,
        })
    }

    fn makes(&self, mistake: Mistake) -> bool {
        self.mistake == Some(mistake)
    }

    /// The version at which the bridge, and every release after it, stores objects.
    pub(crate) fn new_version(&self) -> Result<&str> {
        Ok(&self.lab.releases.row(&self.bridge).context("the bridge")?.api.stored)
    }

    pub(crate) async fn replace_alpha_crds(&self) -> Result<()> {
        let (api, new_version) = (&self.lab.api, self.new_version()?);
        if !self.backup.is_saved(REPLACED) {
            let replaced = api.list_kinds(["Topology", "ResourceFlavor", "Cohort"]).await?;
            self.backup.save_once(REPLACED, replaced).await?;
        }
        for kind in ALPHA_KINDS {
            let is_old =
                |crd: &Value| crd.list("spec.versions").iter().all(|it| it["name"] != new_version);
            if let Some(crd) = api.crd_of(kind).await?.filter(|it| is_old(it)) {
                self.force_delete(&api.list_stored(kind).await?).await?;
                self.force_delete(&[Value::clone(&crd)]).await?;
            }
        }
        let mut crds = KueueChart::of(self.lab, &self.bridge, KUEUE).await?.crds()?;
        crds.retain(|crd| ALPHA_KINDS.contains(&crd.text("spec.names.kind")));
        self.lab.objects.apply_crds(&crds).await
    }

    /// Deletes objects that will be made again. No controller runs that would remove a finalizer.
    async fn force_delete(&self, objects: &[Value]) -> Result<()> {
        let api = &self.lab.api;
        let delete = async |object: &Value| {
            self.lab.session.intend(Intent::Replaces(object.id())).await?;
            if object.has("metadata.finalizers") && object.kind() != Kind::crd().name {
                api.merge(object, json!({"metadata": {"finalizers": null}})).await?;
            }
            api.delete(object).await?;
            let is_gone = async || {
                Ok(api.find_again(object).await?.is_none_or(|it| it.uid() != object.uid()))
            };
            let what = format!("{} to go", object.id());
            self.lab.session.until_true(&what, "it is terminating", is_gone).await
        };
        write_each(objects, delete).await
    }

    pub(crate) async fn migrate_storage(&self) -> Result<()> {
        try_join_all(kueue_kinds().map(|kind| self.migrate_kind(kind))).await.map(drop)
    }

    async fn migrate_kind(&self, kind: &str) -> Result<()> {
        let (cluster, version) = (&self.engine, self.new_version()?);
        if self.makes(Mistake::PruneBeforeRewrite) {
            return crds::prune_stored(cluster, kind, version).await;
        }
        if kind == "ClusterQueue" && self.makes(Mistake::DropAdmissionChecks) {
            let drop = |_: &Value| Some(json!({"spec": {"admissionChecksStrategy": null}}));
            storage::patch_all(cluster, kind, &cluster.list(kind).await?, drop).await?;
        }
        storage::migrate(cluster, kind, version).await
    }

    pub(crate) async fn install_bridge(&self) -> Result<()> {
        let (lab, replaced) = (self.lab, self.backup.saved(REPLACED)?);
        let chart = KueueChart::of(lab, &self.bridge, KUEUE).await?;
        let (helm, bridge) = (&lab.releases.helm, lab.releases.row(&self.bridge)?);
        if helm.find(KUEUE).await?.is_none() && self.drops_topologies() {
            self.delete_flavors_with_a_topology().await?;
        }
        // Before the CRDs change, since no webhook is there yet to convert a Workload.
        if bridge.has(Trait::WaitsForPods) {
            work::mark_ready(&self.engine).await?;
        }
        if self.makes(Mistake::MergeCrds) {
            for crd in chart.crds()? {
                lab.api.apply(&crd, "", "kubectl").await?;
            }
        } else {
            lab.objects.apply_crds(&chart.crds()?).await?;
        }
        lab.releases.remove_leftover_roles().await?;
        if let Some(flux) = Flux::of(lab) {
            let chart = chart.with_version(&bridge.version.to_string())?;
            let skips_crds = json!({"install": {"crds": "Skip"}, "upgrade": {"crds": "Skip"}});
            flux.release(KUEUE, &chart.folder, &self.carried_values, &skips_crds).await?;
        } else {
            let flags = ["--reset-then-reuse-values"];
            helm.upgrade(KUEUE, &chart.folder, &self.carried_values, &flags).await?;
        }
        lab.releases.until_serving(KUEUE.namespace, &self.bridge).await?;
        // Only once: a later run must not bring back what has been deleted since.
        if !self.backup.is_saved(RESTORED) {
            self.restore(&replaced).await?;
        }
        self.backup.save_once(RESTORED, true).await
    }

    fn drops_topologies(&self) -> bool {
        !self.keeps_topologies && !self.makes(Mistake::KeepTopologyName)
    }

    /// The field is immutable, so its flavors are made again, before a manager can act on it.
    async fn delete_flavors_with_a_topology(&self) -> Result<()> {
        let lab = self.lab;
        lab.session
            .intend(Intent::Drops { kind: "ResourceFlavor".into(), field: TOPOLOGY_NAME.into() })
            .await?;
        let mut flavors = lab.api.list_stored("ResourceFlavor").await?;
        flavors.retain(|flavor| flavor.has(TOPOLOGY_NAME));
        if !self.makes(Mistake::RestoreOverTerminating) {
            return self.force_delete(&flavors).await;
        }
        for flavor in &flavors {
            lab.api.delete(flavor).await?;
        }
        Ok(())
    }

    async fn restore(&self, saved: &[Value]) -> Result<()> {
        let mut objects = Vec::new();
        for saved in saved {
            let mut object = from_alpha(as_manifest(saved), self.new_version()?);
            if self.drops_topologies() {
                take(&mut object, TOPOLOGY_NAME);
            }
            objects.push(object);
        }
        if !self.makes(Mistake::ForgetCohortParents) {
            return self.lab.objects.create_all(&objects).await;
        }
        objects.iter_mut().for_each(|it| drop(take(it, "spec.parentName")));
        self.lab.objects.create_what_is_accepted(&objects).await
    }

    /// `make_values` makes the release's values from its own and the new chart's defaults.
    pub(crate) async fn upgrade_to(
        &self,
        target: &str,
        make_values: impl AsyncFnOnce(Value, &Value) -> Result<Value>,
    ) -> Result<()> {
        let (lab, helm) = (self.lab, &self.lab.releases.helm);
        let chart = KueueChart::of(lab, target, KUEUE).await?;
        let own = Some(helm.own_values(KUEUE).await?)
            .filter(|it| it.is_object() && !self.makes(Mistake::ResetValues));
        let (mut own, defaults) = (own.unwrap_or(json!({})), helm::default_values(&chart.folder)?);
        let old_config = manager::config_map(&lab.api).await?.as_ref().and_then(manager_settings);
        if let Some(old_config) = old_config.filter(|_| !self.makes(Mistake::ResetValues)) {
            values::keep_frameworks(&mut own, &old_config, &defaults)?;
        }
        let values = make_values(own, &defaults).await?;
        let crds = chart.crds()?;
        self.prepare_for(target).await?;
        lab.objects.apply_crds(&crds).await?;
        match Flux::of(lab) {
            Some(flux) => flux.release_kueue(target, &values).await?,
            None => helm.upgrade(KUEUE, &chart.folder, &values, &["--reset-values"]).await?,
        }
        lab.releases.until_serving(KUEUE.namespace, target).await
    }

    /// What must be done while the old manager still runs.
    async fn prepare_for(&self, target: &str) -> Result<()> {
        let release = self.lab.releases.row(target)?;
        if release.has(Trait::WaitsForPods) {
            work::mark_ready(&self.engine).await?;
        }
        if release.has(Trait::StrandsStatefulPods) && !self.makes(Mistake::KeepPodFinalizers) {
            work::free_stateful_pods(&self.engine).await?;
        }
        // Only the old manager can still convert those entries.
        if !self.makes(Mistake::KeepManagedFields) {
            try_join_all(kueue_kinds().map(|kind| self.drop_old_managed_fields(kind, release)))
                .await?;
        }
        Ok(())
    }

    async fn drop_old_managed_fields(&self, kind: &str, release: &Release) -> Result<()> {
        let drop = |object: &Value| {
            let entries = object.list("metadata.managedFields");
            let kept =
                Vec::from_iter(entries.iter().filter(|it| release.api.reads(kind, it.version())));
            // The server ignores an empty list. One empty entry clears them all.
            let left = if kept.is_empty() { json!([{}]) } else { json!(kept) };
            (kept.len() < entries.len()).then(|| json!({"metadata": {"managedFields": left}}))
        };
        storage::patch_all(&self.engine, kind, &storage::metadata(&self.engine, kind).await?, drop)
            .await
    }
}
