//! Does the manager have the settings that it had at the last checkpoint?

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Intents, Moment, Tally, helm::losses};
use crate::{
    Check,
    diff::differences,
    jobs::queues_jobs,
    object::{Object, pick, take},
    placement::blocks_admission,
    release::Subject,
};

const CHOSEN: [&str; 5] = [
    "featureGates",
    "waitForPodsReady",
    "fairSharing",
    "admissionFairSharing",
    "objectRetentionPolicies",
];
const TOPOLOGY_GATE: &str = "TopologyAwareScheduling";

/// A feature gate of the manager that leads, if its flags or its configuration set it.
pub(super) fn gate(now: Moment, name: &str) -> Option<bool> {
    let by_flag =
        now.world.leaders(now.ms).next().and_then(|pod| pod["featureGates"][name].as_bool());
    by_flag.or(now.world.manager_config(now.ms)["featureGates"][name].as_bool())
}

pub(crate) struct Settings {
    /// Those that the admission checks take on trust. Were they to change unseen, they would excuse
    /// the very damage that they do.
    trusted: Value,
    /// What no chart sets by itself, so that someone has chosen it.
    chosen: Value,
    config_version: String,
    frameworks: Vec<Value>,
    topology_gate: Option<bool>,
    is_topology_aware: bool,
    manager: String,
}

impl Settings {
    /// There are none while no manager leads, which is a violation of its own.
    pub(crate) fn of(now: Moment, subject: &Subject) -> Option<Self> {
        now.world.leaders(now.ms).next()?;
        let (config, topology_gate) = (now.world.manager_config(now.ms), gate(now, TOPOLOGY_GATE));
        let mut trusted = pick(config, &["resources", "managedJobsNamespaceSelector"]);
        trusted["manageJobsWithoutQueueName"] = json!(config["manageJobsWithoutQueueName"] == true);
        trusted["waitForPodsReady"] = json!({"blockAdmission": blocks_admission(config)});
        trusted["queuesJobs"] = json!(queues_jobs(config));
        trusted["queuesSpark"] = json!(now.queues_spark);
        let is_topology_aware = topology_gate.unwrap_or(subject.release.topology_aware);
        let mut chosen = pick(config, &CHOSEN);
        for (name, enabled) in now.world.leaders(now.ms).flat_map(|pod| pod.entries("featureGates"))
        {
            chosen["featureGates"][name] = enabled.clone();
        }
        take(&mut chosen, &format!("featureGates.{TOPOLOGY_GATE}"));
        let (config_version, frameworks) =
            (config.version().into(), config.list("integrations.frameworks").into());
        Some(Self {
            trusted,
            chosen,
            config_version,
            frameworks,
            topology_gate,
            is_topology_aware,
            manager: subject.short_name(),
        })
    }

    pub(crate) fn kept_in(&self, after: &Self, intents: &Intents, tally: &mut Tally) {
        tally.exercise(Check::SettingsKept);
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
        for difference in differences(&old, &new) {
            tally.difference(Check::SettingsKept, "Configuration", difference, None);
        }
        // A chart may ignore a value that its release has kept. Between versions of the file, the
        // same choice is spelled differently.
        let is_respelled = |path: &str| {
            self.config_version != after.config_version
                && !path.is_empty()
                && !path.starts_with("featureGates")
        };
        for loss in losses("", &self.chosen, &after.chosen, &is_respelled) {
            tally.violation(Check::SettingsKept, "Configuration", loss);
        }
        // Each chart has its own list, so this may be nobody's choice.
        let dropped = self.frameworks.iter().filter(|it| !after.frameworks.contains(it));
        let dropped = Vec::from_iter(dropped.filter_map(Value::as_str)).join(", ");
        if !dropped.is_empty() {
            tally.note(Check::SettingsKept, "Configuration", format!("no longer queues {dropped}"));
        }
    }

    /// The same field means something else once topology-aware scheduling is on.
    pub(crate) fn find_woken_fields(
        &self,
        after: &Self,
        before: &[Arc<Value>],
        now: Moment,
        tally: &mut Tally,
    ) {
        let names_topology =
            |it: &Value| it.kind() == "ResourceFlavor" && it.has("spec.topologyName");
        if self.is_topology_aware || !after.is_topology_aware {
            return;
        }
        for flavor in before
            .iter()
            .filter(|it| names_topology(it) && now.world.get(&it.id()).is_some_and(names_topology))
        {
            let message = format!(
                "spec.topologyName did nothing under {}, and takes effect under {}",
                self.manager, after.manager
            );
            tally.violation(Check::MeaningKept, flavor.id(), message);
        }
    }
}
