//! Kueue on its own, with no platform, and the settings of its chart.

use anyhow::Result;
use queueproof_judge::{
    jobs::SPARK_FRAMEWORK,
    object::{Object, put},
    yaml,
};
use serde_json::{Value, json};

use crate::{
    Lab,
    chart::{KueueChart, base_values},
    helm::{self, Installation},
    manager,
};

pub(crate) const KUEUE: Installation = Installation { name: "kueue", namespace: "kueue-system" };
pub(crate) const CONFIG: &str = "managerConfig.controllerManagerConfigYaml";
pub(crate) const GATE_FLAGS: &str = "controllerManager.featureGates";
pub(crate) const SPARK_GATE: &str = "SparkApplicationIntegration";

/// A release of Kueue with its settings, which are the chart's own but for those named here.
#[derive(Clone, Debug)]
pub struct Kueue {
    pub(crate) release: String,
    queues_spark: bool,
    gates: Vec<String>,
    config: Value,
}

impl Kueue {
    /// `release` is a name in the release table.
    pub fn new(release: &str) -> Self {
        Self { release: release.into(), queues_spark: false, gates: Vec::new(), config: json!({}) }
    }

    /// Turns on the integration for Kubeflow's Spark applications.
    pub fn queueing_spark(self) -> Self {
        Self { queues_spark: true, ..self }
    }

    /// Turns on a feature gate.
    pub fn gate(mut self, name: &str) -> Self {
        self.gates.push(name.into());
        self
    }

    /// Sets a field of the manager's configuration, by its dotted path.
    pub fn setting(mut self, path: &str, value: impl Into<Value>) -> Self {
        put(&mut self.config, path, value.into());
        self
    }

    /// Installs or upgrades, with the CRDs outside the release, and waits until the manager leads.
    pub async fn install(&self, lab: &Lab) -> Result<()> {
        let chart = KueueChart::of(lab, &self.release, KUEUE).await?;
        let mut config: Value = yaml::parse(helm::default_values(&chart.folder)?.text(CONFIG))?;
        let mut values = base_values();
        json_patch::merge(&mut values, &chart.image_values);
        json_patch::merge(&mut config, &self.config);
        if self.queues_spark {
            queue_spark(&mut values, &mut config);
        }
        for gate in &self.gates {
            set_gate(&mut values, &mut config, gate, true);
        }
        put(&mut values, CONFIG, json!(yaml::print(&config)?));
        lab.apply_crds(&chart.crds()?).await?;
        lab.helm.upgrade(KUEUE, &chart.folder, &values, &["--reset-values"]).await?;
        manager::until_serving(lab, KUEUE.namespace, &self.release).await
    }
}

pub(crate) fn queue_spark(values: &mut Value, config: &mut Value) {
    set_gate(values, config, SPARK_GATE, true);
    add_to_list(config, "integrations.frameworks", SPARK_FRAMEWORK);
}

/// Kueue does not start with gates in both its file and its flags.
pub(crate) fn set_gate(values: &mut Value, config: &mut Value, name: &str, enabled: bool) {
    if config.entries("featureGates").next().is_some() {
        config["featureGates"][name] = json!(enabled);
    } else {
        let others = values.list(GATE_FLAGS).iter().filter(|gate| gate["name"] != name).cloned();
        let gates = others.chain([json!({"name": name, "enabled": enabled})]).collect();
        put(values, GATE_FLAGS, gates);
    }
}

pub(crate) fn add_to_list(config: &mut Value, path: &str, item: &str) {
    if !config.list(path).contains(&json!(item)) {
        put(config, path, [config.list(path), &[json!(item)]].concat().into());
    }
}
