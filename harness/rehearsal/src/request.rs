//! What a user asks of a rehearsal, and how much of their installation a rehearsal can have.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use queueproof_cluster::{Provider, script_sandbox::AllowedHost};
use queueproof_lab::helm::KUEUE;
use queueproof_model::{
    BadInput,
    installation::{Installation, InstalledBy},
    intended::Intended,
    masking::MASK,
    object::{Object, take},
    release::Release,
    values::GATE_FLAGS,
};
use queueproof_plan::{ClusterDescription, Given};
use queueproof_store::Store;
use serde_json::{Value, json};

const BUNDLED_VALUES: &str = "hw-kueue.kueue";

#[derive(Default)]
pub struct Rehearsal {
    /// The objects that the checks read, as the loader returns them.
    pub objects: Vec<Value>,
    /// The rest of the input, which no check reads.
    pub others: Vec<Value>,
    pub given: Given,
    pub to: Option<String>,
    /// Whether to roll back at the end, and judge that too.
    pub and_back: bool,
    pub script: Option<PathBuf>,
    /// An edit of the queues, which is tried in place of an upgrade.
    pub apply: Option<NewFiles>,
    pub timeout: Duration,
    /// For how long generated work is compared on both ends of the upgrade.
    pub explores_for: Duration,
    pub allowed_hosts: Vec<AllowedHost>,
    pub platform: Option<String>,
    pub intended: Vec<Intended>,
}

pub struct NewFiles {
    pub objects: Vec<Value>,
    /// Whether those of Kueue's objects that they lack are deleted.
    pub prunes: bool,
}

impl Rehearsal {
    /// Whether the queues are probed and the jobs tried. A script alone may lead to any release.
    pub(crate) fn compares_behaviour(&self) -> bool {
        self.to.is_some() || self.apply.is_some()
    }

    pub(crate) fn runs_the_plan(&self) -> bool {
        self.script.is_none() && self.platform.is_none() && self.apply.is_none()
    }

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

/// The values of a snapshot that are not masked, and that need nothing of the user's cluster.
fn readable_values(mut values: Value) -> Value {
    fn prune(value: &mut Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, it| prune(it));
                !fields.is_empty()
            }
            other => !other.to_string().contains(MASK),
        }
    }
    // The snapshot has these as the manager runs with them.
    take(&mut values, "managerConfig");
    take(&mut values, GATE_FLAGS);
    prune(&mut values);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masked_values_are_left_out_with_the_lists_that_hold_them() {
        let values = json!({
            "controllerManager": {"replicas": 2, "tolerations": [{"key": "masked:0000.0"}], "manager": {"podAnnotations": {"a": "masked:0000.0"}}},
            "managerConfig": {"controllerManagerConfigYaml": {"kind": "Configuration"}},
        });
        assert_eq!(readable_values(values), json!({"controllerManager": {"replicas": 2}}));
    }
}
