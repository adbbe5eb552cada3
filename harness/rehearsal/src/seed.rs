//! Creates a user's objects on the starting release.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{self as api, Kind, WRITES_AT_ONCE, now};
use queueproof_lab::{Lab, objects::from_alpha};
use queueproof_model::object::{Object, kueue_kinds};
use serde_json::{Value, json};

use super::{input::Input, surroundings};

/// Returns each object that is refused, with the reason.
pub(super) async fn seed(lab: &Lab, input: &Input) -> Result<Vec<String>> {
    lab.step(&format!("seed {} queue objects", input.queue_objects.len())).await?;
    let mut others = surroundings::namespaces(input);
    for namespace in &others {
        // The cluster has some already, such as `default`.
        if lab.api.find(&Kind::of(namespace), "", namespace.name()).await?.is_some()
            && !lab.api.labels_its_own
        {
            lab.api
                .merge(namespace, json!({"metadata": {"labels": namespace.at("metadata.labels")}}))
                .await?;
        }
    }
    others.retain(|it| it.name() != "default" && !it.name().starts_with("kube-"));
    others.extend(input.others.iter().filter(|it| it.kind() != "Namespace").cloned());
    if !lab.session.cluster.has_kubelets() {
        others.extend(surroundings::nodes(&input.queue_objects));
    }
    let mut refusals = create(lab, &others).await?;
    for kind in kueue_kinds() {
        let mut objects =
            Vec::from_iter(input.queue_objects.iter().filter(|it| it.kind() == kind).cloned());
        let Some(crd) = lab.api.crd_of(kind).await?.filter(|_| !objects.is_empty()) else {
            continue;
        };
        let served = crd.list("spec.versions").iter().filter(|it| it["served"] == true);
        let served = Vec::from_iter(served.map(|it| it.text("name")));
        for object in objects
            .iter_mut()
            .filter(|it| it.version() == "v1alpha1" && !served.contains(&"v1alpha1"))
        {
            *object = from_alpha(object.take(), served.last().unwrap_or(&""));
        }
        let unserved = objects.extract_if(.., |it| !served.contains(&it.version()));
        refusals.extend(unserved.map(|it| {
            format!(
                "{}: it is {}, and only {} is served",
                it.id(),
                it.version(),
                served.join(" and ")
            )
        }));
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
    }
    Ok(refusals)
}

async fn create(lab: &Lab, objects: &[Value]) -> Result<Vec<String>> {
    let create =
        async |object: &Value| match lab.objects.create_all(std::slice::from_ref(object)).await {
            Err(error) => match api::refusal(&error) {
                Some(reason) => {
                    Ok(Some(format!("{}: {}", object.id(), lab.session.masker.text(reason))))
                }
                None => Err(error),
            },
            Ok(()) => Ok(None),
        };
    let answers = stream::iter(objects).map(create).buffered(WRITES_AT_ONCE);
    Ok(answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// Their controllers are not here to do it. Kueue's own would undo it.
async fn activate_checks(lab: &Lab, input: &Input) -> Result<()> {
    let active = json!({"type": "Active", "status": "True", "reason": "Rehearsed", "message": "", "lastTransitionTime": now()});
    for check in input.queue_objects.iter().filter(|it| it.kind() == "AdmissionCheck") {
        if !input.inactive_checks.iter().any(|it| it == check.name()) {
            lab.edit(&check.id().to_string(), json!({"status": {"conditions": [active]}})).await?;
        }
    }
    Ok(())
}

/// A queue is inactive for a moment if the manager sees it before its flavor or its check.
async fn until_queues_are_settled(lab: &Lab) -> Result<()> {
    let queues = async || lab.api.list_kinds(["ClusterQueue", "LocalQueue"]).await;
    lab.session
        .until("the queues to have a status", async || {
            for queue in queues().await? {
                ensure!(queue.condition("Active").is_some(), "{} has none", queue.id());
            }
            Ok(())
        })
        .await?;
    if !queues().await?.iter().all(|it| it.is("Active")) {
        lab.outlast_stale_views().await?;
    }
    Ok(())
}
