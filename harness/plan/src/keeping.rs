//! Keeps each setting as it is today, by what the managers of the route say of it.

use std::collections::BTreeMap;

use anyhow::Result;
use queueproof_model::{
    config::ADMISSION_SETTINGS,
    difference::{Difference, differences},
    effective::{Effective, OFF},
    masking::MASK,
    object::{Object, put},
};
use serde_json::{Value, json};

use crate::{
    cluster::ClusterDescription,
    managers::Answer,
    route::{Route, Stop},
    settings::ManagerSettings,
};

/// The parts of the configuration that bear on no job. One that is not known may.
const TUNING: [&str; 11] = [
    "clientConnection",
    "controller",
    "health",
    "internalCertManagement",
    "leaderElection",
    "metrics",
    "pprofBindAddress",
    "queueVisibility",
    "tls",
    "visibilityServer",
    "webhook",
];

/// A setting that the first release of the route to change it would change like this.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) release: String,
    pub(crate) before: Value,
    pub(crate) after: Value,
}

impl Change {
    pub(crate) fn in_words(&self, path: &str) -> String {
        let [before, after] = [&self.before, &self.after].map(|it| match it {
            Value::Null => "unset".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        format!("{path} goes from {before} to {after}")
    }
}

/// The changes are by the setting's path.
#[derive(Default)]
pub(crate) struct Compared {
    pub(crate) kept: BTreeMap<String, Change>,
    pub(crate) lost: BTreeMap<String, Change>,
    pub(crate) tuned: BTreeMap<String, Change>,
    /// Releases, each with the words in which it refuses the configuration.
    pub(crate) refusals: Vec<(String, String)>,
    /// The releases whose managers have given no answer.
    pub(crate) unchecked: Vec<String>,
}

/// The user's whole configuration, as far as it is known, with the settings of the first stop.
struct Whole<'a> {
    config: Value,
    start: &'a ManagerSettings,
}

impl Whole<'_> {
    fn with(&self, settings: &ManagerSettings) -> Value {
        let mut config = self.config.clone();
        json_patch::merge(&mut config, &self.start.patch_to(settings));
        config
    }

    async fn ask(&self, stop: &Stop, settings: &ManagerSettings) -> Result<Answer> {
        stop.ask(&self.with(settings), &settings.flags).await
    }

    /// With no defaults, this shows only the settings that are dropped.
    fn as_written(&self, stop: &Stop, settings: &ManagerSettings) -> Effective {
        Effective::of(&self.with(settings), settings.flags.clone(), &stop.release.api.config)
    }
}

/// Writes out, among each later stop's settings, what would otherwise change there.
pub(crate) async fn compare(
    cluster: &ClusterDescription,
    route: &Route,
    start: &ManagerSettings,
    later: &mut [ManagerSettings],
) -> Result<Compared> {
    let mut config = cluster.config.as_ref().unwrap_or(&route.from.default_config).clone();
    json_patch::merge(&mut config, &json!({"apiVersion": start.config["apiVersion"]}));
    if let Some(parts) = config.as_object_mut() {
        parts.retain(|_, it| !it.to_string().contains(MASK));
        parts.entry("namespace").or_insert(json!(cluster.installation.namespace));
    }
    let (whole, mut compared) = (Whole { config, start }, Compared::default());
    let today = match whole.ask(&route.from, whole.start).await? {
        Answer::Takes(today) => Some(today),
        // A manager that runs has taken it, so the input must lack a part.
        Answer::Refuses(words) if !cluster.was_seen => {
            compared.refusals.push((route.from.release.title(), words));
            return Ok(compared);
        }
        _ => None,
    };
    compared.unchecked.extend(today.is_none().then(|| route.from.release.name.clone()));
    for (stop, settings) in route.hops.iter().zip(later) {
        let title = stop.release.title();
        let change = |it: &Difference| Change {
            release: title.clone(),
            before: it.before.clone(),
            after: it.after.clone(),
        };
        let (today, then) = match (&today, whole.ask(stop, settings).await?) {
            (_, Answer::Refuses(words)) => {
                compared.refusals.push((title, words));
                continue;
            }
            (Some(today), Answer::Takes(then)) => (today, then),
            (_, answer) => {
                let is_silent = matches!(answer, Answer::Silent);
                compared.unchecked.extend(is_silent.then(|| stop.release.name.clone()));
                let (old, new) =
                    (whole.as_written(&route.from, start), whole.as_written(stop, settings));
                let is_dropped = |it: &&Difference| it.after.is_null() && !is_tuning(&it.path);
                for dropped in changes(&old, &new).iter().filter(is_dropped) {
                    compared.lost.entry(dropped.path.clone()).or_insert(change(dropped));
                }
                continue;
            }
        };
        for found in changes(today, &then) {
            let is_guarded = ADMISSION_SETTINGS.iter().any(|it| is_below(&found.path, it));
            let sort = if is_tuning(&found.path) {
                (!found.before.is_null()).then_some(&mut compared.tuned)
            } else if is_chosen(&found, whole.start, settings) {
                None
            } else if found.before.is_null() && is_new(&whole, &route.from, &found).await? {
                Some(&mut compared.tuned)
            } else if is_guarded && write_out(&whole, (stop, settings), today, &found).await? {
                Some(&mut compared.kept)
            } else if is_guarded || cluster.has_whole_config {
                Some(&mut compared.lost)
            } else {
                // The user may have set it, and the input would not show that.
                Some(&mut compared.tuned)
            };
            sort.map(|it| it.entry(found.path.clone()).or_insert(change(&found)));
        }
    }
    Ok(compared)
}

fn is_below(path: &str, part: &str) -> bool {
    path.strip_prefix(part).is_some_and(|it| it.is_empty() || it.starts_with('.'))
}

fn is_tuning(path: &str) -> bool {
    TUNING.iter().any(|it| is_below(path, it))
}

/// The plan itself adds Spark to the frameworks, and says so.
fn is_chosen(found: &Difference, start: &ManagerSettings, later: &ManagerSettings) -> bool {
    found.path == crate::cluster::FRAMEWORKS
        && start.config.at(&found.path) != later.config.at(&found.path)
}

/// Each is of a whole list, or of the whole of a part that only one side has.
fn changes(old: &Effective, new: &Effective) -> Vec<Difference> {
    let [old, new] = [&old.settings, &new.settings];
    let whole_of = |found: Difference| {
        let path = found.path.split('[').next().unwrap_or_default();
        let mut parts = path.match_indices('.').map(|it| &path[..it.0]);
        let part =
            parts.find(|it| *it != "integrations" && !(old.has(it) && new.has(it))).unwrap_or(path);
        Difference { path: part.into(), before: old.at(part).clone(), after: new.at(part).clone() }
    };
    let mut all = Vec::from_iter(differences(old, new).into_iter().map(whole_of));
    all.dedup();
    all
}

/// A release refuses a setting that it does not have.
async fn is_new(whole: &Whole<'_>, from: &Stop, found: &Difference) -> Result<bool> {
    let mut config = whole.config.clone();
    put(&mut config, &found.path, found.after.clone());
    Ok(matches!(from.ask(&config, &whole.start.flags).await?, Answer::Refuses(_)))
}

/// Returns whether the manager then takes the setting as today's does.
async fn write_out(
    whole: &Whole<'_>,
    (stop, settings): (&Stop, &mut ManagerSettings),
    today: &Effective,
    Difference { path, before, .. }: &Difference,
) -> Result<bool> {
    let off = OFF.iter().find(|it| it.0 == path).map(|it| json!(it.1));
    let Some(value) = Some(before.clone()).filter(|it| !it.is_null()).or(off) else {
        return Ok(false);
    };
    let mut tried = settings.clone();
    put(&mut tried.config, path, value);
    let is_kept = match whole.ask(stop, &tried).await? {
        Answer::Takes(then) => !changes(today, &then).iter().any(|it| is_below(&it.path, path)),
        _ => false,
    };
    if is_kept {
        *settings = tried;
    }
    Ok(is_kept)
}
