//! Makes, edits and deletes objects. They are named as in reports: `ClusterQueue/main`, or
//! `LocalQueue/team/main`.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use queueproof_api::{self as api, Kind, write_each};
use queueproof_cluster::job_pod;
use queueproof_model::{
    history::Intent,
    jobs::JobKind,
    object::{GROUP, Object, crd_name, kueue_kinds, put, take},
    yaml,
};
use queueproof_upgrade::steps::crds;
use serde_json::{Value, json};

use crate::session::Session;

const ALPHA: &str = "v1alpha1";

pub struct Objects {
    session: Rc<Session>,
    /// The namespaces in which containers have a role to read their controls.
    prepared: RefCell<BTreeSet<String>>,
}

impl Objects {
    pub(crate) fn new(session: Rc<Session>) -> Self {
        Self { session, prepared: RefCell::default() }
    }

    /// The least that names an object: Kueue's at the version that is stored, or a core one.
    async fn manifest_of(&self, name: &str) -> Result<Value> {
        let (kind, namespace, name) = match name.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, "", name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => bail!("{name:?} is neither Kind/name nor Kind/namespace/name"),
        };
        let kind = match crd_name(kind) {
            Some(_) => self
                .session
                .api
                .stored_kind(kind)
                .await?
                .with_context(|| format!("{kind} has no CRD"))?,
            None => Kind::core(kind),
        };
        Ok(
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"namespace": namespace, "name": name}}),
        )
    }

    pub async fn create(&self, name: &str, fields: Value) -> Result<()> {
        let mut object = self.manifest_of(name).await?;
        json_patch::merge(&mut object, &fields);
        if object.version() == "v1beta1"
            && let Some(cohort) = take(&mut object, "spec.cohortName")
        {
            put(&mut object, "spec.cohort", cohort);
        }
        self.session.intend(Intent::Adds(object.id())).await?;
        self.create_all(&[object]).await
    }

    pub async fn propose(&self, name: &str, fields: Value) -> Result<()> {
        let mut object = self.manifest_of(name).await?;
        json_patch::merge(&mut object, &fields);
        self.session.api.dry_run(&object).await.map(drop)
    }

    pub async fn edit(&self, name: &str, mut patch: Value) -> Result<()> {
        let (object, status) = (self.manifest_of(name).await?, take(&mut patch, "status"));
        self.session
            .until(&format!("{name} to be edited"), async || {
                self.session.api.get_again(&object).await?;
                self.session.api.merge(&object, patch.clone()).await?;
                match &status {
                    Some(status) => self.session.api.merge_status(&object, status.clone()).await,
                    None => Ok(()),
                }
            })
            .await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let object = self.manifest_of(name).await?;
        self.session.intend(Intent::Deletes(object.id())).await?;
        self.session.api.delete_with(&object, json!({})).await
    }

    pub async fn lose(&self, name: &str) -> Result<()> {
        let object = self.manifest_of(name).await?;
        self.session.intend(Intent::Replaces(object.id())).await?;
        self.session.api.delete_with(&object, json!({})).await?;
        self.until_stripped(&object).await
    }

    pub async fn until_stripped(&self, object: &Value) -> Result<()> {
        self.session
            .until(&format!("{} to go", object.id()), async || {
                self.session.api.merge(object, json!({"metadata": {"finalizers": null}})).await?;
                let found = self.session.api.find_again(object).await?;
                ensure!(found.is_none(), "it is terminating");
                Ok(())
            })
            .await
    }

    pub async fn erase_kueue(&self) -> Result<()> {
        self.session.step("delete every queue object and CRD").await?;
        for kind in kueue_kinds() {
            for object in self.session.api.list_stored(kind).await? {
                let id = object.id();
                self.session
                    .intend(if id.namespace.is_empty() {
                        Intent::Replaces(id)
                    } else {
                        Intent::Deletes(id)
                    })
                    .await?;
                self.session.api.delete(&object).await?;
                self.until_stripped(&object).await?;
            }
            let crd = self.session.api.crd_of(kind).await?.context("a CRD is gone")?;
            self.session.api.delete(&crd).await?;
        }
        self.session
            .until("the CRDs to go", async || {
                for kind in kueue_kinds() {
                    ensure!(
                        self.session.api.crd_of(kind).await?.is_none(),
                        "that of {kind} is still there"
                    );
                }
                Ok(())
            })
            .await
    }

    pub async fn seed(&self, list: &str) -> Result<()> {
        let list: Value = yaml::parse(list)?;
        let mut objects = list.list("items").to_vec();
        if let Some(cohorts) = self
            .session
            .api
            .stored_kind("Cohort")
            .await?
            .filter(|it| !it.api_version.ends_with(ALPHA))
        {
            let version = cohorts.api_version.rsplit('/').next().unwrap_or_default();
            objects
                .iter_mut()
                .filter(|it| it.version() == ALPHA)
                .for_each(|it| *it = from_alpha(it.take(), version));
        }
        ensure!(!objects.is_empty(), "the seed has no items");
        let queue_objects = objects.iter().filter(|it| it.text("apiVersion").starts_with(GROUP));
        self.session.step(&format!("seed {} queue objects", queue_objects.count())).await?;
        self.create_all(&objects).await?;
        self.until_queues_have_a_status().await
    }

    /// Listing thousands takes the server from the manager, so one that lags is asked for first.
    async fn until_queues_have_a_status(&self) -> Result<()> {
        let lags = |queue: &Value| queue.condition("Active").is_none();
        let mut laggard: Option<Value> = None;
        self.session
            .until("the queues to be active", async || {
                if let Some(it) = laggard.take() {
                    laggard = self.session.api.find_again(&it).await?.filter(lags);
                }
                if laggard.is_none() {
                    let queues =
                        self.session.api.list_kinds(["ClusterQueue", "LocalQueue"]).await?;
                    laggard = queues.into_iter().rfind(lags);
                }
                laggard.as_ref().map_or(Ok(()), |it| Err(anyhow!("{} has no status", it.id())))
            })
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
        self.session
            .until(&format!("{} to be created", object.id()), async || {
                self.session.api.create(&object).await?;
                match &status {
                    Some(status) => self.session.api.merge_status(&object, status.clone()).await,
                    None => Ok(()),
                }
            })
            .await?;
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
            if let Some(refusal) =
                self.session.until(&format!("{} to be created", object.id()), create).await?
            {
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
