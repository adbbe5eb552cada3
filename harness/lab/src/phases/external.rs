//! `remove-bundled` and `install-kueue`: the move from the bundled Kueue to an external one.

use anyhow::Result;
use queueproof_judge::{
    history::Intent,
    object::{Object, put, take},
};
use serde_json::{Value, json};

use super::{KUEUE, Migration, Mistake, backup::as_manifest, crds::REPLACED};
use crate::{
    api::Kind,
    chart::KueueChart,
    manager,
    platform::{KUEUE_ON, PLATFORM},
};

/// It did nothing under the bundled Kueue, and would take effect under the new one.
const TOPOLOGY_NAME: &str = "spec.topologyName";
const RESTORED: &str = "restored";

impl Migration<'_> {
    pub(super) async fn remove_bundled(&self) -> Result<()> {
        // With `--wait`, Helm would hang on the roles that come back.
        self.platform.apply(&self.platform.version().await?, &[(KUEUE_ON, json!(false))]).await?;
        manager::until_gone(self.lab, PLATFORM.namespace).await?;
        manager::remove_leftover_roles(self.lab).await
    }

    pub(super) async fn install_kueue(&self) -> Result<()> {
        let (lab, replaced) = (self.lab, self.saved(REPLACED)?);
        let chart = KueueChart::of(lab, &self.bridge, KUEUE).await?;
        if lab.helm.find(KUEUE).await?.is_none() && self.drops_topologies() {
            self.delete_flavors_with_a_topology().await?;
        }
        // Before the CRDs change, since no webhook is there yet to convert a Workload.
        if lab.build(&self.bridge)?.subject.release.waits_for_pods {
            lab.mark_admitted_work_ready().await?;
        }
        if self.makes(Mistake::MergeCrds) {
            for crd in chart.crds()? {
                lab.api.apply(&crd, "", "kubectl").await?;
            }
        } else {
            lab.apply_crds(&chart.crds()?).await?;
        }
        manager::remove_leftover_roles(lab).await?;
        lab.helm
            .upgrade(KUEUE, &chart.folder, &self.carried_values, &["--reset-then-reuse-values"])
            .await?;
        manager::until_serving(lab, KUEUE.namespace, &self.bridge).await?;
        // Only once: a later run must not bring back what has been deleted since.
        if !self.is_saved(RESTORED) {
            self.restore(&replaced).await?;
        }
        self.save_once(RESTORED, &json!(true)).await
    }

    fn drops_topologies(&self) -> bool {
        !self.keeps_topologies && !self.makes(Mistake::KeepTopologyName)
    }

    /// The field is immutable, so its flavors are made again, before a manager can act on it.
    async fn delete_flavors_with_a_topology(&self) -> Result<()> {
        let lab = self.lab;
        lab.intend(Intent::Drops { kind: "ResourceFlavor".into(), field: TOPOLOGY_NAME.into() })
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
            return self.lab.create_all(&objects).await;
        }
        objects.iter_mut().for_each(|it| drop(take(it, "spec.parentName")));
        self.lab.create_what_is_accepted(&objects).await
    }
}

/// Moves an object to a later version. Kueue converts no alpha version, so this has to.
pub(crate) fn from_alpha(mut object: Value, version: &str) -> Value {
    object["apiVersion"] = json!(Kind::kueue(version, object.kind()).api_version);
    if let Some(parent) = take(&mut object, "spec.parent") {
        put(&mut object, "spec.parentName", parent);
    }
    object
}
