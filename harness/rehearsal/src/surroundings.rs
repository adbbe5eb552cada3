//! The namespaces and nodes that a user's queues take for granted.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_api::now;
use queueproof_judge::forecast::largest_probe;
use queueproof_model::object::Object;
use serde_json::{Map, Value, json};

use super::{input::Input, selectors::wanted_labels, trial_manifest::templates};

/// The input's namespaces, and one for each that it only names. That one has the labels that its
/// queues and the manager select.
pub(super) fn namespaces(input: &Input) -> Vec<Value> {
    let of_kind = |kind| input.queue_objects.iter().filter(move |it| it.kind() == kind);
    let queues = BTreeMap::from_iter(of_kind("ClusterQueue").map(|it| (it.name(), it)));
    let mut labels = BTreeMap::<&str, Map<_, _>>::new();

    let jobs = input.jobs.iter().flat_map(|it| &it.manifests);
    let backlog = input.backlog.iter().map(|it| &it.manifest);
    for object in input.queue_objects.iter().chain(jobs).chain(backlog) {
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

/// A node for each flavor, with its labels and taints, a place in its topology, and room for any probe.
/// Their names begin with `prefix`.
pub(super) fn nodes(input: &Input, prefix: &str) -> Vec<Value> {
    let of_kind = |kind| input.queue_objects.iter().filter(move |it| it.kind() == kind);
    let groups = input.queue_objects.iter().flat_map(|it| it.list("spec.resourceGroups"));
    let covered = groups.flat_map(|it| it.list("coveredResources")).filter_map(Value::as_str);
    let resources = BTreeSet::from_iter(covered.chain(["cpu", "memory", "pods"]));
    let size = Value::from_iter(resources.into_iter().map(|it| (it, largest_probe(it))));
    let selected = selected_by_jobs(input);
    let node = |(number, flavor): (usize, &Value)| {
        let name = format!("{prefix}-{number}");
        let topology =
            of_kind("Topology").filter(|it| it.name() == flavor.text("spec.topologyName"));
        let levels = topology.flat_map(|it| it.list("spec.levels")).map(|it| it.text("nodeLabel"));
        // Kueue tells domains apart by their values, so no two levels may share one.
        let mut labels = selected.clone();
        levels
            .enumerate()
            .for_each(|(depth, it)| labels[it] = json!(format!("level-{depth}-of-{name}")));
        labels["kubernetes.io/hostname"] = json!(name);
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

/// The labels by which the user's jobs choose nodes, but for those by which flavors do.
fn selected_by_jobs(input: &Input) -> Value {
    let of_flavors = input.queue_objects.iter().flat_map(|it| it.entries("spec.nodeLabels"));
    let of_flavors = BTreeSet::from_iter(of_flavors.map(|it| it.0));
    let jobs = input.jobs.iter().flat_map(|it| &it.manifests);
    let pods = jobs.chain(input.backlog.iter().map(|it| &it.manifest)).flat_map(templates);
    let selected = pods.flat_map(|it| it.entries("spec.nodeSelector"));
    selected.filter(|it| !of_flavors.contains(it.0)).map(|(key, it)| (key, it.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_domains_of_a_topology_have_the_same_value() {
        let levels = ["row", "rack", "kubernetes.io/hostname"].map(|it| json!({"nodeLabel": it}));
        let topology =
            json!({"kind": "Topology", "metadata": {"name": "hall"}, "spec": {"levels": levels}});
        let flavor = json!({"kind": "ResourceFlavor", "spec": {"topologyName": "hall"}});
        let input =
            Input { queue_objects: vec![topology, flavor.clone(), flavor], ..Input::default() };
        let nodes = nodes(&input, "node");
        let values =
            nodes.iter().flat_map(|it| it.entries("metadata.labels")).map(|it| it.1.to_string());
        assert_eq!(BTreeSet::from_iter(values).len(), 6);
    }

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
        let labels = json!({"team": "a", "tier": "gold"});
        assert_eq!(second["metadata"], json!({"name": "named", "labels": labels}));
    }
}
