//! What a scenario can do to the cluster: kill its manager, or put it back to a snapshot.

use anyhow::{Context, Result, ensure};
use queueproof_judge::{
    history::{Event, Intent},
    object::Object,
};

use crate::{
    Lab,
    cluster::Request,
    manager,
    recorder::{Contents, EtcdAddress},
};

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

impl Lab {
    pub(crate) async fn fault(&self, what: String) -> Result<()> {
        tracing::info!("  {what}");
        self.recorder.append(Event::Fault(what)).await
    }

    fn etcd(&self) -> Result<EtcdAddress> {
        self.cluster.etcd()?.context("it needs etcd, which the existing provider cannot reach")
    }

    /// Copies all that etcd holds, while the manager of `release` leads.
    pub async fn snapshot(&self, release: &str) -> Result<Snapshot> {
        self.step("take a snapshot of etcd").await?;
        let leader = self.leader().await?;
        Ok(Snapshot {
            contents: Contents::read(self.etcd()?).await?,
            leader,
            release: release.into(),
        })
    }

    /// Stops the control plane and the nodes, puts the snapshot back and starts them again.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.step("restore the snapshot of etcd").await?;
        self.intend(Intent::RollsBack).await?;
        self.fault("the cluster is stopped, and started again from a snapshot of etcd".into())
            .await?;
        self.during_outage(async {
            self.cluster.ask(Request::Halt).await?;
            snapshot.contents.write_back(self.etcd()?).await?;
            self.cluster.ask(Request::Resume).await
        })
        .await?;
        self.until_succeeded(&snapshot.leader, &snapshot.release).await
    }

    /// Kills the manager of `release`, and waits until the next one leads.
    pub async fn restart_manager(&self, release: &str) -> Result<()> {
        let leader = self.leader().await?;
        self.kill_manager("while it leads").await?;
        self.until_succeeded(&leader, release).await
    }

    pub(crate) async fn kill_manager(&self, when: &str) -> Result<()> {
        let pods = manager::pods(&self.api, "").await?;
        ensure!(!pods.is_empty(), "there is no manager to kill {when}");
        self.fault(format!("the manager is killed {when}")).await?;
        for pod in &pods {
            // With no grace period, that is SIGKILL.
            self.api.delete(pod).await?;
        }
        Ok(())
    }

    pub(crate) async fn during_outage(
        &self,
        outage: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.recorder.append(Event::ApiServerDown(true)).await?;
        outage.await?;
        self.recorder.append(Event::ApiServerDown(false)).await
    }

    async fn leader(&self) -> Result<Leader> {
        let pods = manager::pods(&self.api, "").await?;
        let namespace = pods.first().context("no manager runs")?.namespace().to_owned();
        Ok(Leader { identity: manager::lease_holder(&self.api, &namespace).await?, namespace })
    }

    async fn until_succeeded(
        &self,
        Leader { namespace, identity }: &Leader,
        release: &str,
    ) -> Result<()> {
        self.until("the old manager's lease to expire", async || {
            ensure!(
                manager::lease_holder(&self.api, namespace).await? != *identity,
                "{identity} holds it"
            );
            Ok(())
        })
        .await?;
        manager::until_serving(self, namespace, release).await
    }
}
