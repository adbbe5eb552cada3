//! The folder that a plan is written to.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Result;
use queueproof_host::private;
use queueproof_model::{installation::InstalledBy, yaml};
use serde_json::{Value, json};

use crate::{
    plan::Plan,
    saved::{EXPECT, EXPECT_BACK, PLAN_FILE, SETTINGS},
};

/// The scripts of a plan, each with the command that it calls.
const SCRIPTS: [(&str, &str); 2] = [("upgrade.sh", "upgrade"), ("rollback.sh", "rollback")];

/// A YAML file of a plan's.
pub(crate) struct Document {
    pub(crate) name: String,
    pub(crate) about: String,
    pub(crate) content: Value,
}

impl Document {
    pub(crate) fn new(name: &str, about: &str, content: Value) -> Self {
        Self { name: name.into(), about: about.into(), content }
    }
}

fn script(command: &str) -> String {
    format!(
        "#!/bin/sh\n\
         # plan.md says what this does, and --help how to try it without a write.\n\
         exec \"${{QUEUEPROOF:-queueproof}}\" {command} \"$(dirname -- \"$0\")\" \"$@\"\n"
    )
}

/// Writes these files, and the scripts beside them.
pub(crate) fn write_folder(folder: &Path, files: Vec<(String, String)>) -> Result<()> {
    for (name, text) in files {
        private::write(&folder.join(name), text)?;
    }
    for (name, command) in SCRIPTS {
        private::write(&folder.join(name), script(command))?;
        fs::set_permissions(folder.join(name), Permissions::from_mode(0o700))?;
    }
    Ok(())
}

impl Plan {
    pub fn write(&self, folder: &Path) -> Result<()> {
        write_folder(folder, self.files()?)
    }

    pub(crate) fn files(&self) -> Result<Vec<(String, String)>> {
        let mut files = vec![
            ("plan.md".into(), self.as_markdown()),
            (PLAN_FILE.into(), serde_json::to_string_pretty(&self.saved()?)? + "\n"),
        ];
        for Document { name, about, content } in self.documents()? {
            files.push((name, format!("# {about}\n{}", yaml::print(&content)?)));
        }
        Ok(files)
    }

    pub(crate) fn documents(&self) -> Result<Vec<Document>> {
        let mut all = Vec::new();
        let mut add =
            |name: &str, about: &str, content| all.push(Document::new(name, about, content));
        let about = "The upgrade does not begin unless the manager has these settings.";
        add(SETTINGS, about, self.guarded_settings());
        let about = "What the upgrade changes on purpose, for `watch` and `diff`.";
        add(EXPECT, about, json!([self.intended(), self.accepted_losses()].concat()));
        let about = "What the way back is meant to change, for --expect.";
        add(EXPECT_BACK, about, json!(self.intended_back()));
        for (index, hop) in self.route.hops.iter().enumerate() {
            let label = hop.label();
            let about = "Merged into the manager's configuration. A null removes a setting.";
            add(&format!("config-{label}.yaml"), about, self.config_patch(index));
            if self.installation.installed_by == InstalledBy::Helm {
                let about = "Given after the release's own values.";
                add(&format!("values-{label}.yaml"), about, self.values_of(index + 1));
            }
        }
        all.extend(self.commits()?);
        Ok(all)
    }
}
