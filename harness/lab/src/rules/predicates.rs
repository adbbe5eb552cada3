//! What a case can claim of a job.

use queueproof_model::{
    claim::Predicate,
    jobs::{self, JobKind, ROLE_LABEL},
    object::Object,
};
use serde_json::Value;

use crate::Job;

impl Job {
    /// That it has an object of a kind.
    pub fn owns(&self, kind: &str) -> Predicate {
        Predicate::of(self.0.id(), kind)
    }

    pub fn itself(&self) -> Predicate {
        self.owns(self.0.kind())
    }

    /// That a Spark job is in a state.
    pub fn is(&self, state: impl Into<Value>) -> Predicate {
        self.itself()
            .with(JobKind::of(&self.0).and_then(|it| it.state_path).unwrap_or_default(), state)
    }

    pub fn workload(&self) -> Predicate {
        self.owns("Workload")
    }

    pub fn is_admitted(&self) -> Predicate {
        self.workload().marked("Admitted", "*")
    }

    pub fn pod(&self) -> Predicate {
        self.owns("Pod")
    }

    pub fn role(&self, role: &str) -> Predicate {
        self.pod().labelled(ROLE_LABEL, role)
    }

    pub fn event(&self, reason: &str) -> Predicate {
        self.owns("Event").with("reason", reason)
    }

    pub fn runs_all_pods(&self) -> Predicate {
        let running = self
            .pod()
            .with("status.phase", "Running")
            .with("metadata.deletionTimestamp", Value::Null);
        running.exactly(jobs::pod_count(&self.0))
    }

    pub(super) fn says_it_runs(&self) -> Predicate {
        match JobKind::of(&self.0) {
            Some(kind) if *kind == jobs::BATCH_JOB => {
                self.itself().with("status.active", jobs::pod_count(&self.0))
            }
            Some(kind) if *kind == jobs::KUBEFLOW_APPLICATION => self.is("RUNNING"),
            _ => self.is("RunningHealthy"),
        }
    }
}
