//! Sums over the pods of one job, so that a write to a pod does not cost them all.

use std::collections::BTreeMap;

use queueproof_model::{
    jobs::{JobKind, pods},
    object::{GROUP, Object},
    quantity::Quantity,
    work::{self, Requests},
};
use serde_json::Value;

#[derive(Clone, Default)]
pub(crate) struct PodTotals {
    /// The pods that have not ended, and do not wait for their admission.
    pub(crate) live: i64,
    pub(crate) succeeded: i64,
    pub(crate) ready: i64,
    /// The pods that go on and are not ready.
    pub(crate) unready: i64,
    /// The pods that are ready and terminating.
    pub(crate) leaving: i64,
    /// The pods that go on and have a scheduling gate of Kueue's.
    pub(crate) gated: i64,
    /// By resource, what the running pods ask for, and how many of them name it.
    running: BTreeMap<String, (Quantity, i64)>,
}

impl PodTotals {
    pub(super) const NONE: &Self = &Self {
        live: 0,
        succeeded: 0,
        ready: 0,
        unready: 0,
        leaving: 0,
        gated: 0,
        running: BTreeMap::new(),
    };

    /// Adds a pod, or with a factor of -1 removes it.
    pub(super) fn count(&mut self, pod: &Value, kind: &JobKind, factor: i64) {
        let runs = work::pod_is_running(pod);
        let is_ready = runs && pod.condition("Ready").is_none_or(|it| it["status"] == "True");
        for (total, is_among) in [
            (&mut self.live, is_live(pod)),
            (&mut self.succeeded, pod.text("status.phase") == "Succeeded"),
            (&mut self.ready, is_ready),
            (&mut self.unready, work::pod_goes_on(pod) && !is_ready),
            (&mut self.leaving, pod.is_terminating() && pod.is("Ready")),
            (&mut self.gated, is_gated_by_kueue(pod) && work::pod_goes_on(pod)),
        ] {
            *total += factor * i64::from(is_among);
        }
        for (resource, amount) in runs.then(|| running_requests(kind, pod)).into_iter().flatten() {
            let (sum, pods) = self.running.entry(resource).or_default();
            (*sum, *pods) =
                (if factor > 0 { *sum + amount } else { *sum - amount }, *pods + factor);
        }
        self.running.retain(|_, (_, pods)| *pods > 0);
    }

    pub(crate) fn running_requests(&self) -> Requests {
        self.running.iter().map(|(resource, (sum, _))| (resource.clone(), *sum)).collect()
    }
}

pub(crate) fn is_gated_by_kueue(pod: &Value) -> bool {
    pod.list("spec.schedulingGates").iter().any(|it| it.text("name").starts_with(GROUP))
}

pub(super) fn is_live(pod: &Value) -> bool {
    !work::pod_has_ended(pod) && !pods::is_gated(pod)
}

/// Ray's and Kubeflow's operators add an init container of their own, which has ended by now.
fn running_requests(kind: &JobKind, pod: &Value) -> Requests {
    if !pod.has("spec.initContainers") || kind.is_spark || !kind.is_custom() {
        return work::pod_requests(&pod["spec"]);
    }
    let mut spec = pod["spec"].clone();
    let sidecars =
        pod.list("spec.initContainers").iter().filter(|it| it["restartPolicy"] == "Always");
    spec["initContainers"] = sidecars.cloned().collect();
    work::pod_requests(&spec)
}
