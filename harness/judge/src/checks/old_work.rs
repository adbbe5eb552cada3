//! Does a manager begin to wait for pods while old work has never been marked ready? It then times
//! that work from its admission, and evicts it unless its own mark happens to come first.

use jiff::SignedDuration;
use serde_json::Value;

use super::{Moment, Tally, settings};
use crate::{Check, object::Object, release::Release, work};

/// The gate that keeps a release from waiting for pods by default.
const GATE: &str = "DisableWaitForPodsReady";
const REMEDY: &str = "Before that manager starts, give each admitted Workload the condition \
    PodsReady=True. From 0.19, the feature gate DisableWaitForPodsReady prevents it too";

#[derive(Default)]
pub(crate) struct OldWork {
    /// Whether the last manager waited for pods, if there has been one.
    waited: Option<bool>,
}

/// For how long the manager that leads waits for a Workload's pods, if it does.
fn timeout(now: Moment, release: &Release) -> Option<SignedDuration> {
    let config = now.world.manager_config(now.ms);
    let own = config.at("waitForPodsReady");
    let default_minutes = match config.version() {
        _ if release.waits_for_pods && settings::gate(now, GATE) == Some(true) => return None,
        "v1beta1" => (own["enable"] == true).then_some(5),
        _ => (release.waits_for_pods || !own.is_null()).then_some(30),
    }?;
    Some(own.text("timeout").parse().unwrap_or(SignedDuration::from_mins(default_minutes)))
}

impl OldWork {
    /// `is_watched` if this is the upgrade itself, where only an eviction that happens is harm.
    pub(crate) fn on_new_leader(
        &mut self,
        now: Moment,
        release: &Release,
        is_watched: bool,
        tally: &mut Tally,
    ) {
        let timeout = timeout(now, release);
        let is_new = self.waited.replace(timeout.is_some()) == Some(false);
        let Some(timeout) = timeout.filter(|_| is_new) else { return };
        let is_exposed = |workload: &&Value| {
            let admitted = workload.condition("Admitted").filter(|_| work::is_admitted(workload));
            let since = admitted.and_then(|it| now.world.ms_at(it.text("lastTransitionTime")));
            workload.condition("PodsReady").is_none()
                && since.is_some_and(|it| i128::from(now.ms as i64 - it) >= timeout.as_millis())
        };
        let say = if is_watched { Tally::note } else { Tally::violation };
        let threat = format!(
            "{} began to wait for pods, and can evict a healthy job that was admitted over {timeout:#} \
             earlier. {REMEDY}",
            release.title()
        );
        for workload in now.world.unfinished_workloads().filter(is_exposed) {
            say(
                tally,
                Check::WorkUndisturbed,
                workload.id().to_string(),
                format!("was left exposed: {threat}"),
            );
        }
        if now.intents.presumes_old_work {
            let message = format!(
                "leaves old work exposed: {threat}. With --to, a rehearsal has an old job for your script to mark"
            );
            say(tally, Check::WorkUndisturbed, "Configuration".into(), message);
        }
    }
}
