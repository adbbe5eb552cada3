//! Stand-ins for the two controllers of Flux that only deliver files. What becomes of a Helm release
//! is for the real helm-controller.

mod kustomize;
mod source;

use std::time::Duration;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::{client::legacy, rt::TokioExecutor};
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
pub use kustomize::run_kustomize_controller;
use serde_json::{Value, json};
pub use source::run_source_controller;

use crate::cluster::{name, namespace, set_condition, text};

const PACE: Duration = Duration::from_millis(500);
const OCI_REPOSITORY: [&str; 4] =
    ["source.toolkit.fluxcd.io", "v1beta2", "OCIRepository", "ocirepositories"];

struct Flux(Client);

async fn download(url: &str) -> Result<(hyper::HeaderMap, Bytes)> {
    let client = legacy::Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let (head, body) = client.get(url.parse()?).await?.into_parts();
    ensure!(head.status.is_success(), "{url}: {}", head.status);
    Ok((head.headers, body.collect().await?.to_bytes()))
}

/// The object that a reference of `object` names.
fn named<'a>(all: &'a [Value], object: &Value, reference: &Value) -> Option<&'a Value> {
    let home = reference["namespace"].as_str().unwrap_or(namespace(object));
    all.iter().find(|it| name(it) == text(&reference["name"]) && namespace(it) == home)
}

impl Flux {
    /// Runs a round after every other, whatever becomes of each.
    async fn run(mut round: impl AsyncFnMut(&Self) -> Result<()>) -> Result<()> {
        let (flux, mut pace) =
            (Self(Client::try_from(Config::incluster_env()?)?), tokio::time::interval(PACE));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            pace.tick().await;
            round(&flux).await.unwrap_or_else(|error| eprintln!("{error:#}"));
        }
    }

    fn resource([group, version, kind, plural]: [&str; 4]) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
    }

    async fn list(&self, kind: [&str; 4]) -> Result<Vec<Value>> {
        let api = Api::<DynamicObject>::all_with(self.0.clone(), &Self::resource(kind));
        Ok(api.list(&Default::default()).await?.items.iter().map(|it| json!(it)).collect())
    }

    /// Writes these fields of a status and that it is ready, or else why it is not.
    async fn report(&self, kind: [&str; 4], object: &Value, fields: Result<Value>) -> Result<()> {
        let mut status = object["status"].clone();
        json_patch::merge(&mut status, fields.as_ref().unwrap_or(&json!({})));
        set_condition(
            &mut status,
            "Ready",
            fields.is_ok(),
            &fields.err().map(|it| format!("{it:#}")).unwrap_or_default(),
        );
        status["observedGeneration"] = object["metadata"]["generation"].clone();
        if status != object["status"] {
            let api = Api::<DynamicObject>::namespaced_with(
                self.0.clone(),
                namespace(object),
                &Self::resource(kind),
            );
            api.patch_status(
                name(object),
                &PatchParams::default(),
                &Patch::Merge(json!({"status": status})),
            )
            .await?;
        }
        Ok(())
    }
}
