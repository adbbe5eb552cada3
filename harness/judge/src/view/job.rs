//! A job of any kind, with what its row of the table of kinds says of it.

use std::sync::OnceLock;

use queueproof_model::{
    jobs::{self, BATCH_JOB, Hold, JobKind, POD, Stage, pods::MANAGED_LABEL},
    object::{Object, QUEUE_LABEL},
};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    meta::{Condition, ConditionType::*, Conditions, Fields, View},
    parts::{Name, Present, Shared, fields},
    pod_spec::Template,
};

pub(crate) type Job = View<BatchSpec, JobState>;

fields! {
    /// It is empty for a job that is no batch Job.
    struct BatchSpec {
        suspend: Option<bool>,
        parallelism: Option<i64>,
        completions: Option<i64>,
        managed_by: Name,
        template: Template,
    }

    struct BatchStatus {
        conditions: Vec<Condition>,
        active: Option<i64>,
        succeeded: Option<i64>,
        failed: Present,
        failed_indexes: Name,
    }
}

pub(crate) struct JobState {
    pub(crate) kind: &'static JobKind,
    /// It is empty until its operator has written one, and for a kind that has none.
    pub(crate) state: Name,
    pub(crate) has_ended: bool,
    /// Whether it is held back, in the way of its kind.
    pub(crate) is_suspended: bool,
    says_it_runs: bool,
    /// How many pods it runs at once, or starts with.
    pub(crate) pod_count: usize,
    /// The entry of `integrations.frameworks` without which Kueue leaves it alone.
    pub(crate) framework: Option<Name>,
    /// Whether it, or the template of the jobs that it makes, names a queue or was taken by Kueue.
    pub(crate) is_handed_to_kueue: bool,
    /// Whether it is a pod, or a group of pods, that one of Kueue's webhooks has taken.
    pub(crate) is_managed_pod: bool,
    pub(crate) is_for_multikueue: bool,
    /// Whether it is a RayJob that runs in a cluster which is there already.
    pub(crate) selects_cluster: bool,
    /// Whether its status counts a pod that has failed or succeeded.
    pub(crate) has_tried: bool,
    pub(crate) batch: BatchStatus,
    tree: OnceLock<Value>,
}

impl Job {
    /// Batch Jobs are most of a cluster's jobs, so no tree is built for them.
    pub(super) fn decode_batch(text: &str) -> serde_json::Result<Self> {
        let Fields::<BatchSpec, _> { meta, spec, status: batch } =
            Fields::decode(text, |it: &mut BatchStatus| &mut it.conditions)?;
        let status = JobState {
            kind: &BATCH_JOB,
            state: Name::default(),
            has_ended: meta.is(Complete) || meta.is(Failed),
            is_suspended: spec.suspend == Some(true),
            says_it_runs: batch.active > Some(0),
            pod_count: spec.parallelism.unwrap_or(1).try_into().unwrap_or(0),
            framework: BATCH_JOB.integration.map(Name::new_static),
            is_handed_to_kueue: meta.label(QUEUE_LABEL).is_some()
                || meta.label(MANAGED_LABEL) == Some("true"),
            is_managed_pod: false,
            is_for_multikueue: spec.managed_by.ends_with("/multikueue"),
            selects_cluster: false,
            has_tried: batch.failed.is_some() || batch.succeeded.is_some(),
            batch,
            tree: OnceLock::new(),
        };
        Ok(Fields { meta, spec, status }.into())
    }

    pub(super) fn decode_by_row(text: &str, kind: &'static JobKind) -> serde_json::Result<Self> {
        let Fields::<IgnoredAny, _> { meta, .. } =
            Fields::decode(text, |it: &mut Conditions| &mut it.conditions)?;
        let job = meta.json();
        let status = JobState {
            kind,
            state: jobs::state(&job).into(),
            has_ended: jobs::has_ended(&job),
            is_suspended: jobs::is_suspended(&job),
            says_it_runs: (kind.says_it_runs)(&job),
            pod_count: jobs::pod_count(&job),
            framework: jobs::framework_of(&job).map(Name::from),
            is_handed_to_kueue: jobs::is_handed_to_kueue(&job),
            is_managed_pod: jobs::pods::is_managed(&job),
            is_for_multikueue: job.text("spec.managedBy").ends_with("/multikueue"),
            selects_cluster: job
                .at("spec.clusterSelector")
                .as_object()
                .is_some_and(|it| !it.is_empty()),
            has_tried: job.has("status.failed") || job.has("status.succeeded"),
            batch: BatchStatus::default(),
            tree: job.into(),
        };
        Ok(Fields { meta, spec: Shared::default(), status }.into())
    }

    /// The whole job, for the fields that only one kind has.
    pub(crate) fn tree(&self) -> &Value {
        self.status.tree.get_or_init(|| self.json())
    }

    pub(crate) fn row(&self) -> &'static JobKind {
        self.status.kind
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.status.has_ended
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.status.is_suspended
    }

    pub(crate) fn state(&self) -> &str {
        &self.status.state
    }

    pub(crate) fn stage(&self) -> Stage {
        match self {
            _ if self.is_terminating() => Stage::BeingDeleted,
            _ if self.has_ended() => Stage::Ended,
            _ if self.state() == "Suspended" => Stage::Stopping,
            _ if !self.is_suspended() => Stage::Active,
            _ if self.status.says_it_runs => Stage::Suspended,
            _ => Stage::Stopping,
        }
    }

    /// Whether someone other than Kueue is to make its Workload.
    pub(crate) fn has_prebuilt_workload(&self) -> bool {
        let key = "kueue.x-k8s.io/prebuilt-workload-name";
        self.label(key).or(self.annotation(key)).is_some()
    }

    /// Kueue makes no Workload for pods that it never gated, or for a group that lacks some.
    pub(crate) fn is_due_a_workload(&self) -> bool {
        self.row().hold != Hold::Gate
            || self.is_suspended() && (*self.row() == POD || self.is(Whole))
    }

    /// Kueue suspends the jobs that it holds back. The Apache operator's are suspended to stay out
    /// of the queue, and stay out of it while they wait to restart.
    pub(crate) fn wants_to_run(&self) -> bool {
        match self.stage() {
            Stage::Active => self.state() != "ScheduledToRestart",
            Stage::Suspended | Stage::Stopping => !self.row().makes_own_workloads(),
            Stage::Ended | Stage::BeingDeleted | Stage::Gone => false,
        }
    }
}

#[cfg(test)]
#[rstest::rstest]
fn a_batch_job_reads_as_its_row_says(
    #[values(r#"{}"#, r#"{"suspend":true,"parallelism":3}"#)] spec: &str,
    #[values("Complete", "Failed", "Suspended")] condition: &str,
    #[values(0, 1)] active: u8,
) {
    let status =
        format!(r#"{{"active":{active},"conditions":[{{"type":"{condition}","status":"True"}}]}}"#);
    let text =
        format!(r#"{{"apiVersion":"batch/v1","kind":"Job","spec":{spec},"status":{status}}}"#);
    let read = |job: Job| (job.stage(), job.status.pod_count, job.status.framework.clone());
    let by_row = Job::decode_by_row(&text, &BATCH_JOB).unwrap();
    assert_eq!(read(Job::decode_batch(&text).unwrap()), read(by_row));
}
