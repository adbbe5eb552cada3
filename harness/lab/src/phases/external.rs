//! `remove-bundled` and `install-kueue`: the move from the bundled Kueue to an external one.

use anyhow::{Result, bail};
use queueproof_judge::{
    history::Intent,
    object::{Object, put, take},
};
use serde_json::{Value, json};

use super::{KUEUE, Migration, Mistake, backup::as_manifest, crds::REPLACED};
use crate::{
    api::Kind,
    chart::{KueueChart, base_values},
    manager,
    platform::{KUEUE_ON, PLATFORM},
};

const AGGREGATED_ROLES: [&str; 2] = ["kueue-batch-admin-role", "kueue-batch-user-role"];
/// It did nothing under the bundled Kueue, and would take effect under the new one.
const TOPOLOGY_NAME: &str = "spec.topologyName";
const RESTORED: &str = "restored";

impl Migration<'_> {
    pub(super) async fn remove_bundled(&self) -> Result<()> {
        // With `--wait`, Helm would hang on the roles that come back.
        self.platform.apply(&self.platform.version().await?, &[(KUEUE_ON, false)]).await?;
        let gone = async || match manager::pods(self.lab, PLATFORM.namespace).await?.first() {
            Some(pod) => bail!("pod {} is still there", pod.name()),
            None => Ok(()),
        };
        self.lab.until("the bundled Kueue to stop", gone).await?;
        self.remove_leftover_roles().await
    }

    /// Kubernetes' aggregation controller writes these roles back as Helm deletes them. They then
    /// belong to no release, and the next install refuses to adopt them.
    async fn remove_leftover_roles(&self) -> Result<()> {
        let kind = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole");
        for name in AGGREGATED_ROLES {
            let role = self.lab.api.find(&kind, "", name).await?;
            if let Some(leftover) = role.filter(|it| !it.has("aggregationRule")) {
                self.lab.api.delete(&leftover).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn install_kueue(&self) -> Result<()> {
        let (lab, replaced) = (self.lab, self.saved(REPLACED)?);
        let chart = KueueChart::of(lab, &self.bridge, KUEUE).await?;
        if lab.helm.find(KUEUE).await?.is_none() {
            // The field is immutable, so its flavors are deleted, before a manager can act on it.
            lab.intend(Intent::Drops {
                kind: "ResourceFlavor".into(),
                field: TOPOLOGY_NAME.into(),
            })
            .await?;
            let mut flavors = lab.api.list_stored("ResourceFlavor").await?;
            flavors.retain(|flavor| flavor.has(TOPOLOGY_NAME));
            self.force_delete(&flavors).await?;
        }
        lab.apply_crds(&chart.crds()?).await?;
        self.remove_leftover_roles().await?;
        let mut values = base_values();
        json_patch::merge(&mut values, &chart.image_values);
        lab.helm.upgrade(KUEUE, &chart.folder, &values, &["--reset-then-reuse-values"]).await?;
        manager::until_serving(lab, KUEUE.namespace, &self.bridge).await?;

        // Only once: a later run must not bring back what has been deleted since.
        if !self.is_saved(RESTORED) {
            self.restore(&replaced).await?;
        }
        self.save_once(RESTORED, &json!(true))
    }

    async fn restore(&self, saved: &[Value]) -> Result<()> {
        let version = self.new_version()?;
        let objects: Vec<_> = saved.iter().map(|it| converted(it, version)).collect();
        if self.mistake != Some(Mistake::ForgetCohortParents) {
            return self.lab.create_all(&objects).await;
        }
        for mut object in objects {
            take(&mut object, "spec.parentName");
            if let Err(error) = self.lab.create_all(&[object]).await {
                tracing::warn!("  {error:#}");
            }
        }
        Ok(())
    }
}

fn converted(saved: &Value, version: &str) -> Value {
    let mut object = as_manifest(saved);
    object["apiVersion"] = json!(Kind::kueue(version, saved.kind()).api_version);
    take(&mut object, TOPOLOGY_NAME);
    if let Some(parent) = take(&mut object, "spec.parent") {
        put(&mut object, "spec.parentName", parent);
    }
    object
}
