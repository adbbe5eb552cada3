//! The manager's timers: how long they are, and when a Workload's are up. Times are in seconds since
//! 1970 by the manager's own clock, as its conditions give them.

use jiff::SignedDuration;
use queueproof_model::{cause::Timer, object::Object, release::Trait, work};
use serde_json::Value;

use crate::{cluster::unix_ms, moment::Moment};

/// `waitForPodsReady`, with its defaults.
pub(crate) struct PodsReady {
    pub(crate) timeout: SignedDuration,
    recovery: Option<SignedDuration>,
    backoff_base: i64,
    backoff_most: i64,
    pub(crate) requeue_limit: Option<i64>,
}

impl PodsReady {
    /// That of the manager that leads, if it waits for pods.
    pub(crate) fn of(now: Moment) -> Option<Self> {
        let (config, is_default) =
            (now.config(), now.subjects.leader()?.release.has(Trait::WaitsForPods));
        let own = config.at("waitForPodsReady");
        let default_minutes = match config.version() {
            _ if is_default && now.gate("DisableWaitForPodsReady") == Some(true) => return None,
            "v1beta1" => (own["enable"] == true).then_some(5),
            _ => (is_default || !own.is_null()).then_some(30),
        }?;
        let timeout =
            own.text("timeout").parse().unwrap_or(SignedDuration::from_mins(default_minutes));
        let recovery = match own["recoveryTimeout"].as_str() {
            Some(text) => text.parse().ok().filter(SignedDuration::is_positive),
            None => (config.version() != "v1beta1").then_some(timeout),
        };
        let requeuing = |name: &str| own["requeuingStrategy"][name].as_i64();
        Some(Self {
            timeout,
            recovery,
            backoff_base: requeuing("backoffBaseSeconds").unwrap_or(60),
            backoff_most: requeuing("backoffMaxSeconds").unwrap_or(3600),
            requeue_limit: requeuing("backoffLimitCount"),
        })
    }

    /// How many seconds the backoff with this number lasts, counting from 1.
    pub(crate) fn backoff(&self, count: i64) -> i64 {
        let doublings = count.saturating_sub(1).clamp(0, 40);
        self.backoff_base.saturating_mul(1 << doublings).min(self.backoff_most)
    }

    /// When an admitted Workload whose pods are not ready has waited long enough.
    pub(crate) fn due(&self, workload: &Value) -> Option<(Timer, i64)> {
        let ready = workload.condition("PodsReady");
        if !work::is_admitted(workload) || workload.is("PodsReady") {
            None
        } else if ready.is_some_and(|it| it["reason"] == "WaitForRecovery") {
            Some((
                Timer::Recovery,
                since(workload, "PodsReady")?.saturating_add(self.recovery?.as_secs()),
            ))
        } else {
            Some((
                Timer::PodsReady,
                since(workload, "Admitted")?.saturating_add(self.timeout.as_secs()),
            ))
        }
    }
}

pub(crate) fn seconds(timestamp: &str) -> Option<i64> {
    Some(unix_ms(timestamp)? / 1000)
}

/// When a condition last changed.
pub(crate) fn since(workload: &Value, condition: &str) -> Option<i64> {
    seconds(workload.condition(condition)?.text("lastTransitionTime"))
}

/// For how long a Workload was admitted in its earlier attempts.
pub(crate) fn past_execution(workload: &Value) -> i64 {
    let names = ["accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"];
    names.iter().find_map(|it| workload["status"][it].as_i64()).unwrap_or(0)
}

/// When an admitted Workload has used up its maximum execution time.
pub(crate) fn execution_ends(workload: &Value) -> Option<i64> {
    let most = workload
        .at("spec.maximumExecutionTimeSeconds")
        .as_i64()
        .filter(|_| work::is_admitted(workload))?;
    Some(since(workload, "Admitted")?.saturating_add(most).saturating_sub(past_execution(workload)))
}
