//! `replace-alpha-crds` and `migrate-storage`.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use queueproof_judge::{history::Intent, object::Object};
use serde_json::{Value, json};

use super::{KUEUE, Migration, Mistake, Refusal};
use crate::{
    api::{Kind, kueue_kinds, write_each},
    chart::KueueChart,
    manager,
    platform::PLATFORM,
};

/// The objects that `install-kueue` restores.
pub(super) const REPLACED: &str = "replaced.json";
const ALPHA_KINDS: [&str; 2] = ["Cohort", "Topology"];

impl Migration<'_> {
    pub(super) async fn replace_alpha_crds(&self) -> Result<()> {
        let (api, new_version) = (&self.lab.api, self.new_version()?);
        let running = !manager::pods(&self.lab.api, PLATFORM.namespace).await?.is_empty();
        ensure!(!running, Refusal("the bundled Kueue still runs".into()));
        if !self.is_saved(REPLACED) {
            self.save_once(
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
        self.lab.apply_crds(&crds).await
    }

    /// Deletes objects that will be made again. No controller runs that would remove a finalizer.
    pub(super) async fn force_delete(&self, objects: &[Value]) -> Result<()> {
        let api = &self.lab.api;
        let delete = async |object: &Value| {
            self.lab.intend(Intent::Replaces(object.id())).await?;
            if object.has("metadata.finalizers") && object.kind() != Kind::crd().name {
                api.merge(object, json!({"metadata": {"finalizers": null}})).await?;
            }
            api.delete(object).await?;
            let gone = async || {
                let found = api.find(&Kind::of(object), object.namespace(), object.name()).await?;
                ensure!(found.is_none_or(|it| it.uid() != object.uid()), "it is terminating");
                Ok(())
            };
            self.lab.until(&format!("{} to go", object.id()), gone).await
        };
        write_each(objects, delete).await
    }

    pub(super) async fn migrate_storage(&self) -> Result<()> {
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
        self.lab.until(&format!("every {kind} to be stored as {version}"), rewrite).await
    }
}
