//! What a Workload asks of its ClusterQueue, and on which flavors it could have it.

use queueproof_model::{
    config::TOPOLOGY_GATE,
    object::Object,
    quantity::Quantity,
    release::Trait,
    work::{self, Charge, Requests},
};
use serde_json::Value;

use super::transformations::{self, Rounding};
use crate::{
    ledger::Ledger,
    limits,
    moment::Moment,
    placement::{self, AFFINITY_TERMS},
};

/// Past this many ways to choose flavors, nothing is said of preemption.
const MOST_ASSIGNMENTS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Size {
    Full,
    /// The fewest pods with which it may be admitted.
    Least,
}

/// What one pod set asks of one resource group. It gets one flavor for all of that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    pub(crate) pod_set: String,
    pub(crate) each: Requests,
    pub(crate) count: i64,
    /// Those that suit the pods, in the queue's order.
    pub(crate) flavors: Vec<String>,
    /// Those of them that lack a label which the pods select and another flavor of the group has.
    /// Kueue before 0.18.2 passes them over.
    disputed: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub(crate) queue: String,
    pub(crate) parts: Vec<Part>,
    /// Whether the queue looks for a flavor in which it need not borrow.
    pub(crate) avoids_borrowing: bool,
    /// Whether it needs room on the nodes of a topology too.
    pub(crate) is_on_nodes: bool,
}

impl Part {
    pub(crate) fn with_count(&self, count: i64) -> Self {
        Self { count, ..self.clone() }
    }

    /// An elastic job stays on its flavor, and asks only for the pods that are not charged yet.
    fn grow_from(&mut self, old_slice: &Value) {
        let assignments = old_slice.list("status.admission.podSetAssignments");
        if let Some(old) = assignments.iter().find(|it| it["name"] == self.pod_set) {
            self.flavors.retain(|name| old.entries("flavors").any(|it| it.1 == name));
            let (_, charged) = work::admitted_and_charged(old_slice, old);
            self.count = self.count.saturating_sub(charged).max(0);
        }
    }

    pub(crate) fn on(&self, flavor: &str) -> Charge {
        let total = |(resource, each): (&String, &Quantity)| {
            ((flavor.into(), resource.clone()), each.scaled(self.count, 1))
        };
        self.each.iter().map(total).collect()
    }
}

pub(crate) fn sum(mut charge: Charge, more: Charge) -> Charge {
    more.into_iter().for_each(|(pool, amount)| *charge.entry(pool).or_default() += amount);
    charge
}

fn flavors_in<'a>(now: Moment<'a>, group: &'a Value) -> impl Iterator<Item = &'a Value> {
    group
        .list("flavors")
        .iter()
        .filter_map(move |it| now.cluster.find("ResourceFlavor", "", it.text("name")))
}

fn all_flavors<'a>(now: Moment<'a>, queue: &'a Value) -> impl Iterator<Item = &'a Value> {
    queue.list("spec.resourceGroups").iter().flat_map(move |it| flavors_in(now, it))
}

fn has_topology(flavor: &Value) -> bool {
    flavor.has("spec.topologyName")
}

/// The level that a pod set requires or prefers.
pub(crate) fn level_of(set: &Value) -> Option<&str> {
    set["topologyRequest"]["required"].as_str().or(set["topologyRequest"]["preferred"].as_str())
}

fn asks_for_topology(set: &Value) -> bool {
    let fields = [
        "required",
        "preferred",
        "unconstrained",
        "podSetSliceRequiredTopology",
        "podsetSliceRequiredTopologyConstraints",
    ];
    fields.iter().any(|field| set["topologyRequest"].has(field))
}

fn is_topology_aware(now: Moment) -> Option<bool> {
    now.gate(TOPOLOGY_GATE).or(now.subjects.leader().map(|it| it.release.has(Trait::TopologyAware)))
}

/// Whether a Workload is placed on nodes, or would be if the manager is aware of topologies.
fn wants_nodes(now: Moment, workload: &Value, queue: &Value) -> bool {
    workload.list("spec.podSets").iter().any(asks_for_topology)
        || all_flavors(now, queue).next().is_some() && all_flavors(now, queue).all(has_topology)
}

/// Why the model cannot tell whether a Workload fits in its ClusterQueue, if it cannot.
pub(crate) fn unmodelled(now: Moment, workload: &Value, queue: &Value) -> Option<&'static str> {
    let (config, sets) = (now.config(), workload.list("spec.podSets"));
    let has_devices = |set: &Value| {
        let pod = set.at("template.spec");
        !pod.list("resourceClaims").is_empty()
            || config.has("resources.deviceClassMappings")
                && work::pod_requests(pod).keys().any(|it| work::may_be_mapped(config, queue, it))
    };
    let is_grouped = |set: &Value| set["topologyRequest"].has("podSetGroupName");
    // A pod set that asks for no topology goes to a flavor without one, if the queue has any.
    let is_mixed =
        || !sets.iter().all(asks_for_topology) && !all_flavors(now, queue).all(has_topology);
    let is_simple = || {
        let is_sliced =
            |set: &Value| set.entries("topologyRequest").any(|it| it.0.contains("Slice"));
        !sets.iter().any(is_sliced)
            && !is_mixed()
            && (work::slice_to_replace(workload).is_none()
                || now.gate("ElasticJobsViaWorkloadSlicesWithTAS") == Some(true))
            && queue.list("spec.resourceGroups").len() == 1
            && queueproof_model::queues::admission_checks(queue).next().is_none()
            && now.has_real_scheduler()
    };
    let is_placed = is_topology_aware(now) != Some(false) && wants_nodes(now, workload, queue);
    if is_placed && !is_simple() || sets.iter().any(is_grouped) {
        Some(
            "work is placed in a topology in part, in slices or groups, over several resource groups or after a check",
        )
    } else if sets.iter().any(has_devices) {
        Some("work asks for devices through DRA")
    } else if limits::are_unknown(now.cluster, workload) {
        Some("LimitRanges or RuntimeClasses may apply that could not be read")
    } else {
        None
    }
}

/// Whether the pods select by a label that this flavor lacks and another of its group has.
fn is_disputed(flavor: &Value, group: &[&Value], pod: &Value) -> bool {
    let expressions = pod.list(AFFINITY_TERMS).iter().flat_map(|it| it.list("matchExpressions"));
    let mut keys = pod
        .entries("nodeSelector")
        .map(|it| it.0.as_str())
        .chain(expressions.map(|it| it.text("key")));
    let declares = |flavor: &Value, key: &str| !flavor.at("spec.nodeLabels")[key].is_null();
    keys.any(|key| !declares(flavor, key) && group.iter().any(|it| declares(it, key)))
}

impl Demand {
    /// There is none if the queue can never admit the Workload, or the model cannot tell.
    pub(crate) fn of(now: Moment, workload: &Value, queue: &Value, size: Size) -> Option<Self> {
        if unmodelled(now, workload, queue).is_some()
            || !placement::takes_namespace(now.cluster, queue, workload.namespace())
        {
            return None;
        }
        let (groups, is_aware) =
            (queue.list("spec.resourceGroups"), is_topology_aware(now) != Some(false));
        let is_covered = |resource: &str| groups.iter().any(|group| work::covers(group, resource));
        let (is_on_nodes, mut parts) = (is_aware && wants_nodes(now, workload, queue), Vec::new());
        for set in workload.list("spec.podSets") {
            let full =
                set["count"].as_i64().unwrap_or(1).saturating_sub(work::reclaimed(workload, set));
            let least = set["minCount"].as_i64().filter(|_| {
                size == Size::Least
                    && now.has_real_scheduler()
                    && now.gate("PartialAdmission") != Some(false)
            });
            let (count, pod) = (least.map_or(full, |it| it.min(full)), set.at("template.spec"));
            let requests = limits::requests(now.cluster, workload.namespace(), pod)?;
            let mut requests =
                transformations::charged(now.config(), queue, &requests, Rounding::Up);
            // A request of zero needs a flavor that suits the pods, like any other.
            for resource in limits::named_resources(pod) {
                if is_covered(&resource) && !work::is_uncounted(now.config(), queue, &resource) {
                    requests.entry(resource).or_default();
                }
            }
            if is_covered("pods") {
                requests.insert("pods".into(), Quantity::whole(1));
            }
            if !requests.keys().all(|it| is_covered(it)) {
                return None;
            }
            let has_level = |flavor: &Value| {
                let topology = now.cluster.find("Topology", "", flavor.text("spec.topologyName"));
                let levels = topology.map_or(&[][..], |it| it.list("spec.levels"));
                level_of(set).is_none_or(|level| levels.iter().any(|it| it["nodeLabel"] == level))
            };
            let suits = |flavor: &&&Value| {
                placement::suits(flavor, pod)
                    && (!is_aware
                        || has_topology(flavor) == is_on_nodes
                            && (!is_on_nodes || has_level(flavor)))
            };
            for group in groups {
                let mut each = requests.clone();
                each.retain(|resource, _| work::covers(group, resource));
                if !each.is_empty() {
                    let all = Vec::from_iter(flavors_in(now, group));
                    let disputed = all.iter().filter(|it| is_disputed(it, &all, pod));
                    parts.push(Part {
                        pod_set: set.text("name").into(),
                        each,
                        count,
                        flavors: all.iter().filter(suits).map(|it| it.name().into()).collect(),
                        disputed: disputed.map(|it| it.name().into()).collect(),
                    });
                }
            }
        }
        let old_slice = work::slice_to_replace(workload)
            .and_then(|it| now.cluster.find("Workload", workload.namespace(), it));
        if let Some(old_slice) = old_slice.filter(|it| work::holds_quota(it)) {
            parts.iter_mut().for_each(|it| it.grow_from(old_slice));
        }
        let avoids_borrowing = queue.text("spec.flavorFungibility.whenCanBorrow")
            == "TryNextFlavor"
            && now.gate("FlavorFungibility") != Some(false);
        Some(Self { queue: queue.name().into(), parts, avoids_borrowing, is_on_nodes })
    }

    /// The same on the flavors of which all releases agree that they suit, if it needs only quota.
    pub(crate) fn undisputed(mut self) -> Option<Self> {
        for Part { flavors, disputed, .. } in &mut self.parts {
            flavors.retain(|it| !disputed.contains(it));
        }
        (!self.is_on_nodes).then_some(self)
    }

    /// What it takes if each part in turn gets the first flavor that will do, unless one finds none.
    pub(crate) fn choose(&self, ledger: &Ledger) -> Option<Charge> {
        self.parts.iter().try_fold(Charge::new(), |taken, part| {
            let with_taken = |flavor: &String| {
                let mut own = part.on(flavor);
                own.iter_mut()
                    .for_each(|(pool, it)| *it += taken.get(pool).copied().unwrap_or_default());
                own
            };
            let mut fitting =
                part.flavors.iter().map(with_taken).filter(|it| ledger.has_room(&self.queue, it));
            let first = fitting.next()?;
            let borrows = |it: &Charge| ledger.borrows_with(&self.queue, it);
            let better =
                (self.avoids_borrowing && borrows(&first)).then(|| fitting.find(|it| !borrows(it)));
            let chosen = better.flatten().unwrap_or(first);
            Some(taken.into_iter().chain(chosen).collect())
        })
    }

    /// The same with every part on one flavor.
    pub(crate) fn only_on(&self, flavor: &str) -> Self {
        let mut narrow = self.clone();
        narrow.parts.iter_mut().for_each(|part| part.flavors.retain(|it| it == flavor));
        narrow
    }

    pub(crate) fn fits(&self, ledger: &Ledger) -> bool {
        self.choose(ledger).is_some()
    }

    /// What it would take under each choice of flavors, unless those are too many.
    pub(crate) fn assignments(&self) -> Option<Vec<Charge>> {
        self.parts.iter().try_fold(vec![Charge::new()], |so_far, part| {
            let longer = so_far
                .iter()
                .flat_map(|taken| part.flavors.iter().map(|it| sum(taken.clone(), part.on(it))));
            (so_far.len() * part.flavors.len() <= MOST_ASSIGNMENTS).then(|| longer.collect())
        })
    }

    /// At least what it would take under any choice of flavors.
    pub(crate) fn on_every_flavor(&self) -> Charge {
        self.parts
            .iter()
            .flat_map(|part| part.flavors.iter().map(|it| part.on(it)))
            .fold(Charge::new(), sum)
    }
}
