//! `upgrade-kueue`.

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use queueproof_judge::{history::Intent, object::Object, release::Release};
use serde_json::{Value, json};

use super::{KUEUE, Migration, Mistake, Refusal, values};
use crate::{
    api::{Kind, kueue_kinds, write_each},
    chart::KueueChart,
    helm, manager,
    platform::PLATFORM,
};

impl Migration<'_> {
    pub(super) async fn upgrade_kueue(&self) -> Result<()> {
        let (lab, release) = (self.lab, &self.lab.build(&self.target)?.subject.release);
        let is_ready = async {
            match self.alone_with_spark {
                None => self.refuse_unready_cluster(release).await,
                Some(_) => Ok(()),
            }
        };
        let ((), chart) = tokio::try_join!(is_ready, KueueChart::of(lab, &self.target, KUEUE))?;
        let queues = lab.api.list_kinds(["ClusterQueue", "Cohort"]).await?;
        let own = match self.makes(Mistake::ResetValues) {
            true => json!({}),
            false => Some(lab.helm.own_values(KUEUE).await?)
                .filter(Value::is_object)
                .unwrap_or(json!({})),
        };
        let defaults = helm::default_values(&chart.folder)?;
        let values = match self.alone_with_spark {
            None => values::for_upgrade(own, &defaults, &queues, release)?,
            Some(queues_spark) => values::as_they_are(own, &defaults, release, queues_spark)?,
        };
        let crds = chart.crds()?;

        if self.alone_with_spark.is_none() {
            lab.intend(Intent::Excludes(values::DISK.into())).await?;
        }
        if release.waits_for_pods {
            lab.mark_admitted_work_ready().await?;
        }
        // This has to come first: only the old manager can still convert those entries.
        if !self.makes(Mistake::KeepManagedFields) {
            try_join_all(kueue_kinds().map(|kind| self.drop_old_managed_fields(kind, release)))
                .await?;
        }
        lab.apply_crds(&crds).await?;
        lab.helm.upgrade(KUEUE, &chart.folder, &values, &["--reset-values"]).await?;
        manager::until_serving(lab, KUEUE.namespace, &self.target).await
    }

    async fn refuse_unready_cluster(&self, target: &Release) -> Result<()> {
        let version = self.require_deployed_platform().await?;
        if let Some(bundled) = self.lab.store.table.bundled_by(&version)? {
            bail!(Refusal(format!(
                "platform {version} still bundles Kueue {bundled}; upgrade it first"
            )));
        }
        let is_external =
            self.is_on_external_kueue(&self.lab.helm.own_values(PLATFORM).await?).await?;
        ensure!(is_external, Refusal("the platform does not use the external Kueue".into()));
        let status = self.lab.helm.find(KUEUE).await?;
        ensure!(status.is_some(), Refusal(format!("there is no Helm release {}", KUEUE.name)));
        if let Some(problem) = self.unmigrated_crd().await? {
            bail!(Refusal(problem));
        }
        let deployment =
            self.lab.api.get(&Kind::deployment(), KUEUE.namespace, manager::DEPLOYMENT).await?;
        Ok(refuse_downgrade(
            deployment.at("spec.template.spec.containers")[0].text("image"),
            target,
        )?)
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
        self.lab.until(&format!("the old managedFields of every {kind} to go"), drop_entries).await
    }
}

fn refuse_downgrade(running_image: &str, target: &Release) -> Result<(), Refusal> {
    let tag =
        running_image.split('@').next().and_then(|it| it.rsplit(':').next()).unwrap_or_default();
    match tag.trim_start_matches('v').parse::<semver::Version>() {
        Ok(running) if running <= target.version => Ok(()),
        Ok(running) => {
            Err(Refusal(format!("Kueue {running} runs, so {} would be a downgrade", target.name)))
        }
        Err(_) => {
            Err(Refusal(format!("the tag of {running_image} does not tell which Kueue runs")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Table;

    #[test]
    fn only_a_known_older_or_equal_manager_is_upgraded() {
        let table = Table::built_in().unwrap();
        let upgrade_from =
            |image| refuse_downgrade(image, table.release("0.19.2").unwrap()).map_err(|it| it.0);
        assert_eq!(upgrade_from("mirror:5000/kueue:v0.18.1@sha256:00"), Ok(()));
        assert_eq!(upgrade_from("kueue:v0.19.2"), Ok(()));
        assert!(upgrade_from("kueue:v0.20.0-pre").unwrap_err().contains("would be a downgrade"));
        assert!(upgrade_from("kueue:release-0.18").unwrap_err().contains("does not tell"));
    }
}
