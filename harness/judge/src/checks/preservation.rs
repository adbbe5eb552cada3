//! Is every object still there, and does it mean the same?

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Intents, Moment, Tally};
use crate::{
    Check,
    convert::{Meaning, NAME_DISCARDED},
    diff::differences,
    object::{Object, ObjectId, take},
    snapshot::Changes,
};

/// Compares the Kueue objects of two moments.
pub(crate) fn compare(
    before: &[Arc<Value>],
    after: &[Arc<Value>],
    intents: &Intents,
    tally: &mut Tally,
) -> Changes {
    let mut hop = Hop { intents, tally, changes: Changes::default() };
    let mut after: BTreeMap<ObjectId, &Value> = after.iter().map(|it| (it.id(), &**it)).collect();
    for old in before {
        let new = after.remove(&old.id());
        hop.presence(old, new);
        if let Some(new) = new {
            hop.meaning(old, new);
            hop.activity(old, new);
        }
    }
    for added in after.into_values() {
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

    fn presence(&mut self, old: &Value, new: Option<&Value>) {
        let check = Check::ObjectsKept;
        self.tally.exercise(check);
        let may_go = old.is_terminating() || self.intents.deletes(old) || self.intents.stops(old);
        let cause = self.tally.causes.get(&old.id()).cloned().unwrap_or_default();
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
            Some(new) if new.uid() == old.uid() => {}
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
            self.changes.add(old, format!("{} becomes {}", old.version(), new.version()));
        }
        for conversion in before.conversions.iter().filter(|it| !after.conversions.contains(it)) {
            self.changes.add(old, conversion);
            if conversion == NAME_DISCARDED {
                self.tally.note(check, old.id(), format!("{conversion} by the conversion"));
            }
        }
        for (_, field) in self.intents.dropped.iter().filter(|(kind, _)| kind == old.kind()) {
            match (take(&mut before.fields, field), take(&mut after.fields, field)) {
                (_, Some(kept)) => {
                    self.violation(check, old, format!("{field} was to be dropped, and is {kept}"));
                }
                (Some(_), None) => self.changes.add(old, format!("{field} is dropped on purpose")),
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
            self.violation(check, old, difference.to_string());
        }
    }

    fn activity(&mut self, old: &Value, new: &Value) {
        if !matches!(old.kind(), "ClusterQueue" | "LocalQueue") || !old.is("Active") {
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
