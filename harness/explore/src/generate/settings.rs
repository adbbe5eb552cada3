//! Draws the manager's settings for a batch.

use serde_json::{Value, json};

use super::{Feature::Timeouts, Rng};

/// The gates that choose between two ways of doing the same, or whose effect the judge knows. Each
/// comes with the value that is not its default on the newer releases.
const GATES: [(&str, bool); 8] = [
    ("PartialAdmission", false),
    ("PrioritySortingWithinCohort", false),
    ("ReclaimablePods", false),
    ("RemoveFinalizersWithStrictPatch", false),
    ("SchedulingEquivalenceHashing", false),
    ("TASBalancedPlacement", true),
    ("TASProfileMixed", false),
    ("WorkloadRequestUseMergePatch", true),
];

/// `blockAdmission` is never drawn, as it would tie each history to all the others.
pub(super) fn draw(rng: &mut Rng) -> Value {
    let mut settings = json!({});
    if rng.chance(0.4) {
        let [last, first] = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
        let strategies = rng.pick([vec![last, first], vec![last, first], vec![last], vec![first]]);
        settings["fairSharing"] = json!({"preemptionStrategies": strategies});
    }
    if rng.chance(0.4) && !rng.is_plain {
        let requeuing = json!({
            "timestamp": rng.pick(["Eviction", "Creation"]),
            "backoffLimitCount": rng.number(0..=2),
            "backoffBaseSeconds": rng.pick([2, 5]),
        });
        let timeout = if rng.has(Timeouts) { "20s" } else { "30m" };
        settings["waitForPodsReady"] = json!({"timeout": timeout, "requeuingStrategy": requeuing});
    }
    if rng.chance(0.2) {
        settings["resources"] = rng.pick([
            json!({"excludeResourcePrefixes": ["memory"]}),
            json!({"transformations": [{"input": "nvidia.com/gpu", "strategy": "Replace", "outputs": {"cpu": "500m"}}]}),
        ]);
    }
    if rng.uses(Timeouts, 0.25) {
        settings["admissionFairSharing"] =
            json!({"usageHalfLifeTime": rng.pick(["20s", "10m"]), "usageSamplingInterval": "10s"});
    }
    if rng.uses(Timeouts, 0.2) {
        let after = rng.pick(["0s", "5s"]);
        settings["objectRetentionPolicies"] =
            json!({"workloads": {"afterFinished": after, "afterDeactivatedByKueue": after}});
    }
    let (gate, is_on) = rng.pick(GATES);
    // A bare Workload gives its quota back so soon that the manager would crash, and end the batch.
    let would_crash = rng.is_plain && gate == "WorkloadRequestUseMergePatch";
    if rng.chance(0.3) && !would_crash {
        settings["featureGates"] = json!({gate: is_on});
    }
    settings
}
