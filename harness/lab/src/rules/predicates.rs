//! What a case can claim of a job.

use queueproof_model::{
    claim::Predicate,
    jobs::{self, JobKind, ROLE_LABEL},
    object::Object,
};
use serde_json::{Value, json};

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

    pub fn running_pod(&self) -> Predicate {
        self.pod().with("status.phase", "Running")
    }

    pub fn role(&self, role: &str) -> Predicate {
        self.pod().labelled(ROLE_LABEL, role)
    }

    pub fn event(&self, reason: &str) -> Predicate {
        self.owns("Event").with("reason", reason)
    }

    pub fn runs_all_pods(&self) -> Predicate {
        self.running_pod().with("metadata.deletionTimestamp", ()).exactly(self.pod_count())
    }

    /// For the kinds by whose status Kueue or an operator tells whether the pods are gone.
    pub(super) fn says_it_runs(&self) -> Option<Predicate> {
        Some(match JobKind::of(&self.0)? {
            kind if *kind == jobs::BATCH_JOB => {
                self.itself().with("status.active", self.pod_count())
            }
            kind if *kind == jobs::KUBEFLOW_APPLICATION => self.is("RUNNING"),
            kind if kind.is_spark => self.is("RunningHealthy"),
            kind if *kind == jobs::JOB_SET => {
                self.itself().with("status.replicatedJobsStatus", json!([{"active": {"$not": 0}}]))
            }
            kind if *kind == jobs::RAY_JOB => self.is("Running"),
            kind if *kind == jobs::RAY_CLUSTER => self.is("ready"),
            kind if kind.group == jobs::PYTORCH_JOB.group => self.itself().marked("Running", "*"),
            _ => return None,
        })
    }
}
