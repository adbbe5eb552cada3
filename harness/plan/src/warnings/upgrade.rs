//! What the rules go by: a cluster, its route, and its settings at each stop.

use std::borrow::Borrow;

use queueproof_model::{
    object::Object,
    release::{Release, Trait},
};
use serde_json::Value;

use crate::{
    cluster::ClusterDescription,
    keeping::Compared,
    route::Route,
    settings::{Choices, ManagerSettings},
};

/// The name that findings give to the manager's configuration.
pub(crate) const MANAGER: &str = "Configuration";
const SNAPSHOT: &str = "queueproof snapshot --out before.json, and plan from that";

pub(crate) struct Upgrade<'a> {
    pub(crate) cluster: &'a ClusterDescription,
    pub(crate) route: &'a Route,
    /// The settings of each stop, the first too.
    pub(crate) settings: &'a [ManagerSettings],
    pub(crate) choices: &'a Choices,
    pub(crate) compared: &'a Compared,
}

impl Upgrade<'_> {
    pub(super) fn ends(&self) -> (&Release, &Release) {
        (&self.route.from.release, self.route.to())
    }

    pub(super) fn last_settings(&self) -> &ManagerSettings {
        &self.settings[self.settings.len() - 1]
    }

    pub(super) fn is_new(&self, it: Trait) -> bool {
        let (from, to) = self.ends();
        to.gains(it, from)
    }

    pub(super) fn deployment_if(&self, is_so: bool) -> Vec<String> {
        let own = &self.cluster.installation;
        Vec::from_iter(is_so.then(|| format!("Deployment/{}/{}", own.namespace, own.deployment)))
    }

    pub(super) fn all(&self, kind: &'static str) -> Vec<String> {
        ids(self.cluster.all(kind))
    }

    pub(super) fn jobs(&self, kind: &str) -> Vec<String> {
        ids(self.cluster.jobs(kind).filter(|it| it.kind() == kind))
    }

    pub(super) fn sets_gate(&self, name: &str, is_on: Option<bool>) -> Vec<String> {
        let own = self.settings[0].gates().get(name).copied();
        manager_if(own.is_some() && (is_on.is_none() || is_on == own))
    }

    /// Whether one of the Helm values may be true. A snapshot masks it.
    pub(super) fn turns_on(&self, path: &str) -> bool {
        self.cluster.values.as_ref().is_some_and(|it| it.has(path) && it.at(path) != false)
    }
}

pub(super) fn manager_if(is_so: bool) -> Vec<String> {
    Vec::from_iter(is_so.then(|| MANAGER.into()))
}

pub(super) fn ids(objects: impl Iterator<Item = impl Borrow<Value>>) -> Vec<String> {
    objects.map(|it| it.borrow().id().to_string()).collect()
}

/// The `affects` of a note about something that no input shows.
pub(super) fn nothing_known(_: &Upgrade) -> Vec<String> {
    Vec::new()
}

/// The input is taken to have all queues, flavors and checks.
pub(super) fn among_the_queues(_: &Upgrade) -> Option<&'static str> {
    None
}

/// Only a snapshot has all the work.
pub(super) fn among_the_work(upgrade: &Upgrade) -> Option<&'static str> {
    upgrade.cluster.taken_at().is_none().then_some(SNAPSHOT)
}

pub(super) fn among_the_settings(upgrade: &Upgrade) -> Option<&'static str> {
    upgrade.cluster.config.is_none().then_some(SNAPSHOT)
}

pub(super) fn among_the_values(upgrade: &Upgrade) -> Option<&'static str> {
    let is_unseen =
        upgrade.cluster.installation.helm_release.is_some() && upgrade.cluster.values.is_none();
    is_unseen
        .then_some("helm get values RELEASE --output yaml >values.yaml, and plan with --values")
}
