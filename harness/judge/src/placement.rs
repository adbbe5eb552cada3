//! Whether a waiting Workload must be admitted. Whatever is in doubt counts as no, so that a
//! missed deadline is never a false alarm.

use std::cmp::Ordering;

use queueproof_model::{
    config::blocks_admission,
    object::Object,
    quantity::Quantity,
    queues::{admission_checks, is_stopped, satisfies, selects},
    work::{self, Charge, REQUEUE_AT, Requests},
};
use serde_json::Value;

use crate::{
    cluster::Cluster,
    ledger::{Fit, Ledger},
    limits,
};

pub(crate) struct Placement<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) ledger: &'a Ledger,
    pub(crate) ms: u64,
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let same_or_any = |field| ["", taint.text(field)].contains(&toleration.text(field));
    same_or_any("key")
        && same_or_any("effect")
        && (toleration["operator"] == "Exists" || toleration.text("value") == taint.text("value"))
}

pub(crate) fn takes_namespace(cluster: &Cluster, queue: &Value, namespace: &str) -> bool {
    let namespace = cluster.find("Namespace", "", namespace);
    namespace
        .is_some_and(|it| selects(queue.at("spec.namespaceSelector"), it.at("metadata.labels")))
}

/// Only the labels that the flavor itself declares can rule it out.
pub(crate) fn suits(flavor: &Value, pod: &Value) -> bool {
    let labels = flavor.at("spec.nodeLabels");
    let tolerations = || pod.list("tolerations").iter().chain(flavor.list("spec.tolerations"));
    let mut taints = flavor.list("spec.nodeTaints").iter();
    let terms = pod.list(
        "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms",
    );
    let allows = |term: &Value| {
        let mut expressions = term.list("matchExpressions").iter();
        expressions.all(|it| labels[it.text("key")].is_null() || satisfies(labels, it))
    };
    taints.all(|t| t["effect"] == "PreferNoSchedule" || tolerations().any(|it| tolerates(it, t)))
        && pod.entries("nodeSelector").all(|(key, it)| labels[key].is_null() || labels[key] == *it)
        && (terms.is_empty() || terms.iter().any(allows))
}

/// Once its `requeueAt` has passed, the manager owes it the rest of the way back into its queue.
fn is_backing_off(cluster: &Cluster, workload: &Value, ms: u64) -> bool {
    let has_check =
        |state| workload.list("status.admissionChecks").iter().any(|it| it["state"] == state);
    let is_out = workload.condition("Requeued").is_some_and(|it| {
        // The manager clears `requeueAt` before it says that the Workload is back.
        it["status"] == "False" && it["reason"] != "PodsReadyTimeout"
    });
    has_check("Rejected")
        || (workload.has(REQUEUE_AT) || is_out || has_check("Retry"))
            && !cluster.backoff_is_over(workload, ms)
}

/// Why the model cannot tell whether a Workload fits in its ClusterQueue, if it cannot.
pub(crate) fn unmodelled(
    cluster: &Cluster,
    ms: u64,
    workload: &Value,
    queue: &Value,
) -> Option<&'static str> {
    let (config, sets) = (cluster.manager_config(ms), workload.list("spec.podSets"));
    let asks_for_topology = |set: &Value| {
        let fields = ["required", "preferred", "unconstrained", "podSetSliceRequiredTopology"];
        fields.iter().any(|field| set["topologyRequest"].has(field))
    };
    let has_topology = |name: &Value| {
        let flavor = cluster.find("ResourceFlavor", "", name.as_str().unwrap_or_default());
        flavor.is_some_and(|it| it.has("spec.topologyName"))
    };
    let assigned = workload.list("status.admission.podSetAssignments").iter();
    let is_on_topology =
        assigned.flat_map(|it| it.entries("flavors")).any(|(_, it)| has_topology(it));
    let mut flavors =
        queue.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors")).peekable();
    let has_only_topologies =
        flavors.peek().is_some() && flavors.all(|it| has_topology(&it["name"]));
    let has_devices = |set: &Value| {
        let pod = set.at("template.spec");
        !pod.list("resourceClaims").is_empty()
            || config.has("resources.deviceClassMappings")
                && work::pod_requests(pod).keys().any(|it| work::may_be_mapped(config, queue, it))
    };
    if blocks_admission(config) {
        Some("waitForPodsReady blocks admission")
    } else if !config.list("resources.transformations").is_empty() {
        Some("resources are transformed")
    } else if is_on_topology || has_only_topologies || sets.iter().any(asks_for_topology) {
        Some("work is placed in a topology")
    } else if sets.iter().any(has_devices) {
        Some("work asks for devices through DRA")
    } else if limits::are_unknown(cluster, workload) {
        Some("LimitRanges or RuntimeClasses may apply that could not be read")
    } else {
        None
    }
}

/// Whether StrictFIFO surely puts `later` behind `earlier`. Timestamps are whole seconds, and an
/// eviction changes which one counts.
fn is_behind(later: &Value, earlier: &Value) -> bool {
    let priority = |workload: &Value| workload.at("spec.priority").as_i64().unwrap_or(0);
    let created = "metadata.creationTimestamp";
    match priority(later).cmp(&priority(earlier)) {
        Ordering::Equal => {
            later.text(created) > earlier.text(created) && earlier.condition("Evicted").is_none()
        }
        order => order == Ordering::Less,
    }
}

impl<'a> Placement<'a> {
    /// The ClusterQueue that must admit the Workload now, if any.
    pub(crate) fn must_admit(&self, workload: &'a Value) -> Option<&'a Value> {
        let is_modelled = |it: &&Value| unmodelled(self.cluster, self.ms, workload, it).is_none();
        let queue =
            self.queue_of(workload).filter(|_| !work::is_held(workload)).filter(is_modelled)?;
        let blocks = |other: &'a Value| {
            self.queue_of(other).is_some_and(|it| it.name() == queue.name())
                && !is_behind(other, workload)
                && (unmodelled(self.cluster, self.ms, other, queue).is_some()
                    || !self.fits(other, queue))
        };
        let blocked = || {
            queue.text("spec.queueingStrategy") == "StrictFIFO"
                && self.cluster.unfinished_workloads().any(blocks)
        };
        (self.is_open(queue) && self.fits(workload, queue) && !blocked()).then_some(queue)
    }

    /// The ClusterQueue in which a Workload waits its turn.
    fn queue_of(&self, workload: &Value) -> Option<&'a Value> {
        if !work::is_waiting(workload) || is_backing_off(self.cluster, workload, self.ms) {
            return None;
        }
        let local = self.cluster.local_queue_of(workload)?;
        self.cluster
            .find("ClusterQueue", "", local.text("spec.clusterQueue"))
            .filter(|_| !is_stopped(local))
    }

    fn flavor(&self, named: &Value) -> Option<&'a Value> {
        self.cluster.find("ResourceFlavor", "", named.text("name"))
    }

    fn is_open(&self, queue: &Value) -> bool {
        let is_whole = |flavor: &Value| match flavor.text("spec.topologyName") {
            "" => true,
            topology => self.cluster.find("Topology", "", topology).is_some(),
        };
        let is_active =
            |name| self.cluster.find("AdmissionCheck", "", name).is_some_and(|it| it.is("Active"));
        let groups = queue.list("spec.resourceGroups").iter();
        !is_stopped(queue)
            && !queue.is_terminating()
            && groups
                .flat_map(|it| it.list("flavors"))
                .all(|it| self.flavor(it).is_some_and(is_whole))
            && admission_checks(queue).all(|(name, _)| is_active(name))
    }

    fn fits(&self, workload: &Value, queue: &Value) -> bool {
        let mut taken = Charge::new();
        takes_namespace(self.cluster, queue, workload.namespace())
            && workload.list("spec.podSets").iter().all(|set| {
                let count = set["count"].as_i64().unwrap_or(1);
                let (count, pod) =
                    (count.saturating_sub(work::reclaimed(workload, set)), set.at("template.spec"));
                limits::requests(self.cluster, workload.namespace(), pod)
                    .is_some_and(|each| self.place((pod, each), count, queue, &mut taken))
            })
    }

    /// Gives each resource group of a pod set the first flavor with room, and adds it to `taken`.
    fn place(
        &self,
        (pod, mut requests): (&Value, Requests),
        count: i64,
        queue: &Value,
        taken: &mut Charge,
    ) -> bool {
        let (config, groups) =
            (self.cluster.manager_config(self.ms), queue.list("spec.resourceGroups"));
        let is_covered = |resource: &str| groups.iter().any(|group| work::covers(group, resource));
        requests.retain(|resource, _| !work::is_uncounted(config, queue, resource));
        if is_covered("pods") {
            requests.insert("pods".into(), Quantity::whole(1));
        }
        requests.keys().all(|resource| is_covered(resource))
            && groups.iter().all(|group| {
                let wanted = || requests.iter().filter(|(name, _)| work::covers(group, name));
                let on = |flavor: &Value| -> Charge {
                    let total = |(resource, each): (&String, &Quantity)| {
                        let pool = (flavor.name().to_owned(), resource.clone());
                        let already = taken.get(&pool).copied().unwrap_or_default();
                        (pool, already + each.scaled(count, 1))
                    };
                    wanted().map(total).collect()
                };
                let has_room = |charge: &Charge| {
                    let fits = |(pool, amount): (_, &Quantity)| {
                        self.ledger.fits(queue.name(), pool, *amount)
                    };
                    charge.iter().map(fits).all(|fits| fits == Fit::Yes)
                };
                let flavors = group.list("flavors").iter().filter_map(|it| self.flavor(it));
                // A flavor with a topology needs room on nodes as well, which is not modelled.
                let flavors = flavors.filter(|it| !it.has("spec.topologyName"));
                let found = flavors.filter(|it| suits(it, pod)).map(on).find(has_room);
                let placed = found.is_some() || wanted().next().is_none();
                taken.extend(found.unwrap_or_default());
                placed
            })
    }
}

/// The admission checks that apply to a Workload with quota, by its queue and flavors.
pub(crate) fn required_checks<'a>(
    view: &'a Cluster,
    workload: &'a Value,
) -> impl Iterator<Item = &'a str> {
    let assigned = workload.list("status.admission.podSetAssignments");
    let uses = |flavor: &Value| {
        assigned.iter().flat_map(|it| it.entries("flavors")).any(|(_, it)| it == flavor)
    };
    view.cluster_queue_of(workload)
        .into_iter()
        .flat_map(admission_checks)
        .filter(move |(_, flavors)| flavors.is_empty() || flavors.iter().any(uses))
        .map(|(name, _)| name)
}

pub(crate) fn unready_check(view: &Cluster, workload: &Value) -> Option<String> {
    let states = workload.list("status.admissionChecks");
    let is_ready =
        |name: &str| states.iter().any(|it| it["name"] == name && it["state"] == "Ready");
    required_checks(view, workload).find(|name| !is_ready(name)).map(str::to_owned)
}
