//! What is on each node, so that a question about one node does not cost the whole cluster.

use std::{collections::BTreeSet, hash::Hash};

use hashbrown::HashMap;

use crate::view::{Id, Label, Name, Object, lowest_label};

#[derive(Clone, Default)]
pub(super) struct OnNodes {
    /// By each of their labels. All have the empty one, as a domain with no levels holds them all.
    pub(super) nodes: HashMap<Label, BTreeSet<Id>>,
    /// By the name of their node, the pods that have not ended.
    pub(super) pods: HashMap<Name, BTreeSet<Id>>,
    /// By the lowest label of its domain, each place that a Workload holds, with its position there.
    pub(super) places: HashMap<Label, BTreeSet<(Id, [usize; 2])>>,
    /// The keys that those labels have had.
    pub(super) levels: BTreeSet<Name>,
}

fn file<K: Hash + Eq, V: Ord>(all: &mut HashMap<K, BTreeSet<V>>, key: K, value: V, is_there: bool) {
    if is_there {
        all.entry(key).or_default().insert(value);
    } else if all.get_mut(&key).is_some_and(|it| it.remove(&value) && it.is_empty()) {
        all.remove(&key);
    }
}

impl OnNodes {
    pub(super) fn set(&mut self, old: Option<&Object>, new: Option<&Object>) {
        let is_unmoved = old.zip(new).is_some_and(|pair| match pair {
            (Object::Node(old), Object::Node(new)) => old.has_labels_of(new),
            (Object::Pod(old), Object::Pod(new)) => old.node() == new.node(),
            (Object::Workload(old), Object::Workload(new)) => {
                old.holds_quota() == new.holds_quota()
                    && old.status.admission == new.status.admission
            }
            _ => true,
        });
        if !is_unmoved {
            old.into_iter().for_each(|it| self.file(it, false));
            new.into_iter().for_each(|it| self.file(it, true));
        }
    }

    fn file(&mut self, object: &Object, is_there: bool) {
        match object {
            Object::Node(node) => {
                for (key, value) in node.labels().iter().chain([("", "")]) {
                    file(&mut self.nodes, (key.into(), value.into()), node.id.clone(), is_there);
                }
            }
            Object::Pod(pod) if let Some(node) = pod.node() => {
                file(&mut self.pods, node.clone(), pod.id.clone(), is_there);
            }
            Object::Workload(workload) => {
                for (position, domain) in workload.domains() {
                    let (level, value) = lowest_label(domain);
                    self.levels.insert(level.clone());
                    file(
                        &mut self.places,
                        (level, value),
                        (workload.id.clone(), position),
                        is_there,
                    );
                }
            }
            _ => {}
        }
    }
}
