//! Does a Workload wait for its admission checks?

use super::checker::*;
use crate::{scheduler::placement, state::cluster::Cluster};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Admitted],
    holds_when: "No Workload is admitted before the admission checks of its ClusterQueue are \
        ready.",
    what_to_do: KUEUES_FAULT,
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct ChecksBeforeAdmission;

impl Checker for ChecksBeforeAdmission {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let Change::Admitted(workload) = change else { return };
        if !now.is_early() && placement::required_checks(now.cluster, workload).next().is_some() {
            out.exercise(Check::ChecksBeforeAdmission);
        }
        let Some(admission_check) = placement::unready_check(now.cluster, workload) else { return };
        // A view from before the queue was made has no checks, and is no excuse.
        let is_wrong = |view: &Cluster| {
            let has_queue = view.cluster_queue_of(workload).is_some();
            (!has_queue || placement::unready_check(view, workload).is_some()).then_some(())
        };
        if now.in_every_view(is_wrong).is_some() {
            out.violation(&workload.id, Cause::AdmittedBeforeCheck { admission_check });
        }
    }
}
