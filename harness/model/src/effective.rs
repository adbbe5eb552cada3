//! What the manager's settings come to, however their version spells them.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    object::{Object, put, take},
    values::convert_config,
};

/// The gate that turns off a `waitForPodsReady` which is on by default.
pub const WAITING_OFF: &str = "DisableWaitForPodsReady";
pub const POD_OPTIONS: &str = "integrations.podOptions";
/// The settings that have a value which means the same as none. Elsewhere a zero may mean at once.
pub const OFF: [(&str, &str); 1] = [("waitForPodsReady.recoveryTimeout", "0s")];
const SELECTOR: &str = "managedJobsNamespaceSelector";
const FIRST_VERSION: &str = "v1beta1";

/// Two of these are equal if a manager does the same with both. They have the defaults only if the
/// configuration is one that a manager has logged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effective {
    /// In the newest spelling, and without what is turned off or ignored.
    pub settings: Value,
    pub gates: BTreeMap<String, bool>,
}

impl Effective {
    /// `gates` are those that are set outside the file. `own_version` is the version of the
    /// configuration into which the manager converts the file.
    pub fn of(config: &Value, mut gates: BTreeMap<String, bool>, own_version: &str) -> Self {
        let mut settings = Value::Object(config.as_object().cloned().unwrap_or_default());
        for (name, is_on) in config.entries("featureGates") {
            gates.entry(name.clone()).or_insert(*is_on == true);
        }
        if config.version() == FIRST_VERSION {
            convert_config(&mut settings, own_version);
        }
        let home = config["namespace"].as_str().unwrap_or("kueue-system");
        let usual = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", home]});
        let usual = json!({"matchExpressions": [usual]});
        let selector = config.get(SELECTOR).unwrap_or(&usual);
        let narrows = |(key, it): (&String, &Value)| {
            it.as_object().is_some_and(|it| !it.is_empty())
                && (key != "namespaceSelector" || it != selector)
        };
        if own_version == FIRST_VERSION && config.entries(POD_OPTIONS).any(narrows) {
            put(&mut settings, POD_OPTIONS, config.at(POD_OPTIONS).clone());
        }
        spell_durations(&mut settings);
        let defaults = [(SELECTOR, usual), ("manageJobsWithoutQueueName", json!(false))];
        for (path, unset) in OFF.map(|(path, it)| (path, json!(it))).into_iter().chain(defaults) {
            if *settings.at(path) == unset {
                take(&mut settings, path);
            }
        }
        let is_off = (gates.get(WAITING_OFF) == Some(&true)).then_some("waitForPodsReady");
        for path in ["apiVersion", "kind", "featureGates"].into_iter().chain(is_off) {
            take(&mut settings, path);
        }
        Self { settings, gates }
    }

    /// For a file by itself, under a manager of the file's own version.
    pub fn as_written(config: &Value) -> Self {
        Self::of(config, BTreeMap::new(), config.version())
    }

    pub fn waits_for_pods(&self) -> bool {
        self.settings.has("waitForPodsReady")
    }
}

/// As Go reads them, so that `300s` is `5m`.
fn spell_durations(value: &mut Value) {
    for (key, it) in value.as_object_mut().into_iter().flatten() {
        let is_duration = ["imeout", "Interval", "Time"].iter().any(|it| key.ends_with(it))
            || key.starts_with("after");
        match it.as_str().filter(|_| is_duration).and_then(|it| it.parse::<SignedDuration>().ok()) {
            Some(duration) => *it = json!(format!("{duration:#}").replace(' ', "")),
            None => spell_durations(it),
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::{difference::differences, yaml};

    /// `text` begins with the version of the file and that of its manager.
    fn settings(text: &str) -> Value {
        let [file, manager, text] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
        let mut config: Value = yaml::parse(text).unwrap();
        config["apiVersion"] = json!(format!("config.kueue.x-k8s.io/v1beta{file}"));
        Effective::of(&config, BTreeMap::new(), &format!("v1beta{manager}")).settings
    }

    #[rstest]
    #[case(
        "1 1 {waitForPodsReady: {enable: true}}",
        "2 2 {waitForPodsReady: {timeout: 300s, blockAdmission: true, recoveryTimeout: 0m}}",
        true
    )]
    #[case(
        "1 1 {waitForPodsReady: {enable: true}}",
        "2 2 {waitForPodsReady: {timeout: 5m}}",
        false
    )]
    #[case(
        "1 1 {waitForPodsReady: {timeout: 1h}}",
        "2 2 {waitForPodsReady: {timeout: 30m0s}, featureGates: {DisableWaitForPodsReady: true}}",
        true
    )]
    #[case(
        "1 1 {integrations: {podOptions: {podSelector: {}}}}",
        "2 2 {manageJobsWithoutQueueName: false}",
        true
    )]
    #[case(
        "1 1 {integrations: {podOptions: {podSelector: {matchLabels: {a: b}}}}}",
        "1 2 {integrations: {podOptions: {podSelector: {matchLabels: {a: b}}}}}",
        false
    )]
    fn settings_are_alike_if_the_managers_do_the_same(
        #[case] old: &str,
        #[case] new: &str,
        #[case] are_alike: bool,
    ) {
        let found = differences(&settings(old), &settings(new));
        assert_eq!(found.is_empty(), are_alike, "{found:?}");
    }
}
