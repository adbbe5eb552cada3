//! The Lease that lets only one run work on a cluster, and that shows `watch` its steps.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use queueproof_api::{Api, Kind, Method, VERSION, has_code};
use queueproof_model::object::{Object, UPGRADE, UPGRADE_STEP, put};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, timeout},
};

use crate::cluster::{Client, Halt, Held, Write};

const HOLDER: &str = "spec.holderIdentity";
const RENEWALS: u32 = 5;

/// When it is dropped it is no longer renewed, just as if the run had been killed.
pub(crate) struct Lock {
    lease: Value,
    steps: mpsc::UnboundedSender<String>,
    renewal: JoinSet<()>,
}

fn now() -> Value {
    json!(format!("{:.6}", jiff::Timestamp::now()))
}

impl Lock {
    /// A lock is free once it has been seen to go unrenewed for its duration, so no two clocks are
    /// compared.
    pub(crate) async fn take(cluster: &Client<'_>, namespace: &str) -> Result<Self> {
        let identity = hex::encode(&queueproof_host::random_secret()?[..8]);
        let mut lease = Kind::lease().named(namespace, UPGRADE);
        let seconds = cluster.pace.lock.as_secs();
        lease["spec"] = json!({"holderIdentity": identity, "leaseDurationSeconds": seconds, "renewTime": now()});
        let mut first_seen: Option<(Value, Instant)> = None;
        let take = async || loop {
            let Some(live) = cluster.api.find(&Kind::lease(), namespace, UPGRADE).await? else {
                cluster.write_once(Write::Create, &lease).await?;
                continue;
            };
            if live.text(HOLDER) == identity {
                return Ok(());
            }
            let (version, since) =
                first_seen.get_or_insert_with(|| (live.at(VERSION).clone(), Instant::now()));
            let step = live.annotation(UPGRADE_STEP).unwrap_or("its checks");
            let busy = format!("another run is at work on this cluster, at: {step}");
            ensure!(version == live.at(VERSION), Halt::Hopeless(busy));
            let duration = live.at("spec.leaseDurationSeconds").as_u64().unwrap_or(0);
            ensure!(since.elapsed().as_secs() >= duration, "an earlier run has left it");
            let mut patch = json!({"spec": lease["spec"]});
            put(&mut patch, VERSION, version.clone());
            cluster.write_once(Write::Patch(&patch), &lease).await?;
        };
        cluster.until("the lock", take).await?;
        cluster.would(|| format!("create {}, and renew it", lease.id()));

        let (held, is_held) = watch::channel(Held::Until(Instant::now() + cluster.pace.lock));
        let ((steps, announced), mut renewal) = (mpsc::unbounded_channel(), JoinSet::new());
        if !cluster.is_dry {
            cluster.lock.replace(Some(is_held));
            let (api, path) = (cluster.api.clone(), cluster.api.path_of(&lease).await?);
            renewal.spawn(renew(api, path, identity, cluster.pace.lock, announced, held));
        }
        Ok(Self { lease, steps, renewal })
    }

    pub(crate) fn announce(&self, step: &str) {
        // In a dry run nobody listens.
        let _ = self.steps.send(step.into());
    }

    /// If that fails, the lock expires by itself.
    pub(crate) async fn release(mut self, cluster: &Client<'_>) {
        self.renewal.shutdown().await;
        let _ = cluster.write_once(Write::Delete, &self.lease).await;
        cluster.lock.take();
    }
}

/// A task of its own, so that it goes on while the run is busy with a large list.
async fn renew(
    api: Api,
    path: String,
    identity: String,
    duration: Duration,
    mut steps: mpsc::UnboundedReceiver<String>,
    held: watch::Sender<Held>,
) {
    let mut annotations = json!({});
    loop {
        if let Ok(Some(step)) = timeout(duration / RENEWALS, steps.recv()).await {
            annotations[UPGRADE_STEP] = json!(step);
        }
        let start = Instant::now();
        match timeout(duration, renew_once(&api, &path, &identity, &annotations)).await {
            Ok(Ok(())) => drop(held.send_replace(Held::Until(start + duration))),
            Ok(Err(error)) if error.is::<Halt>() || has_code(&error, 404) => {
                held.send_replace(Held::Lost);
                return;
            }
            _ => {}
        }
    }
}

async fn renew_once(api: &Api, path: &str, identity: &str, annotations: &Value) -> Result<()> {
    let mut lease = api.call(Method::GET, path, None).await?;
    if lease.text(HOLDER) != identity {
        bail!(Halt::LockLost);
    }
    put(&mut lease, "spec.renewTime", now());
    put(&mut lease, "metadata.annotations", annotations.clone());
    api.send_as("application/json", Method::PUT, path, Some(&lease)).await.map(drop)
}
