//! Stops a phase at one of its writes, or hits the cluster in the middle of it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use queueproof_api::write_hook::Breakpoint;
use queueproof_cluster::Request;
use tokio::sync::oneshot;

use super::migration::{Migration, Phase};
use crate::helm::{KUEUE, PLATFORM};

/// Something that happens to the cluster while a phase runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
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
        skipped: usize,
    ) -> Result<Option<BTreeSet<String>>> {
        let (lab, (hit, last_write)) = (self.lab, oneshot::channel());
        let trap = Breakpoint { made, skipped, halts: true, hit: Some(hit) };
        lab.api.write_hook.set(Some(trap)).await;
        let stopped = tokio::select! {
            ended = self.run_phase(phase) => ended.map(|()| None),
            write = last_write => Ok(write.ok()),
        };
        let trap = lab.api.write_hook.set(None).await;
        let Some(write) = stopped? else { return Ok(None) };
        lab.session.fault(format!("{phase} is stopped after {write}")).await?;
        self.unlock_helm().await?;
        Ok(trap.map(|it| it.made))
    }

    /// Runs a phase, and injects the fault after its write with this number. If the phase then fails,
    /// it is run once more.
    pub async fn run_under(&self, fault: Fault, phase: Phase, write: usize) -> Result<()> {
        let (lab, (hit, last_write)) = (self.lab, oneshot::channel());
        lab.step(&format!("{phase}, under a fault")).await?;
        let skipped = write.saturating_sub(1);
        let trap = Breakpoint { made: BTreeSet::new(), skipped, halts: false, hit: Some(hit) };
        lab.api.write_hook.set(Some(trap)).await;
        let run = async {
            let outcome = self.run_phase(phase).await;
            lab.api.write_hook.set(None).await;
            outcome
        };
        let strike = async {
            let too_few = format!("{phase} made fewer than {write} writes");
            let write = last_write.await.context(too_few)?;
            self.inject(fault, &format!("in {phase}, after {write}")).await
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
        self.lab.releases.helm.forget_pending(PLATFORM).await?;
        self.lab.releases.helm.forget_pending(KUEUE).await
    }

    async fn inject(&self, fault: Fault, when: &str) -> Result<()> {
        let session = &self.lab.session;
        if fault == Fault::KillManager {
            return self.lab.kill_manager(when).await;
        }
        session.fault(format!("the API server is restarted {when}")).await?;
        session.during_outage(session.cluster.ask(Request::RestartApiServer)).await
    }
}
