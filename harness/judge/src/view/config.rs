//! The manager's configuration, as the recorder keeps it in place of its ConfigMap's data.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use queueproof_model::{config, object::Object, work::Requests};
use serde::Deserialize;
use serde_json::Value;

use super::{
    parts::{Name, Present, fields},
    pod_spec::Named,
    queue::Queue,
};

fields! {
    struct Config {
        integrations: Integrations,
        feature_gates: BTreeMap<String, bool>,
        manage_jobs_without_queue_name: bool,
        managed_jobs_namespace_selector: Option<Value>,
        resources: Resources,
        wait_for_pods_ready: Option<WaitForPodsReady>,
        fair_sharing: Option<FairSharing>,
        admission_fair_sharing: Option<AdmissionFairSharing>,
        /// The recorder keeps it beside the other settings.
        #[serde(skip)]
        multi_kueue: MultiKueue,
        /// All of it, for the check that compares every setting. It is null if there is none.
        #[serde(skip)]
        whole: Value,
        /// The frameworks whose jobs the manager queues.
        #[serde(skip)]
        frameworks: Vec<Name>,
        /// Whether Kueue admits nothing while an admitted Workload's pods are not ready.
        #[serde(skip)]
        blocks_admission: bool,
        #[serde(skip)]
        is_v1beta1: bool,
    }

    struct Integrations { frameworks: Vec<Name>, pod_options: Present }

    struct Resources {
        exclude_resource_prefixes: Vec<Name>,
        transformations: Vec<Transformation>,
        quota_check_strategy: Name,
        device_class_mappings: Vec<Named>,
    }

    struct Transformation {
        input: Name,
        strategy: Name,
        multiply_by: Option<Name>,
        outputs: Requests,
    }

    struct WaitForPodsReady {
        enable: bool,
        timeout: Option<Name>,
        recovery_timeout: Option<Name>,
        requeuing_strategy: Option<Requeuing>,
    }

    struct Requeuing {
        timestamp: Option<Name>,
        backoff_base_seconds: Option<i64>,
        backoff_max_seconds: Option<i64>,
        backoff_limit_count: Option<i64>,
    }

    struct MultiKueue { gc_interval: Name, worker_lost_timeout: Name, origin: Option<Name> }

    struct FairSharing { enable: bool, preemption_strategies: Vec<Name> }

    struct AdmissionFairSharing { usage_half_life_time: Name, resource_weights: BTreeMap<String, f64> }
}

impl MultiKueue {
    pub(crate) fn gc_interval_ms(&self) -> u64 {
        ms_or(&self.gc_interval, SignedDuration::from_mins(1))
    }

    pub(crate) fn worker_lost_timeout_ms(&self) -> u64 {
        ms_or(&self.worker_lost_timeout, SignedDuration::from_mins(15))
    }

    /// The value of the label that the manager puts on all that it makes on a worker.
    pub(crate) fn origin(&self) -> &str {
        self.origin.as_deref().unwrap_or("multikueue")
    }
}

/// The backoff with this number, counting from 1. Each is twice as long as the last.
pub(crate) fn backoff(base: i64, count: i64) -> i64 {
    base.saturating_mul(1 << count.saturating_sub(1).clamp(0, 40))
}

fn ms_or(duration: &str, default: SignedDuration) -> u64 {
    duration.parse().unwrap_or(default).as_millis().try_into().unwrap_or(0)
}

impl AdmissionFairSharing {
    /// The use of several resources as one number.
    pub(crate) fn weigh(&self, used: &Requests) -> f64 {
        let weight = |resource| self.resource_weights.get(resource).copied().unwrap_or(1.0);
        used.iter().map(|(resource, amount)| weight(resource) * amount.roughly()).sum()
    }

    /// The part of a past use that still counts after some time.
    pub(crate) fn left_after(&self, ms: u64) -> f64 {
        let half_life = self.usage_half_life_time.parse().ok().filter(SignedDuration::is_positive);
        half_life.map_or(0.0, |it| 0.5_f64.powf(ms as f64 / it.as_millis_f64()))
    }
}

impl Config {
    pub(crate) fn of(whole: Value) -> serde_json::Result<Self> {
        let written = Option::<Self>::deserialize(&whole)?.unwrap_or_default();
        Ok(Self {
            frameworks: config::frameworks(&whole).into_iter().map(Name::from).collect(),
            blocks_admission: config::blocks_admission(&whole),
            is_v1beta1: whole.version() == "v1beta1",
            whole,
            ..written
        })
    }

    pub(crate) fn queues(&self, framework: &str) -> bool {
        self.frameworks.iter().any(|it| it == framework)
    }

    pub(crate) fn requeuing(&self) -> Option<&Requeuing> {
        self.wait_for_pods_ready.as_ref()?.requeuing_strategy.as_ref()
    }

    /// Whether a Workload whose pods timed out keeps its place in the queue.
    pub(crate) fn requeues_by_creation(&self) -> bool {
        self.requeuing().is_some_and(|it| it.timestamp.as_deref() == Some("Creation"))
    }

    pub(crate) fn shares_fairly(&self) -> bool {
        self.fair_sharing.as_ref().is_some_and(|it| !self.is_v1beta1 || it.enable)
    }

    /// Whether a share is compared with the one that the victim has before the preemption.
    pub(crate) fn compares_initial_share(&self) -> bool {
        self.has_strategy("LessThanInitialShare")
    }

    /// Whether a share is compared with the one that the victim is left with.
    pub(crate) fn compares_final_share(&self) -> bool {
        self.has_strategy("LessThanOrEqualToFinalShare")
    }

    fn has_strategy(&self, name: &str) -> bool {
        let strategies = self.fair_sharing.as_ref().map_or(&[][..], |it| &it.preemption_strategies);
        strategies.is_empty() || strategies.iter().any(|it| it == name)
    }

    pub(crate) fn transformations(&self) -> &[Transformation] {
        &self.resources.transformations
    }

    pub(crate) fn excludes(&self, resource: &str) -> bool {
        let mut prefixes = self.resources.exclude_resource_prefixes.iter();
        prefixes.any(|it| resource.starts_with(&**it))
    }

    /// Whether a ClusterQueue passes over a resource because it has no quota for it.
    pub(crate) fn ignores(&self, queue: Option<&Queue>, resource: &str) -> bool {
        self.resources.quota_check_strategy == "IgnoreUndeclared"
            && !queue.is_some_and(|it| it.covers(resource))
    }

    /// Whether a resource is left out of a ClusterQueue's quota, for any reason.
    pub(crate) fn is_uncounted(&self, queue: Option<&Queue>, resource: &str) -> bool {
        let replaces = |rule: &Transformation| rule.input == resource && rule.strategy == "Replace";
        self.excludes(resource)
            || self.transformations().iter().any(replaces)
            || self.ignores(queue, resource)
            || queue.is_some_and(|it| self.may_map(it, resource))
    }

    /// A device is charged under the name of its class's mapping. Which class a resource stands for
    /// is in a DeviceClass, and those are not recorded.
    pub(crate) fn may_map(&self, queue: &Queue, resource: &str) -> bool {
        let mut mappings = self.resources.device_class_mappings.iter();
        mappings.any(|it| it.name != resource && queue.covers(&it.name)) && resource.contains('/')
    }
}
