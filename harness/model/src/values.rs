//! Edits to the values of Kueue's chart, and to the manager's configuration among them.

use serde_json::{Value, json};

use crate::{
    config::{TOPOLOGY_GATE, queues_jobs},
    jobs::{JOB_FRAMEWORK, SPARK_FRAMEWORK},
    object::{Object, add_item, put, take},
    release::Release,
};

pub const CONFIG: &str = "managerConfig.controllerManagerConfigYaml";
pub const GATE_FLAGS: &str = "controllerManager.featureGates";
pub const IMAGE_TAG: &str = "controllerManager.manager.image.tag";
pub const SPARK_GATE: &str = "SparkApplicationIntegration";

/// From v1beta1, in which a feature has a switch and other defaults.
pub fn convert_config(config: &mut Value, version: &str) {
    config["apiVersion"] = json!(format!("config.kueue.x-k8s.io/{version}"));
    let strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
    let features = [
        ("waitForPodsReady", json!({"timeout": "5m", "blockAdmission": true})),
        ("fairSharing", json!({"preemptionStrategies": strategies})),
    ];
    for (feature, mut settings) in features {
        if let Some(mut own) = take(config, feature).filter(|it| it["enable"] == true) {
            take(&mut own, "enable");
            json_patch::merge(&mut settings, &own);
            config[feature] = settings;
        }
    }
    take(config, "integrations.podOptions");
    take(config, "queueVisibility");
}

/// Where topology-aware scheduling is off, so must be the gates that depend on it.
pub fn keep_topology_off(values: &mut Value, config: &mut Value, release: &Release) {
    let flag = values.list(GATE_FLAGS).iter().find(|gate| gate["name"] == TOPOLOGY_GATE);
    if flag.is_some_and(|it| it["enabled"] == false)
        || config["featureGates"][TOPOLOGY_GATE] == false
    {
        for gate in &release.topology_gates {
            set_gate(values, config, gate, false);
        }
    }
}

pub fn queue_spark(values: &mut Value, config: &mut Value) {
    set_gate(values, config, SPARK_GATE, true);
    // An empty list stands for batch Jobs, which would be lost.
    if queues_jobs(config) {
        add_to_list(config, "integrations.frameworks", JOB_FRAMEWORK);
    }
    add_to_list(config, "integrations.frameworks", SPARK_FRAMEWORK);
}

/// Kueue does not start with gates in both its file and its flags.
pub fn set_gate(values: &mut Value, config: &mut Value, name: &str, enabled: bool) {
    if config.entries("featureGates").next().is_some() {
        config["featureGates"][name] = json!(enabled);
    } else {
        let others = values.list(GATE_FLAGS).iter().filter(|gate| gate["name"] != name).cloned();
        let gates = others.chain([json!({"name": name, "enabled": enabled})]).collect();
        put(values, GATE_FLAGS, gates);
    }
}

pub fn add_to_list(config: &mut Value, path: &str, item: &str) {
    if !config.list(path).contains(&json!(item)) {
        add_item(config, path, json!(item));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_converted_configuration_switches_nothing_on_or_off() {
        let mut config = json!({"waitForPodsReady": {"enable": true, "timeout": "1m"}, "fairSharing": {"enable": false}, "queueVisibility": {}});
        convert_config(&mut config, "v1beta2");
        let waits = json!({"timeout": "1m", "blockAdmission": true});
        let version = "config.kueue.x-k8s.io/v1beta2";
        assert_eq!(config, json!({"apiVersion": version, "waitForPodsReady": waits}));
    }
}
