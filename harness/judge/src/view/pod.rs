//! A pod, and the marks that Kueue leaves on it.

use std::{collections::BTreeMap, sync::OnceLock};

use queueproof_model::{
    jobs::{POD, pods},
    object::GROUP,
};
use serde::Deserialize;

use super::{
    job::Job,
    meta::{Condition, Fields, View},
    parts::{Name, fields},
    pod_spec::PodSpec,
};

pub(crate) type Pod = View<PodSpec, PodStatus>;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

fields! {
    struct PodStatus {
        phase: Phase,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
        #[serde(skip)]
        as_job: OnceLock<Option<Job>>,
        #[serde(skip)]
        flags: OnceLock<BTreeMap<String, bool>>,
    }

    struct ContainerStatus { restart_count: u64 }
}

impl Pod {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Fields::decode(text, |it: &mut PodStatus| &mut it.conditions)?.into())
    }

    /// A pod that Kueue queues by itself is a job too.
    pub(super) fn as_job(&self) -> Option<&Job> {
        self.status.as_job.get_or_init(|| Job::decode_by_row(self.text(), &POD).ok()).as_ref()
    }

    /// The feature gates among a manager's flags, which the recorder has put in a field.
    pub(crate) fn feature_gates(&self) -> &BTreeMap<String, bool> {
        let read = || serde_json::from_value(self.json()["featureGates"].take());
        self.status.flags.get_or_init(|| read().unwrap_or_default())
    }

    pub(crate) fn is_in(&self, phase: Phase) -> bool {
        self.status.phase == phase
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.is_in(Phase::Succeeded) || self.is_in(Phase::Failed)
    }

    /// The node on which it takes room.
    pub(crate) fn node(&self) -> Option<&Name> {
        self.spec.node_name.as_ref().filter(|_| !self.has_ended())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_in(Phase::Running) && !self.is_terminating()
    }

    /// Whether it runs or may yet run, and has not been told to stop.
    pub(crate) fn goes_on(&self) -> bool {
        !self.has_ended() && !self.is_terminating()
    }

    /// Whether it waits for its admission, and so takes no room on a node.
    pub(crate) fn is_gated(&self) -> bool {
        self.spec.scheduling_gates.iter().any(|it| it.name == pods::ADMISSION_GATE)
    }

    /// Whether it has any gate of Kueue's, such as that for its place in a topology.
    pub(crate) fn has_gate_of_kueue(&self) -> bool {
        self.spec.scheduling_gates.iter().any(|it| it.name.starts_with(GROUP))
    }

    /// Whether it has not ended, and does not wait for its admission.
    pub(crate) fn is_live(&self) -> bool {
        !self.has_ended() && !self.is_gated()
    }

    /// Whether one of Kueue's webhooks has taken it.
    pub(crate) fn is_managed(&self) -> bool {
        self.label(pods::MANAGED_LABEL) == Some("true")
            || self.annotation(pods::PARENT_FRAMEWORK).is_some()
            || self.is_gated()
    }

    pub(crate) fn group_name(&self) -> Option<&str> {
        self.label(pods::GROUP_NAME).or_else(|| self.annotation(pods::GROUP_NAME))
    }

    /// Whether its group is a server's, which never ends.
    pub(crate) fn is_serving(&self) -> bool {
        self.annotation("kueue.x-k8s.io/pod-group-serving") == Some("true")
    }

    /// How often each container has been restarted.
    pub(crate) fn restarts(&self) -> impl Iterator<Item = u64> {
        self.status.container_statuses.iter().map(|it| it.restart_count)
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &str> {
        self.spec.containers.iter().map(|it| it.image.as_str())
    }
}
