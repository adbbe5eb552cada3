//! The user's installation and the target release, as far as a rehearsal can have them.

use anyhow::{Result, ensure};
use queueproof_cluster::Provider;
use queueproof_lab::helm::KUEUE;
use queueproof_model::{
    BadInput,
    installation::{Installation, InstalledBy},
    object::{Object, take},
    release::Release,
};
use queueproof_plan::ClusterDescription;
use queueproof_store::Store;
use serde_json::{Value, json};

use super::{installation::readable_values, request::Rehearsal};

const BUNDLED_VALUES: &str = "hw-kueue.kueue";

impl Rehearsal {
    /// Leaves the values of Kueue's chart, and returns those of the platform's.
    pub(super) fn take_platform_values(&mut self) -> Value {
        let is_platforms = |it: &&mut Value| it.has("hw-kueue") || it.has("global");
        let values = self.given.values.as_mut().filter(|_| self.platform.is_some());
        let Some(values) = values.filter(is_platforms) else { return json!({}) };
        let mut own = take(values, BUNDLED_VALUES).filter(Value::is_object).unwrap_or(json!({}));
        take(&mut own, "enabled");
        std::mem::replace(values, own)
    }

    /// The Helm values that a snapshot shows, unless they are those of a larger chart.
    pub(super) fn values_in_snapshot(&self) -> Option<Value> {
        let seen = Installation::among(&Vec::from_iter(self.objects.iter().chain(&self.others)));
        seen.filter(|it| it.umbrella_chart().is_none())?.helm_values.map(readable_values)
    }

    /// The user's cluster as a rehearsal can have it, with a remark if that is not as they have it.
    pub(super) fn cluster(
        &self,
        provider: &Provider,
    ) -> Result<(ClusterDescription, Option<String>)> {
        let objects = self.objects.iter().chain(&self.others).map(Into::into).collect();
        let mut cluster = ClusterDescription::new(objects, self.given.clone())?;
        let (own, mut why) = (&mut cluster.installation, None);
        let usual_name = format!("{}-controller-manager", KUEUE.name);
        let is_moved = own.namespace != KUEUE.namespace || own.deployment != usual_name;
        let is_plain = own.installed_by == InstalledBy::Helm
            && own.helm_release.as_deref() == Some(KUEUE.name);
        let is_fixed = self.platform.is_some() || matches!(provider, Provider::Existing(_));
        let is_bundled = own.umbrella_chart().is_some();
        if is_bundled {
            (own.chart, own.helm_values) = (None, None);
        }
        if is_bundled || is_fixed && (is_moved || !is_plain) {
            let reason = match is_bundled {
                true => "yours is part of a larger chart",
                false => "an existing cluster takes only the release kueue in kueue-system",
            };
            why = self.platform.is_none().then_some(reason);
            (own.namespace, own.deployment) = (KUEUE.namespace.into(), usual_name);
            (own.helm_release, own.installed_by) = (Some(KUEUE.name.into()), InstalledBy::Helm);
            cluster.kustomization = None;
        } else if own.installed_by == InstalledBy::Manifests {
            why = (is_moved && cluster.kustomization.is_none())
                .then_some("no --kustomization says how your manifests differ from upstream's");
        } else if let Some(it) = own.reconciled.as_mut().filter(|it| it.obstacle.is_none()) {
            // The lab's has the release's name, and its chart comes from a Helm repository.
            it.namespace =
                if own.installed_by == InstalledBy::Flux { &own.namespace } else { "argocd" }
                    .into();
            (it.name, it.chart_source) = (own.helm_release.clone().unwrap_or_default(), None);
        } else if own.installed_by != InstalledBy::Helm {
            why = Some("queueproof does not run what installed yours");
        }
        own.reconciled.take_if(|_| is_fixed || why.is_some());
        let remark = why.map(|why| {
            (own.installed_by, own.splits_crds) = (InstalledBy::Helm, self.given.splits_crds);
            own.helm_release.get_or_insert(KUEUE.name.into());
            format!(
                "Kueue was a plain Helm release, as {why}. This says nothing of your own installer."
            )
        });
        Ok((cluster, remark))
    }

    /// With no `--to`, this is the release that runs: a script is its own route, and an edit has none.
    pub(super) fn target(&self, from: &Release, store: &Store) -> Result<Release> {
        ensure!(
            self.compares_behaviour() || self.script.is_some(),
            BadInput("give --to, --script or --apply".into())
        );
        let to = self.to.as_deref().map(|it| store.table.target(it)).transpose()?;
        if let Some(platform) = &self.platform {
            let bundled = store.table.bundled_by(platform)?;
            let (own, name) = (bundled.unwrap_or("at no release"), &from.name);
            let problem = format!("platform {platform} bundles Kueue {own}, and not {name}");
            ensure!(bundled == Some(name), BadInput(problem));
        }
        Ok(to.unwrap_or(from.clone()))
    }
}
