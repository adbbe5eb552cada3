//! What Workloads hold and what pods ask for.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{object::Object, quantity::Quantity};

pub const REQUEUE_AT: &str = "status.requeueState.requeueAt";

/// The labels by which operators name a pod's role, which Kueue takes as its pod set's name.
pub const POD_SET_LABELS: [&str; 4] = [
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "ray.io/group",
    "spark-role",
];

/// Amounts by resource.
pub type Requests = BTreeMap<String, Quantity>;

/// Amounts by flavor and resource.
pub type Charge = BTreeMap<(String, String), Quantity>;

pub fn is_active(workload: &Value) -> bool {
    workload.at("spec.active") != false
}

/// Once its `managedFields` entry has been dropped, nobody owns `status.admission` and an eviction
/// cannot clear it. The condition decides then.
fn has_reservation(workload: &Value) -> bool {
    let revoked = workload.condition("QuotaReserved").is_some_and(|it| it["status"] == "False");
    workload.has("status.admission") && !revoked
}

/// Finishing and deactivation free the quota at once, though the reservation stays.
pub fn holds_quota(workload: &Value) -> bool {
    has_reservation(workload) && !workload.is("Finished") && is_active(workload)
}

pub fn is_admitted(workload: &Value) -> bool {
    holds_quota(workload) && workload.is("Admitted")
}

pub fn is_waiting(workload: &Value) -> bool {
    !has_reservation(workload)
        && !workload.is("Finished")
        && is_active(workload)
        && !workload.is_terminating()
}

/// Whether someone has changed a Workload's spec. A write of its status, or a conversion, may spell the
/// same spec differently, and leaves the generation as it is.
pub fn is_edited(old: &Value, new: &Value) -> bool {
    let generation = new.at("metadata.generation");
    (generation.is_null() || generation != old.at("metadata.generation"))
        && old["spec"] != new["spec"]
}

pub fn priority(workload: &Value) -> i64 {
    workload.at("spec.priority").as_i64().unwrap_or(0)
}

/// Whether an annotation may give it another priority than its spec says.
pub fn is_boosted(workload: &Value) -> bool {
    workload.annotation("kueue.x-k8s.io/priority-boost").is_some()
}

/// The reason of a condition that is true.
pub fn reason<'a>(workload: &'a Value, condition: &str) -> Option<&'a str> {
    Some(workload.condition(condition).filter(|it| it["status"] == "True")?.text("reason"))
}

/// The name of one of a Workload's admission checks that is in this state.
pub fn check_in<'a>(workload: &'a Value, state: &str) -> Option<&'a str> {
    Some(
        workload
            .list("status.admissionChecks")
            .iter()
            .find(|it| it["state"] == state)?
            .text("name"),
    )
}

pub fn cluster_queue(workload: &Value) -> &str {
    workload.text("status.admission.clusterQueue")
}

/// What the manager says of a Workload that has no quota.
pub fn why_waiting(workload: &Value) -> &str {
    workload
        .condition("QuotaReserved")
        .map_or("the manager has said nothing of it", |it| it.text("message"))
}

pub fn pod_has_ended(pod: &Value) -> bool {
    matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

pub fn pod_is_running(pod: &Value) -> bool {
    pod.text("status.phase") == "Running" && !pod.is_terminating()
}

/// Whether a pod runs or may yet run, and has not been told to stop.
pub fn pod_goes_on(pod: &Value) -> bool {
    !pod_has_ended(pod) && !pod.is_terminating()
}

/// Amounts in words, such as `3 cpu and 1Gi memory`.
pub fn in_words(amounts: &Requests) -> String {
    let words = amounts.iter().filter(|(_, amount)| **amount > Quantity::ZERO);
    match Vec::from_iter(words.map(|(resource, amount)| format!("{amount} {resource}")))[..] {
        [] => "nothing".into(),
        ref words => words.join(" and "),
    }
}

/// A charge, whatever its flavors.
pub fn by_resource(charge: Charge) -> Requests {
    let mut total = Requests::new();
    for ((_, resource), amount) in charge {
        *total.entry(resource).or_default() += amount;
    }
    total
}

/// The pod set that a pod of a Workload's job was made from, if that can be told.
pub fn pod_set_of<'a>(workload: &'a Value, pod: &Value) -> Option<&'a Value> {
    let names = [
        pod.label("kueue.x-k8s.io/podset"),
        pod.annotation("kueue.x-k8s.io/role-hash"),
        POD_SET_LABELS
            .iter()
            .find_map(|it| pod.label(it))
            .map(|it| if it == "headgroup" { "head" } else { it }),
    ];
    let is_named =
        |set: &&Value| names.iter().flatten().any(|it| it.eq_ignore_ascii_case(set.text("name")));
    match workload.list("spec.podSets") {
        [only] => Some(only),
        sets => sets.iter().find(is_named),
    }
}

/// How many pods of a pod set have finished and need no quota.
pub fn reclaimed(workload: &Value, pod_set: &Value) -> i64 {
    let sets = workload.list("status.reclaimablePods");
    let set = sets.iter().find(|set| set["name"] == pod_set["name"]);
    set.and_then(|set| set["count"].as_i64()).unwrap_or(0)
}

/// For how many pods a pod set was admitted, and how many of those it is still charged for.
pub fn admitted_and_charged(workload: &Value, assigned: &Value) -> (i64, i64) {
    let set = workload.list("spec.podSets").iter().find(|set| set["name"] == assigned["name"]);
    let wanted = set.and_then(|set| set["count"].as_i64());
    let admitted = assigned["count"].as_i64().or(wanted).unwrap_or(1);
    let needed = wanted.unwrap_or(admitted).saturating_sub(reclaimed(workload, assigned));
    (admitted, needed.min(admitted).max(0))
}

pub fn charged_pods(workload: &Value) -> i64 {
    let assignments = workload.list("status.admission.podSetAssignments").iter();
    assignments.map(|it| admitted_and_charged(workload, it).1).fold(0, i64::saturating_add)
}

/// The quota that a Workload holds.
pub fn charge(workload: &Value) -> Charge {
    let mut charge = Charge::new();
    if !holds_quota(workload) {
        return charge;
    }
    for assigned in workload.list("status.admission.podSetAssignments") {
        let (admitted, charged) = admitted_and_charged(workload, assigned);
        for (resource, amount) in assigned.entries("resourceUsage") {
            let flavor = assigned["flavors"][resource].as_str().unwrap_or_default();
            let amount = Quantity::of(amount).unwrap_or_default();
            *charge.entry((flavor.into(), resource.clone())).or_default() +=
                amount.scaled(charged, admitted);
        }
    }
    charge
}

pub fn amounts(object: &Value, path: &str) -> Requests {
    let amount = |(name, amount): (&String, _)| Some((name.clone(), Quantity::of(amount)?));
    object.entries(path).filter_map(amount).collect()
}

/// A limit stands in for a missing request.
pub fn container_requests(container: &Value) -> Requests {
    let mut requests = amounts(container, "resources.limits");
    requests.extend(amounts(container, "resources.requests"));
    requests
}

pub fn add(total: &mut Requests, more: Requests) {
    for (resource, amount) in more {
        *total.entry(resource).or_default() += amount;
    }
}

pub fn raise(peak: &mut Requests, moment: Requests) {
    for (resource, amount) in moment {
        let highest = peak.entry(resource).or_default();
        *highest = amount.max(*highest);
    }
}

/// The most that a pod needs at any moment of its life.
pub fn pod_requests(spec: &Value) -> Requests {
    let (mut lasting, mut peak) = (Requests::new(), Requests::new());
    for init in spec.list("initContainers") {
        let mut moment = lasting.clone();
        add(&mut moment, container_requests(init));
        if init["restartPolicy"] == "Always" {
            lasting = moment.clone();
        }
        raise(&mut peak, moment);
    }
    for container in spec.list("containers") {
        add(&mut lasting, container_requests(container));
    }
    raise(&mut peak, lasting);
    peak.extend(amounts(spec, "resources.requests"));
    add(&mut peak, amounts(spec, "overhead"));
    peak.retain(|_, amount| *amount > Quantity::ZERO);
    peak
}

/// Whether the manager's configuration leaves a resource out of a ClusterQueue's quota.
pub fn is_uncounted(config: &Value, queue: &Value, resource: &str) -> bool {
    let prefixes = config.list("resources.excludeResourcePrefixes");
    let excluded = prefixes.iter().filter_map(Value::as_str).any(|it| resource.starts_with(it));
    let replaced = config
        .list("resources.transformations")
        .iter()
        .any(|rule| rule["input"] == resource && rule["strategy"] == "Replace");
    let undeclared = config.text("resources.quotaCheckStrategy") == "IgnoreUndeclared"
        && !queue.list("spec.resourceGroups").iter().any(|group| covers(group, resource));
    excluded || replaced || undeclared || may_be_mapped(config, queue, resource)
}

/// A device is charged under the name of its class's mapping. Which class a resource stands for is
/// in a DeviceClass, and those are not recorded.
pub fn may_be_mapped(config: &Value, queue: &Value, resource: &str) -> bool {
    let is_covered = |name| queue.list("spec.resourceGroups").iter().any(|it| covers(it, name));
    let mut names = config.list("resources.deviceClassMappings").iter().map(|it| it.text("name"));
    resource.contains('/') && names.any(|it| it != resource && is_covered(it))
}

/// Whether Kueue keeps a Workload out of its queue on purpose.
pub fn is_held(workload: &Value) -> bool {
    let gates = workload.at("metadata.annotations")["kueue.x-k8s.io/admission-gated-by"].as_str();
    gates.is_some_and(|it| !it.is_empty())
        || is_on_hold(workload)
        || workload.is("WaitingForReplacementPods")
        || workload.label("kueue.x-k8s.io/concurrent-admission-parent").is_some()
}

/// As that of a StatefulSet that is scaled to zero.
pub fn is_on_hold(workload: &Value) -> bool {
    workload.condition("QuotaReserved").is_some_and(|it| it["reason"] == "OnHold")
}

/// The name of the slice of the same elastic job that this one is to replace.
pub fn slice_to_replace(workload: &Value) -> Option<&str> {
    workload.annotation("kueue.x-k8s.io/workload-slice-replacement-for")?.rsplit('/').next()
}

/// The same, once this one has taken over its quota.
pub fn replaced_slice(workload: &Value) -> Option<&str> {
    slice_to_replace(workload).filter(|_| holds_quota(workload))
}

pub fn covers(resource_group: &Value, resource: &str) -> bool {
    resource_group.list("coveredResources").iter().any(|covered| covered == resource)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_peak_with_sidecars_and_overhead() {
        let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
        let spec = json!({
            "initContainers": [
                {"resources": cpu("1"), "restartPolicy": "Always"},
                {"resources": cpu("4")},
            ],
            "containers": [{"resources": cpu("2")}, {"resources": {"limits": {"memory": "1Gi"}}}],
            "overhead": {"cpu": "250m"},
        });
        let requests = pod_requests(&spec);
        assert_eq!(requests["cpu"].to_string(), "5250m");
        assert_eq!(requests["memory"].to_string(), "1Gi");
    }

    #[test]
    fn finished_pods_are_not_charged() {
        let workload = json!({
            "spec": {"podSets": [{"name": "main", "count": 4}]},
            "status": {
                "reclaimablePods": [{"name": "main", "count": 1}],
                "admission": {"podSetAssignments": [{
                    "name": "main", "count": 4,
                    "flavors": {"cpu": "x"}, "resourceUsage": {"cpu": "8"},
                }]},
            },
        });
        assert_eq!(charge(&workload)[&("x".into(), "cpu".into())], Quantity::whole(6));
    }
}
