//! The harness's own arithmetic, by which a rehearsal sizes its probes.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    jobs::spark,
    object::{Object as _, ObjectId},
    quantity::Quantity,
    queues::selects,
    work::{self, Requests},
};
use serde_json::Value;

pub use crate::view::tells_of_preemption;
use crate::{
    state::{
        cluster::Cluster,
        quota::{Ledger, Root},
    },
    view::{Object, Workload},
};

/// Queue objects, Workloads and Namespaces.
pub struct Queues {
    objects: BTreeMap<ObjectId, Value>,
    in_use: Ledger,
    empty: Ledger,
    /// By their roots.
    busy_trees: BTreeSet<Root>,
}

/// Sizes of a probe for one resource of one ClusterQueue.
#[derive(Clone, Debug)]
pub struct Sizes {
    /// The most that fits now, in any one flavor.
    pub most: Option<String>,
    /// What fits now in each flavor that has room, the most first.
    pub by_flavor: Vec<String>,
    /// Its largest nominal quota.
    pub own: Option<String>,
    /// The sum of its nominal quotas.
    pub nominal: String,
    /// More than would fit if nothing else ran, unless the quota is boundless.
    pub too_much: Option<String>,
    /// One that leaves room for those of the other queues.
    pub small: String,
}

fn is_in_bytes(resource: &str) -> bool {
    ["memory", "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages-")
}

/// No probe is larger than this, so that a node can be made to hold it.
pub fn largest_probe(resource: &str) -> &'static str {
    if is_in_bytes(resource) { "1024Ti" } else { "100000" }
}

pub fn covered_resources(queue: &Value) -> impl Iterator<Item = &str> {
    let groups = queue.list("spec.resourceGroups").iter();
    groups.flat_map(|it| it.list("coveredResources")).filter_map(Value::as_str)
}

/// One resource of each of a ClusterQueue's groups: CPU, or else the first.
pub fn leading_resources(queue: &Value) -> impl Iterator<Item = &str> {
    queue.list("spec.resourceGroups").iter().filter_map(|group| {
        let covered = || group.list("coveredResources").iter().filter_map(Value::as_str);
        covered().find(|it| *it == "cpu").or(covered().find(|it| *it != "pods"))
    })
}

impl Queues {
    pub fn of(objects: Vec<Value>) -> Self {
        let mut cluster = Cluster::default();
        // An object that does not decode is a doubt in the history, which holds it too.
        for object in objects.iter().filter_map(|it| Object::decode(&it.to_string()).ok()) {
            cluster.set(&object.id.clone(), Some(object), 0);
        }
        let (in_use, empty) = (cluster.ledger(), cluster.ledger().emptied());
        let busy = cluster.unfinished_workloads().filter_map(|it| cluster.local_queue_of(it));
        let busy_trees = busy.map(|it| empty.root_of(&it.spec.cluster_queue)).collect();
        Self {
            objects: objects.into_iter().map(|it| (it.id(), it)).collect(),
            in_use,
            empty,
            busy_trees,
        }
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        let later = self.objects.range(ObjectId::new(kind, "", "")..);
        later.take_while(move |(id, _)| id.kind == kind).map(|(_, object)| object)
    }

    pub fn cluster_queue(&self, name: &str) -> Option<&Value> {
        self.objects.get(&ObjectId::new("ClusterQueue", "", name))
    }

    /// An active LocalQueue through which work gets into a ClusterQueue.
    pub fn local_queue_into(&self, queue: &Value) -> Option<&Value> {
        let is_taken = |namespace| {
            let namespace = self.objects.get(&ObjectId::new("Namespace", "", namespace));
            namespace.is_some_and(|it| {
                selects(queue.at("spec.namespaceSelector"), it.at("metadata.labels"))
            })
        };
        self.all("LocalQueue").find(|it| {
            it.text("spec.clusterQueue") == queue.name()
                && it.is("Active")
                && is_taken(it.namespace())
        })
    }

    /// The Cohort at the top of a ClusterQueue's tree, or else its own name.
    pub fn root_of(&self, queue: &str) -> Option<usize> {
        self.empty.root_of(queue)
    }

    /// The root of the Cohort tree of the ClusterQueue that a Workload is meant for.
    pub fn root_for(&self, workload: &Value) -> Option<usize> {
        let local =
            ObjectId::new("LocalQueue", workload.namespace(), workload.text("spec.queueName"));
        self.root_of(self.objects.get(&local)?.text("spec.clusterQueue"))
    }

    /// Whether a Workload waits or runs in a ClusterQueue, or in another of its tree.
    pub fn has_work_in_tree(&self, queue: &str) -> bool {
        self.busy_trees.contains(&self.root_of(queue))
    }

    pub fn sizes(&self, queue: &str, resource: &str) -> Sizes {
        let pools =
            || self.empty.usage(queue).map(|(pool, _)| pool).filter(|pool| pool.1 == resource);
        let (small, step) = match resource {
            "cpu" => ("10m", "1"),
            _ if is_in_bytes(resource) => ("1Mi", "1Gi"),
            _ => ("1", "1"),
        };
        let [largest, step] =
            [largest_probe(resource), step].map(|it| it.parse::<Quantity>().unwrap_or_default());
        let mut room =
            Vec::from_iter(pools().map(|it| self.in_use.headroom(queue, it).min(largest)));
        room.retain(|it| *it > Quantity::ZERO);
        room.sort_by(|left, right| right.cmp(left));
        let ever = pools().map(|it| self.empty.headroom(queue, it)).max().unwrap_or_default();
        let quotas = || pools().map(|it| self.empty.standing(queue, it).1);
        let own = quotas().map(|it| it.min(largest)).max();
        Sizes {
            most: room.first().map(ToString::to_string),
            by_flavor: room.iter().map(ToString::to_string).collect(),
            own: own.filter(|it| *it > Quantity::ZERO).map(|it| it.to_string()),
            nominal: quotas().fold(Quantity::ZERO, |sum, it| sum + it).to_string(),
            too_much: (ever < largest).then(|| (ever + step).to_string()),
            small: small.into(),
        }
    }
}

fn decode(workload: &Value) -> Option<Workload> {
    Object::decode(&workload.to_string()).ok()?.as_a().cloned()
}

/// What all of a Workload's pod sets ask for, in words.
pub fn charge_of(workload: &Value) -> String {
    let mut total = Requests::new();
    for set in decode(workload).iter().flat_map(|it| it.spec.pod_sets.iter()) {
        for (resource, each) in set.pod().requests() {
            *total.entry(resource.clone()).or_default() += each.scaled(set.count.unwrap_or(1), 1);
        }
    }
    work::in_words(&total)
}

/// The quota that a Workload holds in each flavor, in words.
pub fn held_by(workload: &Value) -> String {
    let charge = decode(workload).map(|it| it.charge().clone()).unwrap_or_default();
    let each = charge.iter().map(|((flavor, resource), it)| format!("{it} {resource} in {flavor}"));
    each.reduce(|all, it| format!("{all} and {it}")).unwrap_or("nothing".into())
}

/// The CPU and memory that a Spark application's pods ask for, unless Spark cannot read its sizes.
pub fn asked_by(application: &Value) -> Option<String> {
    let roles = spark::asked(application)?;
    Some(work::in_words(
        &["cpu", "memory"].map(|it| (it.to_owned(), spark::total(&roles, it))).into(),
    ))
}
