//! Sums over the pods of one job, so that a write to a pod does not cost them all.

use std::collections::BTreeMap;

use queueproof_model::{
    jobs::{JobKind, pods::group_size},
    object::pick,
    quantity::Quantity,
    work::Requests,
};
use serde_json::{Value, json};

use super::object_history::JobRef;
use crate::view::{Condition, ConditionType::Ready, Container, Name, Phase, Pod};

#[derive(Clone, Default)]
pub(crate) struct PodTotals {
    /// The pods that have not ended.
    unended: i64,
    /// The pods that have not ended, and do not wait for their admission.
    pub(crate) live: i64,
    /// The pods that have neither ended nor been told to stop.
    pub(crate) going_on: i64,
    pub(crate) succeeded: i64,
    pub(crate) ready: i64,
    /// The pods that are ready and terminating.
    pub(crate) leaving: i64,
    /// The pods that go on and have a scheduling gate of Kueue's.
    pub(crate) gated: i64,
    /// The pods that go on and wait for their admission.
    pub(crate) unadmitted: i64,
    /// The pods whose group makes no more pods once they have ended.
    last_of_group: i64,
    /// What the pods in the phase `Running` ask for, the terminating ones too.
    pub(crate) started: Requests,
    /// By resource, what the running pods ask for, and how many of them name it.
    running: BTreeMap<Name, (Quantity, i64)>,
}

impl PodTotals {
    /// Adds a pod, or with a factor of -1 removes it.
    pub(super) fn count(&mut self, pod: &Pod, kind: &JobKind, factor: i64) {
        let is_last = pod.annotation("kueue.x-k8s.io/retriable-in-group") == Some("false");
        for (total, is_among) in [
            (&mut self.unended, !pod.has_ended()),
            (&mut self.live, pod.is_live()),
            (&mut self.going_on, pod.goes_on()),
            (&mut self.succeeded, pod.is_in(Phase::Succeeded)),
            (
                &mut self.ready,
                pod.is_running() && pod.condition(Ready).is_none_or(Condition::is_true),
            ),
            (&mut self.leaving, pod.is_terminating() && pod.is(Ready)),
            (&mut self.gated, pod.goes_on() && pod.has_gate_of_kueue()),
            (&mut self.unadmitted, pod.goes_on() && pod.is_gated()),
            (&mut self.last_of_group, is_last),
        ] {
            *total += factor * i64::from(is_among);
        }
        for (resource, amount) in pod.spec.requests().iter().filter(|_| pod.is_in(Phase::Running)) {
            *self.started.entry(resource.clone()).or_default() += amount.scaled(factor, 1);
        }
        if !pod.is_running() {
            return;
        }
        // Ray's and Kubeflow's operators add an init container of their own, which has ended by now.
        let lasting = (kind.is_custom() && !kind.is_spark && !pod.spec.init_containers.is_empty())
            .then(|| pod.spec.edited(|it| it.init_containers.retain(Container::is_sidecar)));
        for (resource, amount) in lasting.as_ref().unwrap_or(&pod.spec).requests() {
            let (sum, pods) = self.running.entry(resource.into()).or_default();
            (*sum, *pods) = (*sum + amount.scaled(factor, 1), *pods + factor);
        }
        self.running.retain(|_, (_, pods)| *pods > 0);
    }

    pub(crate) fn running_requests(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.running.iter().map(|(resource, (sum, _))| (resource.as_str(), *sum))
    }

    /// The object that stands for the pods of a group, so that it can be read as any other job is.
    pub(super) fn as_group(&self, group: &JobRef, first: &Pod) -> Value {
        let mut object =
            pick(&first.json(), &["metadata.namespace", "metadata.labels", "metadata.annotations"]);
        let size = group_size(&object);
        let has_ended = self.succeeded >= size || self.last_of_group > 0 && self.unended == 0;
        let is_whole = self.going_on + self.succeeded >= size
            || first.annotation("kueue.x-k8s.io/pod-group-fast-admission") == Some("true");
        let condition =
            |name, is_so| json!({"type": name, "status": if is_so { "True" } else { "False" }});
        (object["apiVersion"], object["kind"]) = (json!("v1"), json!(group.kind.kind));
        (object["metadata"]["name"], object["metadata"]["uid"]) =
            (json!(group.id.name), json!(group.uid));
        object["spec"] = json!({"suspend": self.unadmitted > 0});
        object["status"]["conditions"] = json!([
            condition("Complete", has_ended && !first.is_serving()),
            condition("Whole", is_whole)
        ]);
        object
    }
}
