//! Makes Kubernetes' garbage collector forget the version in which it first saw an object.
//!
//! It keeps that version until it is restarted, which a managed cluster does not offer. Once the
//! version has ended it can no longer collect the object, so a deleted job leaves its Workload.
//!
//! The collector drops an object from its graph if it asks for it and is told "not found", and takes
//! it in anew, in the version of that day, at the object's next write. It asks for an owner when a
//! dependent stops blocking its deletion. And it is told "not found" while its discovery, which is up
//! to 30 s old, still has a version that the server has stopped serving. See `attemptToDeleteItem`
//! and `addUnblockedOwnersToDeleteQueue` in kubernetes/kubernetes, pkg/controller/garbagecollector.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use queueproof_api::Kind;
use queueproof_model::object::{Object, UPGRADE};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{crds, storage};
use crate::{
    cluster::{Cluster, Write},
    run::Run,
};

const LABEL: &str = "queueproof.dev/collector";
/// At the collector's default rate, asking for so many takes a third of the time that there is.
const AT_ONCE: usize = 400;
/// For which one object may lag behind another that the collector was given just after it.
const LAG: Duration = Duration::from_secs(1);
const MOST_MISSES: usize = 10;

/// The collector deletes no other.
pub(crate) fn is_owned(object: &Value) -> bool {
    !object.list("metadata.ownerReferences").is_empty()
}

/// After a hop, for the kinds whose version has ended in it. It leaves that version in their CRDs.
pub(crate) async fn refresh(run: &Run<'_>, retired: &[(&str, &str)]) -> Result<()> {
    for (kind, version) in retired {
        let mut objects = forget(run, kind, version).await?;
        objects.retain(is_owned);
        storage::patch_all(run.cluster, kind, &objects, |_| Some(storage::touch())).await?;
    }
    Ok(())
}

/// Returns the metadata of all of a kind's objects. If any is owned, the version is then no longer
/// served, and each owned one must be written.
pub(crate) async fn forget(run: &Run<'_>, kind: &str, version: &str) -> Result<Vec<Value>> {
    let list = async || match run.cluster.api.stored_kind(kind).await? {
        Some(kind) => run.cluster.api.cached_metadata(&kind, is_owned).await,
        None => Ok(Vec::new()),
    };
    let objects = run.cluster.retry(&format!("list kind {kind}"), list).await?;
    if objects.is_empty() {
        return storage::metadata(run.cluster, kind).await;
    }
    let collector = Collector { cluster: run.cluster, namespace: run.namespace(), kind, version };
    // Each moment from here on may be the one at which its discovery is read anew.
    let generation = collector.forget(collector.hide_version().await?, &objects).await?;
    let known = BTreeSet::from_iter(objects.iter().map(Object::uid));
    let now = storage::metadata(run.cluster, kind).await?;
    let new = Vec::from_iter(now.iter().filter(|it| !known.contains(it.uid())).cloned());
    collector.forget(generation, &new).await?;
    tidy(run).await.map(|()| now)
}

pub(crate) async fn tidy(run: &Run<'_>) -> Result<()> {
    for left in run.cluster.select(&Kind::core("ConfigMap"), run.namespace(), LABEL).await? {
        run.cluster.write(Write::Delete, &left).await?;
    }
    Ok(())
}

struct Collector<'a> {
    cluster: &'a Cluster<'a>,
    namespace: &'a str,
    kind: &'a str,
    version: &'a str,
}

impl Collector<'_> {
    /// The version is hidden, in this generation of its CRD. Returns the one in which it then is.
    async fn forget(&self, mut generation: Value, objects: &[Value]) -> Result<Value> {
        let owned = Vec::from_iter(objects.iter().filter(|it| is_owned(it)));
        let (mut done, mut misses, mut has_missed) = (0, 0, false);
        while let Some(some) = owned[done..].chunks(AT_ONCE).next() {
            self.make_it_ask_for(some).await?;
            // A reconciler may have turned the version on again.
            if self.has_version().await? && self.generation().await? == generation {
                (done, misses) = (done + some.len(), 0);
                let progress =
                    || format!("the garbage collector has {done} of {} objects", owned.len());
                self.cluster.report(progress);
                continue;
            }
            misses += 1;
            let Self { kind, version, .. } = self;
            ensure!(misses < MOST_MISSES, "something keeps turning {version} of {kind} on again");
            generation = self.hide_version().await?;
            // For 30 s after a hop it may still watch the old version, and has then seen them all again.
            if !std::mem::replace(&mut has_missed, true) {
                done = 0;
            }
        }
        Ok(generation)
    }

    async fn generation(&self) -> Result<Value> {
        Ok(crds::live(self.cluster, self.kind).await?.at("metadata.generation").clone())
    }

    /// Stops serving the version at a moment at which the collector still knows it.
    async fn hide_version(&self) -> Result<Value> {
        crds::serve(self.cluster, self.kind, self.version, true).await?;
        let knows = async || {
            ensure!(self.has_version().await?, "it reads the API's versions every 30 s");
            Ok(())
        };
        self.cluster.until("the garbage collector", knows).await?;
        crds::serve(self.cluster, self.kind, self.version, false).await?;
        self.generation().await
    }

    async fn dependent(&self, role: &str, owners: Vec<Value>) -> Result<Value> {
        let mut map = Kind::core("ConfigMap").named(self.namespace, &format!("{UPGRADE}-{role}"));
        self.cluster.remove(&map).await?;
        map["metadata"]["labels"] = json!({LABEL: role});
        map["metadata"]["ownerReferences"] = owners.into();
        self.cluster.write(Write::Create, &map).await.map(|()| map)
    }

    async fn make_it_ask_for(&self, objects: &[&Value]) -> Result<()> {
        let reference = |it: &Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it.name(), "uid": it.uid()});
        // The collector gives up on a dependent at its first owner of an unknown kind, and so neither
        // looks the others up nor deletes it.
        let mut unknown =
            reference(&self.cluster.get(&Kind::core("Namespace").named("", self.namespace)).await?);
        unknown["apiVersion"] = json!("queueproof.dev/v1");
        let mut owners = Vec::from_iter(objects.iter().map(|it| reference(it)));
        owners.iter_mut().for_each(|it| it["blockOwnerDeletion"] = json!(true));
        owners.insert(0, unknown);
        let map = self.dependent("blocker", owners).await?;
        self.cluster
            .write(Write::Patch(&json!({"metadata": {"ownerReferences": null}})), &map)
            .await
    }

    /// Whether the collector's discovery has the version, once it has done all that it was given.
    async fn has_version(&self) -> Result<bool> {
        let orphan = async |role: &str, api_version: String, kind: &str| {
            let uid = hex::encode(&queueproof_host::random_secret()?[..16]);
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": format!("absent-{uid}"), "uid": uid});
            self.dependent(role, vec![owner]).await
        };
        let of_version = orphan("orphan", crds::api_version(self.version), self.kind).await?;
        let plain = orphan("marker", "v1".into(), "ConfigMap").await?;
        let (mut since, mut is_collected) = (None, self.cluster.is_dry);
        let has_looked = async || {
            is_collected = self.cluster.find(&of_version).await?.is_none();
            if !is_collected {
                ensure!(
                    self.cluster.find(&plain).await?.is_none(),
                    "it has not collected {}",
                    plain.id()
                );
                ensure!(since.get_or_insert_with(Instant::now).elapsed() >= LAG, "it is at work");
            }
            Ok(())
        };
        self.cluster.until("the garbage collector", has_looked).await?;
        Ok(is_collected)
    }
}
