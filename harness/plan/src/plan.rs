//! A plan, and how it follows from a cluster and a route.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use queueproof_model::{
    BadInput,
    config::TOPOLOGY_GATE,
    installation::Installation,
    intended::Intended,
    jobs::SPARK_FRAMEWORK,
    object::{Object, put},
    release::Release,
    values::{CONFIG, GATE_FLAGS, SPARK_GATE},
};
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    route::Route,
    settings::{Choices, REMOVED, Settings, flag_values},
    steps::{self, Hop},
    warnings::{self, Level, Upgrade, Warning},
};

pub struct Plan {
    pub route: Route,
    pub installation: Installation,
    pub kustomization: Option<PathBuf>,
    /// Those of each stop, the first too.
    pub settings: Vec<Settings>,
    /// Worst first.
    pub warnings: Vec<Warning>,
    /// What the input does not say, and what was taken in its place.
    pub assumptions: Vec<String>,
    pub(crate) hops: Vec<Hop>,
    pub(crate) choices: Choices,
    pub(crate) restarts_spark: bool,
    pub(crate) cluster_queues: Vec<String>,
}

impl Plan {
    pub fn new(cluster: &Cluster, route: Route) -> Result<Self> {
        ensure!(route.missing.is_empty(), "{}", route.missing.join("\n"));
        let (start, from, to) =
            (Settings::of(cluster, &route.from), &route.from.release, route.to());
        let version = start.config.version();
        ensure!(
            version <= from.api.config.as_str(),
            BadInput(format!(
                "the input's manager configuration is {version}, which {} does not read",
                from.title()
            ))
        );
        let queues_spark = start.queues(SPARK_FRAMEWORK) && start.is_on(SPARK_GATE, from);
        let has_spark = cluster.spark().next().is_some();
        let mut choices = Choices {
            starts_to_queue_spark: has_spark && !queues_spark && to.spark.is_some(),
            ..Choices::default()
        };
        let mut found = warnings::wake_ups(cluster, &start, &route, &mut choices);
        let last = route.hops.len() - 1;
        let later = route
            .hops
            .iter()
            .enumerate()
            .map(|(at, it)| start.on(&it.release, &choices, at == last));
        let settings = Vec::from_iter([start.clone()].into_iter().chain(later));
        let upgrade = Upgrade { cluster, route: &route, settings: &settings, choices: &choices };
        found.extend(upgrade.warnings());
        found.sort_by_key(|it| it.level);
        let arithmetic = |it: &Release| it.spark.map(|it| it.arithmetic);
        Ok(Self {
            installation: cluster.installation.clone(),
            kustomization: cluster.kustomization.clone(),
            assumptions: assumptions(cluster, &route),
            hops: steps::of(&route, &settings, &choices, cluster.installation.reconciled.is_some()),
            restarts_spark: choices.starts_to_queue_spark
                || has_spark && queues_spark && arithmetic(from) != arithmetic(to),
            cluster_queues: cluster
                .all("ClusterQueue")
                .filter(|it| !it.is_terminating())
                .map(|it| it.name().into())
                .collect(),
            warnings: found,
            route,
            settings,
            choices,
        })
    }

    pub fn needs_a_decision(&self) -> bool {
        self.warnings.iter().any(|it| it.level <= Level::Decide)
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
        let topology = self.dropped_topology().into_iter();
        topology
            .chain(self.changed_settings(self.settings.iter().zip(&self.settings[1..])))
            .collect()
    }

    /// The changes that the way back is meant to make.
    pub fn intended_back(&self) -> Vec<Intended> {
        let topology = self.dropped_topology().map(|it| Intended { to: None, ..it });
        let ends = [
            (&self.settings[0], &self.route.from.release),
            (&self.settings[self.hops.len()], self.route.to()),
        ];
        let loses_topologies =
            ends.map(|(it, release)| it.is_on(TOPOLOGY_GATE, release)) == [false, true];
        let lost = [
            ("queuesSpark", self.choices.starts_to_queue_spark),
            (TOPOLOGY_GATE, loses_topologies),
        ];
        let features = lost.into_iter().filter(|it| it.1).map(|(field, _)| Intended {
            object: warnings::MANAGER.into(),
            field: Some(field.into()),
            optional: true,
            ..Intended::default()
        });
        let settings = self.changed_settings(self.settings[1..].iter().zip(&self.settings));
        topology.into_iter().chain(features).chain(settings).collect()
    }

    fn dropped_topology(&self) -> Option<Intended> {
        Intended::dormant_topology(&self.route.from.release)
            .filter(|_| self.choices.drops_topology_names)
    }

    fn changed_settings<'a>(
        &self,
        hops: impl Iterator<Item = (&'a Settings, &'a Settings)>,
    ) -> Vec<Intended> {
        let (start, release) = (&self.settings[0], self.installation.helm_release.as_deref());
        let mut changed = Vec::new();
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
        in_values.extend(changed.iter().map(|it| format!("{CONFIG}.{it}")));
        let change = |object: &str, field: &String| Intended {
            object: object.into(),
            field: Some(field.clone()),
            optional: true,
            ..Intended::default()
        };
        let of_release = release.into_iter().flat_map(|name| {
            in_values.iter().map(move |it| change(&format!("HelmRelease/{name}"), it))
        });
        changed.iter().map(|it| change(warnings::MANAGER, it)).chain(of_release).collect()
    }
}

fn assumptions(cluster: &Cluster, route: &Route) -> Vec<String> {
    let mut all = Vec::from_iter(route.stops().filter_map(|it| it.release.assumed.clone()));
    all.extend(route.stops().filter_map(|it| {
        let (built, name) = (it.read_from.as_ref()?, &it.release.name);
        Some(format!("The store has {built} in place of {name}, so its CRDs, defaults and gates were read. Fetch {name}, and make a new plan, before you upgrade to that."))
    }));
    all.dedup();
    if cluster.config.is_none() {
        all.push("The input does not hold the manager's configuration, so it is taken to be the chart's own. The upgrade does not begin if it is not.".into());
    }
    if !cluster.was_seen {
        all.push("The input does not show how Kueue is installed. The upgrade does not begin if that is not as this plan says.".into());
    }
    if cluster.taken_at().is_none() && cluster.all("Workload").next().is_none() {
        all.push("The input does not show what runs, so running work may be affected that is not named here. A snapshot shows it.".into());
    }
    all
}
