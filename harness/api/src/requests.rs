//! The Kubernetes API, untyped.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use hyper::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use kube::{
    Client,
    core::GroupVersion,
    discovery::{Scope, pinned_kind},
};
use queueproof_model::object::{GROUP, MADE, Object};
use serde_json::{Value, json};

use crate::{
    errors::{classify, unless},
    kind::Kind,
    write_hook::WriteHook,
};

pub const WRITES_AT_ONCE: usize = 16;
/// Strict, because a pruned field is the very loss that a run looks for.
const WRITE: &str = "fieldManager=queueproof&fieldValidation=Strict";

pub const VERSION: &str = "metadata.resourceVersion";

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub write_hook: WriteHook,
    /// Whether the cluster-scoped objects that it makes, but for Kueue's, get the label [`MADE`].
    pub labels_its_own: bool,
    /// For one request, with all its tries.
    pub(super) deadline: Duration,
    /// The CRDs as they were last read, by name.
    pub(super) crds: Arc<Mutex<BTreeMap<String, Arc<Value>>>>,
    /// The plural of each kind that was discovered, and whether it is namespaced.
    pub(super) resources: Arc<Mutex<BTreeMap<Kind, (String, bool)>>>,
}

impl Api {
    async fn discover(&self, kind: &Kind) -> Result<(String, bool)> {
        let resources = || self.resources.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if let Some(known) = resources().get(kind) {
            return Ok(known.clone());
        }
        let wanted = kind.api_version.parse::<GroupVersion>()?.with_kind(&kind.name);
        let answer = tokio::time::timeout(self.deadline, pinned_kind(&self.client, &wanted)).await;
        let (resource, capabilities) = answer
            .with_context(|| format!("no answer about {}", kind.api_version))?
            .map_err(classify)?;
        let found = (resource.plural, capabilities.scope == Scope::Namespaced);
        resources().insert(kind.clone(), found.clone());
        Ok(found)
    }

    pub async fn is_namespaced(&self, kind: &Kind) -> Result<bool> {
        Ok(self.discover(kind).await?.1)
    }

    /// The path of a kind's objects in a namespace, or with an empty one in all.
    pub async fn path(&self, kind: &Kind, namespace: &str) -> Result<String> {
        let plural = match kind.known_plural() {
            Some(plural) => plural.into(),
            None => self.discover(kind).await?.0,
        };
        let root = if kind.api_version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { "" } else { "/namespaces/" };
        Ok(format!("/{root}/{}{scope}{namespace}/{plural}", kind.api_version))
    }

    pub async fn path_of(&self, object: &Value) -> Result<String> {
        self.path_to(&Kind::of(object), object.namespace(), object.name()).await
    }

    async fn path_to(&self, kind: &Kind, namespace: &str, name: &str) -> Result<String> {
        Ok(format!("{}/{name}", self.path(kind, namespace).await?))
    }

    /// Any request. `media` is the type of its body, or of the answer that a GET wants.
    pub async fn request(
        &self,
        media: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String> {
        if method == Method::GET || path.contains("dryRun") {
            return self.send_as(media, method, path, body).await;
        }
        let created = body.filter(|_| method == Method::POST);
        let new_name = created.map(|it| format!("/{}", it.name())).unwrap_or_default();
        let write = format!("{method} {}{new_name}", path.split('?').next().unwrap_or(path));
        self.write_hook.write(&write, self.send_as(media, method, path, body)).await
    }

    /// Makes a request that the write hook does not see.
    pub async fn send_as(
        &self,
        media: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String> {
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let header = if method == Method::GET { ACCEPT } else { CONTENT_TYPE };
        let request =
            Request::builder().method(method).uri(path).header(header, media).body(body)?;
        let _span = queueproof_host::wait::external_time();
        let answer = tokio::time::timeout(self.deadline, self.client.request_text(request)).await;
        answer.with_context(|| format!("no answer from {path}"))?.map_err(classify)
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let is_patch = method == Method::PATCH;
        let media = if is_patch { "application/merge-patch+json" } else { "application/json" };
        Ok(serde_json::from_str(&self.request(media, method, path, body).await?)?)
    }

    pub async fn is_ready(&self) -> Result<()> {
        self.send_as("*/*", Method::GET, "/readyz", None).await.map(drop)
    }

    /// The end of what a pod's container wrote before it last ended, or else of what it writes now.
    pub async fn last_log(&self, namespace: &str, name: &str) -> Result<String> {
        let path = self.path_to(&Kind::core("Pod"), namespace, name).await? + "/log?tailLines=2000";
        match self.send_as("*/*", Method::GET, &format!("{path}&previous=true"), None).await {
            Err(_) => self.send_as("*/*", Method::GET, &path, None).await,
            log => log,
        }
    }

    pub async fn find(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let get = async {
            self.call(Method::GET, &self.path_to(kind, namespace, name).await?, None).await
        };
        unless(404, get.await)
    }

    pub async fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Value> {
        self.find(kind, namespace, name)
            .await?
            .with_context(|| format!("there is no {} {name}", kind.name))
    }

    /// The object of this kind, namespace and name as it is now, unless it is gone.
    pub async fn find_again(&self, named: &Value) -> Result<Option<Value>> {
        self.find(&Kind::of(named), named.namespace(), named.name()).await
    }

    /// The object of this kind, namespace and name as it is now.
    pub async fn get_again(&self, named: &Value) -> Result<Value> {
        self.get(&Kind::of(named), named.namespace(), named.name()).await
    }

    pub async fn post(&self, object: &Value, query: &str) -> Result<Value> {
        let path =
            format!("{}?{WRITE}{query}", self.path(&Kind::of(object), object.namespace()).await?);
        let mut object = std::borrow::Cow::Borrowed(object);
        if self.labels_its_own && object.namespace().is_empty() && object.group() != GROUP {
            object.to_mut()["metadata"]["labels"][MADE] = json!("true");
        }
        self.call(Method::POST, &path, Some(&object)).await
    }

    /// Leaves an object that exists as it is, so that it is safe to call again.
    pub async fn create(&self, object: &Value) -> Result<()> {
        unless(409, self.post(object, "").await).map(drop)
    }

    /// Returns the object as it would be stored.
    pub async fn dry_run(&self, object: &Value) -> Result<Value> {
        self.post(object, "&dryRun=All").await
    }

    pub async fn post_to(&self, object: &Value, subresource: &str, body: &Value) -> Result<Value> {
        let path = format!("{}/{subresource}", self.path_of(object).await?);
        self.call(Method::POST, &path, Some(body)).await
    }

    pub async fn replace(&self, object: &Value) -> Result<()> {
        let path = format!("{}?{WRITE}", self.path_of(object).await?);
        self.call(Method::PUT, &path, Some(object)).await.map(drop)
    }

    /// Applies an object of any kind server-side, as a deployment tool called `manager` does.
    pub async fn apply(&self, object: &Value, home: &str, manager: &str) -> Result<()> {
        let kind = Kind::of(object);
        let namespace = match (self.is_namespaced(&kind).await?, object.namespace()) {
            (false, _) => "",
            (true, "") => home,
            (true, own) => own,
        };
        let path = self.path_to(&kind, namespace, object.name()).await?;
        let path = format!("{path}?fieldManager={manager}&force=true");
        self.send_as("application/apply-patch+yaml", Method::PATCH, &path, Some(object)).await?;
        Ok(())
    }

    /// An object that has gone needs no patch.
    pub async fn merge(&self, object: &Value, patch: Value) -> Result<()> {
        let path = format!("{}?{WRITE}", self.path_of(object).await?);
        unless(404, self.call(Method::PATCH, &path, Some(&patch)).await).map(drop)
    }

    pub async fn merge_status(&self, object: &Value, status: Value) -> Result<()> {
        self.patch_status(object, json!({"status": status})).await
    }

    /// Fails if the object has been written since it was read.
    pub async fn merge_status_if_unchanged(&self, object: &Value, status: Value) -> Result<()> {
        let read_at = json!({"resourceVersion": object.at(VERSION)});
        self.patch_status(object, json!({"metadata": read_at, "status": status})).await
    }

    async fn patch_status(&self, object: &Value, patch: Value) -> Result<()> {
        let path = format!("{}/status?{WRITE}", self.path_of(object).await?);
        self.call(Method::PATCH, &path, Some(&patch)).await.map(drop)
    }

    /// Deletes this very object, with no grace period.
    pub async fn delete(&self, object: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": object.uid()}});
        self.delete_with(object, options).await
    }

    pub async fn delete_with(&self, object: &Value, options: Value) -> Result<()> {
        let path = self.path_of(object).await?;
        unless(404, self.call(Method::DELETE, &path, Some(&options)).await).map(drop)
    }
}

/// Does the writes for each item, [`WRITES_AT_ONCE`] items at a time.
pub async fn write_each<T>(
    items: impl IntoIterator<Item = T>,
    write: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    stream::iter(items).map(|it| write(it)).buffer_unordered(WRITES_AT_ONCE).try_collect().await
}

/// The time as the API writes it.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
