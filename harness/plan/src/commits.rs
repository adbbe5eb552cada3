//! The commits that take the place of `helm upgrade` under Flux and Argo CD. Each is a merge patch of
//! the HelmRelease or the Application.

use anyhow::Result;
use queueproof_model::{
    config::frameworks,
    gitops::{APPLICATION, HELM_RELEASE, Reconciled, without_crds},
    installation::InstalledBy,
    object::{put, take},
    values::{CONFIG, IMAGE_TAG},
    yaml,
};
use serde_json::{Value, json};

use crate::{
    cluster::FRAMEWORKS, files::Document, plan::Plan, saved::PAUSE, steps::needs_downtime,
};

/// The `apiVersion` and the kind of the object by which Flux or Argo CD manages Kueue.
pub fn reconciler_kind(installer: InstalledBy) -> (&'static str, &'static str) {
    match installer {
        InstalledBy::Flux => (HELM_RELEASE, "HelmRelease"),
        _ => (APPLICATION, "Application"),
    }
}

impl Plan {
    fn is_by_flux(&self) -> bool {
        self.installation.installed_by == InstalledBy::Flux
    }

    fn patch_of(&self, own: &Reconciled, spec: Value) -> Value {
        let (version, kind) = reconciler_kind(self.installation.installed_by);
        json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": own.namespace, "name": own.name}, "spec": spec})
    }

    /// In the order in which they are to be made.
    pub(crate) fn commits(&self) -> Result<Vec<Document>> {
        let Some(own) = &self.installation.reconciled else { return Ok(Vec::new()) };
        let mut commits = Vec::new();
        let mut config = self.route.from.default_config.clone();
        self.guarded().into_iter().for_each(|it| drop(take(&mut config, it)));
        json_patch::merge(&mut config, &self.guarded_settings());
        put(&mut config, FRAMEWORKS, json!(frameworks(&self.settings[0].config)));
        for (index, (old, new)) in self.route.legs().enumerate() {
            let (version, stop) = (new.version.to_string(), &self.route.hops[index]);
            let (label, is_paused) = (stop.label(), needs_downtime(old, stop));
            if is_paused {
                let spec = match self.is_by_flux() {
                    true => json!({"suspend": true}),
                    false => json!({"syncPolicy": {"automated": null}}),
                };
                let about = "Keeps it from undoing the next steps.";
                commits.push(Document::new(PAUSE, about, self.patch_of(own, spec)));
            }
            let mut spec = json!({});
            match &own.chart_source {
                Some((namespace, name)) => commits.push(Document {
                    name: format!("commit-{label}-source.yaml"),
                    about: "Goes in one commit with the next. Keep the apiVersion that yours has.".into(),
                    content: json!({
                        "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "OCIRepository",
                        "metadata": {"namespace": namespace, "name": name}, "spec": {"ref": {"tag": version, "semver": null, "digest": null}},
                    }),
                }),
                None if self.is_by_flux() => put(&mut spec, "chart.spec.version", json!(version)),
                None => put(&mut spec, "source.targetRevision", json!(version)),
            }
            json_patch::merge(&mut spec, &self.safeguards(own, is_paused));
            json_patch::merge(&mut config, &self.config_patch(index));
            let (mut values, mut patch) = (self.values_of(index + 1), self.patch_of(own, spec));
            put(&mut values, IMAGE_TAG, Value::Null);
            put(&mut values, CONFIG, yaml::print(&config)?.into());
            put(&mut patch, self.installation.installed_by.values_path(), values);
            let about = format!(
                "Moves to {version}. Commit the copy that the upgrade writes, which has the rest of your manager's configuration too."
            );
            commits.push(Document::new(&format!("commit-{label}.yaml"), &about, patch));
        }
        Ok(commits)
    }

    fn safeguards(&self, own: &Reconciled, is_paused: bool) -> Value {
        let mut spec = json!({});
        if is_paused && self.is_by_flux() {
            spec["suspend"] = json!(false);
        } else if let Some(automated) = own.automated.as_ref().filter(|_| is_paused) {
            spec["syncPolicy"] = json!({"automated": automated});
        }
        if own.rolls_back && is_paused {
            spec["upgrade"] = json!({"remediation": {"retries": 0, "remediateLastFailure": false}});
        }
        if self.is_by_flux() && self.installation.splits_crds && !own.has_post_renderers {
            spec["postRenderers"] = without_crds();
        }
        spec
    }
}
