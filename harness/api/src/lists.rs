//! Lists, which come in pages, and watches.

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, Stream, StreamExt};
use hyper::{Method, Request};
use queueproof_model::object::Object;
use serde_json::{Value, json};

use super::{Api, Kind, VERSION, has_code};
use crate::errors::{Status, classify};

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// The media type of a list, and a query for its first page alone.
type Form = (&'static str, &'static str);
const WHOLE: Form = ("application/json", "");
const METADATA: Form = (ONLY_METADATA, "");
const CACHED_METADATA: Form = (ONLY_METADATA, "&resourceVersion=0");
const PAGE: usize = 500;
/// Less than the client waits for a silent connection.
const WATCH_SECONDS: u64 = 240;
/// How often a list starts over when the server has forgotten the revision of its first page.
const RESTARTS: usize = 3;

/// All the objects of a kind at one revision.
#[derive(Default)]
pub struct Listing<T = Value> {
    pub items: Vec<T>,
    pub revision: i64,
}

/// What a watch tells.
pub enum WatchEvent {
    Put(Value),
    Deleted(Value),
    /// Nothing more has happened up to this revision.
    Bookmark(i64),
}

fn revision_of(object: &Value) -> Result<i64> {
    object.text(VERSION).parse().context("a resource version is not a number")
}

/// Changes whenever the object does. The UID is for a user's etcd that was restored without a bumped
/// revision, and so gives its revisions out again.
pub(super) fn version_of(object: &Value) -> String {
    format!("{}@{}", object.uid(), object.text(VERSION))
}

impl Api {
    /// The version of each object that `query` selects, which is far less to read than they are.
    pub async fn versions(&self, kind: &Kind, namespace: &str, query: &str) -> Result<Vec<String>> {
        let path = format!("{}?{query}", self.path(kind, namespace).await?);
        let listed = self.send_as(ONLY_METADATA, Method::GET, &path, None).await?;
        Ok(serde_json::from_str::<Value>(&listed)?.list("items").iter().map(version_of).collect())
    }

    /// An empty namespace lists them all.
    pub async fn list(&self, kind: &Kind, namespace: &str) -> Result<Vec<Value>> {
        self.select(kind, namespace, "").await
    }

    /// `labels` is a label selector, as a URL holds it.
    pub async fn select(&self, kind: &Kind, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        Ok(self.listing(kind, namespace, &format!("labelSelector={labels}")).await?.items)
    }

    /// `query` holds selectors.
    pub async fn listing(&self, kind: &Kind, namespace: &str, query: &str) -> Result<Listing> {
        self.pages(kind, namespace, query, WHOLE, Some).await
    }

    /// What `keep` makes of the objects of all namespaces, of which only a page is held at a time.
    pub async fn list_as<T>(
        &self,
        kind: &Kind,
        keep: impl Fn(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        Ok(self.pages(kind, "", "", WHOLE, keep).await?.items)
    }

    /// The metadata of the objects that `is_wanted` picks, in all namespaces.
    pub async fn metadata(
        &self,
        kind: &Kind,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        Ok(self.pages(kind, "", "", METADATA, |it| Some(it).filter(&is_wanted)).await?.items)
    }

    /// Like [`Self::metadata`], from the server's cache and in one piece. It may be a moment old,
    /// and spares the server a call to a conversion webhook for each object.
    pub async fn cached_metadata(
        &self,
        kind: &Kind,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<Listing> {
        self.pages(kind, "", "", CACHED_METADATA, |it| Some(it).filter(&is_wanted)).await
    }

    async fn pages<T>(
        &self,
        kind: &Kind,
        namespace: &str,
        query: &str,
        (media, first): Form,
        keep: impl Fn(Value) -> Option<T>,
    ) -> Result<Listing<T>> {
        let path = format!("{}?{query}", self.path(kind, namespace).await?);
        let (mut items, mut next, mut restarts) = (Vec::new(), first.to_owned(), 0);
        loop {
            let address = format!("{path}&limit={PAGE}{next}");
            let mut page: Value = match self.send_as(media, Method::GET, &address, None).await {
                Err(error) if has_code(&error, 410) && restarts < RESTARTS => {
                    (items, next, restarts) = (Vec::new(), first.to_owned(), restarts + 1);
                    continue;
                }
                page => serde_json::from_str(&page?)?,
            };
            let listed: Option<Vec<Value>> = serde_json::from_value(page["items"].take())?;
            for mut item in listed.unwrap_or_default() {
                // Lists of built-in kinds leave these out.
                (item["apiVersion"], item["kind"]) = (json!(kind.api_version), json!(kind.name));
                items.extend(keep(item));
            }
            // The token is in an alphabet that a URL can hold.
            match page.text("metadata.continue") {
                "" => return Ok(Listing { items, revision: revision_of(&page)? }),
                token => next = format!("&continue={token}"),
            }
        }
    }

    /// The revision that the etcd of a kind is at.
    pub async fn revision(&self, kind: &Kind) -> Result<i64> {
        let path = format!("{}?fieldSelector=metadata.name%3D-", self.path(kind, "").await?);
        revision_of(&self.call(Method::GET, &path, None).await?)
    }

    /// The changes after a revision, in all namespaces. An error with code 410 means that the
    /// server no longer has them.
    pub async fn watch(
        &self,
        kind: &Kind,
        query: &str,
        after: i64,
    ) -> Result<impl Stream<Item = Result<WatchEvent>> + use<>> {
        let path = format!(
            "{}?{query}&watch=true&allowWatchBookmarks=true&resourceVersion={after}&timeoutSeconds={WATCH_SECONDS}",
            self.path(kind, "").await?
        );
        let request = self.client.request_stream(Request::get(&path).body(Vec::new())?);
        let answer = tokio::time::timeout(self.deadline, request).await;
        let body = answer.with_context(|| format!("no answer from {path}"))?.map_err(classify)?;
        Ok(body.lines().map(|line| {
            let mut event: Value = serde_json::from_str(&line?)?;
            let object = event["object"].take();
            match event.text("type") {
                "ADDED" | "MODIFIED" => Ok(WatchEvent::Put(object)),
                "DELETED" => Ok(WatchEvent::Deleted(object)),
                "BOOKMARK" => Ok(WatchEvent::Bookmark(revision_of(&object)?)),
                _ => {
                    let code = object["code"].as_u64().unwrap_or(500) as u16;
                    Err(Status { code, message: object.text("message").into() }.into())
                }
            }
        }))
    }
}
