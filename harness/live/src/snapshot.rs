//! A dump of what a cluster's queues are made of, with no credential in it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_api::{Kind, Method, has_code, health, helm_record, is_forbidden, manager, refusal};
use queueproof_model::{
    convert::LAST_APPLIED,
    gitops::{APPLICATION, HELM_RELEASE},
    health::{SNAPSHOT_GROUP, SNAPSHOT_JOB_KINDS},
    installation::{Installation, RunningWork, SNAPSHOT_INSTALLATION},
    jobs::{JobKind, KUBEFLOW_APPLICATION, is_job},
    masking::Masker,
    object::{GROUP, Object, kueue_kinds, pick, put, take},
    packed::Packed,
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
    /// The items of a snapshot, of a cluster that has objects of Kueue's.
    pub async fn snapshot(&self) -> Result<Vec<Packed>> {
        let items = self.objects_as(|it| Packed::from(&it)).await?;
        ensure!(
            items.iter().any(|it| it.id.group == GROUP),
            "the cluster has no object of Kueue's"
        );
        Ok(items)
    }

    /// The items of a snapshot. It fails if any kind cannot be read: a dump with a hole would pass for a whole one.
    pub async fn objects(&self) -> Result<Vec<Value>> {
        self.objects_as(|it| it).await
    }

    /// What `pack` makes of each item of a snapshot, so that a large cluster takes less memory.
    async fn objects_as<T>(&self, pack: impl Fn(Value) -> T) -> Result<Vec<T>> {
        let (taken_at, masker) = (jiff::Timestamp::now(), self.masker().await?);
        let keep = |item: Value| pack(without_secrets(item, &masker));
        let (mut items, mut running) = (Vec::new(), Vec::new());
        for kind in kueue_kinds() {
            let listed = async {
                let Some(kind) = self.api.stored_kind(kind).await? else { return Ok(Vec::new()) };
                self.api.list_as(&kind, |it| Some((RunningWork::of(&it), keep(it)))).await
            };
            for (work, item) in listed.await.with_context(|| format!("cannot list kind {kind}"))? {
                running.extend(work);
                items.push(item);
            }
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
            items.extend(listed.iter().map(|it| keep(pick(it, &[&NAMED, fields].concat()))));
        }
        let job_kinds = self.add_jobs(&mut items, &keep).await?;
        let config = manager::config_map(&self.api).await;
        items.extend(config.context("cannot read the manager's configuration")?.map(keep));

        let health = health::until_healthy(&self.api, PATIENCE).await;
        let mut status = serde_json::to_value(health.context("cannot read the manager's state")?)?;
        status["takenAt"] = json!(taken_at.to_string());
        status[SNAPSHOT_JOB_KINDS] = json!(job_kinds);
        if let Some(own) = self.installation(&masker).await? {
            let running_work = RunningWork::by_kind(running);
            status[SNAPSHOT_INSTALLATION] = json!(Installation { running_work, ..own });
        }
        let mut own = Kind::new(&format!("{SNAPSHOT_GROUP}/v1"), "Snapshot").named("", "snapshot");
        own["status"] = status;
        items.push(keep(own));

        Ok(items)
    }

    async fn installation(&self, masker: &Masker) -> Result<Option<Installation>> {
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
        let Some(mut own) = Installation::among(&Vec::from_iter(&more)) else {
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
            Err(error) if refusal(&error).is_some() => Ok(None),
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
    async fn add_jobs<T>(
        &self,
        items: &mut Vec<T>,
        keep: impl Fn(Value) -> T,
    ) -> Result<Vec<&'static str>> {
        let (mut whole, mut unread) = (Vec::new(), Vec::new());
        for kind in JobKind::served().filter(|it| !it.snapshot_fields.is_empty()) {
            let fields = [&NAMED, kind.snapshot_fields].concat();
            let keep = |it: Value| is_job(&it).then(|| keep(pick(&it, &fields)));
            let listed = match self.api.list_as(&Kind::of_jobs(kind), keep).await {
                Err(error) if has_code(&error, 404) => Vec::new(),
                Err(error) if is_forbidden(&error) && !kind.is_always_recorded() => {
                    unread.push(kind.kind);
                    continue;
                }
                listed => listed.with_context(|| format!("cannot list kind {}", kind.kind))?,
            };
            items.extend(listed);
            whole.push(kind.title);
        }
        if !unread.is_empty() {
            let kinds = unread.join(", ");
            tracing::warn!("left out, as they may not be listed: jobs of kind {kinds}");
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

/// Of the `managedFields` of Kueue's objects, it keeps who wrote in which version.
fn without_secrets(mut item: Value, masker: &Masker) -> Value {
    let writers = take(&mut item, "metadata.managedFields").unwrap_or_default();
    let writers = writers.as_array().filter(|_| item.group() == GROUP);
    if let Some(Value::Object(notes)) = item.pointer_mut("/metadata/annotations") {
        notes.remove(LAST_APPLIED);
    }
    masker.object(&mut item);
    if let Some(writers) = writers {
        let brief = writers.iter().map(|it| pick(it, &["manager", "apiVersion"]));
        put(&mut item, "metadata.managedFields", brief.collect());
    }
    item
}
