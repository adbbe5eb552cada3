//! A job's pod, whatever its image: the agent plays its container, and its kubelet.

use std::time::Duration;

use anyhow::Result;
use queueproof_model::object::Object;
use tokio::time::timeout;

use super::{Pod, sandbox::KILLED, status::State};
use crate::job_pod::read_plan;

/// A kubelet gives a container this long, however short the grace period is.
const LEAST_GRACE_SECONDS: u64 = 2;

pub(super) async fn run(pod: &Pod) -> Result<()> {
    let driver = tokio::select! {
        biased;
        driver = read_plan(&pod.spec, pod.agent.config_maps.clone()) => driver?,
        _ = pod.lifecycle.until(Object::is_terminating) => return Ok(()),
    };
    pod.report(&State::Running { ready: true }, 0).await;
    let code = tokio::select! {
        biased;
        code = pod.lifecycle.play(&pod.agent.api, driver) => code,
        () = end_of_grace(pod) => Some(KILLED),
    };
    if let Some(code) = code {
        pod.report(&State::Ended { code }, 0).await;
    }
    Ok(())
}

/// A later delete may shorten the grace period.
async fn end_of_grace(pod: &Pod) {
    let grace = |pod: &serde_json::Value| pod.at("metadata.deletionGracePeriodSeconds").as_u64();
    let mut deleted = pod.lifecycle.until(Object::is_terminating).await;
    while let Some(seconds) = deleted.as_deref().and_then(grace) {
        let period = Duration::from_secs(seconds.max(LEAST_GRACE_SECONDS));
        match timeout(period, pod.lifecycle.until(|it| grace(it) != Some(seconds))).await {
            Ok(shortened) => deleted = shortened,
            Err(_) => return,
        }
    }
}
