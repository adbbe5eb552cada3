//! Does every queue still take work?

use queueproof_model::{
    cause::Cause,
    check::Check,
    object::{Object, ObjectId},
};

use crate::{
    checker::{About, Bound, Checker, Compared},
    findings::Findings,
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
            let said = new.condition("Active").map_or("it has no status", |it| it.text("message"));
            out.loss(old, Cause::QueueInactive { said: said.into() });
        }
    }
}
