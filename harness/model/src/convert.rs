//! The declared conversions to v1beta2, written from upstream's API and independent of the
//! phases and the stand-ins, whose work they judge.

use serde_json::{Value, json};

use crate::{
    defaults,
    difference::{Difference, differences},
    object::{GROUP, Object, pick, put, take},
    versions::{self, SECONDS_RUN, SECONDS_RUN_MISSPELT},
};

const NEWEST: &str = "v1beta2";

/// Annotations that tools write for their own use.
const TOOL_ANNOTATIONS: [&str; 3] = [LAST_APPLIED, "kueue.x-k8s.io/storage-version", TOUCHED];
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// An upgrade sets it to the time, on an object that it has to write and has nothing to change in.
pub const TOUCHED: &str = "queueproof.dev/touched";

/// The parts of an object that are not the user's, but for the fields in [`ALSO_MEANINGFUL`].
const BOOKKEEPING: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

const ALSO_MEANINGFUL: [&str; 6] = [
    "metadata.labels",
    "metadata.annotations",
    "metadata.ownerReferences",
    "status.admission",
    SECONDS_RUN_MISSPELT,
    SECONDS_RUN,
];

/// Kinds, with a path before v1beta2 and the same path in it.
pub const RENAMED: [(&str, &str, &str); 5] = [
    ("ClusterQueue", "spec.cohort", "spec.cohortName"),
    ("Cohort", "spec.parent", "spec.parentName"),
    ("MultiKueueCluster", "spec.kubeConfig", "spec.clusterSource.kubeConfig"),
    ("MultiKueueCluster", "spec.clusterProfileRef", "spec.clusterSource.clusterProfileRef"),
    ("Workload", SECONDS_RUN_MISSPELT, SECONDS_RUN),
];

/// What an object means, whatever version it was read at.
pub struct Meaning {
    /// Its meaningful fields, named as in v1beta2.
    pub fields: Value,
    /// The conversions that it took to get there.
    pub conversions: Vec<Converted>,
}

/// One conversion, in words and as a change to a field.
pub struct Converted {
    pub text: String,
    pub change: Difference,
}

impl Converted {
    fn new(path: &str, before: Value, after: Value, text: &str) -> Self {
        Self { text: text.into(), change: Difference { path: path.into(), before, after } }
    }
}

impl Meaning {
    pub fn of(object: &Value) -> Self {
        let mut meaning = Self { fields: pick(object, &ALSO_MEANINGFUL), conversions: Vec::new() };
        for (name, field) in object.as_object().into_iter().flatten() {
            if !BOOKKEEPING.contains(&name.as_str()) {
                meaning.fields[name] = field.clone();
            }
        }
        if let Some(Value::Object(notes)) = meaning.fields.pointer_mut("/metadata/annotations") {
            notes.retain(|key, _| !TOOL_ANNOTATIONS.contains(&key.as_str()));
        }
        let owners = meaning.fields.pointer_mut("/metadata/ownerReferences");
        for owner in owners.and_then(Value::as_array_mut).into_iter().flatten() {
            // An owner of Kueue's is the same one in each of its versions.
            if owner.group() == GROUP {
                owner["apiVersion"] = json!(GROUP);
            }
        }
        if object.version() != NEWEST {
            // A name of another version means nothing in this one.
            versions::prune(object.kind(), object.version(), &mut meaning.fields);
            meaning.convert(object.kind());
        }
        meaning.expand_topology_slices();
        meaning
    }

    fn convert(&mut self, kind: &str) {
        // Before v1beta2, a cluster that is reached by its profile still had to have this field.
        if self.fields.has("spec.clusterProfileRef")
            && self.fields.text("spec.kubeConfig.location").is_empty()
        {
            take(&mut self.fields, "spec.kubeConfig");
        }
        for (_, old, new) in RENAMED.iter().filter(|(renamed, ..)| *renamed == kind) {
            if let Some(value) = take(&mut self.fields, old).filter(|value| value != "") {
                self.rename((old, value.clone()), (new, value), "");
            }
        }
        match kind {
            "ClusterQueue" => self.convert_cluster_queue(),
            "Workload" => self.convert_priority_class(),
            "AdmissionCheck" => {
                let path = "spec.retryDelayMinutes";
                if let Some(old) = take(&mut self.fields, path) {
                    let text = format!("{path}, which had no effect, goes");
                    self.conversions.push(Converted::new(path, old, Value::Null, &text));
                }
            }
            _ => {}
        }
    }

    /// Sets the field that takes the place of another. `detail` ends the conversion's text.
    fn rename(&mut self, (from, old): (&str, Value), (to, new): (&str, Value), detail: &str) {
        put(&mut self.fields, to, new.clone());
        let text = format!("{from} becomes {to}{detail}");
        self.conversions.push(Converted::new(&format!("{from} -> {to}"), old, new, &text));
    }

    fn convert_cluster_queue(&mut self) {
        if let Some(Value::Array(names)) = take(&mut self.fields, "spec.admissionChecks")
            && !names.is_empty()
        {
            let rules = names.iter().map(|name| json!({"name": name})).collect();
            let path = "spec.admissionChecksStrategy.admissionChecks";
            self.rename(("spec.admissionChecks", names.into()), (path, rules), "");
        }
        for (path, old) in versions::RENAMED_POLICIES {
            if self.fields.text(path) == old {
                let new = json!("MayStopSearch");
                let text = format!("{path} {old} becomes MayStopSearch");
                put(&mut self.fields, path, new.clone());
                self.conversions.push(Converted::new(path, json!(old), new, &text));
            }
        }
    }

    fn convert_priority_class(&mut self) {
        let source = take(&mut self.fields, "spec.priorityClassSource").unwrap_or_default();
        let path = "spec.priorityClassName";
        let Some(name) = take(&mut self.fields, path) else { return };
        let (group, kind) = match source.as_str() {
            Some("kueue.x-k8s.io/workloadpriorityclass") => (GROUP, "WorkloadPriorityClass"),
            Some("scheduling.k8s.io/priorityclass") => ("scheduling.k8s.io", "PriorityClass"),
            _ => {
                let text = format!("{path} with no source is discarded");
                return self.conversions.push(Converted::new(path, name, Value::Null, &text));
            }
        };
        let reference = json!({"group": group, "kind": kind, "name": name});
        self.rename((path, name), ("spec.priorityClassRef", reference), &format!(" to a {kind}"));
    }

    /// One assignment has many encodings as slices, so the plain list of domains is compared.
    fn expand_topology_slices(&mut self) {
        let sets = self.fields.pointer_mut("/status/admission/podSetAssignments");
        for set in sets.and_then(Value::as_array_mut).into_iter().flatten() {
            if set.has("topologyAssignment.domains") {
                let text = "topologyAssignment.domains is encoded as slices";
                let (before, after) = (json!("domains"), json!("slices"));
                self.conversions.push(Converted::new("topologyAssignment", before, after, text));
            } else if let Some(Value::Array(slices)) = take(set, "topologyAssignment.slices") {
                put(set, "topologyAssignment.domains", slices.iter().flat_map(domains).collect());
            }
        }
    }
}

/// The domains that one slice of a topology assignment encodes, as they are written before v1beta2.
pub fn domains(slice: &Value) -> impl Iterator<Item = Value> {
    // The API allows no more; a damaged count must not exhaust memory.
    let count = slice["domainCount"].as_u64().unwrap_or(0).min(100_000) as usize;
    (0..count).map(move |index| {
        let value = |level: &Value| match level["universal"].as_str() {
            Some(value) => value.to_owned(),
            None => {
                let root = level.at("individual.roots")[index].as_str().unwrap_or_default();
                [level.text("individual.prefix"), root, level.text("individual.suffix")].concat()
            }
        };
        let values: Vec<_> = slice.list("valuesPerLevel").iter().map(value).collect();
        let counts = &slice["podCounts"];
        json!({"values": values, "count": counts.get("universal").unwrap_or(&counts["individual"][index])})
    })
}

/// One of Kueue's objects, or a reference to one, in a later version.
pub fn to_version(mut object: Value, version: &str) -> Value {
    if object.version() >= version {
        return object;
    }
    let kind = object.kind().to_owned();
    object["apiVersion"] = json!(format!("{GROUP}/{version}"));
    let mut meaning = Meaning { fields: object, conversions: Vec::new() };
    // A Cohort's parent is renamed as it leaves the alpha version. All else changes in the newest.
    if version == NEWEST || kind == "Cohort" {
        meaning.convert(&kind);
        convert_status(&kind, &mut meaning.fields);
    }
    meaning.fields
}

/// No check compares these by their names, but the API server refuses a field that it lacks.
fn convert_status(kind: &str, object: &mut Value) {
    take(object, "status.pendingWorkloadsStatus");
    if kind == "LocalQueue" {
        take(object, "status.flavors");
        if let Some(usage) = take(object, "status.flavorUsage") {
            put(object, "status.flavorsUsage", usage);
        }
    }
    let sets = object.pointer_mut("/status/admission/podSetAssignments");
    for set in sets.and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(Value::Array(all)) = take(set, "topologyAssignment.domains") else { continue };
        let each =
            |pick: &dyn Fn(&Value) -> &Value| Value::from_iter(all.iter().map(pick).cloned());
        let levels = 0..set.list("topologyAssignment.levels").len();
        let values =
            levels.map(|at| json!({"individual": {"roots": each(&|it| &it["values"][at])}}));
        let slice = json!({
            "domainCount": all.len(),
            "valuesPerLevel": Value::from_iter(values),
            "podCounts": {"individual": each(&|it| &it["count"])},
        });
        put(set, "topologyAssignment.slices", json!([slice]));
    }
}

/// Whether two forms of one object mean the same.
pub fn is_same(left: &Value, right: &Value) -> bool {
    let are_live = !left.uid().is_empty() && !right.uid().is_empty();
    let state = |it: &Value| {
        (it.is_terminating(), are_live.then(|| (it.uid().to_owned(), it.is("Active"))))
    };
    if state(left) != state(right) {
        return false;
    }
    let [left, right] = [left, right].map(|object| {
        let mut fields = Meaning::of(object).fields;
        defaults::fill_in(object.kind(), &mut fields);
        fields
    });
    differences(&left, &right).is_empty()
}
