//! A ClusterQueue, a Cohort or a LocalQueue, in any version of Kueue's API.

use queueproof_model::{quantity::Quantity, work::Requests};
use serde_json::Value;

use super::{
    meta::{Condition, Fields, View},
    parts::{Name, Present, Shared, fields},
};

pub(crate) type Queue = View<QueueSpec, QueueStatus>;

fields! {
    struct QueueSpec {
        cluster_queue: Name,
        cohort_name: Name,
        cohort: Name,
        parent_name: Name,
        parent: Name,
        resource_groups: Vec<ResourceGroup>,
        namespace_selector: Value,
        stop_policy: Name,
        queueing_strategy: Name,
        preemption: Preemption,
        flavor_fungibility: Fungibility,
        fair_sharing: FairSharing,
        admission_checks: Vec<Name>,
        admission_checks_strategy: ChecksStrategy,
        admission_scope: AdmissionScope,
        concurrent_admission_policy: Present,
    }

    struct ResourceGroup { covered_resources: Vec<Name>, flavors: Vec<FlavorQuotas> }

    struct FlavorQuotas { name: Name, resources: Vec<ResourceQuota> }

    struct ResourceQuota {
        name: Name,
        nominal_quota: Quantity,
        borrowing_limit: Option<Quantity>,
        lending_limit: Option<Quantity>,
    }

    struct Preemption {
        within_cluster_queue: Option<Name>,
        reclaim_within_cohort: Option<Name>,
        borrow_within_cohort: BorrowWithinCohort,
    }

    struct BorrowWithinCohort { policy: Option<Name>, max_priority_threshold: Option<i64> }

    struct Fungibility { when_can_borrow: Name, when_can_preempt: Name }

    struct FairSharing { weight: Option<Quantity> }

    struct ChecksStrategy { admission_checks: Vec<CheckRule> }

    struct CheckRule { name: Name, on_flavors: Vec<Name> }

    struct AdmissionScope { admission_mode: Name }

    struct QueueStatus {
        conditions: Vec<Condition>,
        reserving_workloads: i64,
        admitted_workloads: i64,
        pending_workloads: i64,
        flavors_reservation: Shared<Vec<FlavorUsage>>,
        fair_sharing: FairSharingStatus,
    }

    struct FairSharingStatus { admission_fair_sharing_status: Option<UseSample> }

    #[derive(PartialEq)]
    struct UseSample { consumed_resources: Requests, last_update: Name }

    struct FlavorUsage { name: Name, resources: Vec<ResourceUsage> }

    struct ResourceUsage { name: Name, total: Quantity }
}

impl ResourceGroup {
    pub(crate) fn covers(&self, resource: &str) -> bool {
        self.covered_resources.iter().any(|it| it == resource)
    }
}

impl Queue {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Fields::decode(text, |it: &mut QueueStatus| &mut it.conditions)?.into())
    }

    /// The Cohort above it.
    pub(crate) fn parent(&self) -> Option<&Name> {
        let names = match self.kind() {
            "Cohort" => [&self.spec.parent_name, &self.spec.parent],
            _ => [&self.spec.cohort_name, &self.spec.cohort],
        };
        names.into_iter().find(|it| !it.is_empty())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        !matches!(&*self.spec.stop_policy, "" | "None")
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.spec.queueing_strategy == "StrictFIFO"
    }

    pub(crate) fn flavors(&self) -> impl Iterator<Item = &FlavorQuotas> {
        self.spec.resource_groups.iter().flat_map(|it| it.flavors.iter())
    }

    pub(crate) fn chooses_flavors(&self) -> bool {
        self.spec.resource_groups.iter().any(|it| it.flavors.len() > 1)
    }

    pub(crate) fn covers(&self, resource: &str) -> bool {
        self.spec.resource_groups.iter().any(|it| it.covers(resource))
    }

    /// Its admission checks, each with the flavors that it is limited to.
    pub(crate) fn admission_checks(&self) -> impl Iterator<Item = (&Name, &[Name])> {
        let plain = self.spec.admission_checks.iter().map(|name| (name, &[][..]));
        let rules = self.spec.admission_checks_strategy.admission_checks.iter();
        plain.chain(rules.map(|it| (&it.name, &*it.on_flavors)))
    }

    /// The policy `withinClusterQueue`.
    pub(crate) fn within_queue(&self) -> &str {
        self.spec.preemption.within_cluster_queue.as_deref().unwrap_or("Never")
    }

    /// The policy `reclaimWithinCohort`.
    pub(crate) fn reclaim(&self) -> &str {
        self.spec.preemption.reclaim_within_cohort.as_deref().unwrap_or("Never")
    }

    /// The policy `borrowWithinCohort`.
    pub(crate) fn while_borrowing(&self) -> &str {
        self.spec.preemption.borrow_within_cohort.policy.as_deref().unwrap_or("Never")
    }

    pub(crate) fn may_preempt(&self) -> bool {
        self.within_queue() != "Never" || self.reclaim() != "Never"
    }

    /// Whether it preempts in one flavor before it looks at the next.
    pub(crate) fn preempts_first(&self) -> bool {
        matches!(&*self.spec.flavor_fungibility.when_can_preempt, "Preempt" | "MayStopSearch")
    }

    /// What a LocalQueue has used, as admission fair sharing last wrote it down.
    pub(crate) fn past_use(&self) -> Option<&UseSample> {
        self.status.fair_sharing.admission_fair_sharing_status.as_ref()
    }

    pub(crate) fn weight(&self) -> f64 {
        self.spec.fair_sharing.weight.map_or(1.0, Quantity::roughly)
    }
}
