//! The kind of job with which a manager can be probed.

use anyhow::Result;
use queueproof_api::manager;
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    config::{blocks_admission, frameworks, manager_settings},
    effective::Effective,
    jobs::{BATCH_JOB, JobKind, POD},
    object::{Object, PROBE_LABEL},
};
use serde_json::{Value, json};

use super::selectors::wanted_labels;

/// The manager that is installed now.
pub(super) struct Manager {
    pub(super) config: Value,
}

impl Manager {
    pub(super) async fn read(lab: &Lab) -> Result<Self> {
        let map = manager::config_map(&lab.api).await?;
        Ok(Self { config: map.as_ref().and_then(manager_settings).unwrap_or_default() })
    }

    pub(super) fn waits_for_pods(&self) -> bool {
        Effective::as_written(&self.config).waits_for_pods()
    }

    pub(super) fn blocks_admission(&self) -> bool {
        blocks_admission(&self.config)
    }

    pub(super) fn queues_kind(&self, kind: &JobKind) -> bool {
        kind.integration.is_some_and(|it| frameworks(&self.config).contains(&it))
    }

    pub(super) fn queues(&self, probe: &Job) -> bool {
        JobKind::of(&probe.0).is_some_and(|it| self.queues_kind(it))
    }

    /// Only Jobs and pods need no operator, and can be told to end.
    pub(super) fn probe_kind(&self) -> Option<&'static JobKind> {
        [&BATCH_JOB, &POD].into_iter().find(|it| self.queues_kind(it))
    }

    /// Labels a batch Job as a probe, and makes it a plain pod if the manager would not queue the Job.
    pub(super) fn as_probe(&self, job: Job) -> Job {
        self.as_probe_of(if self.queues_kind(&BATCH_JOB) { &BATCH_JOB } else { &POD }, job)
    }

    /// `kind` is the batch Job's own, or that of a plain pod.
    pub(super) fn as_probe_of(&self, kind: &JobKind, job: Job) -> Job {
        let job = job.with("spec.template.metadata.labels", json!({PROBE_LABEL: "true"}));
        let Some(mut pod) = job.as_kind(&POD).filter(|_| *kind == POD) else {
            return job;
        };
        for (key, value) in wanted_labels(self.config.at("integrations.podOptions.podSelector")) {
            pod.0["metadata"]["labels"][key] = value;
        }
        pod
    }

    /// The labels that a namespace needs for the manager to queue probes in it.
    pub(super) fn namespace_labels(&self) -> Value {
        let selectors =
            ["integrations.podOptions.namespaceSelector", "managedJobsNamespaceSelector"];
        selectors.into_iter().flat_map(|it| wanted_labels(self.config.at(it))).collect()
    }
}
