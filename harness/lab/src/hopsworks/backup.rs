//! The files that the phases leave for each other.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use queueproof_api::Api;
use serde::Serialize;
use serde_json::{Value, json};

use crate::session::Session;

/// It holds objects unmasked, so it is not in the run folder.
pub(crate) struct Backup {
    folder: PathBuf,
    api: Api,
}

impl Backup {
    pub(crate) fn new(session: &Session) -> Result<Self> {
        Ok(Self { folder: session.scratch_folder()?, api: session.api.clone() })
    }

    /// A phase that runs again must not replace a good copy with one of a half-migrated cluster.
    pub(crate) async fn save_once(&self, name: &str, content: impl Serialize) -> Result<()> {
        if self.is_saved(name) {
            Ok(())
        } else {
            self.save(name, &json!(content).to_string()).await
        }
    }

    pub(crate) async fn save(&self, name: &str, content: &str) -> Result<()> {
        let write = async {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(content.as_bytes())?;
            Ok(file.persist(self.folder.join(name)).map(drop)?)
        };
        self.api.write_hook.write(&format!("saving {name}"), write).await
    }

    pub(crate) fn is_saved(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    pub(crate) fn text(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.folder.join(name))
            .with_context(|| format!("no earlier phase has saved {name}"))
    }

    pub(crate) fn saved(&self, name: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.text(name)?)?)
    }
}
