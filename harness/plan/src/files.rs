//! The folder that a plan is written to.

use std::path::Path;

use anyhow::Result;
use queueproof_host::private;
use queueproof_model::{installation::InstalledBy, yaml};
use serde_json::{Value, json};

use crate::{commits::Commit, plan::Plan};

pub const SCRIPT: &str = "upgrade.sh";

impl Plan {
    pub fn write(&self, folder: &Path) -> Result<()> {
        for (name, text) in self.files()? {
            private::write(&folder.join(name), text)?;
        }
        Ok(())
    }

    pub(crate) fn files(&self) -> Result<Vec<(String, String)>> {
        let file = |name: String, about: &str, content: Value| {
            anyhow::Ok((name, format!("# {about}\n{}", yaml::print(&content)?)))
        };
        let mut files = vec![
            ("plan.md".into(), self.as_markdown()),
            (SCRIPT.into(), self.script()?),
            file(
                "settings.yaml".into(),
                "The script stops unless the manager has these settings.",
                self.guarded_settings(),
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
        for (index, hop) in self.route.hops.iter().enumerate() {
            let (version, patch) =
                (&hop.release.version, self.settings[index].patch_to(&self.settings[index + 1]));
            let about = "Merged into the manager's configuration. A null removes a setting.";
            files.push(file(format!("config-{version}.yaml"), about, patch)?);
            if self.installation.installed_by == InstalledBy::Helm {
                let about = "Given after the release's own values.";
                files.push(file(
                    format!("values-{version}.yaml"),
                    about,
                    self.values_of(index + 1),
                )?);
            }
        }
        for Commit { file: name, about, patch } in self.commits()? {
            files.push(file(name, &about, patch)?);
        }
        Ok(files)
    }
}
