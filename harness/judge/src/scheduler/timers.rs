//! The manager's timers: how long they are, and when a Workload's are up. Times are in seconds since
//! 1970 by the manager's own clock, as its conditions give them.

use jiff::SignedDuration;
use queueproof_model::{cause::Timer, release::Trait};

use crate::{
    state::context::Context,
    view::{ConditionType, ConditionType::*, Workload, backoff, unix_ms},
};

/// `waitForPodsReady`, with its defaults.
pub(crate) struct PodsReadyTimers {
    pub(crate) timeout: SignedDuration,
    recovery: Option<SignedDuration>,
    backoff_base: i64,
    backoff_most: i64,
    pub(crate) requeue_limit: Option<i64>,
}

impl PodsReadyTimers {
    /// The timers of the manager that leads, if it waits for pods.
    pub(crate) fn of(now: Context) -> Option<Self> {
        let (config, is_default) =
            (now.config(), now.subjects.leader()?.release.has(Trait::WaitsForPods));
        let own = config.wait_for_pods_ready.as_ref();
        let default_minutes = match config.is_v1beta1 {
            _ if is_default && now.gate("DisableWaitForPodsReady") == Some(true) => return None,
            true => own?.enable.then_some(5),
            false => (is_default || own.is_some()).then_some(30),
        }?;
        let timeout = own.and_then(|it| it.timeout.as_ref()?.parse().ok());
        let timeout = timeout.unwrap_or(SignedDuration::from_mins(default_minutes));
        let recovery = match own.and_then(|it| it.recovery_timeout.as_ref()) {
            Some(text) => text.parse().ok().filter(SignedDuration::is_positive),
            None => (!config.is_v1beta1).then_some(timeout),
        };
        let requeuing = config.requeuing();
        Some(Self {
            timeout,
            recovery,
            backoff_base: requeuing.and_then(|it| it.backoff_base_seconds).unwrap_or(60),
            backoff_most: requeuing.and_then(|it| it.backoff_max_seconds).unwrap_or(3600),
            requeue_limit: requeuing.and_then(|it| it.backoff_limit_count),
        })
    }

    /// How many seconds the backoff with this number lasts, counting from 1.
    pub(crate) fn backoff(&self, count: i64) -> i64 {
        backoff(self.backoff_base, count).min(self.backoff_most)
    }

    /// When an admitted Workload whose pods are not ready has waited long enough.
    pub(crate) fn due(&self, workload: &Workload) -> Option<(Timer, i64)> {
        if !workload.is_admitted() || workload.is(PodsReady) {
            return None;
        }
        let (timer, from, length) = match workload.condition(PodsReady) {
            Some(it) if it.reason == "WaitForRecovery" => {
                (Timer::Recovery, PodsReady, self.recovery?)
            }
            _ => (Timer::PodsReady, Admitted, self.timeout),
        };
        Some((timer, since(workload, from)?.saturating_add(length.as_secs())))
    }
}

/// When a condition last changed.
pub(crate) fn since(workload: &Workload, condition: ConditionType) -> Option<i64> {
    Some(unix_ms(workload.condition(condition)?.since())? / 1000)
}

pub(crate) fn backoff_ends(workload: &Workload) -> Option<i64> {
    Some(workload.requeue_unix_ms()? / 1000)
}

/// For how long a Workload was admitted in its earlier attempts.
pub(crate) fn past_execution(workload: &Workload) -> i64 {
    workload.status.accumulated_past_execution_time_seconds
}

/// When an admitted Workload has used up its maximum execution time.
pub(crate) fn execution_ends(workload: &Workload) -> Option<i64> {
    let most = workload.spec.maximum_execution_time_seconds.filter(|_| workload.is_admitted())?;
    Some(since(workload, Admitted)?.saturating_add(most).saturating_sub(past_execution(workload)))
}
