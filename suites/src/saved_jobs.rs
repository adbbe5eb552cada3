//! The platform's saved Spark jobs, and the rules by which it submits them from 5.3 on.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use queueproof_lab::Job;
use queueproof_model::yaml;
use serde::Deserialize;
use serde_json::json;

use crate::spark_jobs::{for_both, in_python, kubeflow};

pub(crate) const DYNAMIC_ALLOCATION: &str = "spark.dynamicAllocation.enabled";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// A job with no queue gets its project's.
    DefaultQueue,
    /// Dynamic allocation becomes as many executors as its minimum, and at least one.
    StaticExecutors,
    ThreePartVersion,
    /// A job whose own properties turn dynamic allocation on is refused.
    NoDynamicProperty,
}

impl Rule {
    pub(crate) const ALL: &[Self] = &[
        Self::DefaultQueue,
        Self::StaticExecutors,
        Self::ThreePartVersion,
        Self::NoDynamicProperty,
    ];

    pub(crate) fn all_but(self) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|it| *it != self).collect()
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub(crate) enum Executors {
    Fixed(u32),
    Between(u32, u32),
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SavedJob {
    pub(crate) project: String,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) executors: Executors,
    pub(crate) queue: Option<String>,
    #[serde(default)]
    pub(crate) python: bool,
    #[serde(default)]
    pub(crate) properties: BTreeMap<String, String>,
}

impl SavedJob {
    pub(crate) fn all() -> Result<Vec<Self>> {
        Ok(yaml::parse(include_str!("../fixtures/spark/saved-jobs.yaml"))?)
    }

    /// One run of the job, as a platform that has these rules submits it.
    pub(crate) fn submitted(&self, run: &str, rules: &[Rule], project_queue: &str) -> Result<Job> {
        let has = |rule| rules.contains(&rule);
        let own_property = self.properties.get(DYNAMIC_ALLOCATION);
        let is_dynamic = own_property.is_some_and(|it| it.eq_ignore_ascii_case("true"));
        ensure!(
            !(is_dynamic && has(Rule::NoDynamicProperty)),
            "error 130082: {} sets {DYNAMIC_ALLOCATION}, and a queued job has a fixed number of executors",
            self.name
        );
        let parts =
            self.version.split('.').take(if has(Rule::ThreePartVersion) { 3 } else { usize::MAX });
        let job = kubeflow(&self.project, &format!("{}-{run}", self.name));
        let job = for_both(job, "coreRequest", "100m")
            .with("spec.sparkVersion", Vec::from_iter(parts).join("."));
        let job = match self.executors {
            Executors::Fixed(count) => job.with("spec.executor.instances", count),
            Executors::Between(least, _) if has(Rule::StaticExecutors) => {
                job.with("spec.executor.instances", least.max(1))
            }
            Executors::Between(least, most) => {
                let dynamic = json!({"enabled": true, "minExecutors": least, "maxExecutors": most});
                job.with("spec.executor.instances", least.max(1))
                    .with("spec.dynamicAllocation", dynamic)
            }
        };
        let job = self.properties.iter().fold(job, |job, (key, value)| job.conf(key, value));
        let job = if self.python { in_python(job) } else { job };
        Ok(match self.queue.as_deref().or(has(Rule::DefaultQueue).then_some(project_queue)) {
            Some(queue) => job.queue(queue),
            None => job,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_whose_own_properties_turn_dynamic_allocation_on_is_refused() {
        let mut job = SavedJob::all().unwrap().remove(0);
        job.properties.insert(DYNAMIC_ALLOCATION.into(), "True".into());
        let refusal = job.submitted("1", Rule::ALL, "other").unwrap_err();
        assert!(refusal.to_string().starts_with("error 130082: daily-totals sets"));
        assert!(job.submitted("1", &Rule::NoDynamicProperty.all_but(), "other").is_ok());
    }
}
