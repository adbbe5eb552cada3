//! Leader election, on the lease that Kueue uses.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, interval};

use crate::cluster::{Cluster, text};

const NAME: &str = "c1f6bfd2.kueue.x-k8s.io";

fn identity() -> String {
    format!("{}_stand-in", std::env::var("HOSTNAME").unwrap_or_default())
}

/// For how many seconds a lease lasts, by the manager's configuration.
pub(crate) fn seconds(config: &Value) -> u64 {
    let stated = text(&config["leaderElection"]["leaseDuration"]).parse::<jiff::SignedDuration>();
    stated.map_or(15, |it| it.as_secs().unsigned_abs())
}

fn is_free(spec: &Value) -> bool {
    let renewed = text(&spec["renewTime"]).parse::<jiff::Timestamp>().unwrap_or_default();
    let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0));
    text(&spec["holderIdentity"]).is_empty() || renewed + duration < jiff::Timestamp::now()
}

async fn write(cluster: &Cluster, holder: &str, seconds: u64) -> Result<()> {
    let now = format!("{:.6}", jiff::Timestamp::now());
    let mut spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": now, "renewTime": now});
    let Some(lease) = cluster.get("Lease", &cluster.home, NAME).await? else {
        let lease = json!({"kind": "Lease", "metadata": {"namespace": cluster.home, "name": NAME}, "spec": spec});
        return cluster.create(lease).await.map(drop);
    };
    let leader = &lease["spec"]["holderIdentity"];
    ensure!(*leader == identity() || is_free(&lease["spec"]), "another manager leads");
    if leader == holder {
        spec["acquireTime"] = lease["spec"]["acquireTime"].clone();
    }
    cluster.patch(&lease, json!({"spec": spec})).await
}

pub(crate) async fn acquire(cluster: &Cluster, seconds: u64) {
    let mut ticks = interval(Duration::from_millis(250));
    while write(cluster, &identity(), seconds).await.is_err() {
        ticks.tick().await;
    }
}

/// Returns only once the lease is as good as lost.
pub(crate) async fn hold(cluster: &Cluster, seconds: u64) -> Result<()> {
    let (mut ticks, mut renewed) = (interval(Duration::from_secs(2)), Instant::now());
    loop {
        ticks.tick().await;
        match write(cluster, &identity(), seconds).await {
            Ok(()) => renewed = Instant::now(),
            Err(error) if renewed.elapsed().as_secs() > seconds * 2 / 3 => return Err(error),
            Err(_) => {}
        }
    }
}

/// An uninstall takes the right to do this away, which is no failure.
pub(crate) async fn release(cluster: &Cluster) -> Result<()> {
    let _ = write(cluster, "", 1).await;
    Ok(())
}
