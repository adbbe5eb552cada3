//! A row of the release table, and the build that played it in a run.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Check, object::Object};

/// Everything that differs between releases.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub name: String,
    /// Orders releases, and is the tag of a local build's image.
    pub version: semver::Version,
    /// The release that this unpublished build may replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place_of: Option<String>,
    /// What `Chart.yaml` says, so that a chart is not added under the wrong name.
    pub app_version: String,
    pub entry_point: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Pin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<Pin>,
    pub api: Api,
    /// Gates that are on by default and must be off when topology-aware scheduling is.
    #[serde(default)]
    pub topology_gates: Vec<String>,
    /// The generation of the stand-in queue manager that has this API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<u8>,
    #[serde(default)]
    pub known_deviations: Vec<Deviation>,
}

/// Where an image or chart is published.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub repository: String,
    pub tag: String,
    /// Without one, the digest is locked on the first download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// The versions of Kueue's API in a release.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    pub stored: String,
    #[serde(default)]
    pub stored_by_kind: BTreeMap<String, String>,
    /// Older versions that the manager still converts.
    #[serde(default)]
    pub converts: Vec<String>,
    /// The version of the manager's configuration file.
    pub config: String,
}

impl Api {
    pub fn stored_version(&self, kind: &str) -> &str {
        self.stored_by_kind.get(kind).unwrap_or(&self.stored)
    }

    pub fn reads(&self, kind: &str, version: &str) -> bool {
        version == self.stored_version(kind) || self.converts.iter().any(|old| old == version)
    }
}

/// A violation that upstream knows of. All its conditions must match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deviation {
    pub id: String,
    pub reference: String,
    pub check: Check,
    /// A pattern with `*`.
    pub object: String,
    /// A pattern with `*`.
    pub message: String,
}

/// Where a build came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Pinned,
    Local,
    StandIn,
}

/// What really ran where a scenario asked for a release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub wanted: String,
    pub origin: Origin,
    /// The user's words for a local build, such as a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The image that the manager's pods name.
    pub image: String,
    /// SHA-256 of the files that ran.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// The row by which the subject is judged.
    pub release: Release,
}

impl Subject {
    pub fn runs_in(&self, pod: &Value) -> bool {
        pod.list("spec.containers").iter().any(|it| it.text("image") == self.image)
    }

    /// A short name for messages.
    pub fn short_name(&self) -> String {
        match self.origin {
            Origin::StandIn => format!("the stand-in for {}", self.wanted),
            _ => format!("Kueue {}", self.release.name),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.origin == Origin::StandIn {
            return write!(f, "a stand-in in place of Kueue {}", self.wanted);
        }
        f.write_str(&self.short_name())?;
        if self.release.name != self.wanted {
            write!(f, " in place of {}", self.wanted)?;
        }
        match (self.origin, &self.label) {
            (Origin::Pinned, _) => f.write_str(" (pinned)"),
            (_, Some(label)) => write!(f, " (local build: {label})"),
            (_, None) => f.write_str(" (local build)"),
        }
    }
}
