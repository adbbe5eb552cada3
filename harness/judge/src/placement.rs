//! Whether a waiting Workload must be admitted. Whatever is in doubt counts as no, so that a
//! missed deadline is never a false alarm.

use std::cmp::Ordering;

use serde_json::Value;

use crate::{
    ledger::{Ledger, Room},
    object::Object,
    quantity::Quantity,
    work::{self, Charge},
    world::World,
};

pub(crate) struct Placement<'a> {
    pub(crate) world: &'a World,
    pub(crate) ledger: &'a Ledger,
    pub(crate) config: &'a Value,
}

pub(crate) fn is_stopped(queue: &Value) -> bool {
    !matches!(queue.text("spec.stopPolicy"), "" | "None")
}

/// A ClusterQueue's admission checks, each with the flavors that it is limited to.
pub(crate) fn admission_checks(queue: &Value) -> impl Iterator<Item = (&str, &[Value])> {
    let plain = queue.list("spec.admissionChecks").iter().filter_map(Value::as_str);
    let ruled = queue.list("spec.admissionChecksStrategy.admissionChecks").iter();
    plain.map(|name| (name, &[][..])).chain(ruled.map(|it| (it.text("name"), it.list("onFlavors"))))
}

/// Whether labels satisfy a label selector. One that is not set selects nothing.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    !selector.is_null()
        && selector.entries("matchLabels").all(|(key, value)| labels[key] == *value)
        && selector.list("matchExpressions").iter().all(|it| satisfies(labels, it))
}

fn satisfies(labels: &Value, expression: &Value) -> bool {
    let value = &labels[expression.text("key")];
    match expression.text("operator") {
        "In" => expression.list("values").contains(value),
        "NotIn" => !expression.list("values").contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        _ => false,
    }
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let same_or_any = |field| ["", taint.text(field)].contains(&toleration.text(field));
    same_or_any("key")
        && same_or_any("effect")
        && (toleration["operator"] == "Exists" || toleration.text("value") == taint.text("value"))
}

/// Whether Kueue admits nothing while an admitted Workload's pods are not ready.
pub(crate) fn blocks_admission(config: &Value) -> bool {
    let setting = |name: &str| config["waitForPodsReady"][name].as_bool();
    // Before v1beta2 the feature has a switch, and blocks unless told not to.
    match config.version() {
        "v1beta1" => setting("enable") == Some(true) && setting("blockAdmission") != Some(false),
        _ => setting("blockAdmission") == Some(true),
    }
}

pub(crate) fn takes_namespace(world: &World, queue: &Value, namespace: &str) -> bool {
    let namespace = world.find("Namespace", "", namespace);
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

fn is_backing_off(workload: &Value) -> bool {
    let refused = |check: &Value| matches!(check.text("state"), "Retry" | "Rejected");
    workload.has("status.requeueState.requeueAt")
        || workload.condition("Requeued").is_some_and(|it| it["status"] == "False")
        || workload.list("status.admissionChecks").iter().any(refused)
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
        let unmodelled = blocks_admission(self.config)
            || !self.config.list("resources.transformations").is_empty();
        let queue = self.queue_of(workload).filter(|_| !unmodelled)?;
        let blocks = |other: &'a Value| {
            self.queue_of(other).is_some_and(|it| it.name() == queue.name())
                && !is_behind(other, workload)
                && !self.fits(other, queue)
        };
        let blocked = || {
            queue.text("spec.queueingStrategy") == "StrictFIFO"
                && self.world.unfinished_workloads().any(blocks)
        };
        (self.is_open(queue) && self.fits(workload, queue) && !blocked()).then_some(queue)
    }

    /// The ClusterQueue in which a Workload waits its turn.
    fn queue_of(&self, workload: &Value) -> Option<&'a Value> {
        if !work::is_waiting(workload) || is_backing_off(workload) {
            return None;
        }
        let local = self.world.local_queue_of(workload)?;
        self.world
            .find("ClusterQueue", "", local.text("spec.clusterQueue"))
            .filter(|_| !is_stopped(local))
    }

    fn flavor(&self, named: &Value) -> Option<&'a Value> {
        self.world.find("ResourceFlavor", "", named.text("name"))
    }

    fn is_open(&self, queue: &Value) -> bool {
        let is_whole = |flavor: &Value| match flavor.text("spec.topologyName") {
            "" => true,
            topology => self.world.find("Topology", "", topology).is_some(),
        };
        let is_active =
            |name| self.world.find("AdmissionCheck", "", name).is_some_and(|it| it.is("Active"));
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
        takes_namespace(self.world, queue, workload.namespace())
            && workload.list("spec.podSets").iter().all(|set| {
                let count = set["count"].as_i64().unwrap_or(1);
                self.place(
                    set,
                    count.saturating_sub(work::reclaimed(workload, set)),
                    queue,
                    &mut taken,
                )
            })
    }

    /// Gives each resource group of a pod set the first flavor with room, and adds it to `taken`.
    fn place(&self, set: &Value, count: i64, queue: &Value, taken: &mut Charge) -> bool {
        let placed_by = ["required", "preferred", "unconstrained", "podSetSliceRequiredTopology"];
        if placed_by.iter().any(|field| set["topologyRequest"].has(field)) {
            return false;
        }
        let (pod, groups) = (set.at("template.spec"), queue.list("spec.resourceGroups"));
        let is_covered = |resource: &str| groups.iter().any(|group| work::covers(group, resource));
        let mut requests = work::pod_requests(pod);
        requests.retain(|resource, _| !work::is_uncounted(self.config, queue, resource));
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
                    let room = |(pool, amount): (_, &Quantity)| {
                        self.ledger.room(queue.name(), pool, *amount)
                    };
                    charge.iter().map(room).all(|room| room == Room::Yes)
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
