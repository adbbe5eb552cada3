//! Which of a run's subjects have really run, and whose row of the release table is in force.

use serde_json::Value;

use crate::{
    jobs::{ROLE_LABEL, SPARK_FRAMEWORK},
    object::Object,
    release::{Deviation, Program, SparkArithmetic, Subject},
    world::World,
};

/// The annotation by which the harness's own `spark-submit` signs its pods.
const QUICK_SUBMIT: &str = "queueproof/quick-submit";

#[derive(Default)]
pub(crate) struct Cast {
    /// In words.
    pub(crate) ran: Vec<String>,
    /// The Kueue that last led.
    leader: Option<Subject>,
    /// The changes that the first Kueue to lead had already.
    first_changes: Option<Vec<String>>,
    /// Whether the manager that last led queues Kubeflow's applications.
    pub(crate) queues_spark: bool,
}

impl Cast {
    fn note(&mut self, subject: &Subject) {
        let words = subject.to_string();
        if !self.ran.contains(&words) {
            self.ran.push(words);
        }
    }

    pub(crate) fn leads(&mut self, subjects: &[Subject], world: &World, pod: &Value) {
        let config = world.config_at_start(pod).unwrap_or(&Value::Null);
        self.queues_spark =
            config.list("integrations.frameworks").iter().any(|it| it == SPARK_FRAMEWORK);
        self.leader = subjects.iter().find(|it| it.runs_in(pod)).cloned();
        if let Some(leader) = self.leader.clone() {
            self.note(&leader);
            self.first_changes.get_or_insert(leader.release.changes);
        }
    }

    pub(crate) fn leader(&self) -> Option<&Subject> {
        self.leader.as_ref()
    }

    pub(crate) fn release_changes(&self) -> Vec<String> {
        let last = self.leader.iter().flat_map(|it| &it.release.changes);
        last.filter(|it| !self.first_changes.iter().flatten().any(|known| known == *it))
            .cloned()
            .collect()
    }

    /// An operator has run once its pod is ready, and Spark once it has made a driver.
    pub(crate) fn on_pod(&mut self, subjects: &[Subject], pod: &Value) {
        let has_run = |subject: &&Subject| match subject.release.program {
            Program::Kueue => false,
            Program::Spark if subject.release.image.is_some() => {
                subject.runs_in(pod) && pod.is("Ready")
            }
            Program::Spark => {
                pod.label(ROLE_LABEL) == Some("driver")
                    && pod["metadata"]["annotations"][QUICK_SUBMIT].is_null()
            }
            _ => subject.runs_in(pod) && pod.is("Ready"),
        };
        subjects.iter().filter(has_run).for_each(|it| self.note(it));
    }

    pub(crate) fn spark_arithmetic(&self) -> Option<SparkArithmetic> {
        Some(self.leader.as_ref()?.release.spark?.arithmetic)
    }

    pub(crate) fn known_deviations(&self, subjects: &[Subject]) -> Vec<Deviation> {
        let operators = subjects.iter().filter(|it| it.release.program != Program::Kueue);
        self.leader
            .iter()
            .chain(operators)
            .flat_map(|it| it.release.known_deviations.clone())
            .collect()
    }
}
