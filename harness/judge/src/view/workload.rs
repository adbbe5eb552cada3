//! A Workload: what it asks for, what it holds, and where it stands in its queue.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::OnceLock,
};

use queueproof_model::{
    object::ObjectId,
    quantity::Quantity,
    work::{POD_SET_LABELS, Requests, SLICE_TO_REPLACE},
};
use serde::de::IgnoredAny;

use super::{
    meta::{Condition, ConditionType::*, Fields, Meta, Owner, View, unix_ms},
    parts::{Labels, Name, Present, Shared, fields},
    place::{Domain, Domains},
    pod_spec::{PodSpec, Template, Toleration},
};

pub(crate) type Workload = View<WorkloadSpec, WorkloadStatus>;

/// The names of a flavor and of a resource.
pub(crate) type FlavorResource = (Name, Name);
pub(crate) type Charge = BTreeMap<FlavorResource, Quantity>;

fields! {
    struct WorkloadSpec {
        active: Option<bool>,
        queue_name: Name,
        priority: i64,
        priority_class_ref: Option<ClassRef>,
        priority_class_name: Name,
        priority_class_source: Name,
        pod_sets: Vec<PodSet>,
        preemption_gates: Option<Shared<IgnoredAny>>,
        maximum_execution_time_seconds: Option<i64>,
        #[serde(skip)]
        demand_hash: OnceLock<u64>,
    }

    struct ClassRef { kind: Name, name: Name }

    struct PodSet {
        name: Name,
        count: Option<i64>,
        min_count: Option<i64>,
        topology_request: Shared<TopologyRequest>,
        template: Template,
    }

    struct TopologyRequest {
        required: Option<Name>,
        preferred: Option<Name>,
        unconstrained: Present,
        pod_set_group_name: Present,
        pod_set_slice_required_topology: Present,
        pod_set_slice_size: Present,
        podset_slice_required_topology_constraints: Present,
    }

    struct WorkloadStatus {
        conditions: Vec<Condition>,
        admission: Option<Shared<Admission>>,
        admission_checks: Vec<Shared<CheckState>>,
        reclaimable_pods: Vec<Reclaimable>,
        requeue_state: RequeueState,
        scheduling_stats: SchedulingStats,
        unhealthy_nodes: Present,
        cluster_name: Option<Name>,
        #[serde(alias = "accumulatedPastExexcutionTimeSeconds")]
        accumulated_past_execution_time_seconds: i64,
        #[serde(skip)]
        standing: Standing,
    }

    struct Admission { cluster_queue: Name, pod_set_assignments: Vec<Assignment> }

    struct Assignment {
        name: Name,
        count: Option<i64>,
        flavors: BTreeMap<Name, Name>,
        resource_usage: Requests,
        topology_assignment: Option<Domains>,
        delayed_topology_request: Option<Name>,
    }

    struct CheckState { name: Name, state: Name, message: Name, pod_set_updates: Vec<PodSetUpdate> }

    struct PodSetUpdate { node_selector: Labels, tolerations: Vec<Toleration> }

    #[derive(PartialEq, Hash)]
    struct Reclaimable { name: Name, count: i64 }

    struct RequeueState { count: i64, requeue_at: Option<Name> }

    struct SchedulingStats { evictions: Vec<Shared<Eviction>> }

    struct Eviction { reason: Name }
}

/// What is worked out when a Workload is decoded.
#[derive(Default)]
pub(crate) struct Standing {
    holds_quota: bool,
    is_waiting: bool,
    charge: Charge,
    requeue_unix_ms: Option<i64>,
}

/// Some pods of one pod set, in one domain of a topology.
pub(crate) struct Place<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) set: &'a PodSet,
    pub(crate) domain: &'a Domain,
    pub(crate) count: i64,
}

impl PodSet {
    pub(crate) fn pod(&self) -> &PodSpec {
        &self.template.spec
    }

    /// The level of a topology that it requires or prefers.
    pub(crate) fn level(&self) -> Option<&str> {
        self.topology_request.required.as_deref().or(self.topology_request.preferred.as_deref())
    }
}

impl Workload {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        let mut own: Fields<WorkloadSpec, _> =
            Fields::decode(text, |it: &mut WorkloadStatus| &mut it.conditions)?;
        // Once its `managedFields` entry has been dropped, nobody owns `status.admission` and an
        // eviction cannot clear it. The condition decides then.
        let has_reservation = own.status.admission.is_some()
            && !own.condition(QuotaReserved).is_some_and(Condition::is_false);
        // Finishing and deactivation free the quota at once, though the reservation stays.
        let goes_on = !own.is(Finished) && own.is_active();
        let holds_quota = has_reservation && goes_on;
        own.status.standing = Standing {
            holds_quota,
            is_waiting: !has_reservation && goes_on && !own.is_terminating(),
            charge: if holds_quota { own.work_out_charge() } else { Charge::new() },
            requeue_unix_ms: own.requeue_at().and_then(unix_ms),
        };
        Ok(own.into())
    }

    pub(crate) fn holds_quota(&self) -> bool {
        self.status.standing.holds_quota
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.holds_quota() && self.is(Admitted)
    }

    /// Whether it is admitted, and has not been told to stop.
    pub(crate) fn may_run(&self) -> bool {
        self.is_admitted() && !self.is(Evicted)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.status.standing.is_waiting
    }

    /// Whether it stops all admission, where `blockAdmission` is set.
    pub(crate) fn blocks(&self) -> bool {
        self.holds_quota() && !self.is(PodsReady)
    }

    /// The quota that it holds.
    pub(crate) fn charge(&self) -> &Charge {
        &self.status.standing.charge
    }

    pub(crate) fn charged_pods(&self) -> i64 {
        let each = self.assignments().iter().map(|it| self.admitted_and_charged(it).1);
        each.fold(0, i64::saturating_add)
    }

    /// The ClusterQueue of its admission.
    pub(crate) fn cluster_queue(&self) -> &Name {
        static NONE: Name = Name::new_static("");
        self.status.admission.as_ref().map_or(&NONE, |it| &it.cluster_queue)
    }

    pub(crate) fn shares_local_queue_with(&self, other: &Self) -> bool {
        (self.namespace(), &self.spec.queue_name) == (other.namespace(), &other.spec.queue_name)
    }

    pub(crate) fn assignment(&self, pod_set: &str) -> Option<&Assignment> {
        self.assignments().iter().find(|it| it.name == pod_set)
    }

    /// The domains that it holds, each with its position among the assignments and within one.
    pub(crate) fn domains(&self) -> impl Iterator<Item = ([usize; 2], &Domain)> {
        let assignments = self.assignments().iter().filter(|_| self.holds_quota());
        assignments.enumerate().flat_map(|(outer, assigned)| {
            let domains = assigned.topology_assignment.iter().flat_map(|it| &it.0);
            domains.enumerate().map(move |(inner, (domain, _))| ([outer, inner], domain))
        })
    }

    pub(crate) fn place_at(&self, [outer, inner]: [usize; 2]) -> Option<Place<'_>> {
        let assigned = self.assignments().get(outer)?;
        let (domain, count) = assigned.topology_assignment.as_ref()?.0.get(inner)?;
        Some(Place { workload: self, set: self.pod_set(&assigned.name)?, domain, count: *count })
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Place<'_>> {
        self.domains().filter_map(|(position, _)| self.place_at(position))
    }

    pub(crate) fn is_placed(&self) -> bool {
        self.holds_quota() && self.assignments().iter().any(|it| it.topology_assignment.is_some())
    }

    pub(crate) fn priority(&self) -> i64 {
        self.spec.priority
    }

    /// The WorkloadPriorityClass or the PriorityClass from which it has its priority.
    pub(crate) fn priority_class(&self) -> Option<ObjectId> {
        let (kind, name) = match (&self.spec.priority_class_ref, &*self.spec.priority_class_source)
        {
            (Some(class), _) => (&*class.kind, &class.name),
            (_, "kueue.x-k8s.io/workloadpriorityclass") => {
                ("WorkloadPriorityClass", &self.spec.priority_class_name)
            }
            _ => ("PriorityClass", &self.spec.priority_class_name),
        };
        (!name.is_empty()).then(|| ObjectId::new(kind, "", name))
    }

    /// Whether an annotation may give it another priority than its spec says.
    pub(crate) fn is_boosted(&self) -> bool {
        self.annotation("kueue.x-k8s.io/priority-boost").is_some()
    }

    /// Whether someone has changed its spec. A write of its status, or a conversion, may spell the
    /// same spec differently, and leaves the generation as it is.
    pub(crate) fn is_edit_of(&self, old: &Self) -> bool {
        (self.generation().is_none() || self.generation() != old.generation())
            && old.spec != self.spec
    }

    /// The name of one of its admission checks that is in this state.
    pub(crate) fn check_in(&self, state: &str) -> Option<&str> {
        Some(&self.status.admission_checks.iter().find(|it| it.state == state)?.name)
    }

    pub(crate) fn is_refused_by_a_check(&self) -> bool {
        self.check_in("Retry").or(self.check_in("Rejected")).is_some()
    }

    /// The end of its backoff, in milliseconds since 1970.
    pub(crate) fn requeue_unix_ms(&self) -> Option<i64> {
        self.status.standing.requeue_unix_ms
    }

    /// When it was evicted because its pods were not ready in time, if it was.
    pub(crate) fn timed_out_at(&self) -> Option<&str> {
        let evicted = self.condition(Evicted).filter(|it| it.is_true())?;
        (evicted.reason == "PodsReadyTimeout").then(|| evicted.since().max(self.created()))
    }

    /// Whether the manager says that it is not back in its queue after an eviction.
    pub(crate) fn is_out_of_queue(&self) -> bool {
        self.condition(Requeued).is_some_and(Condition::is_false)
    }

    /// Whether Kueue keeps it out of its queue on purpose.
    pub(crate) fn is_held(&self) -> bool {
        self.annotation("kueue.x-k8s.io/admission-gated-by").is_some_and(|it| !it.is_empty())
            || self.is_on_hold()
            || self.is(WaitingForReplacementPods)
            || self.label("kueue.x-k8s.io/concurrent-admission-parent").is_some()
    }

    /// The Workload of a StatefulSet that is scaled to zero is on hold.
    pub(crate) fn is_on_hold(&self) -> bool {
        self.condition(QuotaReserved).is_some_and(|it| it.reason == "OnHold")
    }

    /// The name of the slice of the same elastic job that this one is to replace.
    pub(crate) fn slice_to_replace(&self) -> Option<&str> {
        self.annotation(SLICE_TO_REPLACE)?.rsplit('/').next()
    }

    pub(crate) fn is_of_a_pod_group(&self) -> bool {
        self.annotation("kueue.x-k8s.io/is-group-workload") == Some("true")
    }

    /// Its controller. A pod group's Workload has none, and all its owners count.
    pub(crate) fn job_owners(&self) -> &[Owner] {
        self.controller().map_or(self.owners(), std::slice::from_ref)
    }

    /// The pod set that a pod of its job was made from, if that can be told.
    pub(crate) fn pod_set_of(&self, pod: &Meta) -> Option<&PodSet> {
        let role = POD_SET_LABELS.iter().find_map(|it| pod.label(it));
        let names = [
            pod.label("kueue.x-k8s.io/podset"),
            pod.annotation("kueue.x-k8s.io/role-hash"),
            role.map(|it| if it == "headgroup" { "head" } else { it }),
        ];
        let is_named =
            |set: &&PodSet| names.iter().flatten().any(|it| it.eq_ignore_ascii_case(&set.name));
        match &*self.spec.pod_sets {
            [only] => Some(only),
            sets => sets.iter().find(is_named),
        }
    }

    /// A hash of the fields of its spec that bear on its admission.
    pub(crate) fn demand_hash(&self) -> u64 {
        *self.spec.demand_hash.get_or_init(|| {
            let hasher = &mut DefaultHasher::new();
            (self.spec.priority, &self.spec.preemption_gates).hash(hasher);
            for set in self.spec.pod_sets.iter() {
                (&set.name, set.count, set.min_count, &set.topology_request).hash(hasher);
                set.pod().hash_demand(hasher);
            }
            hasher.finish()
        })
    }
}

impl Fields<WorkloadSpec, WorkloadStatus> {
    pub(crate) fn is_active(&self) -> bool {
        self.spec.active != Some(false)
    }

    pub(crate) fn assignments(&self) -> &[Assignment] {
        self.status.admission.as_ref().map_or(&[], |it| &it.pod_set_assignments)
    }

    pub(crate) fn pod_set(&self, name: &str) -> Option<&PodSet> {
        self.spec.pod_sets.iter().find(|it| it.name == name)
    }

    pub(crate) fn requeue_at(&self) -> Option<&str> {
        self.status.requeue_state.requeue_at.as_deref()
    }

    /// How many pods of a pod set have finished and need no quota.
    pub(crate) fn reclaimed(&self, pod_set: &str) -> i64 {
        self.status.reclaimable_pods.iter().find(|it| it.name == pod_set).map_or(0, |it| it.count)
    }

    /// For how many pods a pod set was admitted, and how many of those it is still charged for.
    pub(crate) fn admitted_and_charged(&self, assigned: &Assignment) -> (i64, i64) {
        let wanted = self.pod_set(&assigned.name).and_then(|it| it.count);
        let admitted = assigned.count.or(wanted).unwrap_or(1);
        let needed = wanted.unwrap_or(admitted).saturating_sub(self.reclaimed(&assigned.name));
        (admitted, needed.min(admitted).max(0))
    }

    fn work_out_charge(&self) -> Charge {
        let mut charge = Charge::new();
        for assigned in self.assignments() {
            let (admitted, charged) = self.admitted_and_charged(assigned);
            for (resource, amount) in &assigned.resource_usage {
                let flavor = assigned.flavors.get(resource.as_str()).cloned().unwrap_or_default();
                *charge.entry((flavor, resource.into())).or_default() +=
                    amount.scaled(charged, admitted);
            }
        }
        charge
    }
}

/// A charge, whatever its flavors.
pub(crate) fn by_resource(charge: &Charge) -> Requests {
    let mut total = Requests::new();
    for ((_, resource), amount) in charge {
        *total.entry(resource.to_string()).or_default() += *amount;
    }
    total
}

#[test]
fn finished_pods_are_not_charged() {
    let assigned = serde_json::json!({"name": "main", "count": 4, "flavors": {"cpu": "x"}, "resourceUsage": {"cpu": "8"}});
    let workload = serde_json::json!({
        "spec": {"podSets": [{"name": "main", "count": 4}]},
        "status": {"reclaimablePods": [{"name": "main", "count": 1}], "admission": {"podSetAssignments": [assigned]}},
    });
    let workload = Workload::decode(&workload.to_string()).unwrap();
    assert_eq!(workload.charge()[&("x".into(), "cpu".into())], Quantity::whole(6));
}
