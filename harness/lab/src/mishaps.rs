//! Steps that are meant to fail, or to be refused.

use anyhow::Result;
use queueproof_judge::{
    history::{Event, Intent},
    object::{Object, ObjectId},
};
use serde_json::Value;

use crate::{Lab, api, phases::Refusal};

impl Lab {
    pub(crate) async fn setback(
        &self,
        object: Option<ObjectId>,
        error: &anyhow::Error,
    ) -> Result<()> {
        // The logs of crashing pods follow the first line.
        let error = self.masker.text(&format!("{error:#}"));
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
        self.until_kubernetes_has_caught_up().await?;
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
}
