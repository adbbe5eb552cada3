//! Do the manager and the Helm releases have the settings that they had?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Excuse,
    config::TOPOLOGY_GATE,
    difference::{Difference, differences},
    effective::{Effective, POD_OPTIONS},
    history::HelmRelease,
    jobs::{JOB_FRAMEWORK, SPARK_FRAMEWORK},
    object::{Object, pick, take},
    release::Subject,
};
use serde_json::{Value, json};

use super::{
    checker::*,
    frameworks_kept::{FrameworksKept, MANAGER},
};
use crate::state::{
    change::Hop,
    dump_pair::{DumpPair, manager_config, newest_version},
    intents::Intents,
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::NewLeader, Topic::Event, Topic::Checkpoint, Topic::Dumps],
    holds_when: "The manager's settings that the admission checks take on trust are unchanged: \
        `resources`, which namespaces and jobs it manages, whether `waitForPodsReady` blocks \
        admission, and that it still queues Jobs, Spark and each kind in use. It runs with the \
        gates that were set for it, and with its `waitForPodsReady`, fair sharing and retention \
        settings; another framework that it no longer queues is a note. The Helm releases `kueue` \
        and `hopsworks` are still there, have lost or changed none of their own values, and no \
        revision is a downgrade.",
    what_to_do: "Give the upgrade your old values, as `helm upgrade --reset-then-reuse-values` \
        does, and convert the manager's configuration if its API version changes. Declare a change \
        that you mean with `--expect`.",
    needs_every_write: false,
    timed_by: None,
    needs_manager: false,
};

const CHOSEN: [&str; 5] = [
    POD_OPTIONS,
    "waitForPodsReady",
    "fairSharing",
    "admissionFairSharing",
    "objectRetentionPolicies",
];
/// What every upgrade sets anew.
const IMAGE: &str = "controllerManager.manager.image";

/// The settings as they were at the last checkpoint.
#[derive(Default)]
pub(super) struct SettingsKept {
    manager: Option<Settings>,
    helm: BTreeMap<String, HelmRelease>,
    frameworks: FrameworksKept,
    /// The settings at the last checkpoint of each earlier release, to which a rollback must return.
    earlier: BTreeMap<String, (Option<Settings>, BTreeMap<String, HelmRelease>)>,
    release: String,
}

impl Checker for SettingsKept {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Checkpoint(hop) => self.on_checkpoint(now, hop, out),
            Change::Dumps(dumps) => self.on_dumps(dumps, out),
            _ => self.frameworks.on(now, change, out),
        }
    }
}

impl SettingsKept {
    fn on_checkpoint(&mut self, now: Context, hop: Hop, out: &mut Findings) {
        let (manager, helm) = (Settings::of(now, hop.subject), &hop.checkpoint.helm);
        let left = std::mem::replace(&mut self.release, hop.checkpoint.release.clone());
        if left != self.release {
            self.earlier.insert(left, (self.manager.clone(), self.helm.clone()));
            if let Some(earlier) =
                self.earlier.remove(&self.release).filter(|_| now.intents.has_rolled_back)
            {
                (self.manager, self.helm) = earlier;
            }
        }
        if let Some((old, new)) = self.manager.as_ref().zip(manager.as_ref()) {
            out.exercise(Check::SettingsKept);
            report(old.changes(new, &now.intents), out);
            // Each chart has its own list, so this may be nobody's choice.
            let dropped = old.frameworks.iter().filter(|it| !new.frameworks.contains(it));
            let unused =
                dropped.filter_map(Value::as_str).filter(|it| !self.frameworks.is_reported(it));
            let frameworks = Vec::from_iter(unused.map(String::from));
            if !frameworks.is_empty() {
                out.note(MANAGER, Cause::FrameworksDropped { frameworks });
            }
        }
        // A script sets values on purpose. What that does to the manager is judged by itself.
        for name in self.helm.keys().filter(|name| !helm.contains_key(*name)) {
            out.say(
                note_if(!now.mode.is_scripted()),
                format!("HelmRelease/{name}"),
                Cause::HelmReleaseGone,
            );
        }
        for (name, new) in helm.iter().filter(|_| hop.before.is_some()) {
            compare_release(name, self.helm.get(name), new, now, out);
        }
        (self.manager, self.helm) = (manager, helm.clone());
    }

    /// Charts differ in their defaults, so any other change is for a person to weigh.
    fn on_dumps(&mut self, dumps: &DumpPair, out: &mut Findings) {
        let [Some(old), Some(new)] = dumps.both(manager_config) else { return };
        self.frameworks.on_dumps(dumps, out);
        let [old, new] = [(old, dumps.before), (new, dumps.after)].map(|(config, dump)| {
            let own_version = newest_version(dump).max(config.version().into());
            let effective = Effective::of(&config, BTreeMap::new(), &own_version);
            (Settings::with(&config, &effective), effective)
        });
        let lost = old.0.changes(&new.0, &Intents::default());
        let reported = Vec::from_iter(
            lost.iter().map(|(Loss::Value(field, ..) | Loss::Item(field, _))| field.clone()),
        );
        report(lost, out);
        let [old, new] = [old.1, new.1].map(|Effective { mut settings, gates }| {
            take(&mut settings, "integrations.frameworks");
            settings["featureGates"] = json!(gates);
            settings
        });
        for Difference { path: field, before, after } in differences(&old, &new) {
            if !reported.iter().any(|it| field.starts_with(it)) {
                let excuse = Some(Excuse::MayBeMeant);
                out.note(MANAGER, Cause::SettingChanged { field, before, after, excuse });
            }
        }
    }
}

#[derive(Clone)]
struct Settings {
    /// The settings that the admission checks take on trust. Were they to change unseen, they would excuse
    /// the very damage that they do.
    trusted: Value,
    /// What no chart sets by itself, so that someone has chosen it.
    chosen: Value,
    frameworks: Vec<Value>,
    topology_gate: Option<bool>,
    is_topology_aware: bool,
}

impl Settings {
    /// There are none while no manager leads, which is a violation of its own.
    fn of(now: Context, subject: &Subject) -> Option<Self> {
        now.leader()?;
        let (config, flags) = (
            &now.config().whole,
            now.cluster.leaders(now.ms).flat_map(|it| it.feature_gates().clone()).collect(),
        );
        let mut own =
            Self::with(config, &Effective::of(config, flags, &subject.release.api.config));
        own.trusted["queuesJobs"] = json!(now.config().queues(JOB_FRAMEWORK));
        own.trusted["queuesSpark"] = json!(now.subjects.queues(SPARK_FRAMEWORK));
        let is_topology_aware = now.is_topology_aware(subject);
        Some(Self { topology_gate: now.gate(TOPOLOGY_GATE), is_topology_aware, ..own })
    }

    /// As far as they follow from the configuration alone.
    fn with(config: &Value, Effective { settings, gates }: &Effective) -> Self {
        let mut trusted = pick(settings, &["resources", "managedJobsNamespaceSelector"]);
        trusted["manageJobsWithoutQueueName"] =
            json!(settings["manageJobsWithoutQueueName"] == true);
        trusted["waitForPodsReady"] =
            json!({"blockAdmission": settings.at("waitForPodsReady.blockAdmission") == true});
        let mut chosen = pick(settings, &CHOSEN);
        // It is among the trusted ones, where false is the same as unset.
        take(&mut chosen, "waitForPodsReady.blockAdmission");
        chosen["featureGates"] = json!(gates);
        take(&mut chosen, &format!("featureGates.{TOPOLOGY_GATE}"));
        let frameworks = config.list("integrations.frameworks").into();
        Self { trusted, chosen, frameworks, topology_gate: None, is_topology_aware: false }
    }

    fn changes(&self, after: &Self, intents: &Intents) -> Vec<Loss> {
        let [old, new] = [self, after].map(|settings| {
            let mut trusted = settings.trusted.clone();
            // To begin to queue a kind excuses nothing, and to cease would.
            for kind in
                ["queuesJobs", "queuesSpark"].into_iter().filter(|it| self.trusted[it] != true)
            {
                take(&mut trusted, kind);
            }
            if let Some(Value::Array(excluded)) =
                trusted.pointer_mut("/resources/excludeResourcePrefixes")
            {
                excluded.retain(|it| !intents.excluded.iter().any(|intended| it == intended));
            }
            // A release may turn it on for those who never chose.
            if self.topology_gate.is_some() || self.is_topology_aware {
                trusted[TOPOLOGY_GATE] = json!(settings.is_topology_aware);
            }
            trusted
        });
        let changed =
            differences(&old, &new).into_iter().map(|it| Loss::Value(it.path, it.before, it.after));
        // A chart may ignore a value that its release has kept.
        changed.chain(losses("", &self.chosen, &after.chosen, &|_| false)).collect()
    }
}

fn report(lost: Vec<Loss>, out: &mut Findings) {
    for loss in lost {
        let cause = match loss {
            Loss::Value(field, before, after) => {
                Cause::SettingChanged { field, before, after, excuse: None }
            }
            Loss::Item(field, item) => Cause::SettingItemLost { field, item },
        };
        out.violation(MANAGER, cause);
    }
}

fn compare_release(
    name: &str,
    old: Option<&HelmRelease>,
    new: &HelmRelease,
    now: Context,
    out: &mut Findings,
) {
    let (object, intents) = (format!("HelmRelease/{name}"), &now.intents);
    // A release that was installed again has a new history.
    let known =
        old.filter(|it| new.versions.starts_with(&it.versions)).map_or(0, |it| it.versions.len());
    let last = old.and_then(|it| it.versions.last());
    let versions = Vec::from_iter(last.into_iter().chain(&new.versions[known..]));
    for (index, pair) in versions.windows(2).enumerate() {
        // Each hop of a way back leads to a version that the release has passed through.
        let is_rollback = intents.has_rolled_back && versions[..index].contains(&pair[1]);
        if numbers(pair[1]) < numbers(pair[0]) && !is_rollback {
            out.violation(
                &object,
                Cause::Downgraded { from: pair[0].clone(), to: pair[1].clone() },
            );
        }
        // Kueue's own version is in the checkpoint, and a local build's chart may misstate it.
        if pair[0] != pair[1] && !pair[0].starts_with('v') {
            out.changes.add_named("HelmRelease", name, format!("{} becomes {}", pair[0], pair[1]));
        }
    }
    let is_meant = |path: &str| {
        let set =
            intents.set.iter().filter(|(release, _)| release == name).map(|(_, it)| it.as_str());
        set.chain([IMAGE]).any(|it| path == it)
    };

    for loss in old.map(|old| losses("", &old.values, &new.values, &is_meant)).unwrap_or_default() {
        let cause = match loss {
            Loss::Value(field, before, after) => Cause::HelmValueChanged { field, before, after },
            Loss::Item(field, item) => Cause::HelmItemLost { field, item },
        };
        out.say(note_if(!now.mode.is_scripted()), &object, cause);
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.trim_start_matches('v').split(['.', '-']).map_while(|it| it.parse().ok()).collect()
}

/// Each begins with its path.
enum Loss {
    Value(String, Value, Value),
    Item(String, Value),
}

/// Values may be added, to maps and to lists. None may go or change.
fn losses(path: &str, old: &Value, new: &Value, is_meant: &impl Fn(&str) -> bool) -> Vec<Loss> {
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
                .map(|it| Loss::Item(path.into(), it.clone()))
                .collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![Loss::Value(path.into(), old.clone(), new.clone())],
    }
}
