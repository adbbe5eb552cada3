//! What sets Kueue's API versions apart, over all releases from 0.12 on.
//!
//! Only what one version has and another lacks is listed. Anything else may be a newer release's.

use serde_json::Value;

use crate::object::{GROUP, KINDS, Object};

const ALPHA: &str = "v1alpha1";
const BETA_1: &str = "v1beta1";
const BETA_2: &str = "v1beta2";
/// Oldest first.
pub const VERSIONS: [&str; 3] = [ALPHA, BETA_1, BETA_2];
const KINDS_IN_ALPHA: [&str; 2] = ["Cohort", "Topology"];

/// A kind, a version, a field that it lacks, and the field that it has in that one's place.
/// `*` is each item of a list. Of a status, only the parts that are compared are here.
const MISSING_FIELDS: [(&str, &str, &str, Option<&str>); 21] = [
    ("AdmissionCheck", BETA_2, "spec.retryDelayMinutes", None),
    ("ClusterQueue", BETA_1, "spec.cohortName", Some("spec.cohort")),
    ("ClusterQueue", BETA_1, "spec.concurrentAdmissionPolicy", None),
    ("ClusterQueue", BETA_2, "spec.cohort", Some("spec.cohortName")),
    ("ClusterQueue", BETA_2, "spec.admissionChecks", Some("spec.admissionChecksStrategy")),
    ("Cohort", ALPHA, "spec.parentName", Some("spec.parent")),
    ("Cohort", BETA_1, "spec.parent", Some("spec.parentName")),
    ("Cohort", BETA_2, "spec.parent", Some("spec.parentName")),
    (
        "MultiKueueCluster",
        BETA_1,
        "spec.clusterSource",
        Some("spec.kubeConfig or spec.clusterProfileRef"),
    ),
    ("MultiKueueCluster", BETA_2, "spec.kubeConfig", Some("spec.clusterSource.kubeConfig")),
    (
        "MultiKueueCluster",
        BETA_2,
        "spec.clusterProfileRef",
        Some("spec.clusterSource.clusterProfileRef"),
    ),
    ("MultiKueueConfig", BETA_1, "spec.quotaManagement", None),
    ("Workload", BETA_1, "spec.priorityClassRef", Some("spec.priorityClassName")),
    ("Workload", BETA_1, "spec.preemptionGates", None),
    (
        "Workload",
        BETA_1,
        "spec.podSets.*.topologyRequest.podsetSliceRequiredTopologyConstraints",
        None,
    ),
    ("Workload", BETA_1, SECONDS_RUN, Some(SECONDS_RUN_MISSPELT)),
    ("Workload", BETA_1, SLICES, Some(DOMAINS)),
    ("Workload", BETA_2, "spec.priorityClassName", Some("spec.priorityClassRef")),
    ("Workload", BETA_2, "spec.priorityClassSource", Some("spec.priorityClassRef")),
    ("Workload", BETA_2, SECONDS_RUN_MISSPELT, Some(SECONDS_RUN)),
    ("Workload", BETA_2, DOMAINS, Some(SLICES)),
];
pub(crate) const SECONDS_RUN: &str = "status.accumulatedPastExecutionTimeSeconds";
pub(crate) const SECONDS_RUN_MISSPELT: &str = "status.accumulatedPastExexcutionTimeSeconds";
const DOMAINS: &str = "status.admission.podSetAssignments.*.topologyAssignment.domains";
const SLICES: &str = "status.admission.podSetAssignments.*.topologyAssignment.slices";

/// A ClusterQueue's fields, each with the value that v1beta2 calls `MayStopSearch`.
pub const RENAMED_POLICIES: [(&str, &str); 2] = [
    ("spec.flavorFungibility.whenCanBorrow", "Borrow"),
    ("spec.flavorFungibility.whenCanPreempt", "Preempt"),
];

/// The first part of one of Kueue's objects that its version lacks: the keys and positions that
/// lead to it, and what to write in its place.
pub fn first_mismatch(object: &Value) -> Option<(Vec<String>, String)> {
    let (kind, version) = (object.kind(), object.version());
    let mismatch = |path: &str, cause| Some((path.split('.').map(Into::into).collect(), cause));
    if !VERSIONS.contains(&version) {
        return mismatch("apiVersion", format!("{version} is not a known version"));
    }
    if !kind.bytes().all(|it| it.is_ascii_alphanumeric()) {
        return mismatch("kind", "a kind has only ASCII letters and digits".into());
    }
    let known = known_kind(kind)?;
    if known != kind {
        return mismatch("kind", format!("the kind is spelt {known}"));
    }
    if version == ALPHA && !KINDS_IN_ALPHA.contains(&kind) {
        let cause = format!("{GROUP}/{ALPHA} has no {kind}; use {BETA_1} or {BETA_2}");
        return mismatch("apiVersion", cause);
    }
    for (field, instead) in missing_fields(kind, version) {
        if let Some(path) = find(object, field) {
            let advice =
                instead.map_or("and nothing in its place".into(), |it| format!("but {it}"));
            return Some((path, format!("{version} has no {field}, {advice}")));
        }
    }
    let has_old_value = |(field, old): &(&str, &str)| {
        (kind, version) == ("ClusterQueue", BETA_2) && object.text(field) == *old
    };
    let (field, old) = RENAMED_POLICIES.into_iter().find(has_old_value)?;
    mismatch(field, format!("in {version}, {field} has no {old}, but MayStopSearch"))
}

/// The fields of a spec that the newest version lacks, each with the one in its place.
pub fn renamed_fields() -> impl Iterator<Item = (&'static str, &'static str)> {
    let gone = MISSING_FIELDS.iter().filter(|it| it.1 == BETA_2 && it.0 != "Workload");
    gone.filter_map(|it| Some((it.2, it.3?)))
}

/// The right spelling of one of Kueue's kinds.
pub fn known_kind(kind: &str) -> Option<&'static str> {
    KINDS.iter().map(|it| it.0).find(|it| it.eq_ignore_ascii_case(kind))
}

/// Drops the fields that a version lacks, as the API server does.
pub fn prune(kind: &str, version: &str, fields: &mut Value) {
    for (field, _) in missing_fields(kind, version) {
        while let Some(mut path) = find(fields, field) {
            let key = path.pop().unwrap_or_default();
            match fields.pointer_mut(&format!("/{}", path.join("/"))) {
                Some(Value::Object(parent)) => parent.remove(&key),
                _ => break,
            };
        }
    }
}

fn missing_fields(
    kind: &str,
    version: &str,
) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    MISSING_FIELDS.iter().filter(move |it| it.0 == kind && it.1 == version).map(|it| (it.2, it.3))
}

/// The keys and positions that lead to the first value at a path.
fn find(value: &Value, path: &str) -> Option<Vec<String>> {
    let steps = |path: &str| Vec::from_iter(path.split('.').map(String::from));
    let Some((list, rest)) = path.split_once(".*.") else {
        return value.has(path).then(|| steps(path));
    };
    value.list(list).iter().enumerate().find_map(|(index, item)| {
        find(item, rest).map(|inner| [steps(list), vec![index.to_string()], inner].concat())
    })
}
