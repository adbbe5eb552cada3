//! The manager's configuration.

use serde_json::{Map, Value, json};

use crate::{
    jobs::JOB_FRAMEWORK,
    object::{GROUP, MANAGER_CONFIG_KEY, Object, pick},
    yaml,
};

pub const TOPOLOGY_GATE: &str = "TopologyAwareScheduling";

/// The key of MultiKueue's settings, in the configuration and in the record of its ConfigMap.
pub const MULTIKUEUE_SETTINGS: &str = "multiKueue";

/// The settings that bear on admission.
pub const ADMISSION_SETTINGS: [&str; 12] = [
    "apiVersion",
    "integrations.frameworks",
    "integrations.externalFrameworks",
    "integrations.podOptions",
    "resources",
    "featureGates",
    "fairSharing",
    "admissionFairSharing",
    "waitForPodsReady",
    "objectRetentionPolicies",
    "manageJobsWithoutQueueName",
    "managedJobsNamespaceSelector",
];

/// The configuration in a ConfigMap, if that is the manager's. JobSet and LeaderWorkerSet keep
/// theirs under the same key. One that cannot be read may still be Kueue's, and is empty.
pub fn manager_config_in(map: &Value) -> Option<Value> {
    let config: Value = yaml::parse(map["data"][MANAGER_CONFIG_KEY].as_str()?).unwrap_or_default();
    (config.group().is_empty() || config.group().ends_with(GROUP)).then_some(config)
}

/// Those settings, if this is the manager's ConfigMap.
pub fn manager_settings(map: &Value) -> Option<Value> {
    Some(pick(&manager_config_in(map)?, &ADMISSION_SETTINGS))
}

/// The arguments of all the containers of a pod.
pub(crate) fn arguments(pod: &Value) -> impl Iterator<Item = &str> {
    pod.list("spec.containers").iter().flat_map(|it| it.list("args")).filter_map(Value::as_str)
}

/// The feature gates among a pod's arguments.
pub fn feature_gates(pod: &Value) -> Map<String, Value> {
    let lists = arguments(pod).filter_map(|it| it.strip_prefix("--feature-gates="));
    let gates = lists.flat_map(|it| it.split(',')).filter_map(|it| it.split_once('='));
    gates.map(|(name, on)| (name.trim().into(), json!(on.trim() == "true"))).collect()
}

/// The frameworks whose jobs the manager queues. With no list, those are batch Jobs.
pub fn frameworks(config: &Value) -> Vec<&str> {
    match config.list("integrations.frameworks") {
        [] => vec![JOB_FRAMEWORK],
        listed => listed.iter().filter_map(Value::as_str).collect(),
    }
}

pub fn queues_jobs(config: &Value) -> bool {
    frameworks(config).contains(&JOB_FRAMEWORK)
}

/// Whether Kueue admits nothing while an admitted Workload's pods are not ready.
pub fn blocks_admission(config: &Value) -> bool {
    let setting = |name: &str| config["waitForPodsReady"][name].as_bool();
    // Before v1beta2 the feature has a switch, and blocks unless told not to.
    match config.version() {
        "v1beta1" => setting("enable") == Some(true) && setting("blockAdmission") != Some(false),
        _ => setting("blockAdmission") == Some(true),
    }
}
