//! Kueue on its own, installed from its chart.

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_model::{
    history::Intent,
    object::{Object, put},
    values::{self, CONFIG},
    yaml,
};
use serde_json::{Value, json};

use crate::{
    chart::KueueChart,
    flux::Flux,
    helm::{self, KUEUE},
    lab::Lab,
};

/// A release of Kueue with its settings, which are the chart's own but for those named here.
#[derive(Clone, Debug)]
pub struct Kueue {
    pub(crate) release: String,
    queues_spark: bool,
    drops_config: bool,
    is_lean: bool,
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
            is_lean: false,
            gates: Vec::new(),
            config: json!({}),
            values: json!({}),
        }
    }

    /// Its name in the release table.
    pub fn release(&self) -> &str {
        &self.release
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

    pub fn with_values(self, values: Value) -> Self {
        Self { values, ..self }
    }

    /// Declares that an install is meant to replace the configuration that the release had.
    pub fn replacing_config(self) -> Self {
        Self { drops_config: true, ..self }
    }

    /// Leaves out what costs much and decides nothing: the manager logs only its errors, and no kind
    /// has a version older than its stored one. The API server converts every write to each version of a CRD,
    /// through the manager's webhook. Such an installation cannot be upgraded.
    pub(crate) fn lean(self) -> Self {
        Self { is_lean: true, ..self }.value("controllerManager.manager.logLevel", "error")
    }

    /// Installs or upgrades with just these settings, and with the CRDs outside the release. Waits
    /// until the manager leads.
    pub async fn install(&self, lab: &Lab) -> Result<()> {
        let chart = KueueChart::of(lab, &self.release, KUEUE).await?;
        if let Some(flux) = Flux::of(lab) {
            flux.release_kueue(&self.release, &self.values_for(lab, &chart)?).await?;
            return lab.releases.until_serving(KUEUE.namespace, &self.release).await;
        }
        let mut crds = chart.crds()?;
        crds.iter_mut().filter(|_| self.is_lean).for_each(drop_old_versions);
        lab.objects.apply_crds(&crds).await?;
        self.deploy(lab, &chart).await
    }

    /// The same from the chart as upstream ships it, so that the release owns the CRDs.
    pub async fn install_with_crds(&self, lab: &Lab) -> Result<()> {
        self.deploy(lab, &KueueChart::with_crds(lab, &self.release)?).await
    }

    /// Renders that chart and applies the result, as Argo CD does. There is no Helm release.
    pub async fn install_rendered(&self, lab: &Lab) -> Result<()> {
        let chart = KueueChart::with_crds(lab, &self.release)?;
        let values = self.values_for(lab, &chart)?;
        let rendered =
            lab.releases.helm.render(KUEUE, &chart.folder, &values, &["--no-hooks"]).await?;
        let namespace = Kind::core("Namespace").named("", KUEUE.namespace);
        for object in [namespace].iter().chain(&yaml::parse_all::<Value>(&rendered)?) {
            lab.session.apply(object, KUEUE.namespace, "argocd-controller").await?;
        }
        lab.releases.until_serving(KUEUE.namespace, &self.release).await
    }

    /// Uninstalls the release, and waits until its manager is gone.
    pub async fn uninstall(lab: &Lab) -> Result<()> {
        Self::uninstall_carelessly(lab).await?;
        lab.releases.remove_leftover_roles().await
    }

    /// Leaves the ClusterRoles that Kubernetes may write back meanwhile, and returns whether it did.
    pub async fn uninstall_carelessly(lab: &Lab) -> Result<bool> {
        lab.step("uninstall Kueue").await?;
        lab.releases.helm.uninstall(KUEUE).await?;
        lab.releases.until_gone(KUEUE.namespace).await?;
        Ok(!lab.releases.leftover_roles().await?.is_empty())
    }

    /// Removes the lease of a manager that has gone, as if it had expired long ago.
    pub async fn free_lease(lab: &Lab) -> Result<()> {
        for lease in lab.api.list(&Kind::lease(), KUEUE.namespace).await? {
            lab.api.delete(&lease).await?;
        }
        Ok(())
    }

    /// Sends the Jobs of every namespace to Kueue's webhook, as its plain manifests do for all but
    /// two. The chart sends only those that the manager is to manage.
    pub async fn widen_job_webhook(lab: &Lab) -> Result<()> {
        let kind = Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        let edit = async || {
            let mut hooks = lab.api.get(&kind, "", "kueue-mutating-webhook-configuration").await?;
            let all = hooks["webhooks"].as_array_mut().into_iter().flatten();
            all.filter(|it| it["name"] == "mjob.kb.io")
                .for_each(|it| it["namespaceSelector"] = json!({}));
            lab.api.replace(&hooks).await
        };
        lab.session.until("the webhook to be edited", edit).await
    }

    async fn deploy(&self, lab: &Lab, chart: &KueueChart) -> Result<()> {
        if self.drops_config {
            let intent = Intent::Sets { release: KUEUE.name.into(), path: CONFIG.into() };
            lab.session.intend(intent).await?;
        }
        let values = self.values_for(lab, chart)?;
        lab.releases.helm.upgrade(KUEUE, &chart.folder, &values, &["--reset-values"]).await?;
        lab.releases.until_serving(KUEUE.namespace, &self.release).await
    }

    pub(crate) fn values_for(&self, lab: &Lab, chart: &KueueChart) -> Result<Value> {
        let of_chart = helm::default_values(&chart.folder)?;
        let defaults: Value =
            yaml::parse(self.values.at(CONFIG).as_str().unwrap_or(of_chart.text(CONFIG)))?;
        let (mut values, mut config) = (self.values.clone(), defaults.clone());
        json_patch::merge(&mut config, &self.config);
        if self.queues_spark {
            values::queue_spark(&mut values, &mut config);
        }
        for (gate, enabled) in &self.gates {
            values::set_gate(&mut values, &mut config, gate, *enabled);
        }
        values::keep_topology_off(&mut values, &mut config, lab.releases.row(&self.release)?);
        if config != defaults {
            put(&mut values, CONFIG, json!(yaml::print(&config)?));
        }
        Ok(values)
    }
}

/// A later version stays, as the manager of 0.15 works with v1beta2 and stores v1beta1.
fn drop_old_versions(crd: &mut Value) {
    let Some(all) = crd["spec"]["versions"].as_array_mut() else { return };
    let stored = all.iter().find(|it| it["storage"] == true).map(|it| it.text("name").to_owned());
    all.retain(|it| Some(it.text("name")) >= stored.as_deref());
}

#[test]
fn only_the_versions_before_the_stored_one_are_dropped() {
    let version = |name: &str| json!({"name": name, "storage": name == "v1beta1"});
    let mut crd = json!({"spec": {"versions": (["v1alpha1", "v1beta1", "v1beta2"].map(version))}});
    drop_old_versions(&mut crd);
    assert_eq!(crd["spec"]["versions"], json!(["v1beta1", "v1beta2"].map(version)));
}
