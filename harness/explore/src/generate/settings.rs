//! Draws the manager's settings for a batch.

use serde_json::{Value, json};

use super::Rng;

/// `blockAdmission` is never drawn, as it would tie each history to all the others.
pub(super) fn draw(rng: &mut Rng) -> Value {
    let mut settings = json!({});
    if rng.chance(0.4) {
        let [last, first] = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
        let strategies = rng.pick([vec![last, first], vec![last, first], vec![last], vec![first]]);
        settings["fairSharing"] = json!({"preemptionStrategies": strategies});
    }
    if rng.chance(0.35) {
        let requeuing = json!({
            "timestamp": rng.pick(["Eviction", "Creation"]),
            "backoffLimitCount": rng.number(0..=2),
            "backoffBaseSeconds": rng.pick([2, 5]),
        });
        settings["waitForPodsReady"] = json!({"timeout": "20s", "requeuingStrategy": requeuing});
    }
    if rng.chance(0.2) {
        settings["resources"] = rng.pick([
            json!({"excludeResourcePrefixes": ["memory"]}),
            json!({"transformations": [{"input": "nvidia.com/gpu", "strategy": "Replace", "outputs": {"cpu": "500m"}}]}),
        ]);
    }
    settings
}
