//! Creates a user's objects on the starting release.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{self as api, Kind, WRITES_AT_ONCE, now};
use queueproof_lab::Lab;
use queueproof_model::{
    convert::to_version,
    object::{GROUP, Object, ObjectId, kueue_kinds},
};
use serde_json::{Value, json};

use super::{input::Input, refusal::or_refusal, surroundings};

/// The API of an owner that the rehearsal lacks. The garbage collector deletes what an absent owner
/// owns, unless it does not know the owner's API.
const ABSENT_OWNERS: &str = "absent.queueproof.dev/v1";

/// Returns each object that is refused, with the reason.
pub(super) async fn seed(lab: &Lab, input: &Input) -> Result<Vec<String>> {
    lab.step(&format!("seed {} queue objects", input.queue_objects.len())).await?;
    let mut others = surroundings::namespaces(input);
    for namespace in &others {
        // The cluster has some already, such as `default`.
        if lab.api.find(&Kind::of(namespace), "", namespace.name()).await?.is_some()
            && !lab.api.labels_its_own
        {
            let patch = json!({"metadata": {"labels": namespace.at("metadata.labels")}});
            lab.api.merge(namespace, patch).await?;
        }
    }
    others.retain(|it| it.name() != "default" && !it.name().starts_with("kube-"));
    others.extend(input.others.iter().filter(|it| it.kind() != "Namespace").cloned());
    if !lab.session.cluster.has_kubelets() {
        others.extend(surroundings::nodes(input, "flavor"));
    }
    let mut refusals = create(lab, &others).await?;
    for kind in kueue_kinds() {
        let mut objects = Vec::new();
        for object in input.queue_objects.iter().filter(|it| it.kind() == kind) {
            match in_a_served_version(lab, object.clone()).await? {
                Ok(object) => objects.push(object),
                Err(refusal) => refusals.push(format!("{}: {refusal}", object.id())),
            }
        }
        // The user's own take the place of the platform's defaults.
        for default in lab.api.list_stored(kind).await? {
            if objects.iter().any(|it| it.id() == default.id()) {
                lab.lose(&default.id().to_string()).await?;
            }
        }
        refusals.extend(create(lab, &objects).await?);
    }
    if refusals.is_empty() {
        activate_checks(lab, input).await?;
        until_queues_are_settled(lab).await?;
        tie(lab, input).await?;
    }
    Ok(refusals)
}

/// The inner error says why there is none. Only an alpha version is converted, as no release does that.
pub(super) async fn in_a_served_version(lab: &Lab, object: Value) -> Result<Result<Value, String>> {
    if object.group() != GROUP {
        return Ok(Ok(object));
    }
    let Some(crd) = lab.api.crd_of(object.kind()).await? else { return Ok(Ok(object)) };
    let served = crd.list("spec.versions").iter().filter(|it| it["served"] == true);
    let served = Vec::from_iter(served.map(|it| it.text("name")));
    Ok(match object.version() {
        own if served.contains(&own) => Ok(object),
        "v1alpha1" => Ok(to_version(object, served.last().unwrap_or(&""))),
        own => Err(format!("it is {own}, and only {} is served", served.join(" and "))),
    })
}

/// Gives the queue objects their owners and finalizers, once all have their UIDs.
async fn tie(lab: &Lab, input: &Input) -> Result<()> {
    if input.ties.is_empty() {
        return Ok(());
    }
    let mut all = lab.api.list_kinds(kueue_kinds()).await?;
    all.extend(lab.api.list(&Kind::core("Namespace"), "").await?);
    let all = BTreeMap::from_iter(all.iter().map(|it| (it.id(), it)));
    let tie_one = async |(id, ties): (&ObjectId, &Value)| {
        let reference = |owner: &Value| {
            let places =
                [&*id.namespace, ""].map(|it| ObjectId::new(owner.kind(), it, owner.text("name")));
            let mut reference = owner.clone();
            match places.iter().filter(|it| it.group == owner.group()).find_map(|it| all.get(it)) {
                Some(own) => reference["uid"] = own.uid().into(),
                None => reference["apiVersion"] = ABSENT_OWNERS.into(),
            }
            reference
        };
        let owners = Vec::from_iter(ties.list("ownerReferences").iter().map(reference));
        let object = all.get(id).context("it is gone")?;
        let write = async || {
            let now = lab.api.get(&Kind::of(object), &id.namespace, &id.name).await?;
            let finalizers = [now.list("metadata.finalizers"), ties.list("finalizers")].concat();
            let read_at = now.at("metadata.resourceVersion");
            let metadata = json!({"ownerReferences": owners, "finalizers": finalizers, "resourceVersion": read_at});
            lab.api.merge(object, json!({"metadata": metadata})).await
        };
        lab.session.until(&format!("{id} to have its owners and finalizers"), write).await
    };
    api::write_each(&input.ties, tie_one).await
}

/// Returns each that is refused, with the reason.
pub(super) async fn create(lab: &Lab, objects: &[Value]) -> Result<Vec<String>> {
    let create = async |object: &Value| {
        let refusal = or_refusal(lab.objects.create_all(std::slice::from_ref(object)).await)?.err();
        anyhow::Ok(refusal.map(|why| format!("{}: {}", object.id(), lab.session.masker.text(&why))))
    };
    let answers = stream::iter(objects).map(create).buffered(WRITES_AT_ONCE);
    Ok(answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// Their controllers are not here to do it. Kueue's own would undo it.
pub(super) async fn activate_checks(lab: &Lab, input: &Input) -> Result<()> {
    let active = json!({"type": "Active", "status": "True", "reason": "Rehearsed", "message": "", "lastTransitionTime": now()});
    for check in lab.api.list_stored("AdmissionCheck").await? {
        let is_the_users = input.queue_objects.iter().any(|it| it.id() == check.id());
        if is_the_users && !input.inactive_checks.iter().any(|it| it == check.name()) {
            lab.edit(&check.id().to_string(), json!({"status": {"conditions": [active]}})).await?;
        }
    }
    Ok(())
}

/// A queue is inactive for a moment if the manager sees it before its flavor or its check.
async fn until_queues_are_settled(lab: &Lab) -> Result<()> {
    let queues = async || lab.api.list_kinds(["ClusterQueue", "LocalQueue"]).await;
    let have_a_status = async || {
        for queue in queues().await? {
            ensure!(queue.condition("Active").is_some(), "{} has none", queue.id());
        }
        Ok(())
    };
    lab.session.until("the queues to have a status", have_a_status).await?;
    if !queues().await?.iter().all(|it| it.is("Active")) {
        lab.outlast_stale_views().await?;
    }
    Ok(())
}
