//! A dump of what a cluster's queues are made of, with no credential in it.

use anyhow::{Context, Result, ensure};
use queueproof_judge::{
    jobs::KUBEFLOW_GROUP,
    object::{MANAGER_CONFIG_KEY, Object, pick, take},
    yaml,
};
use serde_json::{Value, json};

use super::Live;
use crate::{
    api::{Kind, has_code, kueue_kinds},
    manager,
    recorder::{Redactor, feature_gates, manager_settings},
};

const OF_KUEUE: &str = "app.kubernetes.io/name%3Dkueue";
const NAMED: [&str; 4] = ["apiVersion", "kind", "metadata.namespace", "metadata.name"];

impl Live {
    /// A `List`. It fails if any kind cannot be read: a dump with a hole would pass for a whole one.
    pub async fn snapshot(&self) -> Result<Value> {
        let mut items = Vec::new();
        for kind in kueue_kinds() {
            items.extend(
                self.api
                    .list_stored(kind)
                    .await
                    .with_context(|| format!("cannot list kind {kind}"))?,
            );
        }
        ensure!(!items.is_empty(), "the cluster has no object of Kueue's");
        let spark = format!("{KUBEFLOW_GROUP}/v1beta2");
        // Of these, only what `diff` and `rehearse` read is kept. A namespace's UID seeds the masks.
        let others: [(_, _, &[_]); 5] = [
            ("v1", "Namespace", &["metadata.labels"]),
            (
                "scheduling.k8s.io/v1",
                "PriorityClass",
                &["value", "globalDefault", "preemptionPolicy"],
            ),
            (
                "batch/v1",
                "Job",
                &["metadata.uid", "metadata.deletionTimestamp", "status.conditions"],
            ),
            (&spark, "SparkApplication", &["metadata", "spec", "status.applicationState.state"]),
            (&spark, "ScheduledSparkApplication", &["metadata", "spec"]),
        ];
        for (version, kind, fields) in others {
            let listed = match self.api.list(&Kind::new(version, kind), "").await {
                Err(error) if has_code(&error, 404) => continue,
                listed => listed.with_context(|| format!("cannot list kind {kind}"))?,
            };
            items.extend(listed.iter().map(|it| pick(it, &[&NAMED, fields].concat())));
        }
        items.extend(
            self.manager_config().await.context("cannot read the manager's configuration")?,
        );

        let redactor = Redactor::seeded(&self.identity);
        for item in &mut items {
            take(item, "metadata.managedFields");
            if let Some(Value::Object(notes)) = item.pointer_mut("/metadata/annotations") {
                notes.remove("kubectl.kubernetes.io/last-applied-configuration");
            }
            redactor.mask_within(item);
        }
        Ok(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }

    /// The settings that bear on admission, with the gates of the manager's flags among them.
    pub(super) async fn manager_config(&self) -> Result<Option<Value>> {
        let deployments = self.api.select(&Kind::deployment(), "", OF_KUEUE).await?;
        let Some(deployment) = deployments.iter().find(|it| manager::is_manager(it)) else {
            return Ok(None);
        };
        for map in
            self.api.select(&Kind::core("ConfigMap"), deployment.namespace(), OF_KUEUE).await?
        {
            let Some(mut settings) = manager_settings(&map) else { continue };
            for (gate, is_on) in feature_gates(deployment.at("spec.template")) {
                settings["featureGates"][gate] = is_on;
            }
            let mut map = pick(&map, &NAMED);
            map["data"] = json!({MANAGER_CONFIG_KEY: yaml::print(&settings)?});
            return Ok(Some(map));
        }
        Ok(None)
    }
}
