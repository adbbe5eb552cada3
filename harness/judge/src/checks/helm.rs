//! Does each Helm release keep its own values, and never go back to an older version?

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Intents, Tally};
use crate::{Check, history::HelmRelease, snapshot::Changes};

/// What every upgrade sets anew.
const IMAGE: &str = "controllerManager.manager.image";

pub(crate) type HelmReleases = BTreeMap<String, HelmRelease>;

pub(crate) fn kept(
    before: &HelmReleases,
    after: &HelmReleases,
    intents: &Intents,
    changes: &mut Changes,
    tally: &mut Tally,
) {
    for name in before.keys().filter(|name| !after.contains_key(*name)) {
        let say = if intents.are_unscripted { Tally::note } else { Tally::violation };
        say(tally, Check::SettingsKept, format!("HelmRelease/{name}"), "is gone".into());
    }
    for (name, new) in after {
        let (object, old) = (format!("HelmRelease/{name}"), before.get(name));
        // A release that was installed again has a new history.
        let known = old
            .filter(|it| new.versions.starts_with(&it.versions))
            .map_or(0, |it| it.versions.len());
        let last = old.and_then(|it| it.versions.last());
        for pair in Vec::from_iter(last.into_iter().chain(&new.versions[known..])).windows(2) {
            let is_rollback = intents.has_rolled_back && Some(pair[1]) == last;
            if numbers(pair[1]) < numbers(pair[0]) && !is_rollback {
                tally.violation(
                    Check::SettingsKept,
                    &object,
                    format!("was downgraded from {} to {}", pair[0], pair[1]),
                );
            }
            // Kueue's own version is in the checkpoint, and a local build's chart may misstate it.
            if pair[0] != pair[1] && !pair[0].starts_with('v') {
                changes.add_named("HelmRelease", name, format!("{} becomes {}", pair[0], pair[1]));
            }
        }
        let is_meant = |path: &str| {
            let set = intents
                .set
                .iter()
                .filter(|(release, _)| release == name)
                .map(|(_, it)| it.as_str());
            set.chain([IMAGE]).any(|it| path == it)
        };
        for loss in
            old.map(|old| losses("", &old.values, &new.values, &is_meant)).unwrap_or_default()
        {
            // A script sets values on purpose. What that does to the manager is judged by itself.
            let say = if intents.are_unscripted { Tally::note } else { Tally::violation };
            say(tally, Check::SettingsKept, &object, format!("its own value {loss}"));
        }
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.trim_start_matches('v').split(['.', '-']).map_while(|it| it.parse().ok()).collect()
}

/// Values may be added, to maps and to lists. None may go or change.
pub(super) fn losses(
    path: &str,
    old: &Value,
    new: &Value,
    is_meant: &impl Fn(&str) -> bool,
) -> Vec<String> {
    match old {
        _ if old.is_null() || is_meant(path) => Vec::new(),
        Value::Object(fields) => {
            let below = |key| format!("{path}.{key}").trim_start_matches('.').to_owned();
            fields
                .iter()
                .flat_map(|(key, it)| losses(&below(key), it, &new[key], is_meant))
                .collect()
        }
        Value::Array(items) => {
            // Of the items with one name, the last decides.
            let is_overruled = |item: &Value, by: &Value| {
                item["name"].is_string()
                    && new.as_array().into_iter().flatten().rfind(|it| it["name"] == item["name"])
                        != Some(by)
            };
            let is_kept = |item: &Value| {
                new.as_array().into_iter().flatten().any(|it| {
                    !is_overruled(item, it) && losses(path, item, it, is_meant).is_empty()
                })
            };
            items
                .iter()
                .filter(|it| !is_kept(it))
                .map(|it| format!("{path} has lost {it}"))
                .collect()
        }
        _ if old == new => Vec::new(),
        _ if new.is_null() => vec![format!("{path} was {old} and is unset")],
        _ => vec![format!("{path} was {old} and is {new}")],
    }
}
