//! How to run a scenario.

use std::time::Duration;

use queueproof_cluster::Provider;
use queueproof_judge::Policy;
use queueproof_model::{BadInput, manifest::Bounds};
use queueproof_stand_ins::Defect;
use queueproof_store::{Mirrors, Sources, Subjects};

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
        let Sources { mirrors, offline, subjects, .. } = Sources::from_environment();
        Self {
            provider: None,
            mirrors,
            subjects,
            defect: None,
            offline,
            keep: false,
            bound: Duration::from_millis(act_ms),
            stale_view: Duration::from_millis(stale_ms),
            policy: Policy::default(),
        }
    }
}

impl Settings {
    pub(crate) fn bounds(&self) -> Bounds {
        let [act_ms, stale_ms] = [self.bound, self.stale_view].map(|it| it.as_millis() as u64);
        Bounds { act_ms, stale_ms }
    }

    /// The part that the store and the providers read.
    pub fn sources(&self) -> Sources {
        let (mirrors, defect) = (self.mirrors.clone(), self.defect.map(|it| it.to_string()));
        Sources { mirrors, offline: self.offline, subjects: self.subjects, defect }
    }

    /// The one that is set, or else the one that the environment names.
    pub fn provider(&self) -> Result<Provider, BadInput> {
        self.provider.clone().map_or_else(|| Provider::with_overrides(|_| None), Ok)
    }
}
