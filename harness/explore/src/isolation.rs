//! Keeps a history apart from the others in its cluster: it has a namespace, names and nodes of its own.

use queueproof_api::Kind;
use queueproof_model::{
    object::{Object, ObjectId, add_item, put},
    release::Release,
};
use serde_json::{Value, json};

use crate::{
    history::{History, Name},
    references::references,
    spelling,
};

pub(crate) const HOST: &str = "kubernetes.io/hostname";
/// The label and the taint of a history's nodes.
const OWNER: &str = "example.com/owner";

pub(crate) struct Isolation {
    /// The namespace, and what the names outside it begin with.
    pub(crate) tag: String,
    has_nodes: bool,
}

/// The number of the history to which an object belongs. The others belong to all.
pub(crate) fn owner(id: &ObjectId) -> Option<u32> {
    let name = if id.namespace.is_empty() { &id.name } else { &id.namespace };
    name.strip_prefix('h')?.split('-').next()?.parse().ok()
}

fn is_namespaced(name: &Name) -> bool {
    name.kind == "LocalQueue" || name.job_kind().is_some()
}

impl Isolation {
    pub(crate) fn new(number: u32, history: &History) -> Self {
        Self { tag: format!("h{number}"), has_nodes: history.has_nodes() }
    }

    pub(crate) fn namespace(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.tag}})
    }

    pub(crate) fn id(&self, name: &Name) -> ObjectId {
        match name.job_kind() {
            Some(kind) => kind.id(&self.tag, &name.name),
            None if is_namespaced(name) => ObjectId::new(&name.kind, &self.tag, &name.name),
            None => ObjectId::new(&name.kind, "", &format!("{}-{}", self.tag, name.name)),
        }
    }

    /// The least that names an object to a release.
    pub(crate) fn handle(&self, name: &Name, release: &Release) -> Value {
        let ObjectId { kind, namespace, name: own, .. } = self.id(name);
        let version = match name.job_kind() {
            Some(kind) => kind.api_version(),
            None if kind == "Node" => "v1".into(),
            None => Kind::kueue(release.api.stored_version(&kind), &kind).api_version,
        };
        let mut handle = json!({"apiVersion": version, "kind": kind, "metadata": {"name": own}});
        if !namespace.is_empty() {
            put(&mut handle, "metadata.namespace", json!(namespace));
        }
        handle
    }

    /// A patch to an object as a release takes it, with the names that this history has there.
    pub(crate) fn patch(&self, name: &Name, patch: &Value, release: &Release) -> Value {
        let mut patch = patch.clone();
        for reference in references(&patch) {
            if let Some(place) = patch.pointer_mut(&reference.pointer) {
                *place = json!(self.id(&reference.to).name);
            }
        }
        spelling::spell_for(release, &name.kind, &mut patch);
        patch
    }

    pub(crate) fn object(&self, object: &Value, release: &Release) -> Value {
        let name = Name::of(object);
        let mut own = self.patch(&name, object, release);
        json_patch::merge(&mut own, &self.handle(&name, release));
        let taint = json!({"key": OWNER, "value": self.tag, "effect": "NoSchedule"});
        match object.kind() {
            "Node" => {
                let labels = json!({"labels": {OWNER: self.tag, HOST: own.name()}});
                json_patch::merge(&mut own["metadata"], &labels);
                add_item(&mut own, "spec.taints", taint);
            }
            "ResourceFlavor" => {
                if self.has_nodes {
                    add_item(&mut own, "spec.tolerations", taint);
                }
                if own.has("spec.topologyName") {
                    json_patch::merge(&mut own["spec"], &json!({"nodeLabels": {OWNER: self.tag}}));
                }
            }
            _ => {}
        }
        own
    }
}
