//! Keeps the kinds of job that a manager queues, where a newer chart's defaults would drop some.

use anyhow::Result;
use queueproof_model::{
    config::frameworks,
    object::{Object, put},
    values::{CONFIG, add_to_list},
    yaml,
};
use serde_json::{Value, json};

/// Adds the frameworks of the old manager's configuration to the new chart's. A release that has a
/// configuration of its own carries that over, and its list with it.
pub(crate) fn keep(values: &mut Value, old_config: &Value, defaults: &Value) -> Result<()> {
    if values.has(CONFIG) {
        return Ok(());
    }
    let text = defaults.text(CONFIG);
    let mut config: Value = yaml::parse(text)?;
    let mut lost = frameworks(old_config);
    // A chart names every framework that its release knows, those that are off in comments. With
    // any other the manager would not start.
    lost.retain(|it| !frameworks(&config).contains(it) && text.contains(&format!("\"{it}\"")));
    for framework in &lost {
        add_to_list(&mut config, "integrations.frameworks", framework);
    }
    if !lost.is_empty() {
        put(values, CONFIG, json!(yaml::print(&config)?));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHART: &str = "integrations:\n  frameworks:\n  - \"batch/job\"\n  - \"pod\"\n#  - \"kubeflow.org/tfjob\"\n";

    fn with_config(text: &str) -> Value {
        json!({"managerConfig": {"controllerManagerConfigYaml": text}})
    }

    fn kept(mut values: Value, old: &[&str]) -> Value {
        keep(&mut values, &json!({"integrations": {"frameworks": old}}), &with_config(CHART))
            .unwrap();
        values
    }

    #[test]
    fn those_that_the_new_release_knows_are_added_to_its_own() {
        let values = kept(json!({}), &["batch/job", "kubeflow.org/tfjob", "kubeflow.org/mxjob"]);
        let config: Value = yaml::parse(values.text(CONFIG)).unwrap();
        assert_eq!(frameworks(&config), ["batch/job", "pod", "kubeflow.org/tfjob"]);
    }

    #[test]
    fn values_are_left_alone_if_none_is_lost_or_the_list_is_their_own() {
        assert_eq!(kept(json!({}), &["batch/job"]), json!({}));
        assert_eq!(kept(with_config("{}"), &["kubeflow.org/tfjob"]), with_config("{}"));
    }
}
