//! Kueue on its own, with no platform, and the settings of its chart.

use anyhow::Result;
use queueproof_judge::{
    history::Intent,
    jobs::SPARK_FRAMEWORK,
    object::{Object, add_item, put},
    release::Release,
    yaml,
};
use serde_json::{Value, json};

use crate::{
    Lab,
    api::Kind,
    chart::KueueChart,
    helm::{self, Installation},
    manager,
};

pub(crate) const KUEUE: Installation = Installation { name: "kueue", namespace: "kueue-system" };
pub(crate) const CONFIG: &str = "managerConfig.controllerManagerConfigYaml";
pub(crate) const GATE_FLAGS: &str = "controllerManager.featureGates";
pub(crate) const TOPOLOGY_GATE: &str = "TopologyAwareScheduling";
pub(crate) const SPARK_GATE: &str = "SparkApplicationIntegration";

/// A release of Kueue with its settings, which are the chart's own but for those named here.
#[derive(Clone, Debug)]
pub struct Kueue {
    pub(crate) release: String,
    queues_spark: bool,
    drops_config: bool,
    gates: Vec<(String, bool)>,
    config: Value,
    values: Value,
}

impl Kueue {
    /// `release` is a name in the release table.
    pub fn new(release: &str) -> Self {
        Self {
            release: release.into(),
            queues_spark: false,
            drops_config: false,
            gates: Vec::new(),
            config: json!({}),
            values: json!({}),
        }
    }

    /// Turns on the integration for Kubeflow's Spark applications.
    pub fn queueing_spark(self) -> Self {
        Self { queues_spark: true, ..self }
    }

    /// Turns a feature gate on or off.
    pub fn gate(mut self, name: &str, enabled: bool) -> Self {
        self.gates.push((name.into(), enabled));
        self
    }

    /// Sets a field of the manager's configuration, by its dotted path.
    pub fn setting(mut self, path: &str, value: impl Into<Value>) -> Self {
        put(&mut self.config, path, value.into());
        self
    }

    /// Sets a value of the chart, by its dotted path.
    pub fn value(mut self, path: &str, value: impl Into<Value>) -> Self {
        put(&mut self.values, path, value.into());
        self
    }

    pub(crate) fn with_values(self, values: Value) -> Self {
        Self { values, ..self }
    }

    /// Declares that an install is meant to replace the configuration that the release had.
    pub fn replacing_config(self) -> Self {
        Self { drops_config: true, ..self }
    }

    /// Installs or upgrades with just these settings, and with the CRDs outside the release. Waits
    /// until the manager leads.
    pub async fn install(&self, lab: &Lab) -> Result<()> {
        let chart = KueueChart::of(lab, &self.release, KUEUE).await?;
        lab.apply_crds(&chart.crds()?).await?;
        self.deploy(lab, &chart).await
    }

    /// The same from the chart as upstream ships it, so that the release owns the CRDs.
    pub async fn install_with_crds(&self, lab: &Lab) -> Result<()> {
        self.deploy(lab, &KueueChart::with_crds(lab, &self.release)?).await
    }

    /// Renders that chart and applies the result, as Argo CD does. There is no Helm release.
    pub async fn install_rendered(&self, lab: &Lab) -> Result<()> {
        let chart = KueueChart::with_crds(lab, &self.release)?;
        let rendered = lab
            .helm
            .render(KUEUE, &chart.folder, &self.values_for(lab, &chart)?, &["--no-hooks"])
            .await?;
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": KUEUE.namespace}});
        for object in [namespace].iter().chain(&yaml::parse_all::<Value>(&rendered)?) {
            let apply = async || lab.api.apply(object, KUEUE.namespace, "argocd-controller").await;
            lab.until(&format!("{} to be applied", object.id()), apply).await?;
        }
        manager::until_serving(lab, KUEUE.namespace, &self.release).await
    }

    /// Uninstalls the release, and waits until its manager is gone.
    pub async fn uninstall(lab: &Lab) -> Result<()> {
        Self::uninstall_carelessly(lab).await?;
        manager::remove_leftover_roles(lab).await
    }

    /// Leaves the ClusterRoles that Kubernetes may write back meanwhile, and returns whether it did.
    #[doc(hidden)]
    pub async fn uninstall_carelessly(lab: &Lab) -> Result<bool> {
        lab.step("uninstall Kueue").await?;
        lab.helm.uninstall(KUEUE).await?;
        manager::until_gone(lab, KUEUE.namespace).await?;
        Ok(!manager::leftover_roles(lab).await?.is_empty())
    }

    /// Sends the Jobs of every namespace to Kueue's webhook, as its plain manifests do for all but
    /// two. The chart sends only those that the manager is to manage.
    #[doc(hidden)]
    pub async fn widen_job_webhook(lab: &Lab) -> Result<()> {
        let kind = Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        lab.until("the webhook to be edited", async || {
            let mut hooks = lab.api.get(&kind, "", "kueue-mutating-webhook-configuration").await?;
            let all = hooks["webhooks"].as_array_mut().into_iter().flatten();
            all.filter(|it| it["name"] == "mjob.kb.io")
                .for_each(|it| it["namespaceSelector"] = json!({}));
            lab.api.replace(&hooks).await
        })
        .await
    }

    async fn deploy(&self, lab: &Lab, chart: &KueueChart) -> Result<()> {
        if self.drops_config {
            lab.intend(Intent::Sets { release: KUEUE.name.into(), path: CONFIG.into() }).await?;
        }
        lab.helm
            .upgrade(KUEUE, &chart.folder, &self.values_for(lab, chart)?, &["--reset-values"])
            .await?;
        manager::until_serving(lab, KUEUE.namespace, &self.release).await
    }

    fn values_for(&self, lab: &Lab, chart: &KueueChart) -> Result<Value> {
        let of_chart = helm::default_values(&chart.folder)?;
        let defaults: Value =
            yaml::parse(self.values.at(CONFIG).as_str().unwrap_or(of_chart.text(CONFIG)))?;
        let (mut values, mut config) = (self.values.clone(), defaults.clone());
        json_patch::merge(&mut config, &self.config);
        if self.queues_spark {
            queue_spark(&mut values, &mut config);
        }
        for (gate, enabled) in &self.gates {
            set_gate(&mut values, &mut config, gate, *enabled);
        }
        keep_topology_off(&mut values, &mut config, &lab.build(&self.release)?.subject.release);
        if config != defaults {
            put(&mut values, CONFIG, json!(yaml::print(&config)?));
        }
        Ok(values)
    }
}

/// Where topology-aware scheduling is off, so must be the gates that depend on it.
pub(crate) fn keep_topology_off(values: &mut Value, config: &mut Value, release: &Release) {
    let flag = values.list(GATE_FLAGS).iter().find(|gate| gate["name"] == TOPOLOGY_GATE);
    if flag.is_some_and(|it| it["enabled"] == false)
        || config["featureGates"][TOPOLOGY_GATE] == false
    {
        for gate in &release.topology_gates {
            set_gate(values, config, gate, false);
        }
    }
}

pub(crate) fn queue_spark(values: &mut Value, config: &mut Value) {
    set_gate(values, config, SPARK_GATE, true);
    add_to_list(config, "integrations.frameworks", SPARK_FRAMEWORK);
}

/// Kueue does not start with gates in both its file and its flags.
fn set_gate(values: &mut Value, config: &mut Value, name: &str, enabled: bool) {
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
        add_item(config, path, json!(item));
    }
}
