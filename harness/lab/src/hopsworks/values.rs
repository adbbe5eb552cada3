//! The values of Kueue's chart: a release's own, with as little added as the runbook needs.

use anyhow::Result;
use itertools::Itertools;
use queueproof_model::{
    config::frameworks,
    object::{Object, put},
    release::Release,
    values::{CONFIG, add_to_list, convert_config, keep_topology_off, queue_spark},
    yaml,
};
use serde_json::{Value, json};

use crate::session::Refusal;

pub const DISK: &str = "ephemeral-storage";
const EXCLUDED: &str = "resources.excludeResourcePrefixes";

/// `queues` are all the ClusterQueues and Cohorts.
pub(crate) fn for_upgrade(
    mut values: Value,
    defaults: &Value,
    queues: &[Value],
    target: &Release,
) -> Result<Value, Refusal> {
    let text = values.at(CONFIG).as_str().unwrap_or(defaults.text(CONFIG));
    let unreadable =
        |error| Refusal(format!("the manager's configuration is not valid YAML: {error}"));
    let mut config: Value = yaml::parse(text).map_err(unreadable)?;
    if config.version() != target.api.config {
        let (found, wanted) = (config.text("apiVersion"), &target.api.config);
        let why = format!("the manager's configuration is {found:?}, and must be {wanted}");
        return Err(Refusal(why));
    }
    queue_spark(&mut values, &mut config);
    keep_topology_off(&mut values, &mut config, target);
    apply_disk_policy(&mut config, queues)?;
    put(&mut values, CONFIG, json!(yaml::print(&config).map_err(unreadable)?));
    Ok(values)
}

/// The release's own values, with its configuration in the form that the target reads.
pub(crate) fn carried_over(mut values: Value, defaults: &Value, target: &Release) -> Result<Value> {
    let own = values.at(CONFIG).as_str();
    let (is_own, mut config) =
        (own.is_some(), yaml::parse::<Value>(own.unwrap_or(defaults.text(CONFIG)))?);
    let unchanged = config.clone();
    if config.version() == "v1beta1" && target.api.config != "v1beta1" {
        convert_config(&mut config, &target.api.config);
    }
    keep_topology_off(&mut values, &mut config, target);
    if is_own || config != unchanged {
        put(&mut values, CONFIG, json!(yaml::print(&config)?));
    }
    Ok(values)
}

/// Adds the frameworks of the old manager's configuration to the new chart's. A release that has a
/// configuration of its own carries that over, and its list with it.
pub(crate) fn keep_frameworks(values: &mut Value, old: &Value, defaults: &Value) -> Result<()> {
    let mut config: Value = yaml::parse(defaults.text(CONFIG))?;
    let mut lost = frameworks(old);
    lost.retain(|it| !frameworks(&config).contains(it));
    if !values.has(CONFIG) && !lost.is_empty() {
        lost.iter().for_each(|it| add_to_list(&mut config, "integrations.frameworks", it));
        put(values, CONFIG, json!(yaml::print(&config)?));
    }
    Ok(())
}

/// Unless disk is left out of quota, a job that asks for it waits for ever in a queue that does not
/// cover it. But leaving it out would bypass a budget for it.
fn apply_disk_policy(config: &mut Value, queues: &[Value]) -> Result<(), Refusal> {
    if config.text("resources.quotaCheckStrategy") == "IgnoreUndeclared" {
        return Ok(());
    }
    let covers_disk = |queue: &Value| {
        let groups = queue.list("spec.resourceGroups");
        groups.iter().any(|it| it.list("coveredResources").contains(&json!(DISK)))
    };
    if !queues.iter().any(covers_disk) {
        add_to_list(config, EXCLUDED, DISK);
        return Ok(());
    }
    let uncovered = queues.iter().filter(|it| it.kind() == "ClusterQueue" && !covers_disk(it));
    let names = uncovered.map(Object::name).join(", ");
    let why = format!("{DISK} has a budget, and these ClusterQueues do not cover it: {names}");
    if names.is_empty() { Ok(()) } else { Err(Refusal(why)) }
}

#[cfg(test)]
mod tests {
    use queueproof_model::{
        jobs::SPARK_FRAMEWORK,
        values::{GATE_FLAGS, SPARK_GATE},
    };
    use queueproof_store::Table;

    use super::*;

    fn with_config(config: &str) -> Value {
        let text = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\n{config}");
        json!({"managerConfig": {"controllerManagerConfigYaml": text}})
    }

    fn upgrade(own: Value, queues: &[Value]) -> Result<(Value, Value), String> {
        let table = Table::built_in().unwrap();
        let defaults = with_config("integrations: {frameworks: [batch/job]}");
        let values = for_upgrade(own, &defaults, queues, &table.release("0.20-pre").unwrap())
            .map_err(|it| it.0)?;
        let config = yaml::parse(values.text(CONFIG)).unwrap();
        Ok((values, config))
    }

    fn queue(kind: &str, name: &str, resource: &str) -> Value {
        json!({"kind": kind, "metadata": {"name": name}, "spec": {"resourceGroups": [{"coveredResources": [resource]}]}})
    }

    #[test]
    fn batch_jobs_stay_queued_if_no_framework_was_listed() {
        let (_, config) = upgrade(with_config("kind: Configuration"), &[]).unwrap();
        assert_eq!(config.list("integrations.frameworks"), ["batch/job", SPARK_FRAMEWORK]);
    }

    #[test]
    fn spark_is_turned_on_and_own_values_stay() {
        let (values, config) = upgrade(json!({"controllerManager": {"replicas": 2}}), &[]).unwrap();
        assert_eq!(
            values["controllerManager"],
            json!({"replicas": 2, "featureGates": [{"name": SPARK_GATE, "enabled": true}]})
        );
        assert_eq!(config.list("integrations.frameworks"), ["batch/job", SPARK_FRAMEWORK]);
        assert_eq!(config.list(EXCLUDED), [DISK]);
        assert_eq!(upgrade(values.clone(), &[]).unwrap().0, values);
    }

    #[test]
    fn gates_that_need_topology_follow_it_off_in_the_same_place() {
        let (values, config) =
            upgrade(with_config("featureGates: {TopologyAwareScheduling: false}"), &[]).unwrap();
        assert_eq!(config.at("featureGates.TASProfileMixed"), false);
        assert_eq!(config["featureGates"][SPARK_GATE], true);
        assert!(!values.has(GATE_FLAGS));
    }

    #[test]
    fn disk_is_not_excluded_when_it_has_a_budget_or_is_ignored_already() {
        let budgeted =
            upgrade(Value::Null, &[queue("ClusterQueue", "a", DISK), queue("Cohort", "c", "cpu")]);
        let ignored =
            upgrade(with_config("resources: {quotaCheckStrategy: IgnoreUndeclared}"), &[]);
        assert!(!budgeted.unwrap().1.has(EXCLUDED));
        assert!(!ignored.unwrap().1.has(EXCLUDED));
    }

    #[test]
    fn queues_that_do_not_cover_a_budgeted_disk_are_named() {
        let refusal =
            upgrade(Value::Null, &[queue("Cohort", "c", DISK), queue("ClusterQueue", "b", "cpu")]);
        assert!(refusal.unwrap_err().ends_with("do not cover it: b"));
    }

    #[test]
    fn frameworks_are_added_to_the_charts_unless_the_list_is_the_releases_own() {
        let old = json!({"integrations": {"frameworks": ["a"]}});
        let chart = with_config("integrations: {frameworks: [pod]}");
        let (mut plain, mut own) = (json!({}), with_config(""));
        for values in [&mut plain, &mut own] {
            keep_frameworks(values, &old, &chart).unwrap();
        }
        assert_eq!(frameworks(&yaml::parse(plain.text(CONFIG)).unwrap()), ["pod", "a"]);
        assert_eq!(own, with_config(""));
    }

    #[test]
    fn an_old_configuration_is_refused() {
        let old = json!({"managerConfig": {"controllerManagerConfigYaml": "apiVersion: config.kueue.x-k8s.io/v1beta1"}});
        assert!(upgrade(old, &[]).unwrap_err().ends_with("must be v1beta2"));
    }
}
