//! Is every object still there, and does it mean the same?

use std::{borrow::Borrow, collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Intents, Moment, Tally};
use crate::{
    Check, Conversion,
    convert::{Converted, Meaning, NAME_DISCARDED},
    defaults,
    diff::{Difference, differences},
    masking::are_masked_apart,
    object::{Object, ObjectId, pick, take},
    snapshot::Changes,
};

/// Compares the Kueue objects of two moments.
pub(crate) fn compare(
    before: &[Arc<Value>],
    after: &[Arc<Value>],
    intents: &Intents,
    tally: &mut Tally,
) -> Changes {
    let [before, after] = [before, after].map(|all| all.iter().map(|it| (it.id(), &**it)));
    compare_opened(before, after, |it| it, intents, tally)
}

/// The same for objects that have to be opened, of which it holds only two at a time.
pub(crate) fn compare_opened<Closed, Open: Borrow<Value>>(
    before: impl Iterator<Item = (ObjectId, Closed)>,
    after: impl Iterator<Item = (ObjectId, Closed)>,
    open: impl Fn(Closed) -> Open,
    intents: &Intents,
    tally: &mut Tally,
) -> Changes {
    let mut hop = Hop { intents, tally, changes: Changes::default() };
    let mut after = BTreeMap::from_iter(after);
    for (id, old) in before {
        let (old, new) = (open(old), after.remove(&id).map(&open));
        let (old, new) = (old.borrow(), new.as_ref().map(Open::borrow));
        hop.presence(old, new);
        if let Some(new) = new {
            hop.meaning(old, new);
            hop.activity(old, new);
        }
    }
    for added in after.into_values().map(open) {
        let added: &Value = added.borrow();
        hop.changes.add(added, "added");
        if added.kind() != "Workload" && !intents.added.contains(&added.id()) {
            hop.tally.note(Check::ObjectsKept, added.id(), "is new".into());
        }
    }
    hop.changes
}

/// For a story that stopped halfway, when only a loss that nothing was to mend can be judged.
pub(crate) fn find_losses(before: &[Arc<Value>], now: Moment, tally: &mut Tally) {
    let mut hop = Hop { intents: now.intents, tally, changes: Changes::default() };
    for old in before.iter().filter(|it| !now.intents.replaced.contains(&it.id())) {
        hop.presence(old, now.world.get(&old.id()));
    }
}

struct Hop<'a> {
    intents: &'a Intents,
    tally: &'a mut Tally,
    changes: Changes,
}

impl Hop<'_> {
    fn violation(&mut self, check: Check, object: &Value, message: String) {
        self.changes.add(object, format!("VIOLATION: {message}"));
        self.tally.violation(check, object.id(), message);
    }

    /// In a live cluster such a Workload comes and goes, and each write to it is judged.
    fn follows_its_job(&self, object: &Value) -> bool {
        !self.intents.are_dumps
            && object.kind() == "Workload"
            && object.has("metadata.ownerReferences")
    }

    fn converted(
        &mut self,
        object: &Value,
        message: String,
        Difference { path, before, after }: Difference,
    ) {
        // Two dumps get no snapshot, and may have very many of these.
        if !self.intents.are_dumps {
            self.changes.add(object, &message);
        }
        self.changes.conversions.push(Conversion {
            object: object.id().to_string(),
            field: path,
            before,
            after,
            message,
        });
    }

    fn presence(&mut self, old: &Value, new: Option<&Value>) {
        let check = Check::ObjectsKept;
        self.tally.exercise(check);
        let may_go = old.is_terminating() || self.intents.deletes(old) || self.intents.stops(old);
        let cause = self.tally.causes.get(&old.id()).cloned().unwrap_or_default();
        let is_kept = new.is_some_and(|it| it.uid() == old.uid() && !it.is_terminating());
        if !is_kept && cause.is_empty() && self.intents.are_unscripted && self.follows_its_job(old)
        {
            return;
        }
        match new {
            None if may_go => self.changes.add(old, "deleted on purpose"),
            Some(_) if may_go => {}
            None => self.violation(check, old, format!("is gone{cause}")),
            Some(new) if new.is_terminating() => {
                self.violation(
                    check,
                    old,
                    format!("is terminating, and goes with its finalizers{cause}"),
                );
            }
            // A manifest has no UID.
            Some(new) if new.uid() == old.uid() || [old.uid(), new.uid()].contains(&"") => {}
            Some(_) if old.kind() == "Workload" => {
                self.violation(check, old, "was replaced by another of the same name".into());
            }
            Some(_) => {
                self.changes.add(old, "re-created");
                self.tally.note(check, old.id(), "was re-created, and has a new UID".into());
            }
        }
    }

    fn meaning(&mut self, old: &Value, new: &Value) {
        let check = Check::MeaningKept;
        self.tally.exercise(check);
        let (mut before, mut after) = (Meaning::of(old), Meaning::of(new));
        if old.version() != new.version() {
            let change = Difference {
                path: "apiVersion".into(),
                before: old.version().into(),
                after: new.version().into(),
            };
            self.converted(old, format!("{} becomes {}", old.version(), new.version()), change);
        }
        for Converted { text, change } in std::mem::take(&mut before.conversions) {
            if after.conversions.iter().any(|it| it.text == text) {
                continue;
            }
            if text == NAME_DISCARDED {
                self.tally.note(check, old.id(), format!("{text} by the conversion"));
            }
            self.converted(old, text, change);
        }
        if self.intents.are_unscripted {
            self.allow_for_life(old, new, [&mut before.fields, &mut after.fields]);
        }
        for (_, field) in self.intents.dropped.iter().filter(|(kind, _)| kind == old.kind()) {
            match (take(&mut before.fields, field), take(&mut after.fields, field)) {
                (_, Some(kept)) => {
                    self.violation(check, old, format!("{field} was to be dropped, and is {kept}"));
                }
                (Some(before), None) => {
                    let change = Difference { path: field.clone(), before, after: Value::Null };
                    self.converted(old, format!("{field} is dropped on purpose"), change);
                }
                (None, None) => {}
            }
        }
        if self.intents.stops(old) {
            take(&mut before.fields, "status.admission");
        }
        // A Workload gains its status as it runs. Only what it already had must be kept.
        if let Some(Value::Object(status)) = after.fields.get_mut("status") {
            status.retain(|field, _| before.fields["status"].get(field).is_some());
        }
        for difference in differences(&before.fields, &after.fields) {
            let excuse = self.intents.are_unscripted.then(|| excuse_for(&difference)).flatten();
            // Unlike an annotation or a pod's arguments, these decide what is provisioned.
            if excuse.is_some() && difference.path.starts_with("spec.parameters") {
                self.tally.doubts.push(format!(
                    "{} {} is masked differently in the two dumps. Compare two snapshots of one cluster, or two manifests",
                    old.id(),
                    difference.path
                ));
            }
            self.changes.add(
                old,
                format!("{}{difference}", if excuse.is_some() { "" } else { "VIOLATION: " }),
            );
            self.tally.difference(check, old.id(), difference, excuse);
        }
    }

    fn allow_for_life(&self, old: &Value, new: &Value, both: [&mut Value; 2]) {
        for fields in both {
            defaults::fill_in(old.kind(), fields);
            if self.follows_its_job(old) {
                // Its job may be edited, and it may be evicted or finish.
                *fields = pick(fields, &["spec.priorityClassRef"]);
            } else if !new.has("status") && new.uid().is_empty() {
                take(fields, "status");
            }
        }
    }

    fn activity(&mut self, old: &Value, new: &Value) {
        let is_manifest = new.uid().is_empty() && !new.has("status");
        if !matches!(old.kind(), "ClusterQueue" | "LocalQueue") || !old.is("Active") || is_manifest
        {
            return;
        }
        self.tally.exercise(Check::QueuesStayActive);
        let queue = ObjectId::new("ClusterQueue", "", old.text("spec.clusterQueue"));
        if !new.is("Active") && !self.intents.deletes(old) && !self.intents.deleted.contains(&queue)
        {
            let why = new.condition("Active").map_or("it has no status", |it| it.text("message"));
            self.violation(Check::QueuesStayActive, old, format!("is no longer active: {why}"));
        }
    }
}

/// Labels and annotations that deployment tools keep for themselves.
const BOOKKEEPING: [&str; 5] = [
    "helm.sh/",
    "argoproj.io/",
    "fluxcd.io/",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/version",
];

fn excuse_for(Difference { path, before, after }: &Difference) -> Option<&'static str> {
    if are_masked_apart(before, after) {
        Some("and these were masked apart, so they cannot be compared")
    } else if path.starts_with("metadata.") && BOOKKEEPING.iter().any(|it| path.contains(it)) {
        Some("which is a deployment tool's own")
    } else {
        None
    }
}
