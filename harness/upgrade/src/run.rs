//! What every part of a run shares: the plan, the cluster, and the journal as it was last saved.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use anyhow::{Result, ensure};
use queueproof_api::{Kind, has_code, manager};
use queueproof_host::wait::Permanent;
use queueproof_model::{
    config::feature_gates,
    object::{MANAGER_CONFIG_KEY, Object, put, take},
};
use queueproof_plan::{SavedPlan, Steps};
use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::{
    cluster::Client,
    journal::{Journal, State},
    options::Options,
};

pub(crate) struct Run<'a> {
    pub(crate) plan: &'a SavedPlan,
    pub(crate) cluster: &'a Client<'a>,
    pub(crate) options: &'a Options<'a>,
    pub(crate) state: RefCell<State>,
    /// Whether a hop has failed, and all that is left is to have a manager serve.
    pub(crate) is_recovering: Cell<bool>,
    /// A folder for charts and values, which Helm reads from files.
    pub(crate) scratch: TempDir,
}

/// The manager as the cluster has it.
pub(crate) struct Manager {
    pub(crate) deployment: Value,
    pub(crate) config_map: Value,
}

impl Manager {
    pub(crate) fn image(&self) -> &str {
        manager::image_of(self.deployment.at("spec.template"))
    }

    pub(crate) fn replicas(&self) -> u64 {
        self.deployment.at("spec.replicas").as_u64().unwrap_or(0)
    }

    pub(crate) fn config(&self) -> &str {
        self.config_map["data"][MANAGER_CONFIG_KEY].as_str().unwrap_or_default()
    }

    pub(crate) fn gate_flags(&self) -> Map<String, Value> {
        feature_gates(self.deployment.at("spec.template"))
    }

    /// The gates among the manager's arguments, as a plan has them.
    pub(crate) fn flags(&self) -> BTreeMap<String, bool> {
        self.gate_flags().into_iter().map(|(name, it)| (name, it == true)).collect()
    }
}

/// The name of the ConfigMap from which a manager's Deployment reads its configuration.
pub(crate) fn config_map_of(deployment: &Value) -> &str {
    let mut volumes = deployment.list("spec.template.spec.volumes").iter();
    volumes.find(|it| it["name"] == "manager-config").map_or("", |it| it.text("configMap.name"))
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        plan: &'a SavedPlan,
        cluster: &'a Client<'a>,
        options: &'a Options<'a>,
    ) -> Result<Self> {
        let (state, scratch) = (State::new(plan.id()).into(), tempfile::tempdir()?);
        Ok(Self { plan, cluster, options, state, is_recovering: false.into(), scratch })
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.plan.installation.namespace
    }

    pub(crate) fn name(&self, stop: usize) -> &str {
        &self.plan.stops[stop].name
    }

    /// The steps from one stop to its neighbour.
    pub(crate) fn steps(&self, from: usize, to: usize) -> &Steps {
        if to > from { &self.plan.hops[from].forward } else { &self.plan.hops[to].back }
    }

    pub(crate) fn journal(&self) -> Journal<'_> {
        Journal::of(self.plan, self.cluster)
    }

    /// Changes the journal's state, and saves it if that has changed anything.
    pub(crate) async fn note(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state.borrow().clone();
        change(&mut state);
        if state != *self.state.borrow() {
            // A manager matters more than the journal, which a later run holds against the cluster.
            match self.is_recovering.get() {
                true => drop(self.journal().try_to_save_state(&state).await),
                false => self.journal().save_state(&state).await?,
            }
            self.state.replace(state);
        }
        Ok(())
    }

    /// Deletes what the journal's state no longer names.
    pub(crate) async fn prune_journal(&self) -> Result<()> {
        let state = self.state.borrow().clone();
        self.journal().prune(&state).await
    }

    pub(crate) fn deployment_name(&self) -> Value {
        Kind::deployment().named(self.namespace(), &self.plan.installation.deployment)
    }

    /// A rendered object with the namespace that it has in the cluster.
    pub(crate) async fn placed(&self, object: &Value) -> Result<Value> {
        let (kind, mut object) = (Kind::of(object), object.clone());
        let ask = async || match self.cluster.api.is_namespaced(&kind).await {
            Err(error) if has_code(&error, 404) => Err(Permanent(format!("{error:#}")).into()),
            answer => answer,
        };
        let what = format!("find kind {} in {}", kind.name, kind.api_version);
        match self.cluster.retry(&what, ask).await? {
            true if object.namespace().is_empty() => {
                put(&mut object, "metadata.namespace", self.namespace().into())
            }
            true => {}
            false => drop(take(&mut object, "metadata.namespace")),
        }
        Ok(object)
    }

    pub(crate) async fn manager(&self) -> Result<Manager> {
        let deployment = self.cluster.get(&self.deployment_name()).await?;
        let (id, name) = (deployment.id(), config_map_of(&deployment));
        ensure!(!name.is_empty(), "{id} has no volume manager-config from a ConfigMap");
        let config_map =
            self.cluster.get(&Kind::core("ConfigMap").named(self.namespace(), name)).await?;
        Ok(Manager { deployment, config_map })
    }
}
