//! Where an object, a job or a patch names another object.

use queueproof_model::object::Object;
use serde_json::Value;

use super::name::Name;

/// As a JSON pointer, in which `*` is each item of a list: the kind that is named there, and how many
/// of the pointer's last keys lead from the part that cannot do without it. No number means that
/// the part does not need the object to exist.
const PLACES: [(&str, &str, Option<usize>); 12] = [
    ("/spec/parameters/name", "ProvisioningRequestConfig", None),
    ("/spec/cohortName", "Cohort", None),
    ("/spec/parentName", "Cohort", None),
    ("/spec/clusterQueue", "ClusterQueue", Some(2)),
    ("/spec/topologyName", "Topology", Some(0)),
    ("/spec/resourceGroups/*/flavors/*/name", "ResourceFlavor", Some(1)),
    ("/spec/admissionChecksStrategy/admissionChecks/*/name", "AdmissionCheck", Some(1)),
    ("/spec/admissionChecksStrategy/admissionChecks/*/onFlavors/*", "ResourceFlavor", Some(0)),
    ("/metadata/labels/kueue.x-k8s.io~1queue-name", "LocalQueue", Some(3)),
    ("/metadata/labels/kueue.x-k8s.io~1priority-class", PRIORITY, Some(0)),
    ("/spec/jobTemplate/metadata/labels/kueue.x-k8s.io~1queue-name", "LocalQueue", Some(5)),
    ("/spec/jobTemplate/metadata/labels/kueue.x-k8s.io~1priority-class", PRIORITY, Some(0)),
];

pub const PRIORITY: &str = "WorkloadPriorityClass";

pub struct Reference {
    pub to: Name,
    pub pointer: String,
    /// The pointer of the part that goes if that object does. Empty is the whole.
    pub dependent: Option<String>,
}

pub fn references(body: &Value) -> Vec<Reference> {
    let at = |(pattern, kind, depth): (&str, &'static str, Option<usize>)| {
        pointers(body, pattern).into_iter().filter_map(move |pointer| {
            let to = Name::new(kind, body.pointer(&pointer)?.as_str().filter(|it| !it.is_empty())?);
            let dependent =
                depth.and_then(|it| pointer.rsplitn(it + 1, '/').last()).map(Into::into);
            Some(Reference { to, pointer, dependent })
        })
    };
    PLACES.into_iter().flat_map(at).collect()
}

/// The pointers of what a value has at a pattern, in which `*` is each item or each field.
pub fn pointers(value: &Value, pattern: &str) -> Vec<String> {
    let Some((head, rest)) = pattern.split_once("/*") else {
        return Vec::from_iter(value.pointer(pattern).map(|_| pattern.into()));
    };
    let keys: Vec<_> = match value.pointer(head) {
        Some(Value::Array(items)) => (0..items.len()).map(|it| it.to_string()).collect(),
        Some(Value::Object(all)) => {
            all.keys().map(|it| it.replace('~', "~0").replace('/', "~1")).collect()
        }
        _ => Vec::new(),
    };
    keys.iter().flat_map(|key| pointers(value, &format!("{head}/{key}{rest}"))).collect()
}

/// The objects that the first ones name, those that these name, and so on.
pub fn with_named<'a>(all: &'a [Value], mut chosen: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut next = 0;
    while let Some(object) = chosen.get(next) {
        for Reference { to, .. } in references(object) {
            let is_it = |it: &&Value| it.kind() == to.kind && it.name() == to.name;
            if !chosen.iter().any(is_it) {
                chosen.extend(all.iter().find(is_it));
            }
        }
        next += 1;
    }
    chosen
}
