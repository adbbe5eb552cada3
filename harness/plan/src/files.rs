//! The folder that a plan is written to.

use std::{fs, path::Path};

use anyhow::Result;
use queueproof_host::private;
use queueproof_model::{
    config::ADMISSION_SETTINGS,
    masking::MASK,
    object::{Object, pick, put},
    values::GATE_FLAGS,
    yaml,
};
use serde_json::{Value, json};

use crate::{plan::Plan, settings::FRAMEWORKS};

pub const SCRIPT: &str = "upgrade.sh";

impl Plan {
    pub fn write(&self, folder: &Path) -> Result<()> {
        for (name, text) in self.files()? {
            private::write(&folder.join(name), text)?;
        }
        #[cfg(unix)]
        fs::set_permissions(
            folder.join(SCRIPT),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )?;
        Ok(())
    }

    pub(crate) fn files(&self) -> Result<Vec<(String, String)>> {
        let file = |name: String, about: &str, content: Value| {
            anyhow::Ok((name, format!("# {about}\n{}", yaml::print(&content)?)))
        };
        let guarded = pick(&self.settings[0].config, &self.guarded());
        let mut files = vec![
            ("plan.md".into(), self.as_markdown()),
            (SCRIPT.into(), self.script()?),
            file(
                "settings.yaml".into(),
                "The script stops unless the manager has these settings.",
                guarded,
            )?,
            file(
                "expect.yaml".into(),
                "What the script changes on purpose, for `watch` and `diff`.",
                json!(self.intended()),
            )?,
        ];
        if self.installation.cluster.is_none() {
            let names = self.cluster_queues.iter().map(|it| format!("{it}\n"));
            files.push(("cluster-queues.txt".into(), names.collect()));
        }
        let has_flags = self.settings.iter().any(|it| !it.flags.is_empty());
        for (hop, pair) in self.route.hops.iter().zip(self.settings.windows(2)) {
            let version = &hop.release.version;
            let about = "Merged into the manager's configuration. A null removes a setting.";
            files.push(file(format!("config-{version}.yaml"), about, pair[0].patch_to(&pair[1]))?);
            let mut values = json!({});
            if has_flags {
                let flags = pair[1]
                    .flags
                    .iter()
                    .map(|(name, is_on)| json!({"name": name, "enabled": is_on}));
                put(&mut values, GATE_FLAGS, flags.collect());
            }
            if self.is_by_helm() {
                files.push(file(
                    format!("values-{version}.yaml"),
                    "Given after the release's own values.",
                    values,
                )?);
            }
        }
        Ok(files)
    }

    /// The settings that the plan rests on. The frameworks are carried over, whatever they are.
    fn guarded(&self) -> Vec<&'static str> {
        let start = &self.settings[0].config;
        let keeps_frameworks =
            self.settings.iter().all(|it| it.config.at(FRAMEWORKS) == start.at(FRAMEWORKS));
        let is_left_out = |path: &str| {
            path == FRAMEWORKS && keeps_frameworks || start.at(path).to_string().contains(MASK)
        };
        ADMISSION_SETTINGS.into_iter().filter(|it| !is_left_out(it)).collect()
    }

    /// The merge patch that takes those out of a configuration.
    pub(crate) fn unguarded(&self) -> Value {
        let mut patch = json!({});
        for path in self.guarded().into_iter().filter(|it| *it != "apiVersion") {
            put(&mut patch, path, Value::Null);
        }
        patch
    }
}
