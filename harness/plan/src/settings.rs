//! The manager's gates and configuration, and what becomes of them on a later release.

use std::collections::BTreeMap;

use queueproof_model::{
    config::{ADMISSION_SETTINGS, frameworks},
    effective::{Effective, POD_OPTIONS, WAITING_OFF},
    gates::GateState,
    jobs::SPARK_FRAMEWORK,
    object::{Object, pick, put, take},
    release::{Release, Trait},
    values::{SPARK_GATE, convert_config},
};
use serde_json::{Map, Value, json};

use crate::{
    cluster::{ClusterDescription, FRAMEWORKS},
    route::Stop,
};

const GATES: &str = "featureGates";
/// The second version of the configuration has no such settings.
pub(crate) const REMOVED: [&str; 2] = [POD_OPTIONS, "queueVisibility"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManagerSettings {
    /// The part of the configuration that bears on admission.
    pub config: Value,
    /// The gates among the manager's arguments.
    pub flags: BTreeMap<String, bool>,
}

/// What the plan changes on purpose.
#[derive(Default)]
pub(crate) struct Choices {
    pub(crate) gates_kept_off: Vec<&'static str>,
    /// The objects that each gate would affect, for those that the target turns on.
    pub(crate) woken: BTreeMap<&'static str, Vec<String>>,
    pub(crate) drops_topology_names: bool,
    pub(crate) starts_to_queue_spark: bool,
}

impl ManagerSettings {
    pub(crate) fn of(cluster: &ClusterDescription, from: &Stop) -> Self {
        let mut config =
            pick(cluster.config.as_ref().unwrap_or(&from.default_config), &ADMISSION_SETTINGS);
        if !config.has("apiVersion") {
            config["apiVersion"] = from.default_config["apiVersion"].clone();
        }
        if config.entries(GATES).next().is_none() {
            take(&mut config, GATES);
        }
        Self { config, flags: cluster.installation.gate_flags.clone() }
    }

    /// The gates that are set, in the configuration or among the flags.
    pub fn gates(&self) -> BTreeMap<String, bool> {
        let in_file =
            self.config.entries(GATES).map(|(name, is_on)| (name.clone(), *is_on == true));
        in_file.chain(self.flags.clone()).collect()
    }

    pub fn is_on(&self, gate: &str, release: &Release) -> bool {
        let Some(own) = release.gates.get(gate) else { return false };
        self.gates().get(gate).copied().filter(|_| own.state.can_be_set()).unwrap_or(own.is_on)
    }

    pub(crate) fn queues(&self, framework: &str) -> bool {
        frameworks(&self.config).contains(&framework)
    }

    pub(crate) fn queues_spark(&self, release: &Release) -> bool {
        self.queues(SPARK_FRAMEWORK) && self.is_on(SPARK_GATE, release)
    }

    pub(crate) fn waits_for_pods(&self, release: &Release) -> bool {
        let is_chosen = Effective::as_written(&self.config).waits_for_pods();
        (is_chosen || release.has(Trait::WaitsForPods)) && !self.is_on(WAITING_OFF, release)
    }

    /// The behaviour that these give on `from`, in the words of another release, as far as that has them.
    pub(crate) fn on(
        &self,
        from: &Release,
        Stop { release, gates_off, .. }: &Stop,
        choices: &Choices,
        is_last: bool,
    ) -> Self {
        let (mut config, mut gates) = (self.config.clone(), BTreeMap::new());
        if config.version() == "v1beta1" && release.api.config != "v1beta1" {
            convert_config(&mut config, &release.api.config);
        }
        let can_be_set =
            |name: &str| release.gates.get(name).is_none_or(|it| it.state.can_be_set());
        for (name, is_on) in self.gates() {
            let renamed = release.gates.get(&name).and_then(|it| it.renamed.clone());
            let name = renamed.unwrap_or(name);
            // A gate that is locked may still be set to the value that it has.
            let locked = if is_on { GateState::LockedOn } else { GateState::LockedOff };
            if can_be_set(&name) || release.gates[&name].state == locked {
                gates.insert(name, is_on);
            }
        }
        let waking =
            choices.gates_kept_off.iter().filter(|it| can_be_set(it) && release.gates[**it].is_on);
        gates.extend(waking.chain(gates_off).map(|it| (it.to_string(), false)));
        let can_keep_off = release.gates.get(WAITING_OFF).is_some_and(|it| it.state.can_be_set());
        if release.has(Trait::WaitsForPods) && !self.waits_for_pods(from) && can_keep_off {
            gates.insert(WAITING_OFF.into(), true);
        }
        if choices.starts_to_queue_spark && is_last {
            gates.insert(SPARK_GATE.into(), true);
            if !self.queues(SPARK_FRAMEWORK) {
                let queued = [frameworks(&self.config), vec![SPARK_FRAMEWORK]].concat();
                put(&mut config, FRAMEWORKS, json!(queued));
            }
        }
        turn_off_dependants(&mut gates, release);
        // Kueue does not start with gates in both places.
        if take(&mut config, GATES).is_some() {
            config[GATES] = json!(std::mem::take(&mut gates));
        }
        Self { config, flags: gates }
    }

    /// The merge patch that makes the next configuration of this one.
    pub(crate) fn patch_to(&self, next: &Self) -> Value {
        let mut patch = merge_patch(&self.config, &next.config);
        if self.config.version() != next.config.version() {
            REMOVED.iter().for_each(|it| put(&mut patch, it, Value::Null));
        }
        patch
    }
}

/// Gates as the chart's values list them.
pub fn flag_values(flags: &BTreeMap<String, bool>) -> Value {
    flags.iter().map(|(name, is_on)| json!({"name": name, "enabled": is_on})).collect()
}

/// Gates as `--feature-gates` takes them.
pub fn flag_list(flags: &BTreeMap<String, bool>) -> String {
    Vec::from_iter(flags.iter().map(|(name, is_on)| format!("{name}={is_on}"))).join(",")
}

/// A manager does not start with a gate on while one that it needs is off.
fn turn_off_dependants(gates: &mut BTreeMap<String, bool>, release: &Release) {
    loop {
        let is_on =
            |name: &String| gates.get(name).copied().unwrap_or_else(|| release.gates[name].is_on);
        let stranded = release.gates.iter().find(|(name, gate)| {
            gate.state.can_be_set()
                && is_on(name)
                && gate.needs.iter().any(|it| gates.get(it) == Some(&false))
        });
        let Some((name, _)) = stranded else { return };
        gates.insert(name.clone(), false);
    }
}

/// The merge patch that makes `new` of `old`.
pub fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let mut patch = Map::new();
    for (key, value) in old.iter().filter(|it| !new.contains_key(it.0)) {
        // Only some of the settings below it are known.
        let is_partial = key == "integrations";
        let removal = if is_partial { merge_patch(value, &json!({})) } else { Value::Null };
        patch.insert(key.clone(), removal);
    }
    for (key, value) in new.iter().filter(|it| old.get(it.0) != Some(it.1)) {
        patch.insert(key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value));
    }
    patch.into()
}
