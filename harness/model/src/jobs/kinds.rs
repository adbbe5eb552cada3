//! The table of the kinds of job. The recorder, `snapshot`, the loader and the checks all read it.

use serde_json::Value;

use super::{built_in::*, operators::*, row::JobKind, spark_kinds::*};
use crate::object::{Object, ObjectId};

/// Each comes before the kinds that it makes, so that a list of them can be read in order.
pub static JOB_KINDS: [&JobKind; 22] = [
    &APP_WRAPPER,
    &TRAIN_JOB,
    &JOB_SET,
    &RAY_JOB,
    &RAY_SERVICE,
    &RAY_CLUSTER,
    &PYTORCH_JOB,
    &TF_JOB,
    &XGBOOST_JOB,
    &PADDLE_JOB,
    &JAX_JOB,
    &MPI_JOB,
    &LEADER_WORKER_SET,
    &KUBEFLOW_APPLICATION,
    &APACHE_APPLICATION,
    &APACHE_CLUSTER,
    &CRON_JOB,
    &BATCH_JOB,
    &DEPLOYMENT,
    &STATEFUL_SET,
    &POD_GROUP,
    &POD,
];

impl JobKind {
    /// The row of an object or of a reference to one. [`super::is_job`] tells whether the object is a job.
    pub fn of(job: &Value) -> Option<&'static Self> {
        let kind = job.kind();
        JOB_KINDS.iter().rev().find(|it| it.kind == kind && it.group == job.group()).copied()
    }

    pub fn named_in(id: &ObjectId) -> Option<&'static Self> {
        JOB_KINDS.iter().rev().find(|it| it.kind == id.kind && it.group == id.group).copied()
    }

    /// The kinds that the API server has, which are all but the pod group.
    pub fn served() -> impl Iterator<Item = &'static Self> {
        JOB_KINDS.into_iter().filter(|it| !it.plural.is_empty())
    }

    /// Whether every history and every snapshot holds this kind, however old it is.
    pub fn is_always_recorded(&self) -> bool {
        self.is_spark || *self == BATCH_JOB
    }
}
