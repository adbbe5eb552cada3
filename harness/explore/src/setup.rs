//! What all the histories of one cluster have in common: its releases and the manager's settings.

use anyhow::{Result, ensure};
use queueproof_lab::{Kueue, Lab};
use queueproof_model::{
    BadInput,
    config::{TOPOLOGY_GATE, blocks_admission},
    object::{kueue_kinds, take},
    release::Release,
};
use queueproof_plan::Route;
use queueproof_store::{Sources, Store};
use serde_json::{Value, json};

use crate::{
    nodes::{ROOMY, node},
    spelling::{self, NEWEST},
};

/// They change nothing for a history that does not use them.
const NEEDED_GATES: [&str; 2] = [TOPOLOGY_GATE, "ElasticJobsViaWorkloadSlices"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setup {
    pub(crate) release: String,
    pub(crate) upgrade: Option<Upgrade>,
    /// Fields of the manager's configuration, as in v1beta2.
    pub(crate) settings: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Upgrade {
    pub(crate) to: String,
    /// The release that moves the objects to a new API, if the two ends differ in that.
    pub(crate) bridge: Option<String>,
}

impl Upgrade {
    pub(crate) async fn find(from: &str, to: &str, sources: &Sources) -> Result<Self> {
        let store = Store::open()?;
        let (old, new) = (store.table.kueue(from)?, store.table.kueue(to)?);
        let bad = |why| BadInput(format!("cannot explore an upgrade from {from} to {to}: {why}"));
        ensure!(old.version < new.version, bad("--to must be the later release"));
        if kueue_kinds().all(|it| old.api.stored_version(it) == new.api.stored_version(it)) {
            return Ok(Self { to: to.into(), bridge: None });
        }
        ensure!(
            new.api.stored == NEWEST,
            bad("the only change of API that it makes is to v1beta2")
        );
        let route = Route::find(&store, sources, old, new).await?;
        let first = route.stops().map(|it| &it.release).find(|it| it.api.stored == NEWEST);
        Ok(Self { to: to.into(), bridge: first.map(|it| it.name.clone()) })
    }
}

impl Setup {
    pub(crate) fn releases(&self) -> Vec<&str> {
        let later = self.upgrade.iter().flat_map(|it| it.bridge.iter().chain([&it.to]));
        let mut all = Vec::from_iter([&self.release].into_iter().chain(later).map(String::as_str));
        all.dedup();
        all
    }

    /// Whether one history's pods would hold back the work of all the others.
    pub(crate) fn blocks_admission(&self) -> bool {
        blocks_admission(&self.settings)
    }

    /// All that differs from the chart's configuration, and the feature gates.
    pub(crate) fn configuration(&self, release: &Release) -> (Value, Vec<(String, bool)>) {
        let system = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "kueue-system"]});
        let mut config = json!({
            "integrations": {"frameworks": ["batch/job", "pod", "deployment", "statefulset"]},
            "managedJobsNamespaceSelector": {"matchExpressions": [system]},
            // At its default the manager would hold itself back, long before the machine does.
            "clientConnection": {"qps": 1000, "burst": 2000},
        });
        json_patch::merge(&mut config, &spelling::settings_for(release, &self.settings));
        let mut gates = take(&mut config, "featureGates").unwrap_or(json!({}));
        for name in NEEDED_GATES {
            let can_turn_on =
                release.gates.get(name).is_some_and(|it| it.state.can_be_set() && !it.is_on);
            if can_turn_on && gates[name].is_null() {
                gates[name] = json!(true);
            }
        }
        let gates = gates.as_object().into_iter().flatten();
        (config, gates.map(|(name, it)| (name.clone(), it == true)).collect())
    }

    pub(crate) async fn install(&self, lab: &Lab) -> Result<()> {
        let release = &lab.releases.build(&self.release)?.subject.release;
        let (config, gates) = self.configuration(release);
        let settings = config.as_object().into_iter().flatten();
        let kueue = settings
            .fold(Kueue::new(&self.release), |it, (key, value)| it.setting(key, value.clone()));
        let kueue = gates.iter().fold(kueue, |it, (name, is_on)| it.gate(name, *is_on));
        lab.step(&format!("install {}", release.title())).await?;
        kueue.install(lab).await?;
        let roomy = ["rack-1", "rack-2"].map(|rack| node(&format!("roomy-{rack}"), rack, ROOMY));
        lab.objects.create_all(&roomy).await
    }

    pub(crate) async fn upgrade(&self, lab: &Lab, Upgrade { to, .. }: &Upgrade) -> Result<()> {
        lab.checkpoint("before", &self.release).await?;
        lab.step(&format!("upgrade Kueue to {to}")).await?;
        let mut upgrade = queueproof_lab::upgrade::Upgrade::to(lab, to).await?;
        upgrade.accepts_disorder = true;
        upgrade.forward(lab).await?;
        lab.checkpoint("after", to).await
    }
}
