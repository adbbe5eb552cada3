//! The namespaces and nodes that a user's queues take for granted.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_api::now;
use queueproof_judge::forecast::largest_probe;
use queueproof_model::object::Object;
use serde_json::{Map, Value, json};

use super::{input::Input, selectors::wanted_labels};

/// Those of the input, and one for each that it only names, with the labels that its queues
/// and the manager select.
pub(super) fn namespaces(input: &Input) -> Vec<Value> {
    let of_kind = |kind| input.queue_objects.iter().filter(move |it| it.kind() == kind);
    let queues = BTreeMap::from_iter(of_kind("ClusterQueue").map(|it| (it.name(), it)));
    let mut labels = BTreeMap::<&str, Map<_, _>>::new();
    let applications = input.applications.iter().map(|it| &it.run);
    let jobs = input.jobs.iter().flat_map(|it| &it.manifests);
    for object in input.queue_objects.iter().chain(applications).chain(jobs) {
        let selector =
            queues.get(object.text("spec.clusterQueue")).map(|it| it.at("spec.namespaceSelector"));
        let own = labels.entry(object.namespace()).or_default();
        let of_manager = input.config.at("managedJobsNamespaceSelector");
        for (key, value) in selector.into_iter().chain([of_manager]).flat_map(wanted_labels) {
            own.entry(key).or_insert(value);
        }
    }
    let given = input.others.iter().filter(|it| it.kind() == "Namespace");
    let given = Vec::from_iter(given.filter(|it| labels.remove(it.name()).is_some()).cloned());
    let made = labels.into_iter().filter(|it| !it.0.is_empty()).map(|(name, labels)| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    });
    given.into_iter().chain(made).collect()
}

/// One for each flavor, with its labels, its taints and those of its topology, and room for any probe.
pub(super) fn nodes(queue_objects: &[Value]) -> Vec<Value> {
    let of_kind = |kind| queue_objects.iter().filter(move |it| it.kind() == kind);
    let groups = queue_objects.iter().flat_map(|it| it.list("spec.resourceGroups"));
    let covered = groups.flat_map(|it| it.list("coveredResources")).filter_map(Value::as_str);
    let resources = BTreeSet::from_iter(covered.chain(["cpu", "memory", "pods"]));
    let size = Value::from_iter(resources.into_iter().map(|it| (it, largest_probe(it))));
    let node = |(number, flavor): (usize, &Value)| {
        let name = format!("flavor-{number}");
        let topology =
            of_kind("Topology").filter(|it| it.name() == flavor.text("spec.topologyName"));
        let levels = topology.flat_map(|it| it.list("spec.levels")).map(|it| it.text("nodeLabel"));
        let mut labels = Value::from_iter(
            levels.chain(["kubernetes.io/hostname"]).map(|it| (it, name.as_str())),
        );
        flavor.entries("spec.nodeLabels").for_each(|(key, it)| labels[key] = it.clone());
        let ready = json!({"type": "Ready", "status": "True", "reason": "AgentReady", "lastTransitionTime": now()});
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": flavor.list("spec.nodeTaints")},
            "status": {"capacity": size, "allocatable": size, "conditions": [ready]},
        })
    };
    (1..).zip(of_kind("ResourceFlavor")).map(node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_is_only_named_gets_the_labels_that_its_queue_selects() {
        let selector = json!({"matchLabels": {"team": "a"}, "matchExpressions": [{"key": "tier", "operator": "In", "values": ["gold"]}]});
        let local = |namespace| json!({"kind": "LocalQueue", "metadata": {"namespace": namespace}, "spec": {"clusterQueue": "main"}});
        let queue = json!({"kind": "ClusterQueue", "metadata": {"name": "main"}, "spec": {"namespaceSelector": selector}});
        let given = json!({"kind": "Namespace", "metadata": {"name": "given"}});
        let input = Input {
            queue_objects: vec![queue, local("given"), local("named")],
            others: vec![given.clone()],
            ..Input::default()
        };
        let [first, second] = &namespaces(&input)[..] else { panic!() };
        assert_eq!(*first, given);
        assert_eq!(
            second["metadata"],
            json!({"name": "named", "labels": {"team": "a", "tier": "gold"}})
        );
    }
}
