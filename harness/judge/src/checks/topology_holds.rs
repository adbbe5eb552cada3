//! Is work placed where it can run, and admitted where there is room for it?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Entitlement, Mismatch},
    object::ObjectId,
};

use super::checker::*;
use crate::{
    scheduler::{
        demand::Demand,
        domains, limits,
        nodes::{self, Pods},
        policies,
        waiting::Waiting,
    },
    state::{cluster::Cluster, quota::Ledger},
    view::{ConditionType::*, Id, Name, Node, Object, Place, Pod, PodSet, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Found, Topic::Written, Topic::Assigned],
    holds_when: "A topology assignment satisfies its pods' selectors, required affinity and \
        tolerations, and the level that they require. Within the bound, a Workload of one pod set \
        that has room in its quota and on the nodes is admitted, and no admitted pod stays \
        unschedulable because of where Kueue put it.",
    what_to_do: "The job holds quota and cannot run, or waits beside free nodes. Check the labels \
        of the nodes against the Topology and the flavor. If they are right, this is a fault of \
        Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct TopologyHolds {
    /// The pods for which the scheduler of Kubernetes finds no node.
    unschedulable: BTreeMap<Id, Pod>,
    /// By flavor, the node at which the next search for room begins.
    search_starts: BTreeMap<Name, Id>,
}

impl Checker for TopologyHolds {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Found(Object::Pod(pod))
            | Change::Written(Write { new: Some(Object::Pod(pod)), .. })
                if is_unschedulable(pod) =>
            {
                self.unschedulable.insert(pod.id.clone(), pod.clone());
            }
            Change::Written(write) => drop(self.unschedulable.remove(write.id)),
            Change::Assigned(workload, before) if now.has_real_scheduler() && !now.is_early() => {
                judge(now, workload, before, out)
            }
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        match scope {
            _ if !now.has_real_scheduler() || !now.cluster.has_any("Topology") => {}
            Scope::Cluster => {
                duties.extend(self.unschedulable.values().filter_map(|it| pinned_in_vain(now, it)));
            }
            Scope::Waiting(waiting) => {
                for (alike, demand) in waiting.candidates.iter().filter(|(_, it)| it.is_on_nodes) {
                    // Nothing is owed to a younger one that is not owed to an older.
                    duties.extend(alike.front().map_while(|it| {
                        Some(alike.duty(it, waiting.queue, self.owed_to(now, waiting, it, demand)?))
                    }));
                }
            }
            _ => {}
        }
    }
}

impl TopologyHolds {
    fn owed_to(
        &mut self,
        now: Context,
        waiting: &Waiting,
        workload: &Workload,
        demand: &Demand,
    ) -> Option<Cause> {
        let ledger = waiting.ledger_for(workload)?;
        let (queue, said) = (waiting.queue.id.to_string(), workload.why_waiting().into());
        if let Some(flavor) = self.flavor_with_room(now, workload, demand, ledger, &|_| false) {
            return Some(Cause::FitsOnNodesAndWaits { queue, flavor, said });
        }
        (!waiting.is_evicting
            && self.fits_by_preemption(now, workload, waiting.queue, demand, ledger.clone()))
        .then_some(Cause::PreemptionOwed { queue, right: Entitlement::WithinQueue, said })
    }

    /// A flavor in which a Workload has both quota and room on the nodes.
    fn flavor_with_room<'a>(
        &mut self,
        now: Context,
        workload: &'a Workload,
        demand: &Demand,
        ledger: &Ledger,
        is_to_go: &dyn Fn(&Workload) -> bool,
    ) -> Option<String> {
        let sized = |set: &'a PodSet| {
            let part = demand.parts.iter().find(|it| it.pod_set == set.name)?;
            Some(Pods {
                set,
                spec: limits::adjusted(now.cluster, workload.namespace(), set.pod())?,
                count: part.count,
            })
        };
        let has_room = |name: &&Name| {
            let sets = || workload.spec.pod_sets.iter().map(sized).collect::<Option<Vec<_>>>();
            let flavor = now.cluster.flavor(name).filter(|_| demand.only_on(name).fits(ledger));
            flavor.is_some_and(|flavor| {
                let first = || ObjectId::new("Node", "", "").into();
                let start = self.search_starts.entry(Name::clone(name)).or_insert_with(first);
                sets().is_some_and(|sets| {
                    nodes::have_room(start, now.cluster, flavor, &sets, is_to_go)
                })
            })
        };
        demand.parts.first()?.flavors.iter().find(has_room).map(Name::to_string)
    }

    /// Whether it would have such a flavor without the Workloads of its own queue that it may preempt.
    fn fits_by_preemption(
        &mut self,
        now: Context,
        workload: &Workload,
        queue: &Queue,
        demand: &Demand,
        mut ledger: Ledger,
    ) -> bool {
        let policy = queue.within_queue();
        let is_victim = |it: &Workload| {
            it.holds_quota()
                && it.cluster_queue() == queue.name()
                && policies::allows(now, policy, workload, it) == Some(true)
        };
        let is_entitled = policy != "Never"
            && workload.spec.preemption_gates.is_none()
            && !ledger.emptied().borrows_with(queue.name(), &demand.on_every_flavor());
        let victims = Vec::from_iter(
            now.cluster
                .holders_in(queue.name(), policies::reach(policy, workload))
                .filter(|it| is_entitled && is_victim(it)),
        );
        victims.iter().for_each(|it| ledger.give_back(queue.name(), it.charge()));
        !victims.is_empty()
            && self.flavor_with_room(now, workload, demand, &ledger, &is_victim).is_some()
    }
}

fn judge<'a>(
    now: Context,
    workload: &'a Workload,
    before: Option<&'a Workload>,
    out: &mut Findings,
) {
    let key = |place: &Place<'a>| (&place.set.name, place.domain, place.count);
    let earlier =
        BTreeSet::from_iter(before.into_iter().flat_map(Workload::places).map(|it| key(&it)));
    let places = Vec::from_iter(workload.places());
    let new = Vec::from_iter(places.iter().filter(|it| !earlier.contains(&key(it))));
    if new.is_empty() {
        return;
    }
    out.exercise(Check::TopologyHolds);
    let wrong = |view: &Cluster| {
        // A view from before its nodes were there explains no placement on them.
        if new.iter().any(|it| domains::nodes_in(view, it.domain).next().is_none()) {
            return Some(None);
        }
        let misshapen =
            || workload.spec.pod_sets.iter().find_map(|it| misshapen(view, workload, it, &places));
        new.iter().find_map(|it| unsuitable(view, workload, it)).or_else(misshapen).map(Some)
    };
    if let Some(cause) = now.in_every_view(wrong).flatten() {
        out.violation(&workload.id, cause);
    }
}

fn is_unschedulable(pod: &Pod) -> bool {
    pod.goes_on() && pod.condition(PodScheduled).is_some_and(|it| it.reason == "Unschedulable")
}

fn unsuitable(
    view: &Cluster,
    workload: &Workload,
    Place { set, domain, .. }: &Place,
) -> Option<Cause> {
    let flavors = workload.assignment(&set.name)?.flavors.values().filter_map(|it| view.flavor(it));
    let updates = workload.status.admission_checks.iter().flat_map(|it| it.pod_set_updates.iter());
    let added = flavors.map(|it| &it.spec.tolerations).chain(updates.map(|it| &it.tolerations));
    let tolerations = Vec::from_iter(added.flat_map(|it| it.iter().cloned()));
    let why = nodes::mismatch_of_all(domains::nodes_in(view, domain), |it| {
        nodes::mismatch(it, set.pod(), &tolerations)
    })?;
    let (pod_set, above_hosts) = (set.name.to_string(), domains::is_above_hosts(domain));
    Some(Cause::UnsuitableDomain { pod_set, domain: domains::name_of(domain), why, above_hosts })
}

/// What is wrong with all the places of one pod set together.
fn misshapen(view: &Cluster, workload: &Workload, set: &PodSet, places: &[Place]) -> Option<Cause> {
    let (pod_set, own) =
        (set.name.to_string(), || places.iter().filter(|it| it.set.name == set.name));
    let placed = own().map(|it| it.count).reduce(i64::saturating_add)?;
    if let Some(admitted) = workload.assignment(&set.name)?.count.filter(|it| *it != placed) {
        return Some(Cause::WrongPlaceCount { pod_set, placed, admitted });
    }
    let level = set.topology_request.required.as_deref()?;
    let nodes = own().flat_map(|it| domains::nodes_in(view, it.domain));
    let domains = BTreeSet::from_iter(nodes.filter_map(|it| it.label(level))).len();
    (domains > 1).then(|| Cause::LevelIgnored { pod_set, level: level.into(), domains })
}

/// What has happened to the nodes since the placement, or has come to them, is not Kueue's doing.
fn pinned_in_vain(now: Context, pod: &Pod) -> Option<Duty> {
    let cluster = now.cluster;
    let workload = cluster.workloads_of(&cluster.job_ref(pod)?.uid).find(|it| it.may_run())?;
    let mut places = domains::places_at(cluster, &pod.spec.node_selector);
    let domain = places.find(|it| it.workload.id == workload.id)?.domain;
    let seen_by_ms =
        cluster.history_of(workload)?.standing_ms.saturating_sub(now.manifest.bounds.stale_ms);
    let is_unchanged = |it: &Node| {
        cluster.history_of(it).is_some_and(|it| it.edited_ms.is_none_or(|ms| ms < seen_by_ms))
    };
    // Of a Workload that was placed before recording began, that cannot be told.
    let was_seen_placed =
        cluster.history_of(workload).is_some_and(|it| it.first_ms < it.standing_ms);
    if !was_seen_placed || !domains::nodes_in(cluster, domain).all(is_unchanged) {
        return None;
    }
    let was_known = |it: &&Pod| {
        !it.is_terminating()
            && (nodes::is_placed(cluster, it)
                || cluster
                    .history_of(it)
                    .is_some_and(|it| it.bound_ms.is_some_and(|ms| ms < seen_by_ms)))
    };
    let each = domains::footprint(&pod.spec, 1);
    let why_not = |node: &Node| {
        let loads = Vec::from_iter(cluster.pods_on(node).filter(was_known).map(nodes::load_of));
        let is_full = nodes::room(node, &loads, &each, 1) == 0;
        nodes::mismatch(node, &pod.spec, &[]).or(is_full.then_some(Mismatch::Room))
    };
    let why = nodes::mismatch_of_all(domains::nodes_in(cluster, domain), why_not)?;
    let (pod, above_hosts) = (pod.name().into(), domains::is_above_hosts(domain));
    Some(Duty::new(&workload.id, Cause::PodPinnedInVain { pod, why, above_hosts }))
}
