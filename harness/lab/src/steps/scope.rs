//! Gives the objects of a history their names in the cluster.

use queueproof_api::Kind;
use queueproof_model::{
    object::{Object, ObjectId, add_item, crd_name},
    release::Release,
};
use serde_json::{Value, json};

use super::{convert::convert_to, name::Name, references::references};

pub const HOST: &str = "kubernetes.io/hostname";
/// The label and the taint of a history's nodes.
const OWNER: &str = "example.com/owner";

pub enum Scope {
    /// The history has the cluster to itself. Its names are as written, and its namespace is `team`.
    Whole,
    /// The history shares the cluster, and has a namespace, names and nodes of its own.
    /// It holds the namespace, with which the names outside it begin too.
    Numbered(String),
}

/// The number of the history to which an object belongs, in a cluster that several share.
pub fn owner(id: &ObjectId) -> Option<u32> {
    let name = if id.namespace.is_empty() { &id.name } else { &id.namespace };
    name.strip_prefix('h')?.split('-').next()?.parse().ok()
}

impl Scope {
    pub fn numbered(number: u32) -> Self {
        Self::Numbered(format!("h{number}"))
    }

    pub fn namespace(&self) -> &str {
        if let Self::Numbered(tag) = self { tag } else { "team" }
    }

    pub fn id(&self, name: &Name) -> ObjectId {
        let Name { kind, namespace, name: own } = name;
        let home = if namespace.is_empty() { self.namespace() } else { namespace };
        match (name.job_kind(), self) {
            (Some(job_kind), _) => job_kind.id(home, own),
            _ if ["LocalQueue", "Workload"].contains(&&**kind) => ObjectId::new(kind, home, own),
            (_, Self::Numbered(tag)) => ObjectId::new(kind, "", &format!("{tag}-{own}")),
            (_, Self::Whole) => ObjectId::new(kind, namespace, own),
        }
    }

    /// The least that names an object to a release.
    pub fn handle(&self, name: &Name, release: &Release) -> Value {
        let ObjectId { kind, namespace, name: own, .. } = self.id(name);
        let kind = match name.job_kind() {
            Some(kind) => Kind::of_jobs(kind),
            None if crd_name(&kind).is_none() => Kind::core(&kind),
            None => Kind::kueue(release.api.stored_version(&kind), &kind),
        };
        kind.named(&namespace, &own)
    }

    /// It keeps the pods of other histories off this one's nodes.
    fn own_taint(&self) -> Option<Value> {
        let Self::Numbered(tag) = self else { return None };
        Some(json!({"key": OWNER, "value": tag, "effect": "NoSchedule"}))
    }

    /// A patch to an object as a release takes it, with the names that this history has there.
    pub fn patch(&self, name: &Name, patch: &Value, release: &Release) -> Value {
        let mut patch = patch.clone();
        for reference in references(&patch) {
            if let Some(place) = patch.pointer_mut(&reference.pointer) {
                *place = json!(self.id(&reference.to).name);
            }
        }
        // A list in a patch replaces the whole list.
        if name.kind == "Node" && patch.has("spec.taints") && !patch.has("kind") {
            self.own_taint().into_iter().for_each(|it| add_item(&mut patch, "spec.taints", it));
        }
        convert_to(release, &name.kind, &mut patch);
        patch
    }

    /// An object as it is to be created. If the history `has_nodes`, its topologies hold only those.
    pub fn object(&self, object: &Value, release: &Release, has_nodes: bool) -> Value {
        let (name, tag) = (Name::of(object), self.namespace());
        let mut own = self.patch(&name, object, release);
        json_patch::merge(&mut own, &self.handle(&name, release));
        let is_shared = matches!(self, Self::Numbered(_));
        match object.kind() {
            "Node" => {
                let labels = json!({"labels": {OWNER: tag, HOST: own.name()}});
                json_patch::merge(&mut own["metadata"], &labels);
                self.own_taint().into_iter().for_each(|it| add_item(&mut own, "spec.taints", it));
            }
            "ResourceFlavor" => {
                if let Some(taint) = self.own_taint().filter(|_| has_nodes) {
                    add_item(&mut own, "spec.tolerations", taint);
                }
                // Kueue refuses a topology flavor that has no label, and generated ones have none.
                let is_confined = is_shared || has_nodes || !own.has("spec.nodeLabels");
                if own.has("spec.topologyName") && is_confined {
                    json_patch::merge(&mut own["spec"], &json!({"nodeLabels": {OWNER: tag}}));
                }
            }
            _ => {}
        }
        own
    }
}
