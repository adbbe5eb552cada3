//! Leader election, on the lease that Kueue uses.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, interval};

use crate::cluster::{Cluster, text};

const NAME: &str = "c1f6bfd2.kueue.x-k8s.io";
const SECONDS: u64 = 15;

fn identity() -> String {
    format!("{}_stand-in", std::env::var("HOSTNAME").unwrap_or_default())
}

fn is_free(spec: &Value) -> bool {
    let renewed = text(&spec["renewTime"]).parse::<jiff::Timestamp>().unwrap_or_default();
    text(&spec["holderIdentity"]).is_empty()
        || renewed + Duration::from_secs(SECONDS) < jiff::Timestamp::now()
}

async fn write(cluster: &Cluster, holder: &str) -> Result<()> {
    let now = format!("{:.6}", jiff::Timestamp::now());
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": SECONDS, "renewTime": now});
    let Some(lease) = cluster.get("Lease", &cluster.home, NAME).await? else {
        let metadata = json!({"namespace": cluster.home, "name": NAME});
        return cluster
            .create(json!({"kind": "Lease", "metadata": metadata, "spec": spec}))
            .await
            .map(drop);
    };
    ensure!(
        lease["spec"]["holderIdentity"] == identity() || is_free(&lease["spec"]),
        "another manager leads"
    );
    cluster.patch(&lease, json!({"spec": spec})).await
}

pub(crate) async fn acquire(cluster: &Cluster) {
    let mut ticks = interval(Duration::from_millis(250));
    while write(cluster, &identity()).await.is_err() {
        ticks.tick().await;
    }
}

/// Returns only once the lease is as good as lost.
pub(crate) async fn hold(cluster: &Cluster) -> Result<()> {
    let (mut ticks, mut renewed) = (interval(Duration::from_secs(2)), Instant::now());
    loop {
        ticks.tick().await;
        match write(cluster, &identity()).await {
            Ok(()) => renewed = Instant::now(),
            Err(error) if renewed.elapsed().as_secs() > SECONDS * 2 / 3 => return Err(error),
            Err(_) => {}
        }
    }
}

/// An uninstall takes the right to do this away, which is no failure.
pub(crate) async fn release(cluster: &Cluster) -> Result<()> {
    let _ = write(cluster, "").await;
    Ok(())
}
