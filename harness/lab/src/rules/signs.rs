//! What a case can claim of a job.

use queueproof_judge::{
    claim::Sign,
    jobs::{self, Framework, ROLE_LABEL},
    object::Object,
};
use serde_json::Value;

use crate::Job;

#[doc(hidden)]
impl Job {
    /// That it has an object of a kind.
    pub fn owns(&self, kind: &str) -> Sign {
        Sign::of(self.0.id(), kind)
    }

    pub fn itself(&self) -> Sign {
        self.owns(self.0.kind())
    }

    /// That a Spark job is in a state.
    pub fn is(&self, state: impl Into<Value>) -> Sign {
        self.itself().with(Framework::of(&self.0).map_or("", Framework::state_path), state)
    }

    pub fn workload(&self) -> Sign {
        self.owns("Workload")
    }

    pub fn is_admitted(&self) -> Sign {
        self.workload().marked("Admitted", "*")
    }

    pub fn pod(&self) -> Sign {
        self.owns("Pod")
    }

    pub fn role(&self, role: &str) -> Sign {
        self.pod().labelled(ROLE_LABEL, role)
    }

    pub fn event(&self, reason: &str) -> Sign {
        self.owns("Event").with("reason", reason)
    }

    pub fn runs_all_pods(&self) -> Sign {
        let running = self
            .pod()
            .with("status.phase", "Running")
            .with("metadata.deletionTimestamp", Value::Null);
        running.exactly(jobs::pod_count(&self.0))
    }

    pub(super) fn says_it_runs(&self) -> Sign {
        match Framework::of(&self.0) {
            Some(Framework::Batch) => self.itself().with("status.active", jobs::pod_count(&self.0)),
            Some(Framework::Kubeflow) => self.is("RUNNING"),
            _ => self.is("RunningHealthy"),
        }
    }
}
