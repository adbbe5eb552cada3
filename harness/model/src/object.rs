//! Kubernetes objects with all their fields, for the code that edits or compares them.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Kueue's API group.
pub const GROUP: &str = "kueue.x-k8s.io";

/// The label that hands a job to Kueue.
/// The `controllerName` of the admission checks that Kueue answers itself.
pub const MULTIKUEUE_CONTROLLER: &str = "kueue.x-k8s.io/multikueue";
/// The label by which a MultiKueue manager marks what it has made on a worker.
pub const ORIGIN_LABEL: &str = "kueue.x-k8s.io/multikueue-origin";
pub const PROVISIONING_CONTROLLER: &str = "kueue.x-k8s.io/provisioning-request";
pub const PROVISIONING_GROUP: &str = "autoscaling.x-k8s.io";
pub const PROVISIONING_CRD: &str = "provisioningrequests.autoscaling.x-k8s.io";
/// The annotation by which a pod claims the nodes of a ProvisioningRequest.
pub const CONSUMED_REQUEST: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";

/// The label on what a run has made in a cluster that is not its own.
pub const MADE: &str = "queueproof/made";

/// The label on a rehearsal's own jobs and their pods.
pub const PROBE_LABEL: &str = "queueproof/probe";

/// The annotation by which what a rehearsal makes in a job's place names that job, as its user does.
pub const STANDS_FOR: &str = "queueproof/stands-for";

/// The name of what an upgrade keeps in the cluster, such as its Lease.
pub const UPGRADE: &str = "kueue-upgrade";
/// The label on a pod by which an upgrade only finds out whether an image can be pulled.
pub const IMAGE_TRIAL: &str = "queueproof.dev/image-trial";
/// The annotation of that Lease which names the step that is being taken.
pub const UPGRADE_STEP: &str = "queueproof.dev/step";

/// The key of the manager's configuration in its ConfigMap.
pub const MANAGER_CONFIG_KEY: &str = "controller_manager_config.yaml";

/// Kueue's kinds with their plurals, each after those it can refer to.
pub const KINDS: [(&str, &str); 11] = [
    ("Topology", "topologies"),
    ("ResourceFlavor", "resourceflavors"),
    ("WorkloadPriorityClass", "workloadpriorityclasses"),
    ("ProvisioningRequestConfig", "provisioningrequestconfigs"),
    ("MultiKueueCluster", "multikueueclusters"),
    ("MultiKueueConfig", "multikueueconfigs"),
    ("AdmissionCheck", "admissionchecks"),
    ("Cohort", "cohorts"),
    ("ClusterQueue", "clusterqueues"),
    ("LocalQueue", "localqueues"),
    ("Workload", "workloads"),
];

pub fn kueue_kinds() -> impl Iterator<Item = &'static str> {
    KINDS.into_iter().map(|(kind, _)| kind)
}

/// The name of a Kueue kind's CRD.
pub fn crd_name(kind: &str) -> Option<String> {
    let (_, plural) = KINDS.iter().find(|(known, _)| *known == kind)?;
    Some(format!("{plural}.{GROUP}"))
}

/// Names an object. It prints as `Kind/name` or `Kind/namespace/name`.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct ObjectId {
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub group: Cow<'static, str>,
}

/// The API group of one of Kueue's kinds, or of one of Kubernetes' that is no job.
fn group_of(kind: &str) -> &'static str {
    match kind {
        "Lease" => "coordination.k8s.io",
        "CustomResourceDefinition" => "apiextensions.k8s.io",
        "Deployment" | "StatefulSet" => "apps",
        "NetworkPolicy" => "networking.k8s.io",
        "PodDisruptionBudget" => "policy",
        "PriorityClass" => "scheduling.k8s.io",
        "RuntimeClass" => "node.k8s.io",
        _ if KINDS.iter().any(|it| it.0 == kind) => GROUP,
        _ => "",
    }
}

impl ObjectId {
    /// For a kind of Kueue's or of Kubernetes'. A job has [`crate::jobs::JobKind::id`]. The
    /// namespace is empty for a cluster-scoped object.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let group = group_of(kind).into();
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into(), group }
    }

    #[inline]
    pub fn borrowed(&self) -> IdRef<'_> {
        IdRef { kind: &self.kind, namespace: &self.namespace, name: &self.name, group: &self.group }
    }

    /// From an object, or from a reference to one.
    fn of(typed: &(impl Object + ?Sized), namespace: &str, name: &str) -> Self {
        let (id, group) = (Self::new(typed.kind(), namespace, name), typed.group());
        if id.group == group { id } else { Self { group: group.to_owned().into(), ..id } }
    }
}

/// The fields of an [`ObjectId`], which hash and compare as it does. It finds one with no allocation.
#[derive(Clone, Copy, Eq)]
pub struct IdRef<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub group: &'a str,
}

impl IdRef<'_> {
    #[inline]
    fn pairs<'a>(&'a self, other: &'a Self) -> [(&'a str, &'a str); 4] {
        [
            (self.kind, other.kind),
            (self.namespace, other.namespace),
            (self.name, other.name),
            (self.group, other.group),
        ]
    }
}

/// An empty string points at no memory, and on some processors `memcmp` takes fifty times as long
/// with such a pointer. Most ids have an empty namespace or group.
#[inline]
fn order((own, other): (&str, &str)) -> Ordering {
    if own.is_empty() || other.is_empty() { own.len().cmp(&other.len()) } else { own.cmp(other) }
}

impl PartialEq for IdRef<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.pairs(other).into_iter().all(|pair| order(pair).is_eq())
    }
}

impl Hash for IdRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        [self.kind, self.namespace, self.name].iter().for_each(|it| hasher.write(it.as_bytes()));
    }
}

impl PartialEq for ObjectId {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.borrowed() == other.borrowed()
    }
}

impl Hash for ObjectId {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.borrowed().hash(hasher);
    }
}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, other) = (self.borrowed(), other.borrowed());
        own.pairs(&other).into_iter().map(order).find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
    }
}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}

/// Accessors that read a missing field as empty.
pub trait Object {
    /// The value at a dotted path, or null.
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self, path: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(path).as_object().into_iter().flatten()
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn kind(&self) -> &str {
        self.text("kind")
    }

    fn name(&self) -> &str {
        self.text("metadata.name")
    }

    fn namespace(&self) -> &str {
        self.text("metadata.namespace")
    }

    fn uid(&self) -> &str {
        self.text("metadata.uid")
    }

    fn id(&self) -> ObjectId {
        ObjectId::of(self, self.namespace(), self.name())
    }

    fn group(&self) -> &str {
        let text = self.text("apiVersion");
        &text[..text.bytes().rposition(|it| it == b'/').unwrap_or(0)]
    }

    /// `apiVersion` without its group.
    fn version(&self) -> &str {
        self.text("apiVersion").rsplit('/').next().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels")[key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations")[key].as_str()
    }

    fn is_terminating(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }

    /// The owner reference that controls the object.
    fn controller(&self) -> Option<&Value> {
        self.list("metadata.ownerReferences").iter().find(|owner| owner["controller"] == true)
    }

    fn controller_id(&self) -> Option<ObjectId> {
        self.controller().map(|it| ObjectId::of(it, self.namespace(), it.text("name")))
    }

    fn condition(&self, name: &str) -> Option<&Value> {
        self.list("status.conditions").iter().find(|condition| condition.at("type") == name)
    }

    /// Whether the condition is `True`.
    fn is(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition.at("status") == "True")
    }
}

impl Object for Value {
    fn at(&self, path: &str) -> &Value {
        // For texts as short as these, a set of characters is found faster than a single one.
        path.split(['.']).fold(self, |value, key| &value[key])
    }
}

/// Removes the value at a dotted path and returns it.
pub fn take(object: &mut Value, path: &str) -> Option<Value> {
    match path.split_once(['.']) {
        Some((key, rest)) => take(object.get_mut(key)?, rest),
        None => object.as_object_mut()?.remove(path).filter(|value| !value.is_null()),
    }
}

/// Sets the value at a dotted path, making the maps on the way.
pub fn put(object: &mut Value, path: &str, value: Value) {
    let mut place = object;
    for key in path.split('.') {
        if !place.is_object() {
            *place = Value::Object(serde_json::Map::new());
        }
        place = &mut place[key];
    }
    *place = value;
}

/// Adds to the end of the list at a dotted path, making it if there is none.
pub fn add_item(object: &mut Value, path: &str, item: Value) {
    put(object, path, [object.list(path), &[item]].concat().into());
}

/// A copy that holds only the given dotted paths.
pub fn pick(object: &Value, paths: &[&str]) -> Value {
    let mut picked = Value::Object(serde_json::Map::new());
    for path in paths.iter().filter(|path| object.has(path)) {
        put(&mut picked, path, object.at(path).clone());
    }
    picked
}
