//! Installs and upgrades Kueue with the settings of a scenario file or of a generated batch.

use anyhow::{Result, ensure};
use queueproof_model::{
    BadInput,
    config::TOPOLOGY_GATE,
    object::{Object, kueue_kinds, take},
    release::Release,
};
use queueproof_plan::Route;
use queueproof_store::{Sources, Store};
use serde_json::{Value, json};

use super::convert::{self, NEWEST};
use crate::{Kueue, Lab};

/// These gates change nothing for a history that does not use their features. Some are needed only
/// with a setting.
const NEEDED_GATES: [(&str, Option<&str>); 4] = [
    (TOPOLOGY_GATE, None),
    ("ElasticJobsViaWorkloadSlices", None),
    ("AdmissionFairSharing", Some("admissionFairSharing")),
    ("ObjectRetentionPolicies", Some("objectRetentionPolicies")),
];

/// Returns the fields that differ from the chart's configuration, and the feature gates. `settings`
/// are fields of the manager's configuration, as in v1beta2.
pub fn configuration(release: &Release, settings: &Value) -> (Value, Vec<(String, bool)>) {
    let system = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "kueue-system"]});
    let mut config = json!({
        "integrations": {"frameworks": ["batch/job", "pod", "deployment", "statefulset"]},
        "managedJobsNamespaceSelector": {"matchExpressions": [system]},
        // At its default the manager would hold itself back, long before the machine does.
        "clientConnection": {"qps": 1000, "burst": 2000},
    });
    json_patch::merge(&mut config, &convert::settings_for(release, settings));
    let mut gates = take(&mut config, "featureGates").unwrap_or(json!({}));
    for (name, setting) in NEEDED_GATES {
        let can_turn_on =
            release.gates.get(name).is_some_and(|gate| gate.state.can_be_set() && !gate.is_on);
        if can_turn_on && gates[name].is_null() && setting.is_none_or(|it| settings.has(it)) {
            gates[name] = json!(true);
        }
    }
    let gates = gates.as_object().into_iter().flatten();
    (config, gates.map(|(name, is_on)| (name.clone(), is_on == true)).collect())
}

pub async fn install(lab: &Lab, name: &str, settings: &Value) -> Result<()> {
    install_as(lab, Kueue::new(name), settings).await
}

/// With the short cuts of [`Kueue::lean`].
pub async fn install_lean(lab: &Lab, name: &str, settings: &Value) -> Result<()> {
    install_as(lab, Kueue::new(name).lean(), settings).await
}

async fn install_as(lab: &Lab, kueue: Kueue, settings: &Value) -> Result<()> {
    let subject = &lab.releases.build(kueue.release())?.subject;
    let (config, gates) = configuration(&subject.release, settings);
    let fields = config.as_object().into_iter().flatten();
    let kueue = fields.fold(kueue, |it, (key, value)| it.setting(key, value.clone()));
    lab.step(&format!("install {}", subject.short_name())).await?;
    gates.iter().fold(kueue, |it, (gate, is_on)| it.gate(gate, *is_on)).install(lab).await
}

/// No loss stops this upgrade: the judge says what has changed between its two checkpoints.
pub async fn upgrade(lab: &Lab, from: &str, to: &str) -> Result<()> {
    lab.checkpoint("before", from).await?;
    let mut upgrade = lab.begin_upgrade(to).await?;
    upgrade.accepts_disorder = true;
    upgrade.forward(lab).await?;
    lab.checkpoint("after", to).await
}

/// The release through which an upgrade must go to move the objects to a new API, if it needs one.
pub async fn bridge(from: &str, to: &str, sources: &Sources) -> Result<Option<String>> {
    let store = Store::open()?;
    let (old, new) = (store.table.kueue(from)?, store.table.kueue(to)?);
    let bad = |why| BadInput(format!("cannot upgrade from {from} to {to}: {why}"));
    ensure!(old.version < new.version, bad("the target must be the later release"));
    if kueue_kinds().all(|kind| old.api.stored_version(kind) == new.api.stored_version(kind)) {
        return Ok(None);
    }
    ensure!(new.api.stored == NEWEST, bad("the only change of API that is made is to v1beta2"));
    let route = Route::find(&store, sources, old, new).await?;
    let first = route.stops().map(|stop| &stop.release).find(|it| it.api.stored == NEWEST);
    Ok(first.map(|release| release.name.clone()))
}
