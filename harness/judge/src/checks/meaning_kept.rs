//! Does every object mean the same?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Excuse,
    convert::{Converted, Meaning},
    defaults,
    difference::{Difference, differences},
    jobs::pods,
    masking::are_masked_apart,
    object::{Object, PRIORITY_LABEL, pick, take},
    packed::of_kind,
    queues::selects,
};
use serde_json::Value;

use super::checker::*;
use crate::{
    report::Conversion,
    scheduler::placement,
    state::{
        change::Hop,
        dump_pair::{DumpPair, by_name},
    },
    view::{Id, Queue},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::Forgotten, Topic::Compared, Topic::Checkpoint, Topic::Dumps],
    holds_when: "Every field means the same after the conversions between API versions, and no \
        `topologyName` that did nothing has come into effect. No namespace has lost the labels by \
        which its ClusterQueue selects it.",
    what_to_do: "The finding names the field, with its old and its new value. Mend the step that \
        rewrites or restores the object, or declare the change with `--expect`.",
    needs_every_write: false,
    timed_by: None,
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct MeaningKept {
    /// The manager at the last checkpoint, if topologies did nothing under it.
    ignores_topologies: Option<String>,
    /// By a job's UID, the priority classes that its label was edited to. None is an empty name.
    new_classes: BTreeMap<String, BTreeSet<String>>,
    /// By an object's UID, the fields that were dropped on purpose. A way back may restore them.
    dropped: BTreeMap<String, BTreeMap<String, Value>>,
    /// The LocalQueues whose ClusterQueue selected their namespace at the last checkpoint.
    selected: BTreeSet<Id>,
}

impl Checker for MeaningKept {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Written(Write { old: Some(old), new: Some(new), .. })
                if !new.has_labels_of(old) =>
            {
                let class = new.label(PRIORITY_LABEL);
                if class != old.label(PRIORITY_LABEL) {
                    self.new_classes
                        .entry(new.uid.to_string())
                        .or_default()
                        .insert(class.unwrap_or_default().into());
                }
            }
            Change::Forgotten(uid) => drop(self.new_classes.remove(uid.as_str())),
            Change::Compared(object) => {
                object.both().into_iter().for_each(|(old, new)| self.compare(now, old, new, out))
            }
            Change::Checkpoint(hop) => self.on_checkpoint(now, hop, out),
            Change::Dumps(dumps) => compare_dumps(dumps, out),
            _ => {}
        }
    }
}

impl MeaningKept {
    fn compare(&mut self, now: Context, old: &Value, new: &Value, out: &mut Findings) {
        let (intents, is_unscripted, follows_job) =
            (&now.intents, !now.mode.is_scripted(), now.mode.lets_job_decide(old));
        out.exercise(Check::MeaningKept);
        let converted =
            |message: String, Difference { path, before, after }, out: &mut Findings| {
                // Two dumps get no snapshot, and may have very many of these.
                if now.mode != Mode::Diff {
                    out.changes.add(old, &message);
                }
                let object = old.id().to_string();
                out.conversions.push(Conversion { object, field: path, before, after, message });
            };
        let (mut before, mut after) = (Meaning::of(old), Meaning::of(new));
        if let [from, to] = [old.version(), new.version()]
            && from != to
        {
            let change =
                Difference { path: "apiVersion".into(), before: from.into(), after: to.into() };
            converted(format!("{from} becomes {to}"), change, out);
        }
        for Converted { text, change } in std::mem::take(&mut before.conversions) {
            if after.conversions.iter().any(|it| it.change.path == change.path) {
                continue;
            }
            if change.path == "spec.priorityClassName" {
                out.note(old.id(), Cause::PriorityNameDiscarded);
            }
            converted(text, change, out);
        }
        for fields in [&mut before.fields, &mut after.fields].into_iter().filter(|_| is_unscripted)
        {
            defaults::fill_in(old.kind(), fields);
            if follows_job {
                // Its job may be edited, and it may be evicted or finish.
                *fields = pick(fields, &["spec.priorityClassRef"]);
            } else if !new.has("status") && new.uid().is_empty() {
                take(fields, "status");
            }
        }
        if follows_job && self.took_new_class(new, &after.fields) {
            before.fields = after.fields.clone();
        }
        for (_, field) in intents.dropped.iter().filter(|(kind, _)| kind == old.kind()) {
            match (take(&mut before.fields, field), take(&mut after.fields, field)) {
                (_, Some(value)) => {
                    out.loss(old, Cause::FieldNotDropped { field: field.clone(), value })
                }
                (Some(before), None) => {
                    self.dropped
                        .entry(old.uid().into())
                        .or_default()
                        .insert(field.clone(), before.clone());
                    let change = Difference { path: field.clone(), before, after: Value::Null };
                    converted(format!("{field} is dropped on purpose"), change, out);
                }
                (None, None) => {}
            }
        }
        let restorable = self.dropped.get(old.uid()).filter(|_| intents.has_rolled_back);
        for (field, value) in restorable.into_iter().flatten() {
            if !before.fields.has(field) && after.fields.at(field) == value {
                take(&mut after.fields, field);
            }
        }
        if pods::is_group_workload(old) && !new.list(OWNERS).is_empty() {
            forget_owners(&mut before.fields, &mut after.fields);
        }
        if intents.stops(old) {
            take(&mut before.fields, "status.admission");
        }
        // A Workload gains its status as it runs. Only what it already had must be kept.
        if let Some(Value::Object(status)) = after.fields.get_mut("status") {
            status.retain(|field, _| before.fields["status"].get(field).is_some());
        }
        let is_meant = |it: &Difference| {
            intents.puts_in_git
                && it.path.starts_with("metadata.labels.kustomize.toolkit.fluxcd.io/")
        };
        for difference in
            differences(&before.fields, &after.fields).into_iter().filter(|it| !is_meant(it))
        {
            report(old, is_unscripted.then(|| excuse_for(&difference)).flatten(), difference, out);
        }
    }

    fn on_checkpoint(&mut self, now: Context, hop: Hop, out: &mut Findings) {
        if now.mode == Mode::Rehearsal {
            self.compare_selections(now, out);
        }
        let (to, is_aware) =
            (hop.subject.short_name(), now.leader().map(|_| now.is_topology_aware(hop.subject)));
        let next = (is_aware == Some(false)).then(|| to.clone());
        let from = std::mem::replace(&mut self.ignores_topologies, next);
        let Some(from) = from.filter(|_| is_aware == Some(true)) else { return };
        let names_topology =
            |it: &Value| it.kind() == "ResourceFlavor" && it.has("spec.topologyName");
        for flavor in hop.before.into_iter().flatten().filter(|it| names_topology(it)) {
            if now.cluster.flavor(flavor.name()).is_some_and(|it| it.spec.topology_name.is_some()) {
                out.violation(
                    flavor.id(),
                    Cause::TopologyTakesEffect { from: from.clone(), to: to.clone() },
                );
            }
        }
    }

    /// A probe goes through only one of a ClusterQueue's LocalQueues.
    fn compare_selections(&mut self, now: Context, out: &mut Findings) {
        let earlier = std::mem::take(&mut self.selected);
        for local in now.cluster.all::<Queue>("LocalQueue") {
            let Some(queue) = now.cluster.cluster_queue(&local.spec.cluster_queue) else {
                continue;
            };
            if placement::takes_namespace(now.cluster, queue, local.namespace()) {
                self.selected.insert(local.id.clone());
            } else if earlier.contains(&local.id) {
                let cause = Cause::NamespaceDeselected { queue: queue.id.to_string() };
                out.violation(format!("Namespace/{}", local.namespace()), cause);
            }
        }
    }

    /// Whether a Workload has a priority class that someone has given to its job.
    fn took_new_class(&self, workload: &Value, fields: &Value) -> bool {
        let class = fields.at("spec.priorityClassRef");
        let name = if class["kind"] == "WorkloadPriorityClass" { class.text("name") } else { "" };
        let given = |owner: &Value| self.new_classes.get(owner.text("uid"));
        workload.list(OWNERS).iter().filter_map(given).any(|it| it.contains(name))
    }
}

const OWNERS: &str = "metadata.ownerReferences";

/// The owners of a group's Workload come and go with its pods. A newer Kueue adds their
/// StatefulSet, and names that in two annotations.
fn forget_owners(before: &mut Value, after: &mut Value) {
    take(before, OWNERS);
    take(after, OWNERS);
    if let Some(Value::Object(annotations)) = after.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| {
            !key.starts_with("kueue.x-k8s.io/job-owner-") || before.annotation(key).is_some()
        });
    }
}

fn report(object: &Value, excuse: Option<Excuse>, difference: Difference, out: &mut Findings) {
    let Difference { path: field, before, after } = difference;
    if excuse.is_none() {
        return out.loss(object, Cause::FieldChanged { field, before, after, excuse });
    }
    // Unlike an annotation or a pod's arguments, these decide what is provisioned.
    if field.starts_with("spec.parameters") {
        out.doubt(format!(
            "{} {field} is masked differently in the two dumps. Compare two snapshots of one cluster, or two manifests",
            object.id()
        ));
    }
    let cause = Cause::FieldChanged { field, before, after, excuse };
    out.changes.add(object, cause.to_string());
    out.note(object.id(), cause);
}

/// Labels and annotations that deployment tools keep for themselves.
const BOOKKEEPING: [&str; 5] = [
    "helm.sh/",
    "argoproj.io/",
    "fluxcd.io/",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/version",
];

fn excuse_for(Difference { path, before, after }: &Difference) -> Option<Excuse> {
    if are_masked_apart(before, after) {
        Some(Excuse::MaskedApart)
    } else if path.starts_with("metadata.") && BOOKKEEPING.iter().any(|it| path.contains(it)) {
        Some(Excuse::DeploymentTool)
    } else {
        None
    }
}

fn compare_dumps(dumps: &DumpPair, out: &mut Findings) {
    compare_namespaces(dumps, out);
    let [earlier, later] = dumps.both(|it| by_name(it, "PriorityClass"));
    for (name, old) in earlier {
        if let Some(new) = later.get(name).filter(|it| it["value"] != old["value"]) {
            let (before, after) = (old["value"].clone(), new["value"].clone());
            out.note(old.id(), Cause::PriorityValueChanged { before, after });
        }
    }
}

/// A namespace's labels matter where a ClusterQueue selects by them.
fn compare_namespaces(dumps: &DumpPair, out: &mut Findings) {
    let [old, new] = dumps.both(|it| by_name(it, "Namespace"));
    let queues =
        BTreeMap::from_iter(of_kind(dumps.after, "ClusterQueue").map(|it| (&*it.id.name, it)));
    let is_relabelled = |name: &str| {
        let [old, new] = [&old, &new].map(|all| all.get(name).map(|it| it.at("metadata.labels")));
        old != new
    };
    for local in of_kind(dumps.after, "LocalQueue").filter(|it| is_relabelled(&it.id.namespace)) {
        let local = local.open();
        let Some(queue) = queues.get(local.text("spec.clusterQueue")).map(|it| it.open()) else {
            continue;
        };
        let is_taken = |all: &BTreeMap<_, Value>| {
            // One that someone wrote lacks the label that the server adds.
            let namespace = all
                .get(local.namespace())
                .filter(|it| it.label("kubernetes.io/metadata.name").is_some())?;
            Some(selects(queue.at("spec.namespaceSelector"), namespace.at("metadata.labels")))
        };
        if (is_taken(&old), is_taken(&new)) == (Some(true), Some(false)) {
            let cause = Cause::NamespaceDeselected { queue: queue.id().to_string() };
            out.violation(format!("Namespace/{}", local.namespace()), cause);
        }
    }
}
