//! A user's own objects and settings, for which only the acts are generated.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_lab::steps::{
    Name,
    convert::NEWEST,
    nodes::{ROOMY, node},
    references::{PRIORITY, references, with_named},
};
use queueproof_model::{
    BadInput,
    config::manager_config_in,
    convert::Meaning,
    object::{GROUP, Object, pick, put, take},
    values::convert_config,
};
use serde_json::{Value, json};

/// Of one tree with all that it names. Every history has a copy of its own.
const MOST_OBJECTS: usize = 300;
const KINDS: [&str; 6] =
    ["ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "AdmissionCheck", PRIORITY];
/// Which kinds and namespaces the manager takes is for `explore` to say.
const SETTINGS: [&str; 6] = [
    "resources",
    "featureGates",
    "fairSharing",
    "admissionFairSharing",
    "waitForPodsReady",
    "objectRetentionPolicies",
];

#[derive(Debug, Default)]
pub struct Given {
    /// The objects of each tree of queues.
    pub(crate) trees: Vec<Vec<Value>>,
    pub(crate) settings: Option<Value>,
    /// In a rehearsal, the settings of the release that the upgrade ends on.
    pub(crate) later_settings: Option<Value>,
}

impl Given {
    /// From the objects of dumps or manifests, among which may be the manager's configuration.
    pub fn new(objects: &[Value]) -> Result<Self, BadInput> {
        let config = |it: &Value| match it.kind() {
            "Configuration" if it.group().ends_with(GROUP) => Some(it.clone()),
            _ => manager_config_in(it),
        };
        let own = objects.iter().filter(|it| it.group() == GROUP && KINDS.contains(&it.kind()));
        let own = Vec::from_iter(own.map(plain));
        let settings = objects.iter().find_map(config).map(settings);
        let given = Self { trees: trees(&own)?, settings, later_settings: None };
        let has_others = objects.iter().any(|it| it.group() == GROUP);
        if given.trees.is_empty() && !objects.is_empty() && (has_others || given.settings.is_none())
        {
            return Err(BadInput("the files hold no ClusterQueue to explore".into()));
        }
        Ok(given)
    }

    /// For a rehearsal, which compares the manager's configuration before an upgrade with the one
    /// after it, under everyday work.
    pub fn across_upgrade(self, [before, after]: [Value; 2]) -> Self {
        Self { settings: Some(settings(before)), later_settings: Some(settings(after)), ..self }
    }
}

fn settings(mut config: Value) -> Value {
    if config.version() == "v1beta1" {
        convert_config(&mut config, NEWEST);
    }
    pick(&config, &SETTINGS)
}

/// What bears on admission, with no label or annotation, which may be private.
fn plain(object: &Value) -> Value {
    let mut plain = pick(&Meaning::of(object).fields, &["spec", "value"]);
    plain["kind"] = json!(object.kind());
    plain["metadata"] = json!({"name": object.name()});
    match object.kind() {
        // A history has one namespace, and answers its own checks.
        "ClusterQueue" => put(&mut plain, "spec.namespaceSelector", json!({})),
        "AdmissionCheck" => plain["spec"] = json!({"controllerName": "example.com/check"}),
        _ => {}
    }
    plain
}

fn trees(objects: &[Value]) -> Result<Vec<Vec<Value>>, BadInput> {
    let parent =
        |it: &Value| references(it).into_iter().map(|it| it.to).find(|it| it.kind == "Cohort");
    let parents =
        BTreeMap::from_iter(objects.iter().filter_map(|it| Some((Name::of(it), parent(it)?))));
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for object in objects.iter().filter(|it| ["ClusterQueue", "Cohort"].contains(&it.kind())) {
        let (mut root, mut seen) = (Name::of(object), BTreeSet::new());
        while let Some(parent) = parents.get(&root) {
            if !seen.insert(parent) || seen.len() > MOST_OBJECTS {
                let above = format!("the Cohorts above {}", Name::of(object));
                return Err(BadInput(format!("{above} have no root within {MOST_OBJECTS} steps")));
            }
            root = parent.clone();
        }
        members.entry(root).or_default().push(object);
    }
    members.retain(|_, it| it.iter().any(|it| it.kind() == "ClusterQueue"));
    let others = objects.iter().filter(|it| !["ClusterQueue", "Cohort"].contains(&it.kind()));
    let (leaves, priorities): (Vec<_>, _) = others.cloned().partition(|it| it.kind() != PRIORITY);
    let tree = |(root, members): (Name, Vec<&Value>)| {
        let too_large =
            format!("the tree of {root} has more than the limit of {MOST_OBJECTS} objects");
        if members.len() > MOST_OBJECTS {
            return Err(BadInput(too_large));
        }
        let mut all =
            Vec::from_iter(with_named(&leaves, members).into_iter().chain(&priorities).cloned());
        let made = all.iter().enumerate().filter_map(|(number, it)| companion(number, it, &all));
        all.extend(Vec::from_iter(made));
        if all.len() > MOST_OBJECTS { Err(BadInput(too_large)) } else { Ok(all) }
    };
    members.into_iter().map(tree).collect()
}

/// A LocalQueue for a ClusterQueue, and a node for a flavor.
fn companion(number: usize, object: &Value, tree: &[Value]) -> Option<Value> {
    match object.kind() {
        "ClusterQueue" => Some(json!({
            "kind": "LocalQueue",
            "metadata": {"name": object.name()},
            "spec": {"clusterQueue": object.name()},
        })),
        "ResourceFlavor" => {
            let mut node = node(&format!("node-{number}"), "rack-1", ROOMY);
            let levels =
                with_named(tree, vec![object]).into_iter().flat_map(|it| it.list("spec.levels"));
            for level in levels {
                node["metadata"]["labels"][level.text("nodeLabel")] =
                    json!(format!("domain-{number}"));
            }
            for (key, value) in object.entries("spec.nodeLabels") {
                node["metadata"]["labels"][key] = value.clone();
            }
            let mut size = take(&mut node, "status.allocatable")?;
            let groups = tree.iter().flat_map(|it| it.list("spec.resourceGroups"));
            let covered = groups.flat_map(|it| it.list("coveredResources"));
            for resource in covered.filter_map(Value::as_str) {
                size[resource] = json!(if resource == "pods" { "10k" } else { "1P" });
            }
            node["status"]["capacity"] = size.clone();
            node["status"]["allocatable"] = size;
            Some(node)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "annotations": {"token": "hunter2"}});
        json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn queue(name: &str, cohort: &str, flavor: &str) -> Value {
        let groups = json!([{"coveredResources": ["cpu"], "flavors": [{"name": flavor}]}]);
        object("ClusterQueue", name, json!({"cohort": cohort, "resourceGroups": groups}))
    }

    #[test]
    fn each_tree_gets_only_what_it_names_and_no_annotation() {
        let given = Given::new(&[
            queue("a", "pool", "spot"),
            queue("b", "top", "spot"),
            queue("alone", "", "plain"),
            object("Cohort", "pool", json!({"parentName": "top"})),
            object("ResourceFlavor", "spot", json!({})),
            object("ResourceFlavor", "plain", json!({})),
        ])
        .unwrap();
        let own = |tree: &Vec<Value>| {
            let own = tree.iter().filter(|it| KINDS.contains(&it.kind()));
            Vec::from_iter(own.map(Object::name)).join(" ")
        };
        assert_eq!(Vec::from_iter(given.trees.iter().map(own)), ["alone plain", "a b pool spot"]);
        assert!(!json!(given.trees).to_string().contains("hunter2"));
    }

    #[test]
    fn a_cycle_a_large_tree_and_no_queue_are_refused() {
        let error = |objects: &[Value]| Given::new(objects).unwrap_err().to_string();
        let cycle = [queue("a", "x", "f"), object("Cohort", "x", json!({"parentName": "x"}))];
        assert!(error(&cycle).contains("have no root"));
        let large = Vec::from_iter((0..200).map(|it| queue(&format!("q{it}"), "pool", "f")));
        assert!(error(&large).contains("limit of 300"));
        assert!(error(&[object("ResourceFlavor", "f", json!({}))]).contains("no ClusterQueue"));
    }

    #[test]
    fn an_old_configuration_keeps_its_meaning() {
        let config = json!({
            "apiVersion": "config.kueue.x-k8s.io/v1beta1",
            "kind": "Configuration",
            "waitForPodsReady": {"enable": true},
            "fairSharing": {"enable": false},
        });
        let settings = Given::new(&[config]).unwrap().settings.unwrap();
        let wanted = json!({"waitForPodsReady": {"timeout": "5m", "blockAdmission": true}});
        assert_eq!(settings, wanted);
    }
}
