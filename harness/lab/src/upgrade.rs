//! The steps that take Kueue itself over a change of its API, and on to a later release. Each can be
//! run again.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use queueproof_api::{Kind, manager, write_each};
use queueproof_model::{
    config::manager_settings,
    history::Intent,
    jobs::{STATEFUL_SET, pods},
    object::{Object, kueue_kinds, take},
    release::Release,
};
use serde_json::{Value, json};

use crate::{
    backup::{Backup, as_manifest},
    chart::KueueChart,
    flux::Flux,
    frameworks,
    helm::{self, KUEUE},
    lab::Lab,
    objects::from_alpha,
};

/// The objects that `install_bridge` restores.
const REPLACED: &str = "replaced.json";
const ALPHA_KINDS: [&str; 2] = ["Cohort", "Topology"];
/// It did nothing under the old Kueue, and would take effect under the new one.
const TOPOLOGY_NAME: &str = "spec.topologyName";
const RESTORED: &str = "restored";
/// The known deviation of a release that never removes an old release's finalizer.
const STUCK_PODS: &str = "statefulset-pods-stuck";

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

pub(crate) struct Upgrade<'a> {
    lab: &'a Lab,
    /// The release that serves both the old API and the new.
    pub(crate) bridge: String,
    pub(crate) mistake: Option<Mistake>,
    /// What the bridge is installed with.
    pub(crate) carried_values: Value,
    /// Whether the flavors' topologies were in effect already, and so must stay.
    pub(crate) keeps_topologies: bool,
    pub(crate) backup: Backup,
}

impl<'a> Upgrade<'a> {
    pub(crate) fn new(lab: &'a Lab, bridge: &str) -> Result<Self> {
        Ok(Self {
            lab,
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
        Ok(&self.lab.releases.build(&self.bridge).context("the bridge")?.subject.release.api.stored)
    }

    pub(crate) async fn replace_alpha_crds(&self) -> Result<()> {
        let (api, new_version) = (&self.lab.api, self.new_version()?);
        if !self.backup.is_saved(REPLACED) {
            self.backup
                .save_once(
                    REPLACED,
                    &json!(api.list_kinds(["Topology", "ResourceFlavor", "Cohort"]).await?),
                )
                .await?;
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
            let gone = async || {
                let found = api.find(&Kind::of(object), object.namespace(), object.name()).await?;
                ensure!(found.is_none_or(|it| it.uid() != object.uid()), "it is terminating");
                Ok(())
            };
            self.lab.session.until(&format!("{} to go", object.id()), gone).await
        };
        write_each(objects, delete).await
    }

    pub(crate) async fn migrate_storage(&self) -> Result<()> {
        try_join_all(kueue_kinds().map(|kind| self.migrate_kind(kind))).await.map(drop)
    }

    async fn migrate_kind(&self, kind: &str) -> Result<()> {
        let (api, version) = (&self.lab.api, self.new_version()?);
        let patch = match kind {
            "ClusterQueue" if self.makes(Mistake::DropAdmissionChecks) => {
                json!({"spec": {"admissionChecksStrategy": null}})
            }
            _ => json!({}),
        };
        let rewrite = async || {
            let mut objects = api.list(&Kind::kueue(version, kind), "").await?;
            objects.retain(|_| !self.makes(Mistake::PruneBeforeRewrite));
            // An empty patch is enough: the server writes whatever it would now encode differently.
            write_each(&objects, async |object| api.merge(object, patch.clone()).await).await?;
            let crd = api.crd_of(kind).await?.context("its CRD is gone")?;
            if crd.list("status.storedVersions") == [version] {
                return Ok(());
            }
            api.merge_status(&crd, json!({"storedVersions": [version]})).await
        };
        self.lab.session.until(&format!("every {kind} to be stored as {version}"), rewrite).await
    }

    pub(crate) async fn install_bridge(&self) -> Result<()> {
        let (lab, replaced) = (self.lab, self.backup.saved(REPLACED)?);
        let chart = KueueChart::of(lab, &self.bridge, KUEUE).await?;
        if lab.releases.helm.find(KUEUE).await?.is_none() && self.drops_topologies() {
            self.delete_flavors_with_a_topology().await?;
        }
        // Before the CRDs change, since no webhook is there yet to convert a Workload.
        if lab.releases.build(&self.bridge)?.subject.release.waits_for_pods {
            lab.jobs.mark_admitted_work_ready().await?;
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
            let chart = chart.with_version(
                &lab.releases.build(&self.bridge)?.subject.release.version.to_string(),
            )?;
            let skips_crds = json!({"install": {"crds": "Skip"}, "upgrade": {"crds": "Skip"}});
            flux.release(KUEUE, &chart.folder, &self.carried_values, &skips_crds).await?;
        } else {
            lab.releases
                .helm
                .upgrade(KUEUE, &chart.folder, &self.carried_values, &["--reset-then-reuse-values"])
                .await?;
        }
        lab.releases.until_serving(KUEUE.namespace, &self.bridge).await?;
        // Only once: a later run must not bring back what has been deleted since.
        if !self.backup.is_saved(RESTORED) {
            self.restore(&replaced).await?;
        }
        self.backup.save_once(RESTORED, &json!(true)).await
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

    /// `values` makes the release's values from its own and the new chart's defaults.
    pub(crate) async fn upgrade_to(
        &self,
        target: &str,
        values: impl AsyncFnOnce(Value, &Value) -> Result<Value>,
    ) -> Result<()> {
        let lab = self.lab;
        let chart = KueueChart::of(lab, target, KUEUE).await?;
        let own = Some(lab.releases.helm.own_values(KUEUE).await?)
            .filter(|it| it.is_object() && !self.makes(Mistake::ResetValues));
        let (mut own, defaults) = (own.unwrap_or(json!({})), helm::default_values(&chart.folder)?);
        let old_config = manager::config_map(&lab.api).await?.as_ref().and_then(manager_settings);
        if let Some(old_config) = old_config.filter(|_| !self.makes(Mistake::ResetValues)) {
            frameworks::keep(&mut own, &old_config, &defaults)?;
        }
        let values = values(own, &defaults).await?;
        let crds = chart.crds()?;
        self.prepare_for(target).await?;
        lab.objects.apply_crds(&crds).await?;
        match Flux::of(lab) {
            Some(flux) => flux.release_kueue(target, &values).await?,
            None => {
                lab.releases
                    .helm
                    .upgrade(KUEUE, &chart.folder, &values, &["--reset-values"])
                    .await?
            }
        }
        lab.releases.until_serving(KUEUE.namespace, target).await
    }

    /// What must be done while the old manager still runs.
    pub(crate) async fn prepare_for(&self, target: &str) -> Result<()> {
        let (lab, release) = (self.lab, &self.lab.releases.build(target)?.subject.release);
        if release.waits_for_pods {
            lab.jobs.mark_admitted_work_ready().await?;
        }
        let forgets_finalizers = release.deviates_by(STUCK_PODS);
        if forgets_finalizers && !self.makes(Mistake::KeepPodFinalizers) {
            self.drop_finalizers_of_stateful_pods().await?;
        }
        // Only the old manager can still convert those entries.
        if !self.makes(Mistake::KeepManagedFields) {
            try_join_all(kueue_kinds().map(|kind| self.drop_old_managed_fields(kind, release)))
                .await?;
        }
        Ok(())
    }

    /// The releases between the two no longer add it, and remove it only from a pod that stops.
    async fn drop_finalizers_of_stateful_pods(&self) -> Result<()> {
        let api = &self.lab.api;
        let drop_from = async |pod: Value| {
            let mut kept = pod.list("metadata.finalizers").to_vec();
            kept.retain(|it| it != pods::MANAGED_LABEL);
            let read_at = pod.at("metadata.resourceVersion");
            api.merge(&pod, json!({"metadata": {"resourceVersion": read_at, "finalizers": kept}}))
                .await
        };
        let drop_all = async || {
            let mut all = api.list(&Kind::core("Pod"), "").await?;
            all.retain(|pod| {
                pods::has_finalizer(pod)
                    && pod.annotation(pods::PARENT_FRAMEWORK).is_some()
                    && pod.controller().is_some_and(|it| STATEFUL_SET.is_kind_of(it))
            });
            write_each(all, drop_from).await
        };
        self.lab.session.until("the pods of StatefulSets to lose Kueue's finalizer", drop_all).await
    }

    async fn drop_old_managed_fields(&self, kind: &str, release: &Release) -> Result<()> {
        let api = &self.lab.api;
        let drop_from = async |object: Value| {
            let entries = object.list("metadata.managedFields");
            let kept: Vec<&Value> =
                entries.iter().filter(|it| release.api.reads(kind, it.version())).collect();
            if kept.len() == entries.len() {
                return Ok(());
            }
            // The server ignores an empty list. One empty entry clears them all.
            let kept = if kept.is_empty() { json!([{}]) } else { json!(kept) };
            let read_at = object.at("metadata.resourceVersion");
            let metadata = json!({"resourceVersion": read_at, "managedFields": kept});
            api.merge(&object, json!({"metadata": metadata})).await
        };
        let drop_entries = async || write_each(api.list_stored(kind).await?, drop_from).await;
        self.lab
            .session
            .until(&format!("the old managedFields of every {kind} to go"), drop_entries)
            .await
    }
}
