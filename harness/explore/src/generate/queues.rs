//! Draws one tree of queues with all that it names, and edits to it.

use queueproof_lab::steps::{
    nodes::{OWN_ZONE, RACK, ZONE, node},
    references::PRIORITY,
    scope::HOST,
};
use queueproof_model::{object::Object, quantity::Quantity};
use serde_json::{Value, json};

use super::{Feature::*, Rng};

pub(super) const TAINT: &str = "example.com/spot";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub(super) fn draw(rng: &mut Rng, is_placed: bool, settings: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    if is_placed {
        let levels = rng.pick([vec![RACK, HOST], vec![HOST], vec![ZONE, RACK, HOST], vec![RACK]]);
        let levels = Value::from_iter(levels.iter().map(|it| json!({"nodeLabel": it})));
        all.push(object("Topology", "racks", json!({"levels": levels})));
        for number in 1..=rng.number(2..=3) {
            let rack = format!("rack-{}", number.min(2));
            all.push(node(&format!("node-{number}"), &rack, rng.pick([2, 3, 4])));
        }
    }
    // A job that finds room in another flavor preempts nobody.
    let has_one_flavor = rng.is_contended && rng.chance(0.5);
    let count = if rng.has(Flavors) && !has_one_flavor { rng.pick([2, 2, 3]) } else { 1 };
    let flavors = &["red", "green", "blue"][..count];
    for (index, name) in flavors.iter().enumerate() {
        let spec = match is_placed && (index == 0 || rng.chance(0.3)) {
            true => json!({"topologyName": "racks"}),
            false => flavor(rng),
        };
        all.push(object("ResourceFlavor", name, spec));
    }
    if rng.has(Priorities) || rng.has(Preemption) || rng.is_contended {
        let values = rng.pick([[-10, 10, 100], [1, 2, 3], [i32::MIN, 0, i32::MAX]]);
        for (name, value) in ["low", "middle", "high"].into_iter().zip(values) {
            all.push(json!({"kind": PRIORITY, "metadata": {"name": name}, "value": value}));
        }
    }
    let has_check = rng.uses(Checks, 0.7);
    if has_check {
        let spec = json!({"controllerName": "example.com/budget"});
        all.push(object("AdmissionCheck", "budget", spec));
    }
    let resources = match rng.has(MoreResources) {
        true => vec!["cpu", rng.pick(["memory", "pods", "nvidia.com/gpu"])],
        false => vec!["cpu"],
    };
    let (queues, mut cohorts) = (rng.pick([1, 2, 2, 2, 3, 3]), vec!["root"]);
    if rng.has(NestedCohorts) {
        cohorts.extend(&["left", "right"][..rng.number(1..=2) as usize]);
    }
    let has_cohort = queues > 1 || cohorts.len() > 1;
    // A Cohort that is only named exists too.
    let made = if cohorts.len() > 1 || has_cohort && rng.chance(0.4) { cohorts.len() } else { 0 };
    for (index, name) in cohorts[..made].iter().enumerate() {
        let mut spec = json!({});
        if let Some(parent) = rng.one_of(&cohorts[..index]) {
            spec["parentName"] = json!(parent);
        }
        if rng.chance(0.6) {
            spec["resourceGroups"] = quotas(rng, flavors, &resources, index > 0);
        }
        all.push(object("Cohort", name, weighed(rng, spec)));
    }
    for name in &["a", "b", "c"][..queues] {
        let mut spec = policies(rng, has_cohort);
        spec["namespaceSelector"] = json!({});
        spec["resourceGroups"] = quotas(rng, flavors, &resources, has_cohort);
        if has_cohort {
            spec["cohortName"] = json!(rng.one_of(&cohorts));
        }
        let is_by_usage = settings.has("admissionFairSharing") && rng.chance(0.6);
        // The two together set off a loop of writes, which ends a history early.
        if has_check && rng.chance(if is_by_usage { 0.1 } else { 0.6 }) {
            let mut rule = json!({"name": "budget"});
            if count > 1 && rng.chance(0.4) {
                let own = spec["resourceGroups"][0].list("flavors");
                rule["onFlavors"] = json!([rng.one_of(own).map(|it| &it["name"])]);
            }
            spec["admissionChecksStrategy"] = json!({"admissionChecks": [rule]});
        }
        if is_by_usage {
            spec["admissionScope"] = json!({"admissionMode": "UsageBasedAdmissionFairSharing"});
        }
        all.push(object("ClusterQueue", name, weighed(rng, spec)));
        all.push(object("LocalQueue", name, json!({"clusterQueue": name})));
        if is_by_usage {
            let spec = weighed(rng, json!({"clusterQueue": name}));
            all.push(object("LocalQueue", &format!("{name}2"), spec));
        }
    }
    all
}

fn taints() -> Value {
    json!([{"key": TAINT, "effect": "NoSchedule"}])
}

/// No node is in the third rack, so pods that go there never get ready.
fn node_labels(rng: &mut Rng) -> Value {
    let rack = rng.pick(["rack-1", "rack-1", "rack-2", "rack-2", "rack-3"]);
    rng.pick([json!({RACK: rack}), json!({RACK: rack, ZONE: OWN_ZONE}), json!({ZONE: OWN_ZONE})])
}

fn flavor(rng: &mut Rng) -> Value {
    let mut spec = json!({});
    if rng.uses(Labels, 0.8) {
        spec["nodeLabels"] = node_labels(rng);
    }
    if rng.uses(Taints, 0.4) {
        spec["nodeTaints"] = taints();
    }
    if rng.uses(Taints, 0.2) {
        spec["tolerations"] = json!([{"key": TAINT, "operator": "Exists"}]);
    }
    spec
}

fn quota(rng: &mut Rng, resource: &str, has_parent: bool) -> Value {
    let amount = |count: u32| match resource {
        "memory" => format!("{count}Gi"),
        _ => count.to_string(),
    };
    let nominal = match resource {
        "cpu" if rng.is_contended => rng.pick([2, 2, 3, 4]),
        _ if rng.is_contended => rng.pick([4, 6, 8]),
        "cpu" => rng.pick([0, 1, 2, 2, 3, 4, 4, 6]),
        _ => rng.pick([0, 2, 4, 6, 8]),
    };
    let mut quota = json!({"name": resource, "nominalQuota": amount(nominal)});
    if has_parent && rng.uses(Limits, 0.4) {
        quota["borrowingLimit"] = json!(amount(rng.pick([0, 1, 2, 4])));
    }
    if has_parent && rng.uses(Limits, 0.4) {
        quota["lendingLimit"] = json!(amount(rng.number(0..=nominal)));
    }
    quota
}

fn quotas(rng: &mut Rng, flavors: &[&str], resources: &[&str], has_parent: bool) -> Value {
    let mut own = Vec::from_iter(flavors.iter().filter(|_| rng.chance(0.85)));
    if own.is_empty() {
        own.extend(rng.one_of(flavors));
    } else if rng.chance(0.3) {
        own.reverse();
    }
    let flavor = |name| {
        let each = resources.iter().map(|it| quota(rng, it, has_parent));
        json!({"name": name, "resources": Value::from_iter(each)})
    };
    json!([{"coveredResources": resources, "flavors": Value::from_iter(own.into_iter().map(flavor))}])
}

fn weighed(rng: &mut Rng, mut spec: Value) -> Value {
    if rng.uses(Weights, 0.7) {
        spec["fairSharing"] =
            json!({"weight": rng.pick(["0", "0", "1m", "500m", "2", "300", "1000"])});
    }
    spec
}

/// With every field, so that it serves as a patch too.
fn preemption(rng: &mut Rng, has_cohort: bool) -> Value {
    let rarely = if rng.is_contended { "LowerPriority" } else { "Never" };
    let within = rng.pick([rarely, "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]);
    let reclaim =
        if has_cohort { rng.pick([rarely, "LowerPriority", "Any", "Any"]) } else { "Never" };
    let mut borrow = json!({"policy": "Never"});
    if reclaim != "Never" && rng.chance(0.3) {
        borrow["policy"] = json!("LowerPriority");
        if rng.chance(0.5) {
            borrow["maxPriorityThreshold"] = json!(rng.pick([0, 10]));
        }
    }
    json!({"withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": borrow})
}

fn policies(rng: &mut Rng, has_cohort: bool) -> Value {
    let mut spec = json!({});
    if rng.is_contended || rng.uses(Preemption, 0.9) {
        spec["preemption"] = preemption(rng, has_cohort);
    }
    if rng.uses(StrictOrder, 0.35) {
        spec["queueingStrategy"] = json!("StrictFIFO");
    }
    if rng.uses(Fungibility, 0.8) {
        let [borrow, preempt] = [(); 2].map(|()| rng.pick(["MayStopSearch", "TryNextFlavor"]));
        spec["flavorFungibility"] = json!({"whenCanBorrow": borrow, "whenCanPreempt": preempt});
        if [borrow, preempt] == ["TryNextFlavor"; 2] && rng.chance(0.7) {
            spec["flavorFungibility"]["preference"] =
                json!(rng.pick(["BorrowingOverPreemption", "PreemptionOverBorrowing"]));
        }
    }
    spec
}

/// A patch to a ClusterQueue or a Cohort.
pub(super) fn queue_edit(rng: &mut Rng, queue: &Value, cohorts: &[String]) -> Option<Value> {
    let is_cohort = queue.kind() == "Cohort";
    let parent = if is_cohort { "parentName" } else { "cohortName" };
    let has_parent = queue["spec"].has(parent);
    let spec = match rng.number(0..=9) {
        0..=5 => json!({"resourceGroups": requoted(rng, queue.at("spec.resourceGroups"))?}),
        6 => json!({parent: rng.one_of(cohorts).filter(|it| *it != queue.name() || !is_cohort)?}),
        7 => weighed(rng, json!({})),
        _ if is_cohort => return None,
        8 => json!({"preemption": preemption(rng, has_parent)}),
        _ => json!({"queueingStrategy": rng.pick(["StrictFIFO", "BestEffortFIFO"])}),
    };
    (spec != json!({})).then(|| json!({"spec": spec}))
}

/// The same groups, with one quota doubled, halved or taken away, or one flavor dropped.
fn requoted(rng: &mut Rng, groups: &Value) -> Option<Value> {
    let mut groups = groups.clone();
    let flavors = groups.get_mut(0)?.get_mut("flavors")?.as_array_mut()?;
    let index = rng.number(0..=flavors.len().checked_sub(1)? as u32) as usize;
    if flavors.len() > 1 && rng.chance(0.15) {
        flavors.remove(index);
        return Some(groups);
    }
    let quota = flavors[index].get_mut("resources")?.get_mut(0)?;
    let nominal = Quantity::of(&quota["nominalQuota"])?;
    let other = match rng.number(0..=3) {
        0 => nominal.scaled(0, 1),
        1 => nominal.scaled(1, 2).rounded_up(),
        _ => nominal.scaled(2, 1) + Quantity::whole(2),
    };
    quota["nominalQuota"] = json!(other.to_string());
    quota.as_object_mut()?.remove("lendingLimit");
    Some(groups)
}

/// A patch to a flavor. Kueue takes none for one with a topology.
pub(super) fn flavor_edit(rng: &mut Rng, flavor: &Value) -> Option<Value> {
    let spec = match () {
        () if flavor.has("spec.topologyName") => return None,
        () if flavor.has("spec.nodeTaints") => json!({"nodeTaints": null}),
        () if rng.chance(0.5) => json!({"nodeTaints": taints()}),
        () => json!({"nodeLabels": node_labels(rng)}),
    };
    Some(json!({"spec": spec}))
}

/// A patch to a node, and the one that undoes it.
pub(super) fn node_edit(rng: &mut Rng, node: &Value) -> [Value; 2] {
    // With so old a time, Kueue does not first wait for the node to come back.
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": "2026-01-01T00:00:00Z"}]}});
    let in_rack = |rack| json!({"metadata": {"labels": {RACK: rack}}});
    let rack = node.label(RACK).unwrap_or_default();
    rng.pick([
        [ready("False"), ready("True")],
        [ready("Unknown"), ready("True")],
        [true, false].map(|it| json!({"spec": {"unschedulable": it}})),
        [taints(), json!([])].map(|it| json!({"spec": {"taints": it}})),
        [in_rack(if rack == "rack-1" { "rack-2" } else { "rack-1" }), in_rack(rack)],
    ])
}
