//! What a namespace's LimitRanges and a RuntimeClass make of a pod template, as Kueue reads it
//! before it charges a Workload.

use std::borrow::Cow;

use queueproof_model::work::{self, Requests};

use crate::{
    state::cluster::Cluster,
    view::{Container, Limit, LimitRange, PodSpec, Workload},
};

fn limits<'a>(
    cluster: &'a Cluster,
    namespace: &str,
    of: &'a str,
) -> impl Iterator<Item = &'a Limit> + use<'a> {
    let ranges = cluster.in_namespace::<LimitRange>("LimitRange", namespace);
    ranges.flat_map(|it| it.spec.limits.iter()).filter(move |it| it.r#type == of)
}

/// Of two ranges either may be the one that counts, so this takes the larger amount.
fn defaults(cluster: &Cluster, namespace: &str, field: fn(&Limit) -> &Requests) -> Requests {
    let mut all = Requests::new();
    limits(cluster, namespace, "Container").for_each(|it| work::raise(&mut all, field(it).clone()));
    all
}

/// A pod's spec with its defaults and its overhead, unless Kueue refuses to admit such a pod.
pub(crate) fn adjusted<'a>(
    cluster: &Cluster,
    namespace: &str,
    template: &'a PodSpec,
) -> Option<Cow<'a, PodSpec>> {
    let class =
        cluster.runtime_class(&template.runtime_class_name).filter(|_| template.overhead.is_none());
    let [default_limits, default_requests] = [
        defaults(cluster, namespace, |it| &it.default),
        defaults(cluster, namespace, |it| &it.default_request),
    ];
    let is_complete = class.is_none()
        && [&default_limits, &default_requests, &template.resources.limits]
            .iter()
            .all(|it| it.is_empty());
    let complete = |pod: &mut PodSpec| {
        if let Some(class) = class {
            pod.overhead = class.status.overhead.pod_fixed.clone();
        }
        for Container { resources, .. } in pod.init_containers.iter_mut().chain(&mut pod.containers)
        {
            for (own, defaults) in [
                (&mut resources.limits, &default_limits),
                (&mut resources.requests, &default_requests),
            ] {
                *own = defaults.clone().into_iter().chain(std::mem::take(own)).collect();
            }
        }
        // From 0.18.3, a limit of the whole pod stands in for its request. Earlier releases charge less.
        pod.resources.requests = template.resources.asked();
    };
    let pod =
        if is_complete { Cow::Borrowed(template) } else { Cow::Owned(template.edited(complete)) };
    let is_valid = |Container { resources, .. }: &Container| {
        !exceeds(&resources.requests, &resources.limits)
            && limits(cluster, namespace, "Container")
                .all(|it| is_within(&resources.asked(), it) && !exceeds(&resources.limits, &it.max))
    };
    let is_allowed = pod.all_containers().all(is_valid)
        && limits(cluster, namespace, "Pod").all(|it| is_within(pod.requests(), it));
    is_allowed.then_some(pod)
}

fn exceeds(amounts: &Requests, most: &Requests) -> bool {
    amounts.iter().any(|(name, it)| most.get(name).is_some_and(|most| it > most))
}

fn is_within(asked: &Requests, range: &Limit) -> bool {
    !exceeds(asked, &range.max) && !exceeds(&range.min, asked)
}

/// Where a template has a limit and no request, Kubernetes gives the pod its limit, and Kueue charges
/// the namespace's default request.
pub(crate) fn explain_shortfall(cluster: &Cluster, workload: &Workload, resource: &str) -> bool {
    let has_only_limit = |Container { resources, .. }: &Container| {
        !resources.requests.contains_key(resource) && resources.limits.contains_key(resource)
    };
    let has_default = cluster.unwatched.contains("LimitRange")
        || defaults(cluster, workload.namespace(), |it| &it.default_request).contains_key(resource);
    has_default
        && workload
            .spec
            .pod_sets
            .iter()
            .flat_map(|it| it.pod().all_containers())
            .any(has_only_limit)
}

/// Whether a LimitRange or a RuntimeClass that could not be read may bear on a Workload.
pub(crate) fn are_unknown(cluster: &Cluster, workload: &Workload) -> bool {
    let lacks_request = |it: &Container| {
        ["cpu", "memory"].iter().any(|name| !it.resources.requests.contains_key(*name))
    };
    workload.spec.pod_sets.iter().map(|it| it.pod()).any(|pod| {
        cluster.unwatched.contains("RuntimeClass") && pod.runtime_class_name.is_some()
            || cluster.unwatched.contains("LimitRange")
                && (workload.is_refused_by_limit_range()
                    || pod.containers.iter().any(lacks_request))
    })
}
