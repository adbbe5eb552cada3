//! What an upgrade would do to this cluster. docs/plan.md lists each warning.

mod api;
mod installer;
mod settings;
mod wake_ups;
mod work;

use std::{collections::BTreeSet, fmt};

use queueproof_model::{object::Object, release::Release};
use serde::Serialize;
use serde_json::Value;
pub(crate) use wake_ups::wake_ups;

use crate::{
    cluster::Cluster,
    route::Route,
    settings::{Choices, Settings},
};

/// As findings name it.
pub(crate) const MANAGER: &str = "Configuration";
const MOST_ON_A_LINE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// The script does not begin.
    Blocks,
    Decide,
    /// The script sees to it.
    Handled,
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub id: &'static str,
    pub level: Level,
    pub objects: BTreeSet<String>,
    /// What would happen without the fix.
    pub harm: String,
    pub fix: String,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl Warning {
    pub fn some_objects(&self) -> String {
        let named =
            Vec::from_iter(self.objects.iter().take(MOST_ON_A_LINE).map(String::as_str)).join(", ");
        match self.objects.len().saturating_sub(MOST_ON_A_LINE) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }

    pub fn in_one_line(&self) -> String {
        format!("{}: {} {}", self.some_objects(), self.harm, self.fix)
    }
}

/// There is none if no object is affected.
fn warn(
    id: &'static str,
    level: Level,
    objects: impl IntoIterator<Item = impl ToString>,
    harm: impl Into<String>,
    fix: impl Into<String>,
) -> Option<Warning> {
    let objects = BTreeSet::from_iter(objects.into_iter().map(|it| it.to_string()));
    (!objects.is_empty()).then(|| Warning {
        id,
        level,
        objects,
        harm: harm.into(),
        fix: fix.into(),
    })
}

fn ids<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<String> {
    objects.map(|it| it.id().to_string()).collect()
}

/// Whether a field with such a name and value is anywhere in an object.
fn holds(object: &Value, is_wanted: &impl Fn(&str, &Value) -> bool) -> bool {
    match object {
        Value::Object(fields) => {
            fields.iter().any(|(key, it)| is_wanted(key, it) || holds(it, is_wanted))
        }
        Value::Array(items) => items.iter().any(|it| holds(it, is_wanted)),
        _ => false,
    }
}

pub(crate) struct Upgrade<'a> {
    pub(crate) cluster: &'a Cluster<'a>,
    pub(crate) route: &'a Route,
    /// Those of each stop, the first too.
    pub(crate) settings: &'a [Settings],
    pub(crate) choices: &'a Choices,
}

impl Upgrade<'_> {
    fn ends(&self) -> (&Release, &Release) {
        (&self.route.from.release, self.route.to())
    }

    fn last_settings(&self) -> &Settings {
        &self.settings[self.settings.len() - 1]
    }

    /// Within a level, they are in this order.
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let one_each = [
            self.other_installer(),
            self.terminating_flavors(),
            self.jobs_being_deleted(),
            self.spark_restarts(),
            self.spark_costs_more(),
            self.spark_refused(),
            self.ray_costs_more(),
            self.empty_slices(),
            self.alpha_objects(),
            self.stored_versions(),
            self.managed_fields(),
            self.kinds_dropped(),
            self.old_jobs(),
            self.stateful_pods(),
            self.version_not_served(),
            self.mirrored_image(),
            self.changes_of_forks(),
        ];
        one_each
            .into_iter()
            .chain(self.refused_settings())
            .chain(self.of_reconcilers())
            .flatten()
            .chain(self.refused_gates())
            .collect()
    }
}
