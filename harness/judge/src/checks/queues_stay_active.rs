//! Does every queue still take work?

use queueproof_model::object::{Object as _, ObjectId};
use serde_json::Value;

use super::checker::*;
use crate::view::{ConditionType::Active, Flavor, Object, Queue};

pub(super) const ABOUT: About = About {
    follows: &[Topic::QueueEdited, Topic::Compared, Topic::Checkpoint],
    holds_when: "A ClusterQueue or LocalQueue that was active is still active.",
    what_to_do: "The finding quotes Kueue's reason. Most often a ResourceFlavor, Topology or \
        AdmissionCheck that the queue names is missing or inactive.",
    needs_every_write: false,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

const NO_STATUS: &str = "it has no status";

#[derive(Default)]
pub(super) struct QueuesStayActive;

impl Checker for QueuesStayActive {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::QueueEdited(Write { old: Some(Object::Flavor(flavor)), new: None, .. }) => {
                judge_removal(now, flavor, out)
            }
            Change::Compared(object) => {
                object.both().into_iter().for_each(|(old, new)| compare(now, old, new, out))
            }
            Change::Checkpoint(hop) if now.mode == Mode::Rehearsal && hop.before.is_none() => {
                for queue in now.cluster.all::<Queue>("ClusterQueue").filter(|it| !it.is(Active)) {
                    let said = queue.quote(Active).unwrap_or(NO_STATUS).into();
                    out.note(&queue.id, Cause::QueueInactiveAtStart { said });
                }
            }
            _ => {}
        }
    }
}

/// A manager that starts may look at a flavor before it has read the queues that use it.
fn judge_removal(now: Context, flavor: &Flavor, out: &mut Findings) {
    let deleted_ms = now.cluster.history_of(flavor).and_then(|it| it.deletion_ms);
    let is_by_new_manager = deleted_ms
        .zip(now.recent.restart_ms)
        .is_some_and(|(deleted, restart)| deleted < restart && now.is_recent(restart));
    let uses = |queue: &&Queue| {
        !queue.is_terminating() && queue.flavors().any(|it| it.name == flavor.name())
    };
    if is_by_new_manager
        && let Some(queue) =
            now.in_every_view(|view| Some(view.all("ClusterQueue").find(uses)?.id.to_string()))
    {
        out.violation(&flavor.id, Cause::FlavorReleasedInUse { queue });
    }
}

fn compare(now: Context, old: &Value, new: &Value, out: &mut Findings) {
    let is_manifest = new.uid().is_empty() && !new.has("status");
    if !matches!(old.kind(), "ClusterQueue" | "LocalQueue") || !old.is("Active") || is_manifest {
        return;
    }
    out.exercise(Check::QueuesStayActive);
    let queue = || ObjectId::new("ClusterQueue", "", old.text("spec.clusterQueue"));
    if !new.is("Active")
        && !now.intents.deletes(&old.id(), old.controller_id())
        && !now.intents.deleted.contains(&queue())
    {
        let said = new.condition("Active").map_or(NO_STATUS, |it| it.text("message")).into();
        out.loss(old, Cause::QueueInactive { said });
    }
}
