//! What a user asks of a rehearsal.

use std::{path::PathBuf, time::Duration};

use queueproof_cluster::script_sandbox::AllowedHost;
use queueproof_model::intended::Intended;
use queueproof_plan::Given;
use serde_json::Value;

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
}
