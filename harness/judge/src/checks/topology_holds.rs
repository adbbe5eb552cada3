//! Is work placed where it can run, and admitted where there is room for it?

use std::{cell::LazyCell, collections::BTreeSet};

use queueproof_model::{
    cause::{Cause, Entitlement, Mismatch},
    check::Check,
    object::{Object, ObjectId},
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    cluster::Cluster,
    findings::Findings,
    ledger::Ledger,
    limits,
    moment::{Moment, Write},
    scheduler::{
        demand::Demand,
        domains::{self, Place},
        nodes::{self, Load},
        policies::{self, WITHIN_QUEUE},
        turn::{self, Waiting},
    },
};

#[derive(Default)]
pub(super) struct TopologyHolds {
    /// The pods for which the scheduler of Kubernetes finds no node.
    unschedulable: BTreeSet<ObjectId>,
}

impl Checker for TopologyHolds {
    fn about(&self) -> About {
        About {
            check: Check::TopologyHolds,
            holds_when: "A topology assignment satisfies its pods' selectors, required affinity and \
                tolerations, and the level that they require. Within the bound, a Workload of \
                one pod set that has room in its quota and on the nodes is admitted, and no \
                admitted pod stays unschedulable because of where Kueue put it.",
            what_to_do: "The job holds quota and cannot run, or waits beside free nodes. Check the \
                labels of the nodes against the Topology and the flavor. If they are right, \
                this is a fault of Kueue's.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    fn on_found(&mut self, _: Moment, found: &Value) {
        if is_unschedulable(found) {
            self.unschedulable.insert(found.id());
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if write.is_to("Pod") {
            self.unschedulable.remove(write.id);
            write.new.into_iter().for_each(|it| self.on_found(now, it));
        }
        let is_moved = |new: &&Value| {
            write
                .held_before()
                .is_none_or(|old| old.at("status.admission") != new.at("status.admission"))
        };
        let Some(workload) =
            write.holder.filter(is_moved).filter(|_| now.has_real_scheduler() && !now.is_early)
        else {
            return;
        };
        let (places, earlier) = (
            domains::places(workload),
            write.held_before().map(domains::places).unwrap_or_default(),
        );
        if places.iter().all(|it| earlier.contains(it)) {
            return;
        }
        out.exercise(Check::TopologyHolds);
        let wrong = |view: &Cluster| {
            let mut new = places.iter().filter(|it| !earlier.contains(it));
            // A view from before its nodes were there explains no placement on them.
            if new.clone().any(|it| domains::nodes_in(view, &it.domain).is_empty()) {
                return Some(None);
            }
            let mut sets = workload.list("spec.podSets").iter();
            new.find_map(|it| unsuitable(view, workload, it))
                .or_else(|| sets.find_map(|it| misshapen(view, workload, it, &places)))
                .map(Some)
        };
        if let Some(cause) = now.in_every_view(wrong).flatten() {
            out.violation(write.id, cause);
        }
    }

    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        if !now.has_real_scheduler() || now.cluster.all("Topology").next().is_none() {
            return;
        }
        duties.extend(
            self.unschedulable.iter().filter_map(|it| pinned_in_vain(now, now.cluster.get(it)?)),
        );
        let has_topology = |queue: &Value| {
            let mut named =
                queue.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors"));
            named.any(|it| {
                now.cluster
                    .find("ResourceFlavor", "", it.text("name"))
                    .is_some_and(|it| it.has("spec.topologyName"))
            })
        };
        let busy =
            now.cluster.busy_queues().filter_map(|it| now.cluster.find("ClusterQueue", "", it));
        let (ledger, load) =
            (now.cluster.ledger(), LazyCell::new(|| Load::at_most(now.cluster, |_| false)));
        for queue in busy.filter(|it| has_topology(it)) {
            let waiting = Waiting::of(now, &ledger, queue);
            for (alike, demand) in turn::candidates(now, queue).filter(|it| it.1.is_on_nodes) {
                let owed = |workload: &Value| {
                    let ledger = waiting.ledger_for(workload)?;
                    let (name, said) = (queue.id().to_string(), work::why_waiting(workload).into());
                    let cause = match flavor_with_room(now, workload, &demand, ledger, &load) {
                        Some(flavor) => Cause::FitsOnNodesAndWaits { queue: name, flavor, said },
                        None if !waiting.is_evicting()
                            && fits_by_preemption(
                                now,
                                workload,
                                queue,
                                &demand,
                                ledger.clone(),
                            ) =>
                        {
                            Cause::PreemptionOwed {
                                queue: name,
                                right: Entitlement::WithinQueue,
                                said,
                            }
                        }
                        None => return None,
                    };
                    Some(alike.duty(workload, queue, cause))
                };
                // Nothing is owed to a younger one that is not owed to an older.
                duties.extend(alike.front().map_while(owed));
            }
        }
    }
}

/// A flavor in which a Workload has both quota and room on the nodes.
fn flavor_with_room(
    now: Moment,
    workload: &Value,
    demand: &Demand,
    ledger: &Ledger,
    load: &Load,
) -> Option<String> {
    let sized = |set| {
        let part = demand.parts.iter().find(|it| it.pod_set == Value::text(set, "name"))?;
        Some((
            set,
            limits::adjusted(now.cluster, workload.namespace(), set.at("template.spec"))?,
            part.count,
        ))
    };
    let has_room = |name: &&String| {
        let sets = || workload.list("spec.podSets").iter().map(sized).collect::<Option<Vec<_>>>();
        let flavor = now
            .cluster
            .find("ResourceFlavor", "", name)
            .filter(|_| demand.only_on(name).fits(ledger));
        flavor.is_some_and(|flavor| {
            sets().is_some_and(|sets| nodes::have_room(now.cluster, load, flavor, &sets))
        })
    };
    demand.parts.first()?.flavors.iter().find(has_room).cloned()
}

/// Whether it would have one without those of its own queue that it may preempt.
fn fits_by_preemption(
    now: Moment,
    workload: &Value,
    queue: &Value,
    demand: &Demand,
    mut ledger: Ledger,
) -> bool {
    let policy = policies::policy(queue, WITHIN_QUEUE);
    let is_victim = |it: &Value| {
        work::holds_quota(it)
            && work::cluster_queue(it) == queue.name()
            && policies::allows(now, policy, workload, it) == Some(true)
    };
    let is_entitled = policy != "Never"
        && !workload.has("spec.preemptionGates")
        && !ledger.emptied().borrows_with(queue.name(), &demand.on_every_flavor());
    let victims = Vec::from_iter(
        now.cluster
            .holders_in(queue.name(), policies::reach(policy, workload))
            .filter(|it| is_entitled && is_victim(it)),
    );
    victims.iter().for_each(|it| ledger.give_back(queue.name(), &work::charge(it)));
    !victims.is_empty()
        && flavor_with_room(now, workload, demand, &ledger, &Load::at_most(now.cluster, is_victim))
            .is_some()
}

fn is_unschedulable(pod: &Value) -> bool {
    pod.kind() == "Pod"
        && work::pod_goes_on(pod)
        && pod.condition("PodScheduled").is_some_and(|it| it["reason"] == "Unschedulable")
}

fn assignment<'a>(workload: &'a Value, set: &Value) -> &'a Value {
    let mut assignments = workload.list("status.admission.podSetAssignments").iter();
    assignments.find(|it| it["name"] == set["name"]).unwrap_or(&Value::Null)
}

fn unsuitable(
    view: &Cluster,
    workload: &Value,
    Place { set, domain, .. }: &Place,
) -> Option<Cause> {
    let flavors = assignment(workload, set)
        .entries("flavors")
        .filter_map(|(_, it)| view.find("ResourceFlavor", "", it.as_str()?));
    let updates =
        workload.list("status.admissionChecks").iter().flat_map(|it| it.list("podSetUpdates"));
    let added = flavors.map(|it| &it["spec"]).chain(updates).flat_map(|it| it.list("tolerations"));
    let tolerations = Vec::from_iter(added.cloned());
    let why = nodes::mismatch_of_all(&domains::nodes_in(view, domain), |it| {
        nodes::mismatch(it, set.at("template.spec"), &tolerations)
    })?;
    Some(Cause::UnsuitableDomain {
        pod_set: set.text("name").into(),
        domain: domains::name_of(domain),
        why,
        above_hosts: domains::is_above_hosts(domain),
    })
}

/// What is wrong with all the places of one pod set together.
fn misshapen(view: &Cluster, workload: &Value, set: &Value, places: &[Place]) -> Option<Cause> {
    let (pod_set, own) =
        (set.text("name").into(), || places.iter().filter(|it| it.set["name"] == set["name"]));
    own().next()?;
    let placed = own().map(|it| it.count).fold(0, i64::saturating_add);
    if let Some(admitted) = assignment(workload, set)["count"].as_i64().filter(|it| *it != placed) {
        return Some(Cause::WrongPlaceCount { pod_set, placed, admitted });
    }
    let level = set["topologyRequest"]["required"].as_str()?;
    let nodes = own().flat_map(|it| domains::nodes_in(view, &it.domain));
    let domains = BTreeSet::from_iter(nodes.filter_map(|it| it.label(level))).len();
    (domains > 1).then(|| Cause::LevelIgnored { pod_set, level: level.into(), domains })
}

/// What has happened to the nodes since the placement, or has come to them, is not Kueue's doing.
fn pinned_in_vain(now: Moment, pod: &Value) -> Option<Duty> {
    let cluster = now.cluster;
    let workload = cluster
        .parts(&cluster.job_ref(pod)?.uid, "Workload")
        .find(|it| work::is_admitted(it) && !it.is("Evicted"))?;
    let is_its = |it: &Place| {
        it.domain.iter().all(|(key, value)| pod.at("spec.nodeSelector")[key] == *value)
    };
    let domain = domains::places(workload).into_iter().find(is_its)?.domain;
    let nodes = domains::nodes_in(cluster, &domain);
    let seen_by_ms =
        cluster.history_of(workload)?.standing_ms.saturating_sub(now.manifest.bounds.stale_ms);
    let is_unchanged = |it: &&Value| {
        cluster.history_of(it).is_some_and(|it| it.edited_ms.is_none_or(|ms| ms < seen_by_ms))
    };
    // Of a Workload that was placed before recording began, that cannot be told.
    let was_seen_placed =
        cluster.history_of(workload).is_some_and(|it| it.first_ms < it.standing_ms);
    if !was_seen_placed || !nodes.iter().all(is_unchanged) {
        return None;
    }
    let was_known = |it: &&Value| {
        !it.is_terminating()
            && (nodes::is_placed(cluster, it)
                || cluster
                    .history_of(it)
                    .is_some_and(|it| it.bound_ms.is_some_and(|ms| ms < seen_by_ms)))
    };
    let (load, each) =
        (Load::of_pods(cluster.all("Pod").filter(was_known)), domains::footprint(&pod["spec"]));
    let why_not = |node: &Value| {
        nodes::mismatch(node, &pod["spec"], &[])
            .or((load.room(node, &each, 1) == 0).then_some(Mismatch::Room))
    };
    let why = nodes::mismatch_of_all(&nodes, why_not)?;
    let (pod, above_hosts) = (pod.name().into(), domains::is_above_hosts(&domain));
    Some(Duty::new(workload.id(), Cause::PodPinnedInVain { pod, why, above_hosts }))
}
