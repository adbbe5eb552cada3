//! What a Workload asks of its ClusterQueue, and on which flavors it could have it.

use queueproof_model::{
    config::TOPOLOGY_GATE, object::Object, quantity::Quantity, release::Trait, work::Requests,
};

use super::{
    limits, placement,
    transformations::{self, Rounding},
};
use crate::{
    state::{context::Context, quota::Ledger},
    view::{Charge, Flavor, Name, PodSet, PodSpec, Queue, ResourceGroup, Workload},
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
    pub(crate) pod_set: Name,
    pub(crate) each: Requests,
    pub(crate) count: i64,
    /// The flavors that suit the pods, in the queue's order.
    pub(crate) flavors: Vec<Name>,
    /// The flavors that lack a label which the pods select and another flavor of the group has.
    /// Kueue before 0.18.2 passes them over.
    disputed: Vec<Name>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub(crate) queue: Name,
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
    fn grow_from(&mut self, old_slice: &Workload) {
        if let Some(old) = old_slice.assignment(&self.pod_set) {
            self.flavors.retain(|name| old.flavors.values().any(|it| it == name));
            let (_, charged) = old_slice.admitted_and_charged(old);
            self.count = self.count.saturating_sub(charged).max(0);
        }
    }

    pub(crate) fn on(&self, flavor: &str) -> Charge {
        let total = |(resource, each): (&String, &Quantity)| {
            ((flavor.into(), resource.into()), each.scaled(self.count, 1))
        };
        self.each.iter().map(total).collect()
    }
}

pub(crate) fn sum(mut charge: Charge, more: &Charge) -> Charge {
    more.iter().for_each(|(pool, amount)| *charge.entry(pool.clone()).or_default() += *amount);
    charge
}

fn flavors_in<'a>(now: Context<'a>, group: &'a ResourceGroup) -> impl Iterator<Item = &'a Flavor> {
    group.flavors.iter().filter_map(move |it| now.cluster.flavor(&it.name))
}

/// For each flavor of a queue, whether it has a topology.
pub(crate) fn topologies<'a>(now: Context<'a>, queue: &'a Queue) -> impl Iterator<Item = bool> {
    queue
        .flavors()
        .filter_map(move |it| Some(now.cluster.flavor(&it.name)?.spec.topology_name.is_some()))
}

fn is_sliced(set: &PodSet) -> bool {
    let request = &set.topology_request;
    request
        .pod_set_slice_required_topology
        .or(request.podset_slice_required_topology_constraints)
        .is_some()
}

fn asks_for_topology(set: &PodSet) -> bool {
    set.level().is_some() || set.topology_request.unconstrained.is_some() || is_sliced(set)
}

/// Whether the manager places work on nodes, or may do so.
fn is_topology_aware(now: Context) -> bool {
    now.gate(TOPOLOGY_GATE).or(now.subjects.leader().map(|it| it.release.has(Trait::TopologyAware)))
        != Some(false)
}

/// Whether a Workload is placed on the nodes of a topology.
pub(super) fn is_on_nodes(now: Context, workload: &Workload, queue: &Queue) -> bool {
    let wants_nodes = workload.spec.pod_sets.iter().any(asks_for_topology)
        || topologies(now, queue).reduce(|all, it| all && it) == Some(true);
    wants_nodes && is_topology_aware(now)
}

/// Why the model cannot tell whether a Workload fits in its ClusterQueue, if it cannot.
pub(crate) fn unmodelled(now: Context, workload: &Workload, queue: &Queue) -> Option<&'static str> {
    let (config, sets) = (now.config(), &workload.spec.pod_sets);
    let has_devices = |set: &PodSet| {
        !set.pod().resource_claims.is_empty()
            || set.pod().requests().keys().any(|it| config.may_map(queue, it))
    };
    // A pod set that asks for no topology goes to a flavor without one, if the queue has any.
    let is_mixed = || !sets.iter().all(asks_for_topology) && !topologies(now, queue).all(|it| it);
    let is_simple = || {
        !sets.iter().any(|it| is_sliced(it) || it.topology_request.pod_set_slice_size.is_some())
            && !is_mixed()
            && (workload.slice_to_replace().is_none()
                || now.gate("ElasticJobsViaWorkloadSlicesWithTAS") == Some(true))
            && queue.spec.resource_groups.len() == 1
            && queue.admission_checks().next().is_none()
            && now.has_real_scheduler()
    };
    let is_grouped = sets.iter().any(|it| it.topology_request.pod_set_group_name.is_some());
    if is_grouped || is_on_nodes(now, workload, queue) && !is_simple() {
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
fn is_disputed(flavor: &Flavor, group: &[&Flavor], pod: &PodSpec) -> bool {
    let expressions = pod.affinity_terms().iter().flat_map(|it| it.match_expressions.iter());
    let mut keys =
        pod.node_selector.iter().map(|(key, _)| key).chain(expressions.map(|it| it.text("key")));
    let declares = |flavor: &Flavor, key: &str| flavor.spec.node_labels.get(key).is_some();
    keys.any(|key| !declares(flavor, key) && group.iter().any(|it| declares(it, key)))
}

/// What a queue is charged for each pod of a pod set, unless it can never admit such a pod.
fn charged_for_each(
    now: Context,
    workload: &Workload,
    queue: &Queue,
    pod: &PodSpec,
) -> Option<Requests> {
    let adjusted = limits::adjusted(now.cluster, workload.namespace(), pod)?;
    let mut requests =
        transformations::charged(now.config(), queue, adjusted.requests(), Rounding::Up);
    // A request of zero needs a flavor that suits the pods, like any other.
    let resources = pod.all_containers().map(|it| &it.resources).chain([&pod.resources]);
    for resource in resources.flat_map(|it| it.requests.keys().chain(it.limits.keys())) {
        if !requests.contains_key(resource)
            && queue.covers(resource)
            && !now.config().is_uncounted(Some(queue), resource)
        {
            requests.insert(resource.clone(), Quantity::ZERO);
        }
    }
    requests.extend(queue.covers("pods").then(|| ("pods".into(), Quantity::whole(1))));
    requests.keys().all(|it| queue.covers(it)).then_some(requests)
}

impl Demand {
    /// There is none if the queue can never admit the Workload, or the model cannot tell.
    pub(crate) fn of(now: Context, workload: &Workload, queue: &Queue, size: Size) -> Option<Self> {
        if unmodelled(now, workload, queue).is_some()
            || !placement::takes_namespace(now.cluster, queue, workload.namespace())
        {
            return None;
        }
        let (is_aware, is_on_nodes, mut parts) =
            (is_topology_aware(now), is_on_nodes(now, workload, queue), Vec::new());
        for set in workload.spec.pod_sets.iter() {
            let full = set.count.unwrap_or(1).saturating_sub(workload.reclaimed(&set.name));
            let least = set.min_count.filter(|_| {
                size == Size::Least
                    && now.has_real_scheduler()
                    && now.gate("PartialAdmission") != Some(false)
            });
            let (count, pod) = (least.map_or(full, |it| it.min(full)), set.pod());
            let mut requests = charged_for_each(now, workload, queue, pod)?;
            let has_level = |flavor: &Flavor| {
                let mut levels = now
                    .cluster
                    .topology_of(flavor)
                    .into_iter()
                    .flat_map(|it| it.spec.levels.iter());
                set.level().is_none_or(|level| levels.any(|it| it.node_label == level))
            };
            let suits = |flavor: &&&Flavor| {
                let has_topology = flavor.spec.topology_name.is_some();
                placement::suits(flavor, pod)
                    && (!is_aware
                        || has_topology == is_on_nodes && (!is_on_nodes || has_level(flavor)))
            };
            for group in queue.spec.resource_groups.iter() {
                let each = Requests::from_iter(
                    requests.extract_if(.., |resource, _| group.covers(resource)),
                );
                if !each.is_empty() {
                    let all = Vec::from_iter(flavors_in(now, group));
                    let disputed = all.iter().filter(|it| is_disputed(it, &all, pod));
                    parts.push(Part {
                        pod_set: set.name.clone(),
                        each,
                        count,
                        flavors: all.iter().filter(suits).map(|it| it.name().into()).collect(),
                        disputed: disputed.map(|it| it.name().into()).collect(),
                    });
                }
            }
        }
        let old_slice = workload
            .slice_to_replace()
            .and_then(|it| now.cluster.workload(workload.namespace(), it));
        if let Some(old_slice) = old_slice.filter(|it| it.holds_quota()) {
            parts.iter_mut().for_each(|it| it.grow_from(old_slice));
        }
        let avoids_borrowing = queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor"
            && now.gate("FlavorFungibility") != Some(false);
        Some(Self { queue: queue.name().into(), parts, avoids_borrowing, is_on_nodes })
    }

    /// Whether some part is past the queue's own limits on every flavor.
    pub(crate) fn exceeds_own_limit(&self, ledger: &Ledger) -> bool {
        self.parts.iter().any(|part| {
            part.flavors.iter().all(|it| ledger.exceeds_own_limit(&self.queue, &part.on(it)))
        })
    }

    /// The demand on the flavors of which all releases agree that they suit, if it needs only quota.
    pub(crate) fn undisputed(mut self) -> Option<Self> {
        for Part { flavors, disputed, .. } in &mut self.parts {
            flavors.retain(|it| !disputed.contains(it));
        }
        (!self.is_on_nodes).then_some(self)
    }

    /// What it takes if each part in turn gets the first flavor that will do, unless one finds none.
    pub(crate) fn choose(&self, ledger: &Ledger) -> Option<Charge> {
        self.parts.iter().try_fold(Charge::new(), |taken, part| {
            let with_taken = |flavor: &Name| {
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

    /// The demand with every part on one flavor.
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
                .flat_map(|taken| part.flavors.iter().map(|it| sum(taken.clone(), &part.on(it))));
            (so_far.len() * part.flavors.len() <= MOST_ASSIGNMENTS).then(|| longer.collect())
        })
    }

    /// At least what it would take under any choice of flavors.
    pub(crate) fn on_every_flavor(&self) -> Charge {
        self.parts
            .iter()
            .flat_map(|part| part.flavors.iter().map(|it| part.on(it)))
            .fold(Charge::new(), |all, it| sum(all, &it))
    }
}
