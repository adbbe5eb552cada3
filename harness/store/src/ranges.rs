//! What holds for ranges of Kueue's versions, from which the row of any release is made.

use std::collections::BTreeMap;

use anyhow::Result;
use queueproof_model::{
    BadInput,
    config::TOPOLOGY_GATE,
    gates::{Gate, GateState, Gates},
    object::{Object, add_item},
    release::{Release, Trait},
    span::Span,
    yaml,
};
use semver::Version;
use serde::Deserialize;
use serde_json::{Map, Value, json};

const RANGES: &str = include_str!("../fixtures/kueue.yaml");
const GATES: &str = include_str!("../fixtures/gates.yaml");
const LISTS: [&str; 2] = ["known_deviations", "traits"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ranges {
    pub(super) first: Version,
    pub(super) last: Version,
    /// The last patch of each series that gets no more.
    ended: Vec<Version>,
    /// The last patch that was read, of each other series before the last.
    read: Vec<Version>,
    /// Where releases are published, and where their candidates stay.
    registry: String,
    staging: String,
    ranges: Vec<Range>,
    #[serde(skip)]
    gates: BTreeMap<String, GateHistory>,
}

#[derive(Deserialize)]
struct Range {
    releases: Vec<Span>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GateHistory {
    from: BTreeMap<Version, GateState>,
    then: Option<GateState>,
    renamed: Option<String>,
    #[serde(default)]
    needs: Vec<String>,
}

fn series(version: &Version) -> (u64, u64) {
    (version.major, version.minor)
}

impl GateHistory {
    fn at(&self, version: &Version) -> Gate {
        let state = self.from.range(..=version).next_back().map(|it| *it.1).unwrap_or_default();
        let is_gone = self.from.range(version..).all(|it| *it.1 == GateState::Absent);
        let is_gone = is_gone && state == GateState::Absent;
        Gate {
            state,
            is_on: self.then.filter(|_| is_gone).unwrap_or(state).is_on(),
            renamed: self.renamed.clone().filter(|_| !state.can_be_set()),
            needs: self.needs.clone(),
        }
    }
}

impl Ranges {
    pub(super) fn built_in() -> Result<Self> {
        Ok(Self { gates: yaml::parse(GATES)?, ..yaml::parse(RANGES)? })
    }

    pub(super) fn gates(&self, version: &Version) -> Gates {
        self.gates.iter().map(|(name, it)| (name.clone(), it.at(version))).collect()
    }

    /// The fields of a row, as far as they follow from its version.
    pub(super) fn fields(&self, version: &Version) -> Value {
        let mut row = json!({"version": version, "app_version": format!("v{version}"), "entry_point": "/manager"});
        for range in self.ranges.iter().filter(|it| it.releases.iter().any(|it| it.holds(version)))
        {
            for (key, value) in &range.fields {
                row[key] = match value.as_array().filter(|_| LISTS.contains(&key.as_str())) {
                    Some(more) => [row.list(key), more].concat().into(),
                    None => value.clone(),
                };
            }
        }
        let gates = self.gates(version);
        let follows_topology = |gate: &Gate| {
            gate.state == GateState::DefaultOn && gate.needs.iter().any(|it| it == TOPOLOGY_GATE)
        };
        if gates[TOPOLOGY_GATE].is_on {
            add_item(&mut row, "traits", json!(Trait::TopologyAware));
        }
        row["topology_gates"] =
            gates.iter().filter(|it| follows_topology(it.1)).map(|it| it.0.as_str()).collect();
        row
    }

    /// Where upstream publishes a release.
    pub(super) fn pins(&self, version: &Version) -> Value {
        let home = if version.pre.is_empty() { &self.registry } else { &self.staging };
        json!({
            "image": {"repository": format!("{home}/kueue"), "tag": format!("v{version}")},
            "chart": {"repository": format!("{home}/charts/kueue"), "tag": version},
        })
    }

    /// The row of a release that the table does not name. A candidate is taken for its release.
    pub(super) fn row(&self, version: &Version) -> Release {
        let plain = Version::new(version.major, version.minor, version.patch);
        let mut row = self.fields(&plain);
        json_patch::merge(&mut row, &self.pins(version));
        let own =
            json!({"name": version, "version": version, "app_version": format!("v{version}")});
        json_patch::merge(&mut row, &own);
        let last = self.read.iter().find(|it| series(it) == series(version)).unwrap_or(&self.last);
        let assumed = (plain > *last).then(|| {
            format!(
                "Kueue {version} is newer than the release table, and is assumed to have the \
                 defaults, feature gates and known deviations of {last}."
            )
        });
        let row = serde_json::from_value(row).expect("a test makes the row of every range");
        Release { gates: self.gates(&plain), assumed, ..row }
    }

    /// Refuses a version that upstream has not released, or that is too old.
    pub(super) fn check(&self, version: &Version) -> Result<(), BadInput> {
        let is_past =
            |last: &&Version| series(last) == series(version) && last.patch < version.patch;
        let first = &self.first;
        if series(version) < series(first) {
            return Err(BadInput(format!(
                "Kueue {version} is too old; the nearest that queueproof knows is {first}"
            )));
        }
        let Some(last) = self.ended.iter().find(is_past) else { return Ok(()) };
        Err(BadInput(format!("there is no Kueue {version}; the nearest is {last}")))
    }

    /// The newest patch that is known, of each series.
    pub(super) fn last_patches(&self) -> impl Iterator<Item = &Version> {
        self.ended.iter().chain(&self.read).chain([&self.last])
    }

    /// The first later release that lacks a deviation.
    pub(super) fn mended_in(&self, id: &str, after: &Version) -> Option<Version> {
        let ends = self.ranges.iter().flat_map(|it| &it.releases).filter_map(|it| it.1.as_ref());
        let later = ends.filter(|it| *it > after && it.pre.is_empty());
        later.filter(|it| !self.row(it).deviates_by(id)).min().cloned()
    }

    /// The versions at which something changes or ends.
    pub(super) fn landmarks(&self) -> impl Iterator<Item = &Version> {
        let spans = self.ranges.iter().flat_map(|it| &it.releases);
        spans.filter_map(|it| it.0.as_ref()).chain([&self.first, &self.last]).chain(&self.ended)
    }
}
