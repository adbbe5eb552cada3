//! The settings that a plan rests on, and that the upgrade expects to find.

use queueproof_model::{
    config::ADMISSION_SETTINGS,
    masking::MASK,
    object::{Object, pick},
};
use serde_json::Value;

use crate::{plan::Plan, settings::FRAMEWORKS};

impl Plan {
    pub(crate) fn guarded_settings(&self) -> Value {
        pick(&self.settings[0].config, &self.guarded())
    }

    /// The settings that the plan rests on. The frameworks are carried over, whatever they are.
    pub(crate) fn guarded(&self) -> Vec<&'static str> {
        let start = &self.settings[0].config;
        let keeps_frameworks =
            self.settings.iter().all(|it| it.config.at(FRAMEWORKS) == start.at(FRAMEWORKS));
        let is_left_out = |path: &str| {
            path == FRAMEWORKS && keeps_frameworks || start.at(path).to_string().contains(MASK)
        };
        ADMISSION_SETTINGS.into_iter().filter(|it| !is_left_out(it)).collect()
    }
}
