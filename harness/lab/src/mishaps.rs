//! Steps that are meant to go wrong, and going back to a snapshot.

use anyhow::{Result, ensure};
use queueproof_judge::{
    history::{Event, Intent},
    object::{Object, ObjectId},
};
use serde_json::Value;

use crate::{Lab, api, embedded::Request, manager, phases::Refusal, recorder::Contents};

/// All that etcd held at one revision.
pub struct Snapshot {
    contents: Contents,
    /// The namespace of the manager that led, and its name in the lease.
    leader: (String, String),
    release: String,
}

impl Lab {
    pub(crate) async fn fault(&self, what: String) -> Result<()> {
        tracing::info!("  {what}");
        self.recorder.append(Event::Fault(what)).await
    }

    pub(crate) async fn setback(
        &self,
        object: Option<ObjectId>,
        error: &anyhow::Error,
    ) -> Result<()> {
        // The logs of crashing pods follow the first line, and are not masked.
        let error = format!("{error:#}");
        tracing::warn!("  {error}");
        let error =
            error.split(" crashes. Its log ends:").next().unwrap_or_default().replace('\n', " ");
        self.recorder.append(Event::Setback { object, error }).await
    }

    /// Goes on if a step fails, as a careless script does. The failure is a violation.
    pub async fn carry_on(&self, step: impl Future<Output = Result<()>>) -> Result<()> {
        match step.await {
            // An API server that is down says nothing about the runbook.
            Err(error) if self.api.is_ready().await.is_ok() => self.setback(None, &error).await,
            outcome => outcome,
        }
    }

    /// Demands that a phase, the platform's chart or the API server refuses a step in these words,
    /// in which `*` stands for any text, and that nothing changes.
    pub async fn refuses<T>(
        &self,
        words: &str,
        step: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        self.settle().await?;
        self.intend(Intent::Attempts).await?;
        let refusal = match step.await {
            Ok(_) => None,
            Err(error) => match error
                .downcast_ref::<Refusal>()
                .map(|it| it.0.as_str())
                .or(api::refusal(&error))
            {
                Some(reason) => Some(reason.to_owned()),
                None => return Err(error),
            },
        };
        self.intend(Intent::Attempted { refusal, wanted: words.into() }).await
    }

    /// Creates objects as `kubectl apply` does: one that is refused does not stop the others.
    pub(crate) async fn create_what_is_accepted(&self, objects: &[Value]) -> Result<()> {
        for object in objects {
            let create = async || match self.api.create(object).await {
                Err(error) if api::refusal(&error).is_some() => Ok(Some(error)),
                outcome => outcome.map(|()| None),
            };
            if let Some(refusal) =
                self.until(&format!("{} to be created", object.id()), create).await?
            {
                self.setback(Some(object.id()), &refusal).await?;
            }
        }
        Ok(())
    }

    /// Copies all that etcd holds, while the manager of `release` leads.
    pub async fn snapshot(&self, release: &str) -> Result<Snapshot> {
        self.step("take a snapshot of etcd").await?;
        let pods = manager::pods(self, "").await?;
        ensure!(!pods.is_empty(), "no manager runs");
        let home = pods[0].namespace().to_owned();
        let leader = (home.clone(), manager::lease_holder(self, &home).await?);
        Ok(Snapshot {
            contents: Contents::read(self.cluster.etcd()?).await?,
            leader,
            release: release.into(),
        })
    }

    /// Stops the control plane and the nodes, puts the snapshot back and starts them again.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.step("restore the snapshot of etcd").await?;
        self.intend(Intent::RollsBack).await?;
        self.cluster.ask(Request::Halt).await?;
        snapshot.contents.write_back(self.cluster.etcd()?).await?;
        self.cluster.ask(Request::Resume).await?;
        self.fault("the cluster is stopped, and started again from a snapshot of etcd".into())
            .await?;
        let (home, old_leader) = &snapshot.leader;
        self.until("the lease of the snapshot to expire", async || {
            ensure!(
                manager::lease_holder(self, home).await? != *old_leader,
                "{old_leader} holds it"
            );
            Ok(())
        })
        .await?;
        manager::until_serving(self, home, &snapshot.release).await
    }
}
