//! Which of a run's subjects have really run, and whose row of the release table is in force.

use queueproof_model::{
    jobs::{ROLE_LABEL, spark},
    release::{Deviation, Program, Subject},
};

use super::cluster::Cluster;
use crate::view::{ConditionType::Ready, Id, Name, Pod};

/// The annotation by which the harness's own `spark-submit` signs its pods.
const QUICK_SUBMIT: &str = "queueproof/quick-submit";

#[derive(Default)]
pub(crate) struct Subjects {
    /// The subjects that have run, in words.
    pub(crate) ran: Vec<String>,
    /// What is assumed of the subjects that the release table was not written for.
    pub(crate) assumptions: Vec<String>,
    /// The Kueue that last led.
    leader: Option<Subject>,
    /// The `integrations.frameworks` with which it started.
    frameworks: Vec<Name>,
    last_leader: Option<Id>,
    /// When it took over from another.
    pub(crate) takeover_ms: Option<u64>,
}

impl Subjects {
    fn note(&mut self, subject: &Subject) {
        let words = subject.to_string();
        if !self.ran.contains(&words) {
            self.ran.push(words);
            self.assumptions.extend(subject.release.assumed.clone());
        }
    }

    pub(crate) fn leads(&mut self, subjects: &[Subject], cluster: &Cluster, pod: &Pod, ms: u64) {
        if self.last_leader.replace(pod.id.clone()).is_some_and(|last| last != pod.id) {
            self.takeover_ms = Some(ms);
        }
        let integrations = cluster.config_at_start(pod).map(|it| &it.integrations);
        self.frameworks = integrations.map(|it| it.frameworks.to_vec()).unwrap_or_default();
        self.leader = subjects.iter().find(|it| it.has_image_among(pod.images())).cloned();
        if let Some(leader) = self.leader.clone() {
            self.note(&leader);
        }
    }

    pub(crate) fn leader(&self) -> Option<&Subject> {
        self.leader.as_ref()
    }

    /// Whether the manager that last led has a framework.
    pub(crate) fn queues(&self, framework: &str) -> bool {
        self.frameworks.iter().any(|it| it == framework)
    }

    /// An operator has run once its pod is ready, and Spark once it has made a driver.
    pub(crate) fn on_pod(&mut self, subjects: &[Subject], pod: &Pod) {
        let has_run = |subject: &&Subject| match subject.release.program {
            Program::Kueue => false,
            Program::Spark if subject.release.image.is_none() => {
                pod.label(ROLE_LABEL) == Some("driver") && pod.annotation(QUICK_SUBMIT).is_none()
            }
            _ => pod.is(Ready) && subject.has_image_among(pod.images()),
        };
        subjects.iter().filter(has_run).for_each(|it| self.note(it));
    }

    pub(crate) fn spark_arithmetic(&self) -> Option<spark::SparkArithmetic> {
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
