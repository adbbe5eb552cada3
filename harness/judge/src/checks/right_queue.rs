//! Does a Workload get its quota where it belongs?

use queueproof_model::cause::Misplacement;

use super::checker::*;
use crate::{
    scheduler::placement,
    state::cluster::Cluster,
    view::{ConditionType::*, Name, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten, Topic::Reserved],
    holds_when: "A new reservation is in the ClusterQueue that the Workload's LocalQueue leads to, \
        neither is stopped, its namespace is selected, the flavors' taints and labels suit its \
        pods, and it is not deactivated.",
    what_to_do: KUEUES_FAULT,
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct RightQueue;

impl Checker for RightQueue {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::WorkloadWritten(write)
                if let Some(reserved) = write.old.and(write.became(|it| it.is(QuotaReserved))) =>
            {
                let inactive_ms = now.cluster.history_of(reserved).and_then(|it| it.inactive_ms);
                if inactive_ms.is_some_and(|ms| !now.is_recent(ms)) {
                    out.violation(write.id, Cause::DeactivatedGotQuota);
                }
            }
            Change::Reserved(workload, _) if !now.is_early() => {
                out.exercise(Check::RightQueue);
                if let Some(why) = now.in_every_view(|view| misplacement(view, workload)) {
                    out.violation(
                        &workload.id,
                        Cause::WrongQueue { queue: workload.cluster_queue().to_string(), why },
                    );
                }
            }
            _ => {}
        }
    }
}

fn misplacement(view: &Cluster, workload: &Workload) -> Option<Misplacement> {
    let Some(local) = view.local_queue_of(workload) else {
        return Some(Misplacement::NoLocalQueue);
    };
    let Some(queue) = view.cluster_queue_of(workload) else {
        return Some(Misplacement::NoClusterQueue);
    };
    if local.spec.cluster_queue != queue.name() {
        let (local_queue, to) = (local.id.to_string(), local.spec.cluster_queue.to_string());
        return Some(Misplacement::LeadsElsewhere { local_queue, to });
    }
    if let Some(stopped) = [local, queue].into_iter().find(|it| it.is_stopped()) {
        return Some(Misplacement::QueueStopped { queue: stopped.id.to_string() });
    }
    if !placement::takes_namespace(view, queue, workload.namespace()) {
        return Some(Misplacement::NamespaceNotSelected);
    }
    workload.assignments().iter().find_map(|assigned| {
        let set = workload.pod_set(&assigned.name)?;
        let fits =
            |name: &Name| view.flavor(name).is_some_and(|it| placement::suits(it, set.pod()));
        let unfit = assigned.flavors.values().find(|name| !fits(name))?;
        Some(Misplacement::FlavorUnfit { flavor: unfit.to_string(), pod_set: set.name.to_string() })
    })
}
