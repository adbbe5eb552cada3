//! A dump of what a cluster's queues are made of, with no credential in it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_api::{Kind, Method, has_code, health, helm_record, is_forbidden, manager, refusal};
use queueproof_model::{
    convert::LAST_APPLIED,
    gitops::{APPLICATION, HELM_RELEASE},
    health::{SNAPSHOT_GROUP, SNAPSHOT_JOB_KINDS},
    installation::{Installation, SNAPSHOT_INSTALLATION},
    jobs::{JobKind, KUBEFLOW_APPLICATION, is_job},
    masking::Masker,
    object::{GROUP, Object, kueue_kinds, pick, put, take},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Live;

/// For a manager that is being replaced at this very moment.
const PATIENCE: Duration = Duration::from_secs(5);
/// Only a rehearsal reads these, so a role may lack them.
const OPTIONAL: [&str; 3] = ["LimitRange", "ResourceQuota", "RuntimeClass"];
const NAMED: [&str; 4] = ["apiVersion", "kind", "metadata.namespace", "metadata.name"];

impl Live {
    /// A `List`, of a cluster that has objects of Kueue's.
    pub async fn snapshot(&self) -> Result<Value> {
        let items = self.objects().await?;
        ensure!(items.iter().any(|it| it.group() == GROUP), "the cluster has no object of Kueue's");
        Ok(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }

    /// Its items. It fails if any kind cannot be read: a dump with a hole would pass for a whole one.
    pub async fn objects(&self) -> Result<Vec<Value>> {
        let (taken_at, mut items) = (jiff::Timestamp::now(), Vec::new());
        for kind in kueue_kinds() {
            items.extend(
                self.api
                    .list_stored(kind)
                    .await
                    .with_context(|| format!("cannot list kind {kind}"))?,
            );
        }
        // Of these, only what `diff` and `rehearse` read is kept.
        let class = Kind::new("scheduling.k8s.io/v1", "PriorityClass");
        let around: [(_, &[_]); 5] = [
            (Kind::core("LimitRange"), &["spec"]),
            (Kind::core("ResourceQuota"), &["spec"]),
            (Kind::new("node.k8s.io/v1", "RuntimeClass"), &["handler", "overhead", "scheduling"]),
            (Kind::core("Namespace"), &["metadata.labels"]),
            (class, &["value", "globalDefault", "preemptionPolicy"]),
        ];
        let schedule = Kind::new(&KUBEFLOW_APPLICATION.api_version(), "ScheduledSparkApplication");
        for (kind, fields) in around.into_iter().chain([(schedule, &["metadata", "spec"][..])]) {
            let listed = match self.api.list(&kind, "").await {
                Err(error) if has_code(&error, 404) => continue,
                Err(error) if is_forbidden(&error) && OPTIONAL.contains(&&*kind.name) => {
                    tracing::warn!("left out, as they may not be listed: kind {}", kind.name);
                    continue;
                }
                listed => listed.with_context(|| format!("cannot list kind {}", kind.name))?,
            };
            items.extend(listed.iter().map(|it| pick(it, &[&NAMED, fields].concat())));
        }
        let job_kinds = self.add_jobs(&mut items).await?;
        items.extend(
            manager::config_map(&self.api)
                .await
                .context("cannot read the manager's configuration")?,
        );

        let health = health::until_healthy(&self.api, PATIENCE).await;
        let mut status = serde_json::to_value(health.context("cannot read the manager's state")?)?;
        status["takenAt"] = json!(taken_at.to_string());
        status[SNAPSHOT_JOB_KINDS] = json!(job_kinds);
        let masker = self.masker().await?;
        if let Some(installation) = self.installation(&items, &masker).await? {
            status[SNAPSHOT_INSTALLATION] = json!(installation);
        }
        let (version, name) = (format!("{SNAPSHOT_GROUP}/v1"), json!({"name": "snapshot"}));
        items.push(
            json!({"apiVersion": version, "kind": "Snapshot", "metadata": name, "status": status}),
        );

        for item in &mut items {
            let writers = take(item, "metadata.managedFields").unwrap_or_default();
            let writers = writers.as_array().filter(|_| item.group() == GROUP);
            if let Some(Value::Object(notes)) = item.pointer_mut("/metadata/annotations") {
                notes.remove(LAST_APPLIED);
            }
            masker.object(item);
            if let Some(writers) = writers {
                let brief = writers.iter().map(|it| pick(it, &["manager", "apiVersion"]));
                put(item, "metadata.managedFields", brief.collect());
            }
        }
        Ok(items)
    }

    async fn installation(&self, items: &[Value], masker: &Masker) -> Result<Option<Installation>> {
        let mut more = Vec::from_iter(manager::deployment(&self.api, "").await?);
        for kind in kueue_kinds() {
            let crd = self.api.crd_of(kind).await?;
            let fields = ["metadata", "spec.group", "spec.names", "status"];
            more.extend(crd.map(|it| pick(&it, &fields)));
        }
        for (version, kind) in [(HELM_RELEASE, "HelmRelease"), (APPLICATION, "Application")] {
            match self.api.list(&Kind::new(version, kind), "").await {
                Err(error) if has_code(&error, 404) || is_forbidden(&error) => {}
                listed => more.extend(listed.with_context(|| format!("cannot list kind {kind}"))?),
            }
        }
        let Some(mut own) = Installation::among(&Vec::from_iter(more.iter().chain(items))) else {
            return Ok(None);
        };
        if let Some(release) = &own.helm_release {
            // Flux keeps it beside the HelmRelease, unless that says otherwise.
            let home = own.reconciled.as_ref().map_or(&own.namespace, |it| &it.namespace);
            let deployed = match helm_record::deployed(&self.api, home, release).await {
                Err(error) if is_forbidden(&error) => {
                    tracing::warn!("left out, as Helm's Secrets may not be read: the Helm values");
                    None
                }
                values => values.context("cannot read the Helm values")?,
            };
            if let Some(release) = deployed {
                let (about, mut values) =
                    (release.at("chart.metadata"), helm_record::values(&release));
                let chart = format!("{}-{}", about.text("name"), about.text("version"));
                masker.values(&mut values);
                (own.chart, own.helm_values) = (Some(chart), Some(values));
            }
        }
        let about = async |path| match self.api.call(Method::GET, path, None).await {
            Err(error) if refusal(&error).is_some() || has_code(&error, 404) => Ok(None),
            answer => answer.map(Some).with_context(|| format!("cannot read {path}")),
        };
        own.kubernetes = about("/version").await?.map(|it| it.text("gitVersion").into());
        own.served_apis = about("/apis").await?.map(|all| {
            let versions = all.list("groups").iter().flat_map(|it| it.list("versions"));
            versions.map(|it| it.text("groupVersion").into()).collect()
        });
        own.cluster = Some(self.cluster().await?);
        Ok(Some(Installation { context: self.access.context.clone(), ..own }))
    }

    /// Returns the titles of the kinds of which the snapshot then holds every job.
    async fn add_jobs(&self, items: &mut Vec<Value>) -> Result<Vec<&'static str>> {
        let (mut whole, mut unread) = (Vec::new(), Vec::new());
        for kind in JobKind::served().filter(|it| !it.snapshot_fields.is_empty()) {
            let listed = match self.api.list(&Kind::of_jobs(kind), "").await {
                Err(error) if has_code(&error, 404) => Vec::new(),
                Err(error) if is_forbidden(&error) && !kind.is_always_recorded() => {
                    unread.push(kind.kind);
                    continue;
                }
                listed => listed.with_context(|| format!("cannot list kind {}", kind.kind))?,
            };
            let fields = [&NAMED, kind.snapshot_fields].concat();
            items.extend(listed.iter().filter(|it| is_job(it)).map(|it| pick(it, &fields)));
            whole.push(kind.title);
        }
        if !unread.is_empty() {
            tracing::warn!(
                "left out, as they may not be listed: jobs of kind {}",
                unread.join(", ")
            );
        }
        Ok(whole)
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
