//! Does every queue still take work?

use queueproof_model::{
    cause::Cause,
    check::Check,
    object::{Object, ObjectId},
};

use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Compared, Hop},
    findings::Findings,
    moment::{Moment, Write},
};

pub(super) struct QueuesStayActive;

impl Checker for QueuesStayActive {
    fn about(&self) -> About {
        About {
            check: Check::QueuesStayActive,
            holds_when: "A ClusterQueue or LocalQueue that was active is still active.",
            what_to_do: "The finding quotes Kueue's reason. Most often a ResourceFlavor, Topology or \
                AdmissionCheck that the queue names is missing or inactive.",
            needs_every_write: false,
            timed_by: Some(Bound::Act),
            needs_manager: true,
        }
    }

    /// A manager that starts may look at a flavor before it has read the queues that use it.
    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let Some(flavor) =
            write.old.filter(|_| write.is_to("ResourceFlavor") && write.new.is_none())
        else {
            return;
        };
        let deleted_ms = now.cluster.history_of(flavor).and_then(|it| it.deletion_ms);
        let is_by_new_manager = deleted_ms
            .zip(now.recent.restart_ms)
            .is_some_and(|(deleted, restart)| deleted < restart && now.is_recent(restart));
        let uses = |queue: &&Value| {
            let mut named =
                queue.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors"));
            !queue.is_terminating() && named.any(|it| it["name"] == flavor.name())
        };
        if is_by_new_manager
            && let Some(queue) = now
                .in_every_view(|view| Some(view.all("ClusterQueue").find(uses)?.id().to_string()))
        {
            out.violation(write.id, Cause::FlavorReleasedInUse { queue });
        }
    }

    fn on_checkpoint(&mut self, now: Moment, hop: Hop, out: &mut Findings) {
        if out.judges_upgrade && hop.before.is_none() && !now.manifest.is_watched() {
            for queue in now.cluster.all("ClusterQueue").filter(|it| !it.is("Active")) {
                out.note(queue.id(), Cause::QueueInactiveAtStart { said: why_inactive(queue) });
            }
        }
    }

    fn on_object(&mut self, object: Compared, out: &mut Findings) {
        let (Some((old, new)), intents) = (object.both(), object.intents) else { return };
        let is_manifest = new.uid().is_empty() && !new.has("status");
        if !matches!(old.kind(), "ClusterQueue" | "LocalQueue") || !old.is("Active") || is_manifest
        {
            return;
        }
        out.exercise(Check::QueuesStayActive);
        let queue = ObjectId::new("ClusterQueue", "", old.text("spec.clusterQueue"));
        if !new.is("Active") && !intents.deletes(old) && !intents.deleted.contains(&queue) {
            out.loss(old, Cause::QueueInactive { said: why_inactive(new) });
        }
    }
}

fn why_inactive(queue: &Value) -> String {
    queue.condition("Active").map_or("it has no status", |it| it.text("message")).into()
}
