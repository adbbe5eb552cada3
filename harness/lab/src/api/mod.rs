//! The Kubernetes API, untyped.

mod access;
mod client;
mod kueue_kinds;
mod lists;
mod proxy;
mod retry;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use access::{Access, KUBECONFIG};
use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use hyper::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use kube::Client;
pub(crate) use kueue_kinds::kueue_kinds;
pub(crate) use lists::{Listing, Seen};
use queueproof_judge::object::{GROUP, KINDS, MADE, Object};
use serde_json::{Value, json};

use crate::{tripwire::Tripwire, wait::Hopeless};

const DEADLINE: Duration = Duration::from_secs(30);
pub(crate) const WRITES_AT_ONCE: usize = 16;
/// Strict, because a pruned field is the very loss that a run looks for.
const WRITE: &str = "fieldManager=queueproof&fieldValidation=Strict";

pub(crate) const VERSION: &str = "metadata.resourceVersion";

/// A kind at one API version.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub(crate) api_version: String,
    pub(crate) name: String,
}

impl Kind {
    pub(crate) fn new(api_version: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), name: name.into() }
    }

    pub(crate) fn core(name: &str) -> Self {
        Self::new("v1", name)
    }

    pub(crate) fn kueue(version: &str, name: &str) -> Self {
        Self::new(&format!("{GROUP}/{version}"), name)
    }

    pub(crate) fn crd() -> Self {
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    }

    pub(crate) fn deployment() -> Self {
        Self::new("apps/v1", "Deployment")
    }

    pub(crate) fn of(object: &Value) -> Self {
        Self::new(object.text("apiVersion"), object.kind())
    }

    pub(crate) fn plural(&self) -> String {
        match KINDS.iter().find(|(kind, _)| *kind == self.name) {
            Some((_, plural)) => (*plural).into(),
            None if self.name.ends_with('s') => format!("{}es", self.name.to_lowercase()),
            None if self.name.ends_with('y') => {
                format!("{}ies", self.name.to_lowercase().trim_end_matches('y'))
            }
            None => format!("{}s", self.name.to_lowercase()),
        }
    }

    fn root(&self) -> String {
        format!(
            "/{}/{}",
            if self.api_version.contains('/') { "apis" } else { "api" },
            self.api_version
        )
    }

    fn path(&self, namespace: &str) -> String {
        let scope =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("{}{scope}/{}", self.root(), self.plural())
    }
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", Kind::of(object).path(object.namespace()), object.name())
}

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Status {
    code: u16,
    message: String,
}

/// What the API server said, if an error is its refusal of a request.
pub(crate) fn refusal(error: &anyhow::Error) -> Option<&str> {
    let not_found =
        error.downcast_ref::<Status>().filter(|it| it.code == 404).map(|it| it.message.as_str());
    not_found.or(error.downcast_ref::<Hopeless>().map(|it| it.0.as_str()))
}

fn classify(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if [400, 403, 422].contains(&status.code) => {
            Hopeless(status.message).into()
        }
        kube::Error::Api(status) => Status { code: status.code, message: status.message }.into(),
        other => anyhow!(other),
    }
}

pub(crate) fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Status>().is_some_and(|it| it.code == code)
}

/// Turns one status code into `None`.
fn unless(code: u16, result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if has_code(&error, code) => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) client: Client,
    pub(crate) tripwire: Tripwire,
    /// Whether the cluster-scoped objects that it makes, but for Kueue's, get the label [`MADE`].
    pub(crate) labels_its_own: bool,
    /// For one request, with all its tries.
    deadline: Duration,
    /// The CRDs as they were last read, by name.
    crds: Arc<Mutex<BTreeMap<String, Arc<Value>>>>,
}

impl Api {
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<String> {
        let media = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        if method == Method::GET || path.contains("dryRun") {
            return self.send_as(media, method, path, body).await;
        }
        let new_name = body
            .filter(|_| method == Method::POST)
            .map(|it| format!("/{}", it.name()))
            .unwrap_or_default();
        let write = format!("{method} {}{new_name}", path.split('?').next().unwrap_or(path));
        self.tripwire.write(&write, self.send_as(media, method, path, body)).await
    }

    async fn send_as(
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
        let _span = crate::wait::their_time();
        let answer = tokio::time::timeout(self.deadline, self.client.request_text(request)).await;
        answer.with_context(|| format!("no answer from {path}"))?.map_err(classify)
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        Ok(serde_json::from_str(&self.send(method, path, body).await?)?)
    }

    pub(crate) async fn is_ready(&self) -> Result<()> {
        self.send_as("*/*", Method::GET, "/readyz", None).await.map(drop)
    }

    /// The end of what a pod's container wrote before it last ended, or else of what it writes now.
    pub(crate) async fn last_log(&self, namespace: &str, name: &str) -> Result<String> {
        let path = format!("{}/{name}/log?tailLines=2000", Kind::core("Pod").path(namespace));
        match self.send_as("*/*", Method::GET, &format!("{path}&previous=true"), None).await {
            Err(_) => self.send_as("*/*", Method::GET, &path, None).await,
            log => log,
        }
    }

    pub(crate) async fn find(
        &self,
        kind: &Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        unless(404, self.call(Method::GET, &format!("{}/{name}", kind.path(namespace)), None).await)
    }

    pub(crate) async fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Value> {
        self.find(kind, namespace, name)
            .await?
            .with_context(|| format!("there is no {} {name}", kind.name))
    }

    pub(crate) async fn post(&self, object: &Value, query: &str) -> Result<Value> {
        let path = format!("{}?{WRITE}{query}", Kind::of(object).path(object.namespace()));
        let mut object = std::borrow::Cow::Borrowed(object);
        if self.labels_its_own && object.namespace().is_empty() && object.group() != GROUP {
            object.to_mut()["metadata"]["labels"][MADE] = json!("true");
        }
        self.call(Method::POST, &path, Some(&object)).await
    }

    /// Leaves an object that exists as it is, so that it is safe to call again.
    pub(crate) async fn create(&self, object: &Value) -> Result<()> {
        unless(409, self.post(object, "").await).map(drop)
    }

    pub(crate) async fn dry_run(&self, object: &Value) -> Result<()> {
        self.post(object, "&dryRun=All").await.map(drop)
    }

    pub(crate) async fn post_to(
        &self,
        object: &Value,
        subresource: &str,
        body: &Value,
    ) -> Result<Value> {
        self.call(Method::POST, &format!("{}/{subresource}", path_of(object)), Some(body)).await
    }

    pub(crate) async fn replace(&self, object: &Value) -> Result<()> {
        self.send(Method::PUT, &format!("{}?{WRITE}", path_of(object)), Some(object))
            .await
            .map(drop)
    }

    /// Applies an object of any kind server-side, as a deployment tool called `manager` does.
    pub(crate) async fn apply(&self, object: &Value, home: &str, manager: &str) -> Result<()> {
        let kind = Kind::of(object);
        let served = self.call(Method::GET, &kind.root(), None).await?;
        let resource = served
            .list("resources")
            .iter()
            .find(|it| it["kind"] == *kind.name && !it.text("name").contains('/'));
        let namespace = match (
            resource.with_context(|| format!("{} is not served", kind.name))?["namespaced"] == true,
            object.namespace(),
        ) {
            (false, _) => "",
            (true, "") => home,
            (true, own) => own,
        };
        let path =
            format!("{}/{}?fieldManager={manager}&force=true", kind.path(namespace), object.name());
        self.send_as("application/apply-patch+yaml", Method::PATCH, &path, Some(object))
            .await
            .map(drop)
    }

    /// An object that has gone needs no patch.
    pub(crate) async fn merge(&self, object: &Value, patch: Value) -> Result<()> {
        let path = format!("{}?{WRITE}", path_of(object));
        unless(404, self.call(Method::PATCH, &path, Some(&patch)).await).map(drop)
    }

    pub(crate) async fn merge_status(&self, object: &Value, status: Value) -> Result<()> {
        self.patch_status(object, json!({"status": status})).await
    }

    /// Fails if the object has been written since it was read.
    pub(crate) async fn merge_status_if_unchanged(
        &self,
        object: &Value,
        status: Value,
    ) -> Result<()> {
        let read_at = object.at(VERSION);
        self.patch_status(
            object,
            json!({"metadata": {"resourceVersion": read_at}, "status": status}),
        )
        .await
    }

    async fn patch_status(&self, object: &Value, patch: Value) -> Result<()> {
        let path = format!("{}/status?{WRITE}", path_of(object));
        self.send(Method::PATCH, &path, Some(&patch)).await.map(drop)
    }

    /// Deletes this very object, with no grace period.
    pub(crate) async fn delete(&self, object: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": object.uid()}});
        self.delete_with(object, options).await
    }

    pub(crate) async fn delete_with(&self, object: &Value, options: Value) -> Result<()> {
        unless(404, self.call(Method::DELETE, &path_of(object), Some(&options)).await).map(drop)
    }
}

/// Does the writes for each item, [`WRITES_AT_ONCE`] items at a time.
pub(crate) async fn write_each<T>(
    items: impl IntoIterator<Item = T>,
    write: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    stream::iter(items).map(|it| write(it)).buffer_unordered(WRITES_AT_ONCE).try_collect().await
}

/// The time as the API writes it.
pub(crate) fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
