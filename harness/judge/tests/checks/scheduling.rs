//! Workloads with no job, and the scheduler's writes to them.

use proptest::test_runner::{Config, RngSeed};
use queueproof_judge::{Check, Severity};
use queueproof_model::object::Object;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

/// Longer than a view may be stale, and than the bound.
pub(crate) const A_VIEW: u64 = 6;
pub(crate) const THE_BOUND: u64 = 31;

pub(crate) fn cases(count: u32) -> Config {
    Config {
        cases: count,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A story begins at noon.
pub(crate) fn time(second: u64) -> Value {
    json!(format!("2026-01-01T12:{:02}:{:02}Z", second / 60, second % 60))
}

pub(crate) fn task(name: &str, queue: &str, cpu: u32, priority: u32) -> Value {
    waiting(name, queue, cpu)
        .with("metadata.ownerReferences", Value::Null)
        .with("metadata.creationTimestamp", time(0))
        .with("spec.priority", json!(priority))
}

pub(crate) trait Decide {
    fn on(&self, flavor: &str) -> Value;
    fn running(&self) -> Value;
    fn preempted_for(&self, preemptor: &Value) -> Value;
    /// Sets a condition, which has been so since that second.
    fn says(&self, name: &str, is_so: bool, reason: &str, second: u64) -> Value;
}

impl Decide for Value {
    fn on(&self, flavor: &str) -> Value {
        let set = &self["spec"]["podSets"][0];
        let each =
            set.at("template.spec.containers")[0].at("resources.requests.cpu").as_u64().unwrap();
        let usage = json!({"cpu": each * set["count"].as_u64().unwrap()});
        let assigned = json!({"name": "main", "count": set["count"], "flavors": {"cpu": flavor}, "resourceUsage": usage});
        let admission =
            json!({"clusterQueue": self.at("spec.queueName"), "podSetAssignments": [assigned]});
        self.clone().with("status.admission", admission).says("Admitted", true, "Admitted", 0)
    }

    fn running(&self) -> Value {
        self.on("plain")
    }

    fn preempted_for(&self, preemptor: &Value) -> Value {
        let mut evicted = self.says("Evicted", true, "Preempted", 0);
        let last = evicted["status"]["conditions"].as_array_mut().unwrap().last_mut().unwrap();
        last["message"] = json!(format!(
            "Preempted to accommodate a workload (UID: {}, JobUID: UNKNOWN)",
            preemptor.uid()
        ));
        evicted
    }

    fn says(&self, name: &str, is_so: bool, reason: &str, second: u64) -> Value {
        let status = if is_so { "True" } else { "False" };
        let new = json!({"type": name, "status": status, "reason": reason, "lastTransitionTime": time(second)});
        let others = self.list("status.conditions").iter().filter(|it| it["type"] != name).cloned();
        self.clone().with("status.conditions", others.chain([new]).collect())
    }
}

/// The policy by which a queue reclaims from anyone.
pub(crate) fn reclaims() -> Value {
    json!({"reclaimWithinCohort": "Any"})
}

/// A configuration with fair sharing.
pub(crate) fn fair() -> Value {
    json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "fairSharing": {"preemptionStrategies": []}})
}

/// A ClusterQueue of the Cohort `pool`, and its LocalQueue.
pub(crate) fn member(name: &str, nominal: u32, preemption: Value) -> [Value; 2] {
    let queue =
        queue(name, json!({"nominalQuota": nominal})).with("spec.cohortName", json!("pool"));
    [queue.with("spec.preemption", preemption), local_queue(name)]
}

impl Story {
    /// A manager with this configuration has led for long enough to know the cluster. It is 12:00:40.
    pub(crate) fn configured(config: Value) -> Self {
        Self::new().takeover("next", config).wait(40)
    }

    /// The object and the cause of each violation of a check, once that many more seconds have passed.
    pub(crate) fn violations(self, check: Check, seconds: u64) -> Vec<(String, Value)> {
        let findings = self.wait(seconds).judge().findings.into_iter();
        let own = findings.filter(|it| it.check == check && it.severity == Severity::Violation);
        own.map(|it| (it.object, json!(it.cause))).collect()
    }

    /// The report must name something as not judged in these words, and hold no finding of this check.
    #[track_caller]
    pub(crate) fn leaves_unjudged(self, check: Check, words: &str) {
        let report = self.judge();
        let is_named = |it: &String| it.starts_with("Not judged") && it.contains(words);
        assert!(report.remarks.iter().any(is_named), "{:#?}", report.remarks);
        assert!(report.findings.iter().all(|it| it.check != check), "{:#?}", report.findings);
    }

    /// The codes of those causes.
    pub(crate) fn codes(self, check: Check, seconds: u64) -> Vec<String> {
        self.violations(check, seconds).iter().map(|it| it.1.text("code").to_owned()).collect()
    }
}

/// Every order of the numbers below `count`.
pub(crate) fn orders(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![Vec::new()], |shorter, next| {
        let insert = |order: &Vec<usize>, at| [&order[..at], &[next], &order[at..]].concat();
        shorter.iter().flat_map(|order| (0..=next).map(move |at| insert(order, at))).collect()
    })
}
