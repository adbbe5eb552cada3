//! What a scenario can do to the cluster: kill its manager, or put it back to a snapshot.

use anyhow::{Context, Result, ensure};
use queueproof_api::manager;
use queueproof_cluster::Request;
use queueproof_model::{history::Intent, object::Object};
use queueproof_recorder::{Contents, EtcdAddress};

use crate::{releases::Releases, session::Session};

/// All that etcd held at one revision.
pub struct Snapshot {
    contents: Contents,
    leader: Leader,
    release: String,
}

struct Leader {
    namespace: String,
    /// Its name in the lease, which is new with each start.
    identity: String,
}

fn etcd(session: &Session) -> Result<EtcdAddress> {
    session
        .cluster
        .source()?
        .etcd
        .context("it needs etcd, which the existing provider cannot reach")
}

pub(crate) async fn snapshot(session: &Session, release: &str) -> Result<Snapshot> {
    session.step("take a snapshot of etcd").await?;
    let leader = leader(session).await?;
    Ok(Snapshot {
        contents: Contents::read(etcd(session)?).await?,
        leader,
        release: release.into(),
    })
}

pub(crate) async fn restore(
    session: &Session,
    releases: &Releases,
    snapshot: &Snapshot,
) -> Result<()> {
    session.step("restore the snapshot of etcd").await?;
    session.intend(Intent::RollsBack).await?;
    session
        .fault("the cluster is stopped, and started again from a snapshot of etcd".into())
        .await?;
    session
        .during_outage(async {
            session.cluster.ask(Request::Halt).await?;
            snapshot.contents.write_back(etcd(session)?).await?;
            session.cluster.ask(Request::Resume).await
        })
        .await?;
    until_succeeded(session, releases, &snapshot.leader, &snapshot.release).await
}

pub(crate) async fn restart_manager(
    session: &Session,
    releases: &Releases,
    release: &str,
) -> Result<()> {
    let leader = leader(session).await?;
    kill_manager(session, "while it leads").await?;
    until_succeeded(session, releases, &leader, release).await
}

pub(crate) async fn kill_manager(session: &Session, when: &str) -> Result<()> {
    let pods = manager::pods(&session.api, "").await?;
    ensure!(!pods.is_empty(), "there is no manager to kill {when}");
    session.fault(format!("the manager is killed {when}")).await?;
    for pod in &pods {
        // With no grace period, that is SIGKILL.
        session.api.delete(pod).await?;
    }
    Ok(())
}

async fn leader(session: &Session) -> Result<Leader> {
    let pods = manager::pods(&session.api, "").await?;
    let namespace = pods.first().context("no manager runs")?.namespace().to_owned();
    Ok(Leader { identity: manager::lease_holder(&session.api, &namespace).await?, namespace })
}

async fn until_succeeded(
    session: &Session,
    releases: &Releases,
    Leader { namespace, identity }: &Leader,
    release: &str,
) -> Result<()> {
    session
        .until("the old manager's lease to expire", async || {
            ensure!(
                manager::lease_holder(&session.api, namespace).await? != *identity,
                "{identity} holds it"
            );
            Ok(())
        })
        .await?;
    releases.until_serving(namespace, release).await
}
