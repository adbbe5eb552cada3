//! Small controllers that stand in for Kueue, so that the harness can be tried with no downloads.
//!
//! They share no logic with the judge, and a result on them says nothing about Kueue. Only the lab
//! uses this crate; it has no stable API.

mod cluster;
mod convert;
mod generation;
mod jobs;
mod lease;
mod queues;
mod quota;
mod schema;
mod webhook;

use anyhow::Result;
use cluster::Cluster;
use generation::Generation;
use tokio::signal::unix::{SignalKind, signal};

/// Runs the queue manager, inside its pod, until SIGTERM.
#[doc(hidden)]
pub async fn manage_queues(generation: u8) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let cluster = Cluster::connect(Generation::numbered(generation)?)?;
    let lead = async {
        lease::acquire(&cluster).await;
        eprintln!("the stand-in of generation {generation} leads");
        tokio::select! {
            lost = lease::hold(&cluster) => lost,
            never = reconcile(&cluster) => never,
        }
    };
    tokio::select! {
        failure = webhook::serve(&cluster) => failure,
        failure = lead => failure,
        _ = terminate.recv() => lease::release(&cluster).await,
    }
}

/// Every pass reads the whole cluster anew, so there is no cache to go stale.
async fn reconcile(cluster: &Cluster) -> Result<()> {
    let mut changes = cluster.changes();
    loop {
        let pass = async {
            let mut view = cluster.read().await?;
            jobs::reconcile(cluster, &view).await;
            queues::admit(cluster, &mut view).await;
            queues::report(cluster, &view).await;
            anyhow::Ok(())
        };
        if let Err(error) = pass.await {
            eprintln!("{error:#}");
        }
        changes.next().await;
    }
}

/// The files of the chart that differ by generation, as paths and contents.
#[doc(hidden)]
pub fn generated_chart_files(generation: u8) -> Result<Vec<(String, String)>> {
    let generation = Generation::numbered(generation)?;
    let config = format!(
        "apiVersion: config.kueue.x-k8s.io/{}\nkind: Configuration\n",
        generation.version()
    );
    let values = serde_json::json!({
        "controllerManager": {"manager": {"image": {}}},
        "managerConfig": {"controllerManagerConfigYaml": config},
    });
    let mut files = vec![("values.yaml".into(), values.to_string())];
    for (kind, crd) in schema::definitions(generation)? {
        files.push((format!("templates/crd/{kind}.yaml"), format!("{crd:#}")));
    }
    Ok(files)
}
