//! Rewrites a user's manifests and manager's configuration for another release.

mod configuration;
mod manifests;
mod references;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use queueproof_dump::Editable;
use queueproof_model::{BadInput, object::GROUP, release::Release};
use queueproof_store::{Sources, Store};

use self::{configuration::OtherGates, manifests::Walk};

pub struct Converter<'a> {
    pub store: &'a Store,
    pub sources: &'a Sources,
    /// The release that reads the manager's configuration today, if the user has said so.
    pub from: Option<Release>,
    pub to: Release,
    /// The paths of the settings that may be lost.
    pub accepted: Vec<String>,
}

#[derive(Default)]
pub struct Conversion {
    /// The files that change, each with its new text.
    pub changed: Vec<(Editable, String)>,
    /// Each remark, with the files and lines that it is about.
    pub remarks: BTreeMap<Remark, Vec<String>>,
}

/// Worst first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    /// Something is not converted, and needs to be.
    Left(String),
    /// A configuration is converted by the tables alone.
    Unchecked(String),
    Note(String),
}

impl Converter<'_> {
    pub async fn convert(&self, files: Vec<Editable>) -> Result<Conversion> {
        let (mut conversion, mut walk) = (Conversion::default(), Walk::new(&self.to));
        let other_gates = OtherGates::among(&files);
        for file in files {
            let (mut text, mut remarks) = walk.file(&file)?;
            // Reading needs a thread of its own, and asking a manager needs this one.
            if !walk.questions.is_empty() {
                for question in std::mem::take(&mut walk.questions) {
                    let answer = self.configuration(&question, &other_gates).await;
                    let answer = answer.map_err(|error| match error.downcast::<BadInput>() {
                        Ok(cause) => BadInput(format!("{}: {cause}", file.name)).into(),
                        Err(error) => error,
                    })?;
                    walk.answers.push((question, answer));
                }
                (text, remarks) = walk.file(&file)?;
            }
            for (line, remark) in remarks {
                conversion.remarks.entry(remark).or_default().push(format!("{}:{line}", file.name));
            }
            if text != file.text {
                conversion.changed.push((file, text));
            }
        }
        ensure!(
            walk.has_seen_kueue || !conversion.remarks.is_empty(),
            BadInput(format!(
                "the input has no object of {GROUP}, and no configuration of its manager"
            ))
        );
        Ok(conversion)
    }
}
