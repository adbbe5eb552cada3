//! `verify`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use queueproof_judge::object::Object;
use serde_json::{Value, json};

use super::{KUEUE, Migration, backup::OBJECTS};
use crate::{
    api::{Kind, kueue_kinds},
    manager,
    platform::{BUNDLED, KUEUE_ON, PLATFORM},
};

impl Migration<'_> {
    pub(super) async fn verify(&self) -> Result<()> {
        let api = &self.lab.api;
        let mut managers = api.list(&Kind::deployment(), "").await?;
        managers.retain(manager::is_manager);
        let homes: Vec<_> = managers.iter().map(Object::namespace).collect();
        ensure!(
            homes == [KUEUE.namespace],
            "there must be one manager, in {}; found {homes:?}",
            KUEUE.namespace
        );
        if let Some(problem) = self.unmigrated_crd().await? {
            anyhow::bail!(problem);
        }
        let live = api.list_kinds(kueue_kinds()).await?;
        let live: BTreeSet<_> =
            live.iter().filter(|it| !it.is_terminating()).map(Object::id).collect();
        // Workloads come and go with their jobs.
        for saved in self.saved(OBJECTS)?.iter().filter(|it| it.kind() != "Workload") {
            ensure!(
                live.contains(&saved.id()),
                "{} was saved, and is gone or terminating",
                saved.id()
            );
        }
        let values = self.lab.helm.own_values(PLATFORM).await?;
        ensure!(
            self.is_on_external_kueue(&values).await?,
            "the platform's values do not choose the external Kueue"
        );
        Ok(())
    }

    /// Describes the first CRD that stores anything but the new version.
    pub(super) async fn unmigrated_crd(&self) -> Result<Option<String>> {
        let version = self.new_version()?;
        let crds =
            futures::future::try_join_all(kueue_kinds().map(|kind| self.lab.api.crd_of(kind)))
                .await?;
        for (kind, crd) in kueue_kinds().zip(crds) {
            let crd = crd.with_context(|| format!("{kind} has no CRD"))?;
            let stored = crd.at("status.storedVersions");
            if *stored != json!([version]) {
                return Ok(Some(format!(
                    "{} stores {stored}, and must store only {version}",
                    crd.name()
                )));
            }
        }
        Ok(None)
    }

    pub(super) async fn is_on_external_kueue(&self, values: &Value) -> Result<bool> {
        let bundles = self.lab.store.table.bundled_by(&self.platform.version().await?)?.is_some();
        Ok(values.at(KUEUE_ON) == true && !values.at(BUNDLED).as_bool().unwrap_or(bundles))
    }
}
