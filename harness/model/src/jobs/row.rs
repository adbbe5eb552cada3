//! A row of the table of the kinds of job.

use serde_json::Value;

use crate::{
    object::{Object, ObjectId},
    program::Program,
};

#[derive(Debug)]
pub struct JobKind {
    /// Its name in findings, and in the patterns that match them.
    pub title: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    /// Empty for a kind that the API does not have.
    pub plural: &'static str,
    /// Its entry in `integrations.frameworks`. A kind with none has an operator that makes and
    /// deletes its Workloads itself.
    pub integration: Option<&'static str>,
    pub hold: Hold,
    pub controller: Controller,
    /// The label that names the job on what it does not control, such as Spark's executors.
    pub name_label: Option<&'static str>,
    /// Where it says how far it has come, unless it has only conditions.
    pub state_path: Option<&'static str>,
    /// Where its operator says why it has failed, if its state tells of the failure.
    pub failure_path: &'static str,
    /// Whether its pods are Spark's, and are sized by Spark's rules.
    pub is_spark: bool,
    /// What `diff` and `rehearse` read of it. A snapshot leaves out a kind that has none.
    pub snapshot_fields: &'static [&'static str],
    /// Where each attempt has a Workload of its own, whether the attempt has ended.
    pub has_ended: fn(&Value) -> bool,
    /// Whether its status still says that it runs, though it is suspended.
    pub says_it_runs: fn(&Value) -> bool,
    /// How many pods it runs at once, or starts with.
    pub pod_count: fn(&Value) -> i64,
}

/// How a job is held back until it is admitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// The field at this path is true, and the job has no pods.
    Suspension(&'static str),
    /// Its pods exist, and have a scheduling gate.
    Gate,
    /// It has no Workload of its own. It makes jobs of the kind with this title, and each has one.
    Children(&'static str),
}

/// What makes a job's pods in a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controller {
    Kubernetes,
    Operator(Program),
    /// The release table has no row for its operator.
    Unavailable,
}

pub(super) const WHOLE: &[&str] = &["metadata", "spec", "status"];

/// A number that is 1 if it is not set.
pub(super) fn count(object: &Value, path: &str) -> i64 {
    object.at(path).as_i64().unwrap_or(1)
}

impl PartialEq for JobKind {
    fn eq(&self, other: &Self) -> bool {
        self.title == other.title
    }
}

impl JobKind {
    pub fn is_kind_of(&self, object: &Value) -> bool {
        self.kind == object.kind() && self.group == object.group()
    }

    pub fn makes_own_workloads(&self) -> bool {
        self.integration.is_none()
    }

    pub fn has_workload(&self) -> bool {
        !matches!(self.hold, Hold::Children(_))
    }

    /// Whether it comes with a CRD.
    pub fn is_custom(&self) -> bool {
        self.controller != Controller::Kubernetes
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').into()
    }

    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId { group: self.group.into(), ..ObjectId::new(self.kind, namespace, name) }
    }
}
