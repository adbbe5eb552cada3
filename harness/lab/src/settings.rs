//! How to run a scenario.

use std::time::Duration;

use queueproof_judge::{
    Policy,
    folder::{Bounds, FORMAT, Manifest},
};

use crate::{BadInput, Defect, Mirrors, Provider};

/// What may play Kueue and the Spark operators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subjects {
    /// Upstream's published builds only.
    Pinned,
    /// Pinned or local builds.
    #[default]
    Real,
    /// A stand-in for each release that cannot be had.
    RealOrStandIns,
    /// Stand-ins throughout.
    StandIns,
    /// Pinned or local builds, but the stand-in for the Apache operator.
    RealWithApacheStandIn,
}

/// How to run a scenario.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where the cluster comes from. Without one, `QUEUEPROOF_PROVIDER` decides.
    pub provider: Option<Provider>,
    /// Where downloads come from. The default is what the environment says.
    pub mirrors: Mirrors,
    /// What may play Kueue and the Spark operators.
    pub subjects: Subjects,
    /// Plays the Apache operator by its stand-in, with this defect.
    pub defect: Option<Defect>,
    /// Download nothing. The default is whether `QUEUEPROOF_OFFLINE` is set to anything but `0`.
    pub offline: bool,
    /// Leave the cluster running, and log its kubeconfig.
    pub keep: bool,
    /// How long a controller may take to admit, start, release or report.
    pub bound: Duration,
    /// How long a controller may act on what is no longer true.
    pub stale_view: Duration,
    /// How strictly to judge.
    pub policy: Policy,
}

impl Default for Settings {
    fn default() -> Self {
        let Bounds { act_ms, stale_ms } = Bounds::default();
        Self {
            provider: None,
            mirrors: Mirrors::from_environment(),
            subjects: Subjects::default(),
            defect: None,
            offline: std::env::var_os("QUEUEPROOF_OFFLINE")
                .is_some_and(|it| !it.is_empty() && it != "0"),
            keep: false,
            bound: Duration::from_millis(act_ms),
            stale_view: Duration::from_millis(stale_ms),
            policy: Policy::default(),
        }
    }
}

impl Settings {
    /// One that holds only what these settings say.
    pub(crate) fn manifest(&self) -> Manifest {
        let bounds = Bounds {
            act_ms: self.bound.as_millis() as u64,
            stale_ms: self.stale_view.as_millis() as u64,
        };
        Manifest { format: FORMAT, bounds, policy: self.policy.clone(), ..Manifest::default() }
    }

    #[doc(hidden)]
    pub fn provider(&self) -> Result<Provider, BadInput> {
        self.provider.clone().map_or_else(|| Provider::with_overrides(|_| None), Ok)
    }
}
