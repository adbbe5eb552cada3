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
    /// Whether no scenario declares what is done on purpose, so that ordinary life is no fault.
    pub(crate) are_unscripted: bool,
    /// Whether the cluster is a borrowed one, in which others have work too.
    pub(crate) share_cluster: bool,
    /// Whether there is no history, but only two dumps.
    pub(crate) are_dumps: bool,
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

    pub(crate) fn deletes(&self, object: &Value) -> bool {
        covers(&self.deleted, object)
    }

    /// In a user's cluster such a Workload comes and goes, and each write to it is judged.
    pub(crate) fn follows_its_job(&self, object: &Value) -> bool {
        self.are_unscripted
            && !self.are_dumps
            && object.kind() == "Workload"
            && object.has("metadata.ownerReferences")
    }

    pub(crate) fn stops(&self, object: &Value) -> bool {
        covers(&self.stopped, object)
    }
}

/// Whether an object, or its controller, is among these.
fn covers(named: &BTreeSet<ObjectId>, object: &Value) -> bool {
    named.contains(&object.id()) || object.controller_id().is_some_and(|it| named.contains(&it))
}
