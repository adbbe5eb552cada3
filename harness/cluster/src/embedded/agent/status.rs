//! A pod's status, as a kubelet would write it.

use queueproof_api::now;
use queueproof_model::{object::Object, work::pod_has_ended};
use serde_json::{Value, json};

use super::Pod;

pub(super) enum State {
    Waiting { reason: &'static str, message: String },
    Running { ready: bool },
    Ended { code: i32 },
}

impl Pod {
    /// A final phase stays, whoever wrote it.
    pub(super) async fn report(&self, state: &State, restarts: u32) {
        let api = &self.agent.api;
        let write = async || {
            let found = api.find_again(&self.spec).await?;
            let live = found.filter(|pod| pod.uid() == self.spec.uid() && !pod_has_ended(pod));
            let Some(pod) = live else { return Ok(()) };
            api.merge_status_if_unchanged(&pod, self.status(&pod, state, restarts)).await
        };
        self.lifecycle.retry_write(write).await;
    }

    fn status(&self, pod: &Value, state: &State, restarts: u32) -> Value {
        let ended = |code: i32| {
            let reason = if code == 0 { "Completed" } else { "Error" };
            json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": self.started, "finishedAt": now()}})
        };
        let (phase, container) = match state {
            State::Waiting { reason, message } => {
                let phase = if restarts == 0 { "Pending" } else { "Running" };
                (phase, json!({"waiting": {"reason": reason, "message": message}}))
            }
            State::Running { .. } => ("Running", json!({"running": {"startedAt": self.started}})),
            State::Ended { code: 0 } => ("Succeeded", ended(0)),
            State::Ended { code } => ("Failed", ended(*code)),
        };
        let ready = matches!(state, State::Running { ready: true });
        let statuses = |list: &str, state: &Value| -> Vec<Value> {
            let status = |it: &Value| json!({"name": it["name"], "image": it["image"], "imageID": "", "ready": ready, "restartCount": restarts, "state": state});
            pod.list(list).iter().map(status).collect()
        };
        let own = [("Initialized", true), ("ContainersReady", ready), ("Ready", ready)];
        let mut conditions = pod.list("status.conditions").to_vec();
        let is_stale =
            |(name, holds): &(&str, bool)| pod.condition(name).is_none() || pod.is(name) != *holds;
        for (name, holds) in own.into_iter().filter(is_stale) {
            conditions.retain(|it| it["type"] != name);
            let status = if holds { "True" } else { "False" };
            conditions.push(json!({"type": name, "status": status, "lastTransitionTime": now()}));
        }
        json!({
            "phase": phase,
            "conditions": conditions,
            "startTime": self.started,
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "initContainerStatuses": statuses("spec.initContainers", &ended(0)),
            "containerStatuses": statuses("spec.containers", &container),
        })
    }
}
