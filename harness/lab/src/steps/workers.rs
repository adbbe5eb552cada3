//! The workers of a scenario file. The doc comments of the fields are the descriptions in the JSON schema.

use itertools::Itertools;
use queueproof_cluster::MOST_WORKERS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    history::Entry,
    validate::{Mistake, check_settings},
};

/// A further cluster, to which the scenario's own dispatches its work as a MultiKueue manager.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkerSetup {
    /// The name of its MultiKueueCluster, by which steps and reports know it.
    pub name: String,
    /// The release of Kueue that it starts from. The default is the manager's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// Fields of its Kueue's configuration, as in v1beta2. It has none of the file's own `settings`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub settings: Map<String, Value>,
}

pub(super) fn check(workers: &[WorkerSetup], steps: &[Entry]) -> Result<(), Mistake> {
    if workers.len() > MOST_WORKERS {
        return Err(Mistake::at(
            "workers",
            format!("there are more than the limit of {MOST_WORKERS}"),
        ));
    }
    let names = || workers.iter().map(|it| it.name.as_str());
    for (index, WorkerSetup { name, settings, .. }) in workers.iter().enumerate() {
        let path = format!("workers.{index}");
        let is_plain =
            name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
        if !is_plain || name.is_empty() || name.len() > 50 || name.trim_matches('-') != name {
            let cause = format!(
                "the name {name:?} must be up to 50 small letters and digits, with `-` between them"
            );
            return Err(Mistake::at(&path, cause));
        } else if names().take(index).contains(name.as_str()) {
            return Err(Mistake::at(&path, format!("{name} is listed twice")));
        }
        check_settings(settings, &format!("{path}.settings"))?;
    }
    for (index, Entry { step, worker, .. }) in steps.iter().enumerate() {
        let at = |cause| Err(Mistake::at(&format!("steps.{index}"), cause));
        match (step.link(), worker.as_deref()) {
            (Some(_), Some(_)) => return at(format!("`{}` names its worker itself", step.verb())),
            (Some(name), _) | (_, Some(name)) if !names().contains(name) => {
                return at(format!("the file's `workers` do not list {name}"));
            }
            _ => {}
        }
    }
    Ok(())
}
