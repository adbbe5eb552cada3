//! What a namespace's LimitRanges and a RuntimeClass make of a pod template, as Kueue reads it
//! before it charges a Workload.

use queueproof_model::{
    object::{Object, put},
    work::{self, Requests},
};
use serde_json::{Value, json};

use crate::cluster::Cluster;

const CONTAINERS: [&str; 2] = ["initContainers", "containers"];

fn limits<'a>(
    cluster: &'a Cluster,
    namespace: &'a str,
    of: &'a str,
) -> impl Iterator<Item = &'a Value> {
    let ranges = cluster.in_namespace("LimitRange", namespace);
    ranges.flat_map(|it| it.list("spec.limits")).filter(move |it| it["type"] == of)
}

/// Of two ranges either may be the one that counts, so this takes the larger amount.
fn defaults(cluster: &Cluster, namespace: &str, field: &str) -> Requests {
    let mut all = Requests::new();
    limits(cluster, namespace, "Container")
        .for_each(|it| work::raise(&mut all, work::amounts(it, field)));
    all
}

/// What each pod is charged, or nothing if Kueue refuses to admit such a pod.
pub(crate) fn requests(cluster: &Cluster, namespace: &str, template: &Value) -> Option<Requests> {
    adjusted(cluster, namespace, template).map(|it| work::pod_requests(&it))
}

/// The resources that a pod names, even if it asks for none of them.
pub(crate) fn named_resources(pod: &Value) -> impl Iterator<Item = String> {
    let containers = CONTAINERS.iter().flat_map(|it| pod.list(it));
    containers
        .flat_map(|it| work::container_requests(it).into_keys())
        .chain(work::container_requests(pod).into_keys())
}

/// A pod's spec with its defaults and its overhead, unless Kueue refuses to admit such a pod.
pub(crate) fn adjusted(cluster: &Cluster, namespace: &str, template: &Value) -> Option<Value> {
    let mut pod = template.clone();
    if let Some(class) = cluster.find("RuntimeClass", "", pod.text("runtimeClassName"))
        && !pod.has("overhead")
    {
        pod["overhead"] = class.at("overhead.podFixed").clone();
    }
    let defaults = [("limits", "default"), ("requests", "defaultRequest")]
        .map(|(own, field)| (own, defaults(cluster, namespace, field)));
    for list in CONTAINERS {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for (own, amounts) in &defaults {
                let mut filled = amounts.clone();
                filled.extend(work::amounts(&container["resources"], own));
                put(container, &format!("resources.{own}"), as_written(filled));
            }
        }
    }
    // From 0.18.3, a limit of the whole pod stands in for its request. Earlier releases charge less.
    if template.has("resources.limits") {
        put(&mut pod, "resources.requests", as_written(work::container_requests(template)));
    }
    let total = work::pod_requests(&pod);
    let is_valid = |container: &Value| {
        let (asked, most) =
            (work::container_requests(container), work::amounts(container, "resources.limits"));
        !exceeds(&asked, &most)
            && limits(cluster, namespace, "Container")
                .all(|it| is_within(&asked, it) && !exceeds(&most, &work::amounts(it, "max")))
    };
    let is_allowed = CONTAINERS.iter().flat_map(|it| pod.list(it)).all(is_valid)
        && limits(cluster, namespace, "Pod").all(|it| is_within(&total, it));
    is_allowed.then_some(pod)
}

fn as_written(amounts: Requests) -> Value {
    amounts.into_iter().map(|(name, it)| (name, json!(it.to_string()))).collect()
}

fn exceeds(amounts: &Requests, most: &Requests) -> bool {
    amounts.iter().any(|(name, it)| most.get(name).is_some_and(|most| it > most))
}

fn is_within(asked: &Requests, range: &Value) -> bool {
    !exceeds(asked, &work::amounts(range, "max")) && !exceeds(&work::amounts(range, "min"), asked)
}

/// Where a template has a limit and no request, Kubernetes gives the pod its limit, and Kueue charges
/// the namespace's default request.
pub(crate) fn explain_shortfall(cluster: &Cluster, workload: &Value, resource: &str) -> bool {
    let has_only_limit = |container: &Value| {
        let resources = &container["resources"];
        resources["requests"][resource].is_null() && !resources["limits"][resource].is_null()
    };
    let pods = workload.list("spec.podSets").iter().map(|it| it.at("template.spec"));
    let has_default = cluster.is_unwatched("LimitRange")
        || defaults(cluster, workload.namespace(), "defaultRequest").contains_key(resource);
    has_default
        && pods.flat_map(|pod| CONTAINERS.iter().flat_map(|it| pod.list(it))).any(has_only_limit)
}

/// Whether a LimitRange or a RuntimeClass that could not be read may bear on a Workload.
pub(crate) fn are_unknown(cluster: &Cluster, workload: &Value) -> bool {
    let mut pods = workload.list("spec.podSets").iter().map(|it| it.at("template.spec"));
    let lacks_request = |container: &Value| {
        ["cpu", "memory"].iter().any(|it| container.at("resources.requests")[it].is_null())
    };
    let is_refused = workload
        .condition("QuotaReserved")
        .is_some_and(|it| it.text("message").contains("LimitRange"));
    pods.any(|pod| {
        cluster.is_unwatched("RuntimeClass") && pod.has("runtimeClassName")
            || cluster.is_unwatched("LimitRange")
                && (is_refused || pod.list("containers").iter().any(lacks_request))
    })
}
