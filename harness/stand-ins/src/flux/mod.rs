//! Stand-ins for the two controllers of Flux that only deliver files. What becomes of a Helm release
//! is for the real helm-controller.

mod kustomize;
mod source;

use std::time::Duration;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::{client::legacy, rt::TokioExecutor};
pub use kustomize::run_kustomize_controller;
use serde_json::{Value, json};
pub use source::run_source_controller;

use crate::cluster::{Cluster, View, namespace, set_condition};

const PACE: Duration = Duration::from_millis(500);

async fn download(url: &str) -> Result<(hyper::HeaderMap, Bytes)> {
    let client = legacy::Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let (head, body) = client.get(url.parse()?).await?.into_parts();
    ensure!(head.status.is_success(), "{url}: {}", head.status);
    Ok((head.headers, body.collect().await?.to_bytes()))
}

/// The object that a reference of `object` names.
fn named<'a>(view: &'a View, kind: &str, object: &Value, reference: &Value) -> Option<&'a Value> {
    let home = reference["namespace"].as_str().unwrap_or(namespace(object));
    view.find(kind, home, &reference["name"])
}

/// Runs a round after every other, whatever becomes of each.
async fn repeat(mut round: impl AsyncFnMut(&Cluster) -> Result<()>) -> Result<()> {
    let (cluster, mut pace) = (Cluster::connect()?, tokio::time::interval(PACE));
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        pace.tick().await;
        round(&cluster).await.unwrap_or_else(|error| eprintln!("{error:#}"));
    }
}

/// Writes these fields of a status and that it is ready, or else why it is not.
async fn report(cluster: &Cluster, object: &Value, fields: Result<Value>) -> Result<()> {
    let mut status = object["status"].clone();
    json_patch::merge(&mut status, fields.as_ref().unwrap_or(&json!({})));
    let failure = fields.err().map(|it| format!("{it:#}"));
    set_condition(&mut status, "Ready", failure.is_none(), &failure.unwrap_or_default());
    status["observedGeneration"] = object["metadata"]["generation"].clone();
    if status == object["status"] { Ok(()) } else { cluster.merge_status(object, status).await }
}
