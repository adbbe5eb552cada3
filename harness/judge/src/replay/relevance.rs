//! Which checks bear on a cluster. A report names those of them that nothing exercised.

use std::collections::BTreeSet;

use queueproof_model::check::Check;

use crate::{state::context::Context, view::Queue};

pub(crate) fn checks(now: Context) -> BTreeSet<Check> {
    use Check::*;
    let (has, queues) = (|kind| now.cluster.has_any(kind), || now.cluster.all("ClusterQueue"));
    let is_known = now.manifest.known_checks.contains(GaugesAreTrue);
    let by_what_it_has: [(bool, &[Check]); 10] = [
        (has("ProvisioningRequest"), &[ProvisioningHolds]),
        (
            !now.manifest.workers.is_empty(),
            &[JobsDispatched, RunsOnce, SidesAgree, LostWorkerRetried, WorkersLeftClean],
        ),
        (has("ClusterQueue") && is_known, &[ManagerNotStuck, GaugesAreTrue]),
        (has("ClusterQueue"), &[WorkUndisturbed, WithinQuota, AdmittedInTime, QuotaReturned]),
        (has("AdmissionCheck"), &[ChecksBeforeAdmission, ChecksTakeEffect]),
        (has("Topology"), &[TopologyHolds]),
        (has("SparkApplication"), &[SparkArithmetic]),
        (queues().any(Queue::may_preempt), &[PreemptionIsJust, PreemptsInTime]),
        (queues().any(Queue::chooses_flavors), &[RightFlavor]),
        (now.config().wait_for_pods_ready.is_some(), &[TimersFire]),
    ];
    by_what_it_has.into_iter().filter(|it| it.0).flat_map(|it| it.1).copied().collect()
}
