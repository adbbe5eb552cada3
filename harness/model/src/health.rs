//! Whether Kueue is there to be called, as a snapshot and a history hold it.

use serde::{Deserialize, Serialize};

/// The group of the one object in a snapshot that is about the snapshot itself.
pub const SNAPSHOT_GROUP: &str = "queueproof.dev";
/// The field of its status that lists the kinds of job of which the snapshot holds every one.
pub const SNAPSHOT_JOB_KINDS: &str = "jobKinds";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// The pods of the managers that are ready.
    pub ready_managers: Vec<String>,
    /// Those that crash, or cannot start. An older one may lead meanwhile.
    pub failing_managers: Vec<FailingManager>,
    /// The Services through which the API server calls Kueue.
    pub webhook_services: Vec<WebhookService>,
    /// Whether any admission webhook leads to Kueue, unless they may not be read.
    pub has_admission_webhooks: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailingManager {
    /// `Pod/namespace/name`.
    pub object: String,
    /// As the kubelet gives it, such as `ImagePullBackOff`.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebhookService {
    /// `Service/namespace/name`.
    pub object: String,
    /// Why it has no ready endpoint, if it has none.
    pub problem: Option<String>,
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        !self.ready_managers.is_empty()
            && self.failing_managers.is_empty()
            && self.has_admission_webhooks != Some(false)
            && self.webhook_services.iter().all(|it| it.problem.is_none())
    }
}
