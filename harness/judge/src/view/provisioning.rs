//! A request to the cluster autoscaler, and the settings by which Kueue makes those.

use super::{
    meta::{ConditionType::*, Conditions, View},
    parts::{Name, fields},
    pod_spec::Named,
    workload::{PodSet, Workload},
};

pub(crate) type ProvisioningRequest = View<RequestSpec, Conditions>;
pub(crate) type ProvisioningConfig = View<ProvisioningSpec, Conditions>;

fields! {
    struct RequestSpec { pod_sets: Vec<RequestedPods> }

    struct RequestedPods { count: i64, pod_template_ref: Named }

    struct ProvisioningSpec { managed_resources: Vec<Name>, retry_strategy: RetryStrategy }

    struct RetryStrategy {
        backoff_limit_count: Option<i64>,
        backoff_base_seconds: Option<i64>,
        backoff_max_seconds: Option<i64>,
    }
}

impl ProvisioningRequest {
    /// Its admission check and its attempt, which only its name says: `WORKLOAD-CHECK-ATTEMPT`.
    pub(crate) fn check_and_attempt(&self) -> Option<(&str, i64)> {
        let rest = self.name().strip_prefix(&*self.controller()?.name)?.strip_prefix('-')?;
        let (check, attempt) = rest.rsplit_once('-')?;
        Some((check, attempt.parse().ok()?))
    }

    /// Whether Kueue has to try again, or give up. A booking that expires is no loss once the pods run.
    pub(crate) fn has_failed(&self, workload: &Workload) -> bool {
        self.is(Failed) || self.is(BookingExpired) && !workload.is(Admitted)
    }

    /// Whether the autoscaler holds nodes for it, or may yet get some.
    pub(crate) fn is_live(&self) -> bool {
        ![Failed, BookingExpired, CapacityRevoked].into_iter().any(|it| self.is(it))
            && !self.is_terminating()
    }
}

impl ProvisioningConfig {
    /// The pod sets for which nodes are asked.
    pub(crate) fn pod_sets_of<'a>(
        &'a self,
        workload: &'a Workload,
    ) -> impl Iterator<Item = &'a PodSet> {
        let managed = &self.spec.managed_resources;
        workload.spec.pod_sets.iter().filter(move |set| {
            managed.is_empty() || managed.iter().any(|it| set.pod().requests().contains_key(&**it))
        })
    }

    pub(crate) fn retry_limit(&self) -> i64 {
        self.spec.retry_strategy.backoff_limit_count.unwrap_or(3)
    }

    /// The seconds for which a Workload waits after so many failures.
    pub(crate) fn backoff(&self, failures: i64) -> i64 {
        let RetryStrategy { backoff_base_seconds: base, backoff_max_seconds: most, .. } =
            self.spec.retry_strategy;
        super::backoff(base.unwrap_or(60), failures).min(most.unwrap_or(1800))
    }
}
