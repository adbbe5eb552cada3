//! How a step names an object.

use std::fmt;

use itertools::Itertools;
use queueproof_model::{
    jobs::{self, JobKind},
    object::Object,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The kinds of job that need no operator.
pub static JOB_KINDS: [&JobKind; 6] = [
    &jobs::BATCH_JOB,
    &jobs::CRON_JOB,
    &jobs::POD,
    &jobs::POD_GROUP,
    &jobs::DEPLOYMENT,
    &jobs::STATEFUL_SET,
];

/// `Kind/name`, or `Kind/namespace/name` for an object outside the scenario's own namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
pub struct Name {
    pub kind: String,
    /// Empty for the scenario's own namespace, and for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: String::new(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self { namespace: object.namespace().into(), ..Self::new(object.kind(), object.name()) }
    }

    pub fn job_kind(&self) -> Option<&'static JobKind> {
        jobs::JOB_KINDS.into_iter().find(|kind| kind.kind == self.kind)
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        let (kind, rest) = text.split_once('/').unwrap_or(("", text));
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        Self { namespace: namespace.into(), ..Self::new(kind, name) }
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.kind, &self.namespace, &self.name];
        write!(f, "{}", parts.iter().filter(|it| !it.is_empty()).format("/"))
    }
}
