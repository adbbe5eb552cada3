//! What a user asks of a rehearsal.

use std::{path::PathBuf, time::Duration};

use queueproof_cluster::script_sandbox::AllowedHost;
use queueproof_model::intended::Intended;
use queueproof_plan::Given;
use serde_json::Value;

pub struct Rehearsal {
    /// As the judge's loader returns them.
    pub objects: Vec<Value>,
    /// The rest of the input, which no check reads.
    pub others: Vec<Value>,
    pub given: Given,
    pub to: Option<String>,
    /// Whether to roll back at the end, and judge that too.
    pub and_back: bool,
    pub script: Option<PathBuf>,
    pub timeout: Duration,
    pub allowed_hosts: Vec<AllowedHost>,
    pub platform: Option<String>,
    pub intended: Vec<Intended>,
}
