//! Draws one tree of queues with all that it names, and edits to it.

use queueproof_model::{
    object::{Object, put},
    quantity::Quantity,
};
use serde_json::{Value, json};

use super::{Dice, Feature::*};
use crate::{
    isolation::HOST,
    nodes::{OWN_ZONE, RACK, ZONE, node},
    references::PRIORITY,
};

pub(super) const TAINT: &str = "example.com/spot";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub(super) fn draw(dice: &mut Dice, is_placed: bool) -> Vec<Value> {
    let mut all = Vec::new();
    if is_placed {
        let levels = dice.pick([vec![RACK, HOST], vec![HOST], vec![ZONE, RACK, HOST], vec![RACK]]);
        let levels = Value::from_iter(levels.iter().map(|it| json!({"nodeLabel": it})));
        all.push(object("Topology", "racks", json!({"levels": levels})));
        for number in 1..=dice.number(2..=3) {
            let rack = format!("rack-{}", number.min(2));
            all.push(node(&format!("node-{number}"), &rack, dice.pick([2, 3, 4])));
        }
    }
    let count = if dice.has(Flavors) { dice.pick([2, 2, 3]) } else { 1 };
    let flavors = &["red", "green", "blue"][..count];
    for (index, name) in flavors.iter().enumerate() {
        let spec = match is_placed && (index == 0 || dice.chance(0.3)) {
            true => json!({"topologyName": "racks"}),
            false => flavor(dice),
        };
        all.push(object("ResourceFlavor", name, spec));
    }
    if dice.has(Priorities) || dice.has(Preemption) {
        let values = dice.pick([[-10, 10, 100], [1, 2, 3], [i32::MIN, 0, i32::MAX]]);
        for (name, value) in ["low", "middle", "high"].into_iter().zip(values) {
            all.push(json!({"kind": PRIORITY, "metadata": {"name": name}, "value": value}));
        }
    }
    let has_check = dice.uses(Checks, 0.7);
    if has_check {
        all.push(object(
            "AdmissionCheck",
            "budget",
            json!({"controllerName": "example.com/budget"}),
        ));
    }
    let resources = match dice.has(MoreResources) {
        true => vec!["cpu", dice.pick(["memory", "pods", "nvidia.com/gpu"])],
        false => vec!["cpu"],
    };
    let (queues, mut cohorts) = (dice.pick([1, 2, 2, 2, 3, 3]), vec!["root"]);
    if dice.has(NestedCohorts) {
        cohorts.extend(&["left", "right"][..dice.number(1..=2) as usize]);
    }
    let has_cohort = queues > 1 || cohorts.len() > 1;
    // A Cohort that is only named exists too.
    let made = if cohorts.len() > 1 || has_cohort && dice.chance(0.4) { cohorts.len() } else { 0 };
    for (index, name) in cohorts[..made].iter().enumerate() {
        let mut spec = json!({});
        if let Some(parent) = dice.one_of(&cohorts[..index]) {
            spec["parentName"] = json!(parent);
        }
        if dice.chance(0.6) {
            spec["resourceGroups"] = quotas(dice, flavors, &resources, index > 0);
        }
        all.push(object("Cohort", name, weighed(dice, spec)));
    }
    for name in &["a", "b", "c"][..queues] {
        let mut spec = policies(dice, has_cohort);
        spec["namespaceSelector"] = json!({});
        spec["resourceGroups"] = quotas(dice, flavors, &resources, has_cohort);
        if has_cohort {
            spec["cohortName"] = json!(dice.one_of(&cohorts));
        }
        if has_check && dice.chance(0.6) {
            let mut rule = json!({"name": "budget"});
            if count > 1 && dice.chance(0.4) {
                let own = spec["resourceGroups"][0].list("flavors");
                rule["onFlavors"] = json!([dice.one_of(own).map(|it| &it["name"])]);
            }
            spec["admissionChecksStrategy"] = json!({"admissionChecks": [rule]});
        }
        all.push(object("ClusterQueue", name, weighed(dice, spec)));
        all.push(object("LocalQueue", name, json!({"clusterQueue": name})));
    }
    all
}

fn taints() -> Value {
    json!([{"key": TAINT, "effect": "NoSchedule"}])
}

/// No node is in the third rack, so pods that go there never get ready.
fn node_labels(dice: &mut Dice) -> Value {
    let rack = dice.pick(["rack-1", "rack-1", "rack-2", "rack-2", "rack-3"]);
    dice.pick([json!({RACK: rack}), json!({RACK: rack, ZONE: OWN_ZONE}), json!({ZONE: OWN_ZONE})])
}

fn flavor(dice: &mut Dice) -> Value {
    let mut spec = json!({});
    if dice.uses(Labels, 0.8) {
        spec["nodeLabels"] = node_labels(dice);
    }
    if dice.uses(Taints, 0.4) {
        spec["nodeTaints"] = taints();
    }
    if dice.uses(Taints, 0.2) {
        spec["tolerations"] = json!([{"key": TAINT, "operator": "Exists"}]);
    }
    spec
}

fn quota(dice: &mut Dice, resource: &str, has_parent: bool) -> Value {
    let amount = |count: u32| match resource {
        "memory" => format!("{count}Gi"),
        _ => count.to_string(),
    };
    let nominal = if resource == "cpu" {
        dice.pick([0, 1, 2, 2, 3, 4, 4, 6])
    } else {
        dice.pick([0, 2, 4, 6, 8])
    };
    let mut quota = json!({"name": resource, "nominalQuota": amount(nominal)});
    if has_parent && dice.uses(Limits, 0.4) {
        quota["borrowingLimit"] = json!(amount(dice.pick([0, 1, 2, 4])));
    }
    if has_parent && dice.uses(Limits, 0.4) {
        quota["lendingLimit"] = json!(amount(dice.number(0..=nominal)));
    }
    quota
}

fn quotas(dice: &mut Dice, flavors: &[&str], resources: &[&str], has_parent: bool) -> Value {
    let mut own = Vec::from_iter(flavors.iter().filter(|_| dice.chance(0.85)));
    if own.is_empty() {
        own.extend(dice.one_of(flavors));
    } else if dice.chance(0.3) {
        own.reverse();
    }
    let flavor = |name| {
        let each = resources.iter().map(|it| quota(dice, it, has_parent));
        json!({"name": name, "resources": Value::from_iter(each)})
    };
    json!([{"coveredResources": resources, "flavors": Value::from_iter(own.into_iter().map(flavor))}])
}

fn weighed(dice: &mut Dice, mut spec: Value) -> Value {
    if dice.uses(Weights, 0.7) {
        spec["fairSharing"] =
            json!({"weight": dice.pick(["0", "0", "1m", "500m", "2", "300", "1000"])});
    }
    spec
}

/// With every field, so that it serves as a patch too.
fn preemption(dice: &mut Dice, has_cohort: bool) -> Value {
    let within =
        dice.pick(["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]);
    let reclaim =
        if has_cohort { dice.pick(["Never", "LowerPriority", "Any", "Any"]) } else { "Never" };
    let mut borrow = json!({"policy": "Never"});
    if reclaim != "Never" && dice.chance(0.3) {
        borrow["policy"] = json!("LowerPriority");
        if dice.chance(0.5) {
            borrow["maxPriorityThreshold"] = json!(dice.pick([0, 10]));
        }
    }
    json!({"withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": borrow})
}

fn policies(dice: &mut Dice, has_cohort: bool) -> Value {
    let mut spec = json!({});
    if dice.uses(Preemption, 0.9) || dice.chance(0.2) {
        spec["preemption"] = preemption(dice, has_cohort);
    }
    if dice.uses(StrictOrder, 0.35) {
        spec["queueingStrategy"] = json!("StrictFIFO");
    }
    if dice.uses(Fungibility, 0.8) {
        let [borrow, preempt] = [(); 2].map(|()| dice.pick(["MayStopSearch", "TryNextFlavor"]));
        spec["flavorFungibility"] = json!({"whenCanBorrow": borrow, "whenCanPreempt": preempt});
        if [borrow, preempt] == ["TryNextFlavor"; 2] && dice.chance(0.7) {
            spec["flavorFungibility"]["preference"] =
                json!(dice.pick(["BorrowingOverPreemption", "PreemptionOverBorrowing"]));
        }
    }
    spec
}

/// A patch to a ClusterQueue or a Cohort.
pub(super) fn queue_edit(dice: &mut Dice, queue: &Value, cohorts: &[String]) -> Option<Value> {
    let is_cohort = queue.kind() == "Cohort";
    let parent = if is_cohort { "parentName" } else { "cohortName" };
    let has_parent = queue["spec"].has(parent);
    let spec = match dice.number(0..=9) {
        0..=5 => json!({"resourceGroups": requoted(dice, queue.at("spec.resourceGroups"))?}),
        6 => json!({parent: dice.one_of(cohorts).filter(|it| *it != queue.name() || !is_cohort)?}),
        7 => weighed(dice, json!({})),
        _ if is_cohort => return None,
        8 => json!({"preemption": preemption(dice, has_parent)}),
        _ => json!({"queueingStrategy": dice.pick(["StrictFIFO", "BestEffortFIFO"])}),
    };
    (spec != json!({})).then(|| json!({"spec": spec}))
}

/// The same groups, with one quota doubled, halved or taken away, or one flavor dropped.
fn requoted(dice: &mut Dice, groups: &Value) -> Option<Value> {
    let mut groups = groups.clone();
    let flavors = groups.get_mut(0)?.get_mut("flavors")?.as_array_mut()?;
    let index = dice.number(0..=flavors.len().checked_sub(1)? as u32) as usize;
    if flavors.len() > 1 && dice.chance(0.15) {
        flavors.remove(index);
        return Some(groups);
    }
    let quota = flavors[index].get_mut("resources")?.get_mut(0)?;
    let nominal = Quantity::of(&quota["nominalQuota"])?;
    let other = match dice.number(0..=3) {
        0 => nominal.scaled(0, 1),
        1 => nominal.scaled(1, 2).rounded_up(),
        _ => nominal.scaled(2, 1) + Quantity::whole(2),
    };
    quota["nominalQuota"] = json!(other.to_string());
    quota.as_object_mut()?.remove("lendingLimit");
    Some(groups)
}

/// A patch to a flavor. Kueue takes none for one with a topology.
pub(super) fn flavor_edit(dice: &mut Dice, flavor: &Value) -> Option<Value> {
    let mut patch = json!({});
    if flavor.has("spec.topologyName") {
        return None;
    } else if flavor.has("spec.nodeTaints") {
        put(&mut patch, "spec.nodeTaints", Value::Null);
    } else if dice.chance(0.5) {
        put(&mut patch, "spec.nodeTaints", taints());
    } else {
        put(&mut patch, "spec.nodeLabels", node_labels(dice));
    }
    Some(patch)
}
