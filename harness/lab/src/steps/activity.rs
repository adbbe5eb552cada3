//! What the recording says about whether a cluster is at rest.

use anyhow::Result;
use queueproof_model::{history::Event, object::ObjectId};

use crate::session::Session;

/// Objects that are written to for this long on end are in a loop, and are not waited for.
pub const MOST_NOISE_MS: u64 = 8_000;

/// Kueue orders jobs by times in whole seconds, and two of the same second at random. Steps that are
/// to be compared are therefore this far apart.
pub const UNTIED_MS: u64 = 1_000;

/// For how long after a write to this object a controller may still react to it. The Job
/// controller gathers the changes to its pods for a second before it acts.
pub fn quiet_ms(written: &ObjectId) -> u64 {
    if written.kind == "Pod" { 1200 } else { 300 }
}

/// Records that a manager has ended by itself, with the end of its log.
pub async fn record_crash(session: &Session, pod: ObjectId) -> Result<Event> {
    let log = session.cluster.pod_log_tail(&session.api, &pod.namespace, &pod.name).await;
    let crash = Event::Crash { pod, log: session.masker.text(&log) };
    session.recorder.append(crash.clone()).await.map(|()| crash)
}
