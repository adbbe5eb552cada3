//! What a scenario has declared, and is still in force.

use std::collections::BTreeSet;

use queueproof_model::{
    history::Intent,
    object::{Object, ObjectId},
};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Intents {
    /// Kinds and fields.
    pub(crate) dropped: BTreeSet<(String, String)>,
    pub(crate) deleted: BTreeSet<ObjectId>,
    pub(crate) replaced: BTreeSet<ObjectId>,
    pub(crate) excluded: BTreeSet<String>,
    pub(crate) must_wait: BTreeSet<ObjectId>,
    pub(crate) stopped: BTreeSet<ObjectId>,
    pub(crate) bypassing: BTreeSet<ObjectId>,
    pub(crate) added: BTreeSet<ObjectId>,
    /// The Workloads whose copies are yet to be written.
    pub(crate) restored: BTreeSet<ObjectId>,
    pub(crate) edits_queues: bool,
    /// Helm releases, and paths in their values.
    pub(crate) set: BTreeSet<(String, String)>,
    pub(crate) has_rolled_back: bool,
    pub(crate) puts_in_git: bool,
    pub(crate) presumes_old_work: bool,
    /// Jobs that a rehearsal tries, and then clears away in any order.
    pub(crate) tried: BTreeSet<ObjectId>,
}

impl Intents {
    pub(crate) fn declare(&mut self, intent: &Intent) {
        match intent.clone() {
            Intent::Drops { kind, field } => self.dropped.insert((kind, field)),
            Intent::Deletes(object) => self.deleted.insert(object),
            Intent::Replaces(object) => self.replaced.insert(object),
            Intent::Excludes(resource) => self.excluded.insert(resource),
            Intent::MustWait(job) => self.must_wait.insert(job),
            Intent::Stops(job) => self.stopped.insert(job),
            Intent::Bypasses(job) => self.bypassing.insert(job),
            Intent::Adds(object) => self.added.insert(object),
            Intent::Restores(workload) => self.restored.insert(workload),
            Intent::EditsQueues => std::mem::replace(&mut self.edits_queues, true),
            Intent::Tries(job) => self.tried.insert(job),
            Intent::Sets { release, path } => self.set.insert((release, path)),
            Intent::PutsInGit => std::mem::replace(&mut self.puts_in_git, true),
            Intent::PresumesOldWork => std::mem::replace(&mut self.presumes_old_work, true),
            Intent::RollsBack => {
                self.end_hop();
                std::mem::replace(&mut self.has_rolled_back, true)
            }
            Intent::MustStart(_)
            | Intent::Uses { .. }
            | Intent::RestartsManager
            | Intent::Attempts
            | Intent::Attempted { .. }
            | Intent::Rule { .. }
            | Intent::Claims(_)
            | Intent::RuleEnds => false,
        };
    }

    /// An excuse lasts for one hop, so that it cannot cover a later fault.
    pub(crate) fn end_hop(&mut self) {
        self.dropped.clear();
        self.deleted.clear();
        self.replaced.clear();
        self.excluded.clear();
        self.stopped.clear();
        self.added.clear();
        self.set.clear();
        (self.has_rolled_back, self.puts_in_git) = (false, false);
    }

    /// Whether an object is deleted on purpose. It is given with its controller.
    pub(crate) fn deletes(&self, id: &ObjectId, controller: Option<ObjectId>) -> bool {
        self.deleted.contains(id) || controller.is_some_and(|it| self.deleted.contains(&it))
    }

    pub(crate) fn stops(&self, object: &Value) -> bool {
        self.stopped.contains(&object.id())
            || object.controller_id().is_some_and(|it| self.stopped.contains(&it))
    }
}
