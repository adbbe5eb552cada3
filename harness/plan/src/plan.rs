//! A plan, and how it follows from a cluster and a route.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use queueproof_model::{
    config::{ADMISSION_SETTINGS, TOPOLOGY_GATE},
    installation::Installation,
    intended::Intended,
    masking::MASK,
    object::{Object, pick, put},
    release::Release,
    values::{CONFIG, GATE_FLAGS},
};
use serde_json::{Value, json};

use crate::{
    cluster::{ClusterDescription, FRAMEWORKS},
    keeping::Compared,
    route::Route,
    settings::{Choices, ManagerSettings, REMOVED, flag_values},
    settled::Settled,
    steps::{self, Hop},
    warnings::{self, AnsweredNote, Level, Upgrade, Warning},
};

pub struct Plan {
    pub route: Route,
    pub installation: Installation,
    pub kustomization: Option<PathBuf>,
    /// The settings of each stop, the first too.
    pub settings: Vec<ManagerSettings>,
    /// Worst first.
    pub warnings: Vec<Warning>,
    /// Upstream's upgrade notes that the route crosses, oldest first.
    pub notes: Vec<AnsweredNote>,
    /// What the input does not say, and what was taken in its place.
    pub assumptions: Vec<String>,
    pub(crate) hops: Vec<Hop>,
    pub(crate) choices: Choices,
    pub(crate) compared: Compared,
    pub(crate) restarts_spark: bool,
    pub(crate) cluster_queues: Vec<String>,
}

impl Plan {
    /// It runs the managers of the route for a moment each, with no cluster.
    pub async fn new(cluster: &ClusterDescription, mut route: Route) -> Result<Self> {
        ensure!(route.missing.is_empty(), "{}", route.missing.join("\n"));
        let Settled { settings, choices, compared } = Settled::on(cluster, &mut route).await?;
        let (from, to) = (&route.from.release, route.to());
        let upgrade = Upgrade {
            cluster,
            route: &route,
            settings: &settings,
            choices: &choices,
            compared: &compared,
        };
        let (mut found, mut notes) = (Vec::new(), Vec::new());
        for (warnings, answers) in warnings::rules().map(|it| it.apply(&upgrade)) {
            found.extend(warnings);
            notes.extend(answers);
        }
        found.sort_by_key(|it| it.level);
        notes.sort_by_key(|it| semver::Version::parse(it.since).ok());
        let arithmetic = |it: &Release| it.spark.map(|it| it.arithmetic);
        let queues = cluster.all("ClusterQueue").filter(|it| !it.is_terminating());
        Ok(Self {
            installation: cluster.installation.clone(),
            kustomization: cluster.kustomization.clone(),
            assumptions: assumptions(cluster, &route, &compared),
            hops: steps::of(&route, &settings, &choices, cluster),
            restarts_spark: choices.starts_to_queue_spark
                || cluster.spark().next().is_some()
                    && settings[0].queues_spark(from)
                    && arithmetic(from) != arithmetic(to),
            cluster_queues: queues.map(|it| it.name().into()).collect(),
            warnings: found,
            notes,
            compared,
            route,
            settings,
            choices,
        })
    }

    pub fn needs_a_decision(&self) -> bool {
        self.warnings.iter().any(|it| matches!(it.level, Level::Blocks | Level::Decide))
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

    pub(crate) fn guarded_settings(&self) -> Value {
        pick(&self.settings[0].config, &self.guarded())
    }

    /// The merge patch that a hop applies to the manager's configuration.
    pub(crate) fn config_patch(&self, hop: usize) -> Value {
        self.settings[hop].patch_to(&self.settings[hop + 1])
    }

    /// What the plan sets among the values of a stop, beside the configuration.
    pub(crate) fn values_of(&self, stop: usize) -> Value {
        let mut values = json!({});
        if self.settings.iter().any(|it| !it.flags.is_empty()) {
            put(&mut values, GATE_FLAGS, flag_values(&self.settings[stop].flags));
        }
        values
    }

    /// The changes that the upgrade makes on purpose, and that a check would take for losses.
    pub fn intended(&self) -> Vec<Intended> {
        let settings = self.changed_settings(self.settings.iter().zip(&self.settings[1..]));
        self.dropped_topology().into_iter().chain(settings).collect()
    }

    /// The changes that the way back is meant to make.
    pub fn intended_back(&self) -> Vec<Intended> {
        let topology = self.dropped_topology().map(|it| Intended { to: None, ..it });
        let loses_topologies = !self.settings[0].is_on(TOPOLOGY_GATE, &self.route.from.release)
            && self.settings[self.hops.len()].is_on(TOPOLOGY_GATE, self.route.to());
        let lost = [
            ("queuesSpark", self.choices.starts_to_queue_spark),
            (TOPOLOGY_GATE, loses_topologies),
        ];
        let features =
            lost.into_iter().filter(|it| it.1).map(|it| optional(warnings::MANAGER, it.0));
        let settings = self.changed_settings(self.settings[1..].iter().zip(&self.settings));
        let written_out = self.in_the_configuration(self.compared.kept.keys());
        topology.into_iter().chain(features).chain(settings).chain(written_out).collect()
    }

    /// The losses that the user accepts by running the plan's script. Another script has no such excuse.
    pub fn accepted_losses(&self) -> Vec<Intended> {
        self.in_the_configuration(self.compared.lost.keys())
    }

    /// Changes of these settings, in the manager and among its Helm values.
    fn in_the_configuration<'a>(&self, paths: impl Iterator<Item = &'a String>) -> Vec<Intended> {
        let of_one = |path: &String| {
            let in_values = self.among_the_values(&format!("{CONFIG}.{path}"));
            in_values.into_iter().chain([optional(warnings::MANAGER, path)])
        };
        paths.flat_map(of_one).collect()
    }

    fn among_the_values(&self, path: &str) -> Option<Intended> {
        Some(optional(&format!("HelmRelease/{}", self.installation.helm_release.as_ref()?), path))
    }

    fn dropped_topology(&self) -> Option<Intended> {
        Intended::dormant_topology(&self.route.from.release)
            .filter(|_| self.choices.drops_topology_names)
    }

    fn changed_settings<'a>(
        &self,
        hops: impl Iterator<Item = (&'a ManagerSettings, &'a ManagerSettings)>,
    ) -> Vec<Intended> {
        let (start, mut changed) = (&self.settings[0], Vec::new());
        for (old, new) in hops {
            let kept = new.gates();
            let lost =
                old.gates().into_iter().filter(|(name, is_on)| kept.get(name) != Some(is_on));
            changed.extend(lost.map(|(name, _)| format!("featureGates.{name}")));
        }
        let mut in_values = Vec::from_iter(changed.first().map(|_| GATE_FLAGS.to_owned()));
        if self.settings.iter().any(|it| it.config.version() != start.config.version()) {
            let respelled =
                ["apiVersion", "waitForPodsReady", "fairSharing"].into_iter().chain(REMOVED);
            in_values.extend(respelled.map(|it| format!("{CONFIG}.{it}")));
        }
        let in_values = in_values.iter().filter_map(|it| self.among_the_values(it));
        self.in_the_configuration(changed.iter()).into_iter().chain(in_values).collect()
    }
}

/// The base of a change to an object that is no violation, whether it happens or not.
pub fn may_change(object: impl ToString) -> Intended {
    Intended { object: object.to_string(), optional: true, ..Intended::default() }
}

fn optional(object: &str, field: &str) -> Intended {
    Intended { field: Some(field.into()), ..may_change(object) }
}

fn assumptions(cluster: &ClusterDescription, route: &Route, compared: &Compared) -> Vec<String> {
    let mut all = Vec::from_iter(route.stops().filter_map(|it| it.release.assumed.clone()));
    all.extend(route.stops().filter_map(|it| {
        let (built, name) = (it.read_from.as_ref()?, &it.release.name);
        Some(format!("The store has {built} in place of {name}, so its CRDs, defaults and gates were read. Fetch {name}, and make a new plan, before you upgrade to that."))
    }));
    all.dedup();
    if !compared.unchecked.is_empty() {
        all.push(format!("The settings were not checked, as the manager of {} gave no answer on this machine. A default may change that is not named here. Make the plan on Linux.", compared.unchecked.join(" and ")));
    }
    if cluster.config.is_none() {
        all.push("The input does not hold the manager's configuration, so it is taken to be the chart's own. The upgrade does not begin if it is not.".into());
    }
    if !cluster.was_seen {
        all.push("The input does not show how Kueue is installed. The upgrade does not begin if that is not as this plan says.".into());
    }
    if cluster.taken_at().is_none() && !cluster.has_workloads() {
        all.push("The input does not show what runs, so running work may be affected that is not named here. A snapshot shows it.".into());
    }
    all
}
