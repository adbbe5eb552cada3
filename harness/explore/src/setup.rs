//! What all the histories of one cluster have in common: its releases and the manager's settings.

use queueproof_lab::{
    ScenarioFile,
    steps::{History, WorkerSetup},
};
use queueproof_model::config::blocks_admission;
use serde_json::{Value, json};

use crate::generate::worker_name;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setup {
    pub(crate) release: String,
    pub(crate) upgrade: Option<Upgrade>,
    /// Fields of the manager's configuration, as in v1beta2.
    pub(crate) settings: Value,
    /// A second cluster with a newer release, on which each history is played too.
    pub(crate) against: Option<Box<Setup>>,
    /// The releases of the workers, if each history has a MultiKueue fleet.
    pub(crate) workers: Vec<String>,
    pub(crate) short_cuts: ShortCuts,
}

/// What a search leaves out to go faster. Nothing is shrunk or proved with a short cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ShortCuts {
    None,
    /// Kueue logs only errors, its kinds have no old versions, and queues have no `managedFields`.
    Lean,
    /// Kueue is lean, and each Job is played as a bare Workload.
    Bare,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Upgrade {
    pub(crate) to: String,
    /// The release that moves the objects to a new API, if the two ends differ in that.
    pub(crate) bridge: Option<String>,
}

impl Setup {
    pub(crate) fn new(release: &str, settings: Value) -> Self {
        Self {
            release: release.into(),
            upgrade: None,
            settings,
            against: None,
            workers: Vec::new(),
            short_cuts: ShortCuts::None,
        }
    }

    /// The scenario file that plays a history on it, and expects nothing.
    pub(crate) fn file(&self, history: History) -> ScenarioFile {
        let mut file = ScenarioFile::new(&self.release, history);
        file.settings = self.settings.as_object().cloned().unwrap_or_default();
        file.releases.extend(self.against.iter().map(|it| it.release.clone()));
        file.workers.extend(self.workers.iter().enumerate().map(|(place, release)| WorkerSetup {
            name: worker_name(place),
            release: Some(release.clone()),
            ..WorkerSetup::default()
        }));
        file
    }

    /// The releases that its own cluster needs.
    pub(crate) fn releases(&self) -> Vec<&str> {
        let later = self.upgrade.iter().flat_map(|it| it.bridge.iter().chain([&it.to]));
        [&self.release].into_iter().chain(later).map(String::as_str).collect()
    }

    /// Whether one history's pods would hold back the work of all the others.
    pub(crate) fn blocks_admission(&self) -> bool {
        blocks_admission(&self.settings)
    }

    /// This setup with short cuts, unless its Kueue is to be upgraded.
    pub(crate) fn with(&self, short_cuts: ShortCuts) -> Self {
        let against = self.against.as_ref().map(|it| it.with(short_cuts).into());
        let short_cuts = if self.upgrade.is_none() { short_cuts } else { ShortCuts::None };
        Self { short_cuts, against, ..self.clone() }
    }

    /// This setup with the settings of Kueue's chart.
    pub(crate) fn without_settings(&self) -> Self {
        let against = self.against.as_ref().map(|it| it.without_settings().into());
        Self { settings: json!({}), against, ..self.clone() }
    }
}
