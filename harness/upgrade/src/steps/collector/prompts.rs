//! Steers and observes the garbage collector through ownerReferences, as it has no API.
//!
//! See pkg/controller/garbagecollector in kubernetes/kubernetes for the functions that are named.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use queueproof_api::Kind;
use queueproof_model::object::{Object, UPGRADE};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    cluster::Write,
    run::Run,
    steps::{
        crds,
        owners::{OWNERS, with_owners},
    },
};

const LABEL: &str = "queueproof.dev/collector";
/// For which one object may lag behind another that the collector was given just after it.
const LAG: Duration = Duration::from_secs(1);
/// Its `absentOwnerCache` holds the last 500.
const MORE_THAN_IT_REMEMBERS: usize = 512;

pub(crate) async fn tidy(run: &Run<'_>) -> Result<()> {
    for left in run.cluster.select(&Kind::core("ConfigMap"), run.namespace(), LABEL).await? {
        run.cluster.write(Write::Delete, &left).await?;
    }
    Ok(())
}

async fn dependent(run: &Run<'_>, role: &str, owners: Vec<Value>) -> Result<Value> {
    let mut map = Kind::core("ConfigMap").named(run.namespace(), &format!("{UPGRADE}-{role}"));
    run.cluster.remove(&map).await?;
    map["metadata"]["labels"] = json!({LABEL: role});
    map["metadata"]["ownerReferences"] = owners.into();
    run.cluster.write(Write::Create, &map).await.map(|()| map)
}

/// A reference to an object that has never existed.
fn absent(api_version: &str, kind: &str) -> Result<Value> {
    let uid = hex::encode(&queueproof_host::random_secret()?[..16]);
    let name = format!("absent-{uid}");
    Ok(json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}))
}

async fn is_collected(run: &Run<'_>, orphan: &Value) -> Result<()> {
    ensure!(run.cluster.find(orphan).await?.is_none(), "it has not collected {}", orphan.id());
    Ok(())
}

/// It asks for an owner when a dependent stops blocking its deletion: `addUnblockedOwnersToDeleteQueue`.
pub(super) async fn ask_for(run: &Run<'_>, objects: &[Value]) -> Result<()> {
    let reference = |it: &Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it.name(), "uid": it.uid()});
    // The collector gives up on a dependent at its first owner of an unknown kind, and so neither
    // looks the others up nor deletes it.
    let mut unknown =
        reference(&run.cluster.get(&Kind::core("Namespace").named("", run.namespace())).await?);
    unknown["apiVersion"] = json!("queueproof.dev/v1");
    let mut owners = Vec::from_iter(objects.iter().map(reference));
    owners.iter_mut().for_each(|it| it["blockOwnerDeletion"] = json!(true));
    owners.insert(0, unknown);
    let map = dependent(run, "blocker", owners).await?;
    run.cluster.write(Write::Patch(&with_owners([])), &map).await
}

/// Whether its discovery has each kind in the version beside it, once it has done all that it was given.
/// `what` is that work, for the lines of progress.
pub(super) async fn knows(run: &Run<'_>, kinds: &[(&str, &str)], what: &str) -> Result<bool> {
    let owners = kinds.iter().map(|(kind, version)| absent(&crds::api_version(version), kind));
    let of_versions = dependent(run, "orphan", owners.collect::<Result<_>>()?).await?;
    let plain = dependent(run, "marker", vec![absent("v1", "ConfigMap")?]).await?;
    let (mut since, mut knows) = (None, run.cluster.is_dry);
    let has_looked = async || {
        knows = run.cluster.find(&of_versions).await?.is_none();
        if !knows {
            is_collected(run, &plain).await?;
            ensure!(since.get_or_insert_with(Instant::now).elapsed() >= LAG, "it is at work");
        }
        Ok(())
    };
    run.cluster.until(&format!("the garbage collector to {what}"), has_looked).await?;
    Ok(knows)
}

/// Waits until it has heard of all writes to Workloads so far. One of these gets a further owner that
/// is absent, and `attemptToDeleteItem` takes that off again.
pub(super) async fn until_taken_in(run: &Run<'_>, objects: &[Value]) -> Result<()> {
    let (cluster, further) = (run.cluster, absent("v1", "ConfigMap")?);
    let own =
        |it: &Value| Vec::from_iter(it.list(OWNERS).iter().filter(|it| **it != further).cloned());
    // With no other owner it would be deleted, and the collector passes over one that is dying.
    let add = |it: &Value| {
        (it.kind() == "Workload" && !own(it).is_empty() && !it.is_terminating())
            .then(|| with_owners([own(it), vec![further.clone()]].concat()))
    };
    let has_further = |it: &Value| it.list(OWNERS).contains(&further);
    for object in objects.iter().rev().filter(|it| add(it).is_some()) {
        if !knows_owners_of(run, object).await {
            continue;
        }
        cluster.edit(object, add).await?;
        let is_taken_off = async || {
            let live = cluster.find(object).await?.filter(|it| !it.is_terminating());
            ensure!(live.is_none_or(|it| !has_further(&it)), "it has not heard of {}", object.id());
            Ok(())
        };
        let outcome = cluster.until("the garbage collector", is_taken_off).await;
        let Some(live) = cluster.find(object).await? else { continue };
        cluster.edit(&live, |it| has_further(it).then(|| with_owners(own(it)))).await?;
        if outcome.is_err() || add(&live).is_some() {
            return outcome;
        }
    }
    Ok(())
}

async fn knows_owners_of(run: &Run<'_>, object: &Value) -> bool {
    let kinds = Vec::from_iter(object.list(OWNERS).iter().map(Kind::of));
    try_join_all(kinds.iter().map(|it| run.cluster.api.is_namespaced(it))).await.is_ok()
}

/// Makes it forget which owners it has found absent. It would delete their dependents unasked.
pub(super) async fn clear_absent_owners(run: &Run<'_>) -> Result<()> {
    let owners = (0..MORE_THAN_IT_REMEMBERS).map(|_| absent("v1", "ConfigMap"));
    let orphan = dependent(run, "orphan", owners.collect::<Result<_>>()?).await?;
    run.cluster.until("the garbage collector", async || is_collected(run, &orphan).await).await
}
