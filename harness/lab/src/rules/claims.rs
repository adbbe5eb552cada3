//! What a case says must be so, and waiting for it.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use queueproof_host::wait::{self, Permanent};
use queueproof_model::{
    claim::{Claim, Predicate},
    history::Intent,
    object::Object,
};
use serde_json::Value;

use super::Case;
use crate::Job;

/// For how long a subject is watched for something that it must not do.
const CHANCE: Duration = Duration::from_secs(5);

impl Case<'_> {
    pub(super) async fn claim(&self, claim: Claim) -> Result<()> {
        self.lab().session.intend(Intent::Claims(claim)).await
    }

    /// Claims that these will come true in this order, and goes on at once.
    pub async fn expect(&self, predicates: impl IntoIterator<Item = Predicate>) -> Result<()> {
        self.claim(Claim::InOrder(predicates.into_iter().collect())).await
    }

    /// Claims that none of these is true from now to the end of the case.
    pub async fn never(&self, predicates: impl IntoIterator<Item = Predicate>) -> Result<()> {
        for predicate in predicates {
            self.claim(Claim::Never(predicate)).await?;
        }
        Ok(())
    }

    /// Claims that something lasting will come true, waits for it, and returns what makes it so.
    pub async fn see(&self, predicate: Predicate) -> Result<Value> {
        self.expect([predicate.clone()]).await?;
        Ok(self.wait_for(&predicate).await?.into_iter().next().unwrap_or_default())
    }

    /// Waits until a predicate is true, and claims nothing.
    pub async fn wait_for(&self, predicate: &Predicate) -> Result<Vec<Value>> {
        let lab = self.lab();
        let outcome = wait::until("the case to go on", lab.session.bound, async || {
            lab.session.recorder.matching(predicate).await
        });
        lab.session.with_crash_logs(outcome.await).await
    }

    /// Gives the subject its chance: waits until the predicate is true, or else for a few seconds.
    pub async fn watch_for(&self, predicate: Predicate) -> Result<()> {
        let is_true = async || self.lab().session.recorder.matching(&predicate).await;
        match wait::until("the subject's chance to pass", CHANCE, is_true).await {
            Err(error) if error.is::<Permanent>() => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits until an Apache job has been in its state for longer than `age`.
    pub async fn until_state_is_older(&self, job: &Job, age: Duration) -> Result<()> {
        let session = &self.lab().session;
        let is_older = async || {
            let found = session.recorder.matching(&job.itself()).await?;
            let since: Timestamp =
                found[0].text("status.currentState.lastTransitionTime").parse()?;
            ensure!(since + age < Timestamp::now(), "it dates from {since}");
            Ok(())
        };
        session.until(&format!("the state of {} to be old", job.0.id()), is_older).await
    }

    /// Claims that a known deviation shows in this case, if the release declares it.
    pub async fn shows(&self, deviation: &str) -> Result<()> {
        self.claim(Claim::Shows(deviation.into())).await
    }

    pub fn release_has(&self, deviation: &str) -> bool {
        self.bench.release.known_deviations.iter().any(|it| it.id == deviation)
    }
}
