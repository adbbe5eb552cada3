//! Stops a phase at one of its writes, or hits the cluster in the middle of it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::{KUEUE, Migration, Phase};
use crate::{cluster::Request, platform::PLATFORM, tripwire::Trap};

/// Something that happens to the cluster while a phase runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blow {
    /// Kueue's manager is killed, and gives up no lease.
    KillManager,
    /// The API server is killed, and started again.
    RestartApiServer,
}

impl Migration<'_> {
    /// Runs a phase and stops it dead after its write with this number, counted from 1. A Helm
    /// upgrade counts as two, and is killed after the first.
    pub async fn stop_after(&self, phase: Phase, write: usize) -> Result<()> {
        self.lab.step(&format!("{phase}, to be stopped")).await?;
        let made = self.run_until(phase, BTreeSet::new(), write.saturating_sub(1)).await?;
        made.map(drop).with_context(|| format!("{phase} made fewer than {write} writes"))
    }

    /// Runs a phase to its end, but stops it after each of its writes in turn and starts it again.
    pub async fn stop_after_each_write(&self, phase: Phase) -> Result<()> {
        self.lab.step(&format!("{phase}, stopped after each write")).await?;
        let first = self.run_until(phase, BTreeSet::new(), 0).await?;
        let mut made = first.with_context(|| format!("{phase} made no write"))?;
        while let Some(more) = self.run_until(phase, made, 0).await? {
            made = more;
        }
        Ok(())
    }

    /// Returns the writes made so far if the phase was stopped, and nothing if it came to its end.
    async fn run_until(
        &self,
        phase: Phase,
        made: BTreeSet<String>,
        spared: usize,
    ) -> Result<Option<BTreeSet<String>>> {
        let (lab, (sprung, last_write)) = (self.lab, oneshot::channel());
        lab.api.tripwire.set(Some(Trap { made, spared, halts: true, sprung: Some(sprung) })).await;
        let stopped = tokio::select! {
            ended = self.run_phase(phase) => ended.map(|()| None),
            write = last_write => Ok(write.ok()),
        };
        let trap = lab.api.tripwire.set(None).await;
        let Some(write) = stopped? else { return Ok(None) };
        lab.fault(format!("{phase} is stopped after {write}")).await?;
        self.unlock_helm().await?;
        Ok(trap.map(|it| it.made))
    }

    /// Runs a phase, and deals the blow after its write with this number. If the phase then fails,
    /// it is run once more.
    pub async fn run_under(&self, blow: Blow, phase: Phase, write: usize) -> Result<()> {
        let (lab, (sprung, last_write)) = (self.lab, oneshot::channel());
        lab.step(&format!("{phase}, under a fault")).await?;
        let trap = Trap {
            made: BTreeSet::new(),
            spared: write.saturating_sub(1),
            halts: false,
            sprung: Some(sprung),
        };
        lab.api.tripwire.set(Some(trap)).await;
        let run = async {
            let outcome = self.run_phase(phase).await;
            lab.api.tripwire.set(None).await;
            outcome
        };
        let strike = async {
            let write = last_write
                .await
                .with_context(|| format!("{phase} made fewer than {write} writes"))?;
            self.deal(blow, &format!("in {phase}, after {write}")).await
        };
        let (outcome, struck) = tokio::join!(run, strike);
        if let Err(error) = struck {
            return outcome.and(Err(error));
        }
        let Err(error) = outcome else { return Ok(()) };
        tracing::info!("  {phase} failed, and is run again: {error:#}");
        self.unlock_helm().await?;
        self.run(&[phase]).await
    }

    async fn unlock_helm(&self) -> Result<()> {
        self.lab.helm.forget_pending(PLATFORM).await?;
        self.lab.helm.forget_pending(KUEUE).await
    }

    async fn deal(&self, blow: Blow, when: &str) -> Result<()> {
        let lab = self.lab;
        if blow == Blow::RestartApiServer {
            lab.fault(format!("the API server is restarted {when}")).await?;
            return lab.during_outage(lab.cluster.ask(Request::RestartApiServer)).await;
        }
        lab.kill_manager(when).await
    }
}
