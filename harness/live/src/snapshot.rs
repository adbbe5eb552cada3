//! A dump of what a cluster's queues are made of, with no credential in it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_api::{Kind, has_code, health, manager, refusal};
use queueproof_model::{
    health::SNAPSHOT_GROUP,
    jobs::{JOB_KINDS, KUBEFLOW_APPLICATION},
    masking::Masker,
    object::{kueue_kinds, pick, take},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Live;

/// For a manager that is being replaced at this very moment.
const PATIENCE: Duration = Duration::from_secs(5);
const NAMED: [&str; 4] = ["apiVersion", "kind", "metadata.namespace", "metadata.name"];

impl Live {
    /// A `List`. It fails if any kind cannot be read: a dump with a hole would pass for a whole one.
    pub async fn snapshot(&self) -> Result<Value> {
        let (taken_at, mut items) = (jiff::Timestamp::now(), Vec::new());
        for kind in kueue_kinds() {
            items.extend(
                self.api
                    .list_stored(kind)
                    .await
                    .with_context(|| format!("cannot list kind {kind}"))?,
            );
        }
        ensure!(!items.is_empty(), "the cluster has no object of Kueue's");
        // Of these, only what `diff` and `rehearse` read is kept.
        let class = Kind::new("scheduling.k8s.io/v1", "PriorityClass");
        let around: [(_, &[_]); 2] = [
            (Kind::core("Namespace"), &["metadata.labels"]),
            (class, &["value", "globalDefault", "preemptionPolicy"]),
        ];
        let jobs = JOB_KINDS.iter().map(|it| (Kind::of_jobs(it), it.snapshot_fields));
        let schedule = Kind::new(&KUBEFLOW_APPLICATION.api_version(), "ScheduledSparkApplication");
        let others = around.into_iter().chain(jobs).chain([(schedule, &["metadata", "spec"][..])]);
        for (kind, fields) in others.filter(|it| !it.1.is_empty()) {
            let listed = match self.api.list(&kind, "").await {
                Err(error) if has_code(&error, 404) => continue,
                listed => listed.with_context(|| format!("cannot list kind {}", kind.name))?,
            };
            items.extend(listed.iter().map(|it| pick(it, &[&NAMED, fields].concat())));
        }
        items.extend(
            manager::config_map(&self.api)
                .await
                .context("cannot read the manager's configuration")?,
        );

        let health = health::until_healthy(&self.api, PATIENCE).await;
        let mut status = serde_json::to_value(health.context("cannot read the manager's state")?)?;
        status["takenAt"] = json!(taken_at.to_string());
        let (version, name) = (format!("{SNAPSHOT_GROUP}/v1"), json!({"name": "snapshot"}));
        items.push(
            json!({"apiVersion": version, "kind": "Snapshot", "metadata": name, "status": status}),
        );

        let masker = self.masker().await?;
        for item in &mut items {
            take(item, "metadata.managedFields");
            if let Some(Value::Object(notes)) = item.pointer_mut("/metadata/annotations") {
                notes.remove("kubectl.kubernetes.io/last-applied-configuration");
            }
            masker.object(item);
        }
        Ok(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }

    /// One that masks alike for as long as the cluster lives. No output holds either UID, and that of
    /// the Service is not one that tools use to name a cluster by.
    async fn masker(&self) -> Result<Masker> {
        let service = match self.api.find(&Kind::core("Service"), "default", "kubernetes").await {
            Err(error) if refusal(&error).is_some() => Value::Null,
            found => found?.unwrap_or_default(),
        };
        let seed = json!(["queueproof", self.identity, service["metadata"]["uid"]]);
        Ok(Masker::new(Sha256::digest(seed.to_string()).into()))
    }
}
