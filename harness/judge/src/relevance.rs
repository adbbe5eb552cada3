//! Which checks bear on a cluster. A report names those of them that nothing exercised.

use std::collections::BTreeSet;

use queueproof_model::{check::Check, object::Object};
use serde_json::Value;

use crate::moment::Moment;

pub(crate) fn checks(now: Moment) -> BTreeSet<Check> {
    use Check::*;
    let has = |kind| now.cluster.all(kind).next().is_some();
    let any_queue = |is_so: fn(&Value) -> bool| now.cluster.all("ClusterQueue").any(is_so);
    let preempts = any_queue(|queue| {
        let policies = ["withinClusterQueue", "reclaimWithinCohort"];
        policies.iter().any(|it| !matches!(queue.at("spec.preemption").text(it), "" | "Never"))
    });
    let chooses_flavors = any_queue(|queue| {
        queue.list("spec.resourceGroups").iter().any(|it| it.list("flavors").len() > 1)
    });
    let by_what_it_has: [(bool, &[Check]); 7] = [
        (has("ClusterQueue"), &[WorkUndisturbed, WithinQuota, AdmittedInTime, QuotaReturned]),
        (has("AdmissionCheck"), &[ChecksBeforeAdmission, ChecksTakeEffect]),
        (has("Topology"), &[TopologyHolds]),
        (has("SparkApplication"), &[SparkArithmetic]),
        (preempts, &[PreemptionIsJust, PreemptsInTime]),
        (chooses_flavors, &[RightFlavor]),
        (now.config().has("waitForPodsReady"), &[TimersFire]),
    ];
    by_what_it_has.into_iter().filter(|it| it.0).flat_map(|it| it.1).copied().collect()
}
