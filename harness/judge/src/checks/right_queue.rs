//! Does a Workload get its quota where it belongs?

use queueproof_model::{
    cause::{Cause, Misplacement},
    check::Check,
    object::Object,
    queues::is_stopped,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, KUEUES_FAULT},
    cluster::Cluster,
    findings::Findings,
    moment::{Moment, Write},
    placement,
};

pub(super) struct RightQueue;

impl Checker for RightQueue {
    fn about(&self) -> About {
        About {
            check: Check::RightQueue,
            holds_when: "A new reservation is in the ClusterQueue that the Workload's LocalQueue leads \
                to, neither is stopped, its namespace is selected, the flavors' taints and \
                labels suit its pods, and it is not deactivated.",
            what_to_do: KUEUES_FAULT,
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let reserved = write
            .old
            .filter(|_| write.is_to("Workload"))
            .and_then(|_| write.became(|it| it.is("QuotaReserved")));
        if reserved
            .and_then(|it| now.cluster.history_of(it)?.inactive_ms)
            .is_some_and(|ms| !now.is_recent(ms))
        {
            out.violation(write.id, Cause::DeactivatedGotQuota);
        }
        let Some(workload) = write.reserves().filter(|_| !now.is_early) else { return };
        out.exercise(Check::RightQueue);
        if let Some(why) = now.in_every_view(|view| misplacement(view, workload)) {
            out.violation(
                write.id,
                Cause::WrongQueue { queue: work::cluster_queue(workload).into(), why },
            );
        }
    }
}

fn misplacement(view: &Cluster, workload: &Value) -> Option<Misplacement> {
    let Some(local) = view.local_queue_of(workload) else {
        return Some(Misplacement::NoLocalQueue);
    };
    let Some(queue) = view.cluster_queue_of(workload) else {
        return Some(Misplacement::NoClusterQueue);
    };
    if local.text("spec.clusterQueue") != queue.name() {
        let (local_queue, to) = (local.id().to_string(), local.text("spec.clusterQueue").into());
        return Some(Misplacement::LeadsElsewhere { local_queue, to });
    }
    if let Some(stopped) = [local, queue].into_iter().find(|it| is_stopped(it)) {
        return Some(Misplacement::QueueStopped { queue: stopped.id().to_string() });
    }
    if !placement::takes_namespace(view, queue, workload.namespace()) {
        return Some(Misplacement::NamespaceNotSelected);
    }
    workload.list("status.admission.podSetAssignments").iter().find_map(|assigned| {
        let set = workload.list("spec.podSets").iter().find(|it| it["name"] == assigned["name"])?;
        let fits = |name| {
            view.find("ResourceFlavor", "", name)
                .is_some_and(|it| placement::suits(it, set.at("template.spec")))
        };
        let unfit = assigned
            .entries("flavors")
            .filter_map(|(_, it)| it.as_str())
            .find(|name| !fits(name))?;
        Some(Misplacement::FlavorUnfit { flavor: unfit.into(), pod_set: set.text("name").into() })
    })
}
