//! Creates objects from their manifests, in the order and the form that the cluster needs.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::Result;
use queueproof_api::{self as api, Kind, write_each};
use queueproof_cluster::job_pod;
use queueproof_model::{
    jobs::JobKind,
    object::{Object, kueue_kinds, put, take},
};
use queueproof_upgrade::steps::crds;
use serde_json::{Value, json};

use crate::session::Session;

pub struct Objects {
    session: Rc<Session>,
    /// The namespaces in which containers have a role to read their controls.
    prepared: RefCell<BTreeSet<String>>,
}

impl Objects {
    pub(crate) fn new(session: Rc<Session>) -> Self {
        Self { session, prepared: RefCell::default() }
    }

    pub async fn until_stripped(&self, object: &Value) -> Result<()> {
        let is_gone = async || {
            self.session.api.merge(object, json!({"metadata": {"finalizers": null}})).await?;
            Ok(self.session.api.find_again(object).await?.is_none())
        };
        self.session
            .until_true(&format!("{} to go", object.id()), "it is terminating", is_gone)
            .await
    }

    pub async fn create_all(&self, objects: &[Value]) -> Result<()> {
        // Other kinds, such as Namespace, have no rank and come first.
        let rank = |object: &Value| kueue_kinds().position(|kind| kind == object.kind());
        let mut objects: Vec<_> = objects.iter().collect();
        objects.sort_by_key(|object| rank(object));
        for peers in objects.chunk_by(|left, right| rank(left) == rank(right)) {
            write_each(peers, async |object| self.create_with_status(object).await).await?;
        }
        Ok(())
    }

    async fn create_with_status(&self, object: &Value) -> Result<()> {
        let mut object = object.clone();
        // A node is made with its status.
        let status = (object.kind() != "Node").then(|| take(&mut object, "status")).flatten();
        self.adapt_to_provider(&mut object).await?;
        let create = async || {
            self.session.api.create(&object).await?;
            let Some(status) = &status else { return Ok(()) };
            self.session.api.merge_status(&object, status.clone()).await
        };
        self.session.until(&format!("{} to be created", object.id()), create).await?;
        match object.kind() {
            "Namespace" => self.prepare_namespace(object.name()).await,
            _ => Ok(()),
        }
    }

    /// Does what the provider needs done, so that the scenario need not know of it.
    async fn adapt_to_provider(&self, object: &mut Value) -> Result<()> {
        if let Some(names) = self.session.cluster.renamed_images() {
            rename(object, names);
        }
        match object.kind() {
            "Namespace" => self.session.cluster.clear_namespace(object).await,
            _ if JobKind::of(object).is_some() => self.prepare_namespace(object.namespace()).await,
            _ => Ok(()),
        }
    }

    async fn prepare_namespace(&self, namespace: &str) -> Result<()> {
        if self.session.cluster.has_kubelets()
            && self.prepared.borrow_mut().insert(namespace.into())
        {
            for object in job_pod::rbac_objects(namespace) {
                let create = async || self.session.api.create(&object).await;
                self.session.until(&format!("{} to be created", object.id()), create).await?;
            }
        }
        Ok(())
    }

    /// Creates objects as `kubectl apply` does: one that is refused does not stop the others.
    pub async fn create_what_is_accepted(&self, objects: &[Value]) -> Result<()> {
        for object in objects {
            let create = async || match self.session.api.create(object).await {
                Err(error) if api::refusal(&error).is_some() => Ok(Some(error)),
                outcome => outcome.map(|()| None),
            };
            let what = format!("{} to be created", object.id());
            if let Some(refusal) = self.session.until(&what, create).await? {
                self.session.setback(Some(object.id()), &refusal).await?;
            }
        }
        Ok(())
    }

    pub async fn apply_crds(&self, crds: &[Value]) -> Result<()> {
        crds::apply(&self.session.engine(), crds).await
    }
}

fn rename(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::String(text) => *text = names.get(text).unwrap_or(text).clone(),
        Value::Array(items) => items.iter_mut().for_each(|it| rename(it, names)),
        Value::Object(fields) => fields.values_mut().for_each(|it| rename(it, names)),
        _ => {}
    }
}

/// Moves an object to a later version. Kueue converts no alpha version, so this has to.
/// It converts nothing else, as the runbooks that call it are judged by the full conversion.
pub(crate) fn from_alpha(mut object: Value, version: &str) -> Value {
    object["apiVersion"] = json!(Kind::kueue(version, object.kind()).api_version);
    if let Some(parent) = take(&mut object, "spec.parent") {
        put(&mut object, "spec.parentName", parent);
    }
    object
}
