//! Kueue's kinds, at whatever version their CRDs store.

use std::sync::Arc;

use anyhow::{Context, Result};
use hyper::Method;
use queueproof_model::object::{GROUP, Object};
use serde_json::Value;

use super::{Api, Kind, lists::version_of};

impl Api {
    /// A Kueue kind at the version that its CRD stores, if it has a CRD.
    pub async fn stored_kind(&self, kind: &str) -> Result<Option<Kind>> {
        let Some(crd) = self.crd_of(kind).await? else { return Ok(None) };
        let storage = crd.list("spec.versions").iter().find(|it| it["storage"] == true);
        Ok(storage.map(|version| Kind::kueue(version.text("name"), kind)))
    }

    /// A Kueue kind at the group's preferred version. This is far less to read than its CRD.
    pub async fn preferred(&self, kind: &str) -> Result<Kind> {
        let group = self.call(Method::GET, &format!("/apis/{GROUP}"), None).await?;
        Ok(Kind::kueue(group.text("preferredVersion.version"), kind))
    }

    pub async fn crd_of(&self, kind: &str) -> Result<Option<Arc<Value>>> {
        self.crd(&queueproof_model::object::crd_name(kind).context("not a kind of Kueue's")?).await
    }

    /// A CRD is costly for the server to read, so one that has not changed is not read again.
    pub async fn crd(&self, name: &str) -> Result<Option<Arc<Value>>> {
        let named = format!("fieldSelector=metadata.name%3D{name}");
        let Some(current) = self.versions(&Kind::crd(), "", &named).await?.pop() else {
            return Ok(None);
        };
        let crds = || self.crds.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let known = crds().get(name).cloned();
        if let Some(known) = known.filter(|it| version_of(it) == current) {
            return Ok(Some(known));
        }
        let crd = self.find(&Kind::crd(), "", name).await?.map(Arc::new);
        crds().extend(crd.clone().map(|it| (name.into(), it)));
        Ok(crd)
    }

    /// Every object of a Kueue kind. Only a missing CRD counts as none.
    pub async fn list_stored(&self, kind: &str) -> Result<Vec<Value>> {
        match self.stored_kind(kind).await? {
            Some(kind) => self.list(&kind, "").await,
            None => Ok(Vec::new()),
        }
    }

    /// The objects of these Kueue kinds, in the order of the kinds.
    pub async fn list_kinds(&self, kinds: impl IntoIterator<Item = &str>) -> Result<Vec<Value>> {
        let lists = kinds.into_iter().map(|kind| self.list_stored(kind));
        Ok(futures::future::try_join_all(lists).await?.concat())
    }
}
