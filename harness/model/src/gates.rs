//! Kueue's feature gates, as one release has them.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Every gate that any release has had, by name.
pub type Gates = BTreeMap<String, Gate>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateState {
    DefaultOff,
    DefaultOn,
    LockedOff,
    LockedOn,
    /// A manager does not start if it is named.
    #[default]
    Absent,
}

#[derive(Clone, Debug, Default)]
pub struct Gate {
    pub state: GateState,
    /// Whether its feature is on if nobody sets it. That may outlive the gate.
    pub is_on: bool,
    /// The gate that has taken its place.
    pub renamed: Option<String>,
    /// The gates without which it must be off.
    pub needs: Vec<String>,
}

impl GateState {
    pub fn is_on(self) -> bool {
        matches!(self, Self::DefaultOn | Self::LockedOn)
    }

    pub fn can_be_set(self) -> bool {
        matches!(self, Self::DefaultOn | Self::DefaultOff)
    }
}
