//! Draws the manager's settings for a batch.

use serde_json::{Value, json};

use super::Dice;

/// `blockAdmission` is never drawn, as it would tie each history to all the others.
pub(super) fn draw(dice: &mut Dice) -> Value {
    let mut settings = json!({});
    if dice.chance(0.4) {
        let [last, first] = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
        let strategies = dice.pick([vec![last, first], vec![last, first], vec![last], vec![first]]);
        settings["fairSharing"] = json!({"preemptionStrategies": strategies});
    }
    if dice.chance(0.35) {
        let requeuing = json!({
            "timestamp": dice.pick(["Eviction", "Creation"]),
            "backoffLimitCount": dice.number(0..=2),
            "backoffBaseSeconds": dice.pick([2, 5]),
        });
        settings["waitForPodsReady"] = json!({"timeout": "20s", "requeuingStrategy": requeuing});
    }
    if dice.chance(0.2) {
        settings["resources"] = dice.pick([
            json!({"excludeResourcePrefixes": ["memory"]}),
            json!({"transformations": [{"input": "nvidia.com/gpu", "strategy": "Replace", "outputs": {"cpu": "500m"}}]}),
        ]);
    }
    settings
}
