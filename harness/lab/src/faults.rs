//! What a scenario can do to the cluster: kill its manager, or put it back to a snapshot.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use queueproof_api::{Kind, manager};
use queueproof_cluster::Request;
use queueproof_host::wait;
use queueproof_model::{history::Intent, installation::pod_of_holder, object::Object};
use queueproof_recorder::{Contents, EtcdAddress};
use queueproof_upgrade::steps::quota_guard;

use crate::{lab::Lab, session::Session};

/// A manager puts off for 15 s what it has read before it leads. That is the default length of a lease.
const GUARDED: Duration = Duration::from_secs(17);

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

impl Leader {
    fn pod(&self) -> &str {
        pod_of_holder(&self.identity).unwrap_or_default()
    }
}

impl Lab {
    fn etcd(&self) -> Result<EtcdAddress> {
        let etcd = self.session.cluster.source()?.etcd;
        etcd.context("it needs etcd, which the existing provider cannot reach")
    }

    /// Copies all that etcd holds, while the manager of `release` leads.
    pub async fn snapshot(&self, release: &str) -> Result<Snapshot> {
        self.step("take a snapshot of etcd").await?;
        let leader = self.leader().await?;
        let contents = Contents::read(self.etcd()?).await?;
        Ok(Snapshot { contents, leader, release: release.into() })
    }

    /// Stops the control plane and the nodes, puts the snapshot back and starts them again.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let session = &self.session;
        session.step("restore the snapshot of etcd").await?;
        session.intend(Intent::RollsBack).await?;
        let fault = "the cluster is stopped, and started again from a snapshot of etcd";
        session.fault(fault.into()).await?;
        let outage = async {
            session.cluster.ask(Request::Halt).await?;
            snapshot.contents.write_back(self.etcd()?).await?;
            session.cluster.ask(Request::Resume).await
        };
        session.during_outage(outage).await?;
        self.until_replaced(&snapshot.leader, &snapshot.release).await
    }

    /// Kills the manager of `release`, and waits until the next one leads.
    pub async fn restart_manager(&self, release: &str) -> Result<()> {
        let leader = self.leader().await?;
        self.kill_manager("while it leads").await?;
        self.until_replaced(&leader, release).await
    }

    /// Restarts the manager of `release` once the cluster is at rest, and gives the next one the time
    /// to look at everything. If the cluster does not come to rest, the report says so.
    pub async fn restart_manager_at_rest(&self, release: &str) -> Result<()> {
        self.step("restart the manager").await?;
        self.until_at_rest().await?;
        self.replace_manager_at_once(release).await?;
        self.until_at_rest().await
    }

    /// Kills the manager of `release` and frees its lease. Returns once the next one has had the time to
    /// read every object, and then to decide.
    ///
    /// A scheduler that has read only some of the queues hands out quota twice, or preempts. So the
    /// guard of an upgrade holds it back, and what it decides after that shows what it really knows.
    pub async fn replace_manager_at_once(&self, release: &str) -> Result<()> {
        let (session, leader) = (&*self.session, self.leader().await?);
        // On a user's cluster, a run that is killed would leave the guard behind.
        let is_guarded = session.cluster.owns_control_plane();
        if is_guarded {
            let deployment = manager::deployment(&self.api, &leader.namespace).await?;
            let deployment = deployment.context("the manager has no Deployment")?;
            quota_guard::write(&session.engine(), &deployment, leader.pod()).await?;
        }
        session.intend(Intent::RestartsManager).await?;
        self.kill_manager("at rest, to see what the next one does").await?;
        for lease in self.api.list(&Kind::lease(), &leader.namespace).await? {
            if lease.text("spec.holderIdentity") == leader.identity {
                self.api.delete(&lease).await?;
            }
        }
        self.until_replaced(&leader, release).await?;
        if is_guarded {
            // The restart is judged for one bound, and the manager must be free to decide within that.
            self.let_time_pass(GUARDED.min(session.bound * 2 / 3)).await?;
            quota_guard::remove(&session.engine()).await?;
        }
        self.let_time_pass(session.stale_view).await
    }

    async fn until_at_rest(&self) -> Result<()> {
        let Session { recorder, bound, stale_view, .. } = &*self.session;
        let is_at_rest = async || {
            ensure!(recorder.is_at_rest().await?, "the manager may still have something to do");
            Ok(())
        };
        let _ = wait::until("the cluster to come to rest", *bound + *stale_view, is_at_rest).await;
        self.settle().await
    }

    pub(crate) async fn kill_manager(&self, when: &str) -> Result<()> {
        let pods = manager::pods(&self.api, "").await?;
        ensure!(!pods.is_empty(), "there is no manager to kill {when}");
        self.session.fault(format!("the manager is killed {when}")).await?;
        for pod in &pods {
            // With no grace period, that is SIGKILL.
            self.api.delete(pod).await?;
        }
        Ok(())
    }

    async fn leader(&self) -> Result<Leader> {
        let pods = manager::pods(&self.api, "").await?;
        let namespace = pods.first().context("no manager runs")?.namespace().to_owned();
        Ok(Leader { identity: manager::lease_holder(&self.api, &namespace).await?, namespace })
    }

    async fn until_replaced(&self, old: &Leader, release: &str) -> Result<()> {
        let Leader { namespace, identity } = old;
        let has_expired =
            async || Ok(manager::lease_holder(&self.api, namespace).await? != *identity);
        let otherwise = format!("{identity} holds it");
        self.session
            .until_true("the old manager's lease to expire", &otherwise, has_expired)
            .await?;
        self.releases.until_serving(namespace, release).await
    }
}
