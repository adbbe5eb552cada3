//! The manager's configuration, which is YAML within a text of another document.

use serde_json::Value;

use queueproof_model::{
    object::MANAGER_CONFIG_KEY,
    yaml::{self, aliases::Expansion},
};

/// Its key in a ConfigMap, and in a chart's values.
const KEYS: [&str; 2] = [MANAGER_CONFIG_KEY, "controllerManagerConfigYaml"];

/// Settings that cannot be read would not be compared, and their loss would pass. An error has the
/// keys that lead to the text.
pub(super) fn check(value: &Value, expansion: &mut Expansion) -> Result<(), (Vec<String>, String)> {
    for (key, field) in value.as_object().into_iter().flatten() {
        let checked = match field.as_str().filter(|_| KEYS.contains(&key.as_str())) {
            Some(text) => read(text, expansion)
                .map_err(|it| (Vec::new(), format!("in the manager's configuration, {it}"))),
            None => check(field, expansion),
        };
        checked.map_err(|(inner, cause)| ([vec![key.clone()], inner].concat(), cause))?;
    }
    Ok(())
}

fn read(text: &str, expansion: &mut Expansion) -> Result<(), yaml::YamlError> {
    expansion.add(text)?;
    yaml::parse::<Value>(text).map(drop)
}
