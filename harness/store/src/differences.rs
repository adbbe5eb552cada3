//! What later releases of Kueue are known to do differently.

use queueproof_model::{release::Circumstance, span::Span, yaml};
use semver::Version;
use serde::Deserialize;

/// `fixtures/differences.yaml` describes the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownDifference {
    pub name: String,
    pub about: String,
    pub file: String,
    pub seen: [String; 2],
    pub changed: Vec<Span>,
    pub changelog: Option<u32>,
    #[serde(default)]
    pub kinds: Vec<String>,
    pub needs: Option<Circumstance>,
}

impl KnownDifference {
    pub fn all() -> Vec<Self> {
        yaml::parse(include_str!("../fixtures/differences.yaml")).expect("a test reads it")
    }

    pub fn lies_between(&self, older: &Version, newer: &Version) -> bool {
        let has_changed = |version| self.changed.iter().any(|it| it.holds(version));
        !has_changed(older) && has_changed(newer)
    }
}
