//! Converts objects between v1beta1 and v1beta2.

use serde_json::{Value, json};

use crate::{
    cluster::{items, text},
    generation::NEW,
    quota,
};

/// Each with the group and the kind of its classes. A job that names both gets the first.
pub(crate) const PRIORITY_SOURCES: [(&str, &str, &str); 2] = [
    ("kueue.x-k8s.io/workloadpriorityclass", "kueue.x-k8s.io", "WorkloadPriorityClass"),
    ("scheduling.k8s.io/priorityclass", "scheduling.k8s.io", "PriorityClass"),
];

/// Old fields are left where they are, for the API server to prune.
pub(crate) fn convert(mut object: Value, api_version: &str) -> Value {
    if object["apiVersion"] == api_version {
        return object;
    }
    let up = api_version.ends_with(NEW);
    object["apiVersion"] = json!(api_version);
    let mut rename = |old: &str, new: &str| {
        let (from, to) = if up { (old, new) } else { (new, old) };
        if let Some(value) = object.pointer(from).cloned() {
            *to.split('/').skip(1).fold(&mut object, |place, key| &mut place[key]) = value;
        }
    };
    rename("/spec/cohort", "/spec/cohortName");
    rename("/spec/kubeConfig", "/spec/clusterSource/kubeConfig");
    rename(
        "/status/accumulatedPastExexcutionTimeSeconds",
        "/status/accumulatedPastExecutionTimeSeconds",
    );
    match text(&object["kind"]) {
        "ClusterQueue" => cluster_queue(&mut object["spec"], up),
        "Workload" => workload(&mut object, up),
        _ => {}
    }
    if let Some(spec) = object.get_mut("spec") {
        round_trip(spec);
    }
    object
}

fn cluster_queue(spec: &mut Value, up: bool) {
    let checks: Vec<_> =
        items(&spec["admissionChecks"]).map(|name| json!({"name": name})).collect();
    if !checks.is_empty() {
        spec["admissionChecksStrategy"] = json!({"admissionChecks": checks});
    }
    for (field, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
        let policy = &mut spec["flavorFungibility"][field];
        if *policy != "TryNextFlavor" {
            *policy = json!(if up { "MayStopSearch" } else { old });
        }
    }
}

fn workload(workload: &mut Value, up: bool) {
    let spec = &mut workload["spec"];
    for (source, group, kind) in PRIORITY_SOURCES {
        if up && spec["priorityClassSource"] == source {
            spec["priorityClassRef"] =
                json!({"group": group, "kind": kind, "name": spec["priorityClassName"]});
        } else if !up && spec.pointer("/priorityClassRef/kind").is_some_and(|it| it == kind) {
            spec["priorityClassName"] = spec["priorityClassRef"]["name"].clone();
            spec["priorityClassSource"] = json!(source);
        }
    }
    let sets = workload.pointer_mut("/status/admission/podSetAssignments");
    let sets = sets.and_then(Value::as_array_mut).into_iter().flatten();
    for placed in sets.filter_map(|it| it.get_mut("topologyAssignment")) {
        // One slice for each domain is the simplest encoding, and the only one that it reads back.
        if up {
            let slice = |domain: &Value| {
                let values: Vec<_> =
                    items(&domain["values"]).map(|it| json!({"universal": it})).collect();
                json!({"domainCount": 1, "valuesPerLevel": values, "podCounts": {"universal": domain["count"]}})
            };
            placed["slices"] = items(&placed["domains"]).map(slice).collect();
        } else {
            let domain = |slice: &Value| {
                let values: Vec<_> =
                    items(&slice["valuesPerLevel"]).map(|it| &it["universal"]).collect();
                json!({"values": values, "count": slice["podCounts"]["universal"]})
            };
            placed["domains"] = items(&placed["slices"]).map(domain).collect();
        }
    }
}

/// Kueue's converter reads and writes typed objects, which turns `4` into `"4"` and `"0.5"` into
/// `"500m"`, and gives a pod template its empty `metadata`.
fn round_trip(value: &mut Value) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(round_trip),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "nominalQuota" | "borrowingLimit" | "lendingLimit" | "weight" => {
                        *field = quota::respelled(field)
                    }
                    "template" if field["metadata"].is_null() => field["metadata"] = json!({}),
                    _ => round_trip(field),
                }
            }
        }
        _ => {}
    }
}
