//! The three generations of Kueue's API.

use anyhow::{Result, bail};
use kube::api::{ApiResource, GroupVersionKind};

pub(crate) const GROUP: &str = "kueue.x-k8s.io";
pub(crate) const OLD: &str = "v1beta1";
pub(crate) const NEW: &str = "v1beta2";

/// The kinds whose versions differ by more than the API server can convert by itself.
pub(crate) const CONVERTED: [&str; 5] =
    ["ClusterQueue", "Cohort", "LocalQueue", "MultiKueueCluster", "Workload"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Generation {
    /// v1beta1, with Cohort and Topology at v1alpha1.
    Old,
    /// Stores v1beta2, and converts v1beta1.
    Bridge,
    /// Its CRDs still name v1beta1, but nothing converts it.
    New,
}

impl Generation {
    pub(crate) fn numbered(number: u8) -> Result<Self> {
        Ok(match number {
            1 => Self::Old,
            2 => Self::Bridge,
            3 => Self::New,
            _ => bail!("the stand-in has generations 1 to 3, not {number}"),
        })
    }

    pub(crate) fn version(self) -> &'static str {
        if self == Self::Old { OLD } else { NEW }
    }

    pub(crate) fn stored(self, kind: &str) -> &'static str {
        if self == Self::Old && ["Cohort", "Topology"].contains(&kind) {
            "v1alpha1"
        } else {
            self.version()
        }
    }
}

pub(crate) fn plural(kind: &str) -> String {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, NEW, kind)).plural
}
