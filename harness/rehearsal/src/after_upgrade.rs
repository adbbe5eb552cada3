//! What an upgrade has left: which release leads, and whether its manager stays up.

use anyhow::{Context, Result, bail, ensure};
use queueproof_api::{Kind, health, manager};
use queueproof_host::wait;
use queueproof_lab::Lab;
use queueproof_model::{history::Event, object::Object};
use serde_json::Value;

/// Gives a rollout that the script has not waited for the time to end. Returns the release that then
/// leads, if any.
pub(super) async fn leading_release(lab: &Lab) -> Result<Option<String>> {
    let release_of =
        |pod: &Value| lab.releases.builds.iter().map(|it| &it.subject).find(|it| it.runs_in(pod));
    let mut leading = None;
    let _ = wait::until("one release's manager to lead", lab.session.bound * 2, async || {
        lab.session.cluster.tag_images().await?;
        lab.session.give_up_on_crash_loop("").await?;
        let leader = manager::leader(&lab.api).await?;
        leading = leader.as_ref().and_then(release_of).map(|it| it.wanted.clone());
        let pods = manager::pods(&lab.api, "").await?;
        ensure!(
            pods.iter().all(|it| release_of(it).is_some()),
            wait::Permanent("an image is unknown".into())
        );
        let leader = leader.context("none leads")?;
        let is_peer = |it: &Value| it.controller() == leader.controller() && it.is("Ready");
        ensure!(pods.iter().all(is_peer), "a rollout goes on");
        let deployments = lab.api.list(&Kind::deployment(), leader.namespace()).await?;
        let is_seen =
            |it: &Value| it.at("status.observedGeneration") == it.at("metadata.generation");
        ensure!(deployments.iter().all(is_seen), "a rollout is yet to begin");
        Ok(())
    })
    .await;
    // Its pod would only be simulated, and nothing that followed would be about Kueue.
    let pods = manager::pods(&lab.api, "").await?;
    if let Some(image) = pods.iter().find(|it| release_of(it).is_none()).map(manager::image_of) {
        bail!("the script runs the image {image}, which is no release in the store");
    }
    Ok(leading)
}

/// Records each manager that keeps crashing, and whether Kueue can be called. Returns that.
pub(super) async fn record_health(lab: &Lab) -> Result<bool> {
    let mut crashing = lab.session.crashing_pods("", 1).await?;
    crashing.retain(|it| manager::is_manager(it) && !it.is_terminating() && !it.is("Ready"));
    for pod in &crashing {
        let log = lab.session.cluster.pod_log_tail(&lab.api, pod.namespace(), pod.name()).await;
        lab.session.recorder.append(Event::Crash { pod: pod.id(), log }).await?;
    }
    let health = health::until_healthy(&lab.api, lab.session.stale_view).await?;
    lab.session.recorder.append(Event::Health(health.clone())).await?;
    Ok(health.is_healthy())
}
